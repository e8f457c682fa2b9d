"""A column has one reading, which its model remembers, for the command and for frames alike."""

import datetime as dt
import io
import random
import warnings

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import isokern as ik
from cli_support import assert_refused, fit_json
from support import run_cli
from table_support import column, fit, inputs, results


def refused_fit(text, words, *flags):
    assert_refused(run_cli("gp", "fit", "-", "--quiet", *flags, input=text), words)


def refused_prediction(folder, text, words):
    assert_refused(run_cli("gp", "predict", folder / "m", "-", input=text), words)


def frame_inputs(folder, model):
    model.save(folder / "p")
    stored = load_file(folder / "p")
    return stored["x"] * stored["input_scale"] + stored["input_mean"]


def days(*parts):
    return (dt.date(*parts) - dt.date(1970, 1, 1)).days


def spelled_numbers(r):
    digits, largest = r.choice([0, 1, 3]), r.choice([9, 900, 5000])
    values = [round(r.uniform(1, largest), digits) for _ in range(12)]
    marks, unit = r.choice(["|.", "|,", ",.", ".,", " ,"]), r.choice(["", "", "%", " kg"])
    table = {ord(","): marks[0].strip("|"), ord("."): marks[1]}
    return values, [f"{value:,.{digits}f}".translate(table) + unit for value in values]


def spelled_magnitudes(r):
    values = [r.randrange(5, 30) * 100 for _ in range(10)] + [900, 1500]
    return values, [f"{value / 1000}k" if value >= 1000 else str(value) for value in values]


def spelled_durations(r):
    seconds = [r.randrange(1200, 5000) for _ in range(11)] + [3600]
    cells = [str(dt.timedelta(seconds=value)).removeprefix("0:") for value in seconds]
    return [value / 3600 for value in seconds], cells


def spelled_years(r):
    first = r.randrange(1940, 1999)
    years = [first + 4 * i for i in range(11)] + [max(first, 1969)]
    return [days(year, 3, 20) for year in years], [f"20-Mar-{year % 100:02}" for year in years]


@pytest.mark.parametrize(
    "spell", [spelled_numbers] * 4 + [spelled_magnitudes, spelled_durations, spelled_years]
)
def test_a_column_is_read_rightly_or_refused(tmp_path, request, spell):
    """The command and a frame agree, and a row alone is read as it was in the fit, or refused."""
    for seed in range(6):
        r = random.Random(f"{request.node.name} {seed}")
        values, cells = spell(r)
        text = column(cells, ",")
        # Alone in such a file, 1.234 has a decimal point.
        if spell is spelled_numbers and all(c.count(".") < 2 and "," not in c for c in cells):
            values = [float(cell.strip("% kg").replace(" ", "")) for cell in cells]
        frame = pd.read_csv(io.StringIO(text), dtype={"x": str})
        done = run_cli("gp", "fit", "-", "-o", tmp_path / "m", input=text)
        if done.returncode:
            assert "; give --" in done.stderr or "unit" in done.stderr or "plain" in done.stderr
            with pytest.raises(ik.InputError):
                ik.gp.GPRegressor(optimize=False).fit(frame[["x"]], frame["y"])
            continue
        ik.gp.GPRegressor(optimize=False).fit(frame[["x"]], frame["y"]).save(tmp_path / "p")
        for stored in map(load_file, (tmp_path / "m", tmp_path / "p")):
            read = stored["x"] * stored["input_scale"] + stored["input_mean"]
            assert read.ravel() == pytest.approx(values), cells
        together, row = results(tmp_path / "m", text)[1:], r.randrange(len(cells))
        alone = run_cli(
            "gp", "predict", tmp_path / "m", "-", input=column([cells[row]], r.choice(",;"))
        )
        assert "--decimal" in alone.stderr or alone.stdout.strip().endswith(",".join(together[row]))


def test_the_decimal_mark_is_remembered(tmp_path):
    model = tmp_path / "m"
    fit(tmp_path, column(f"{100 * i},5" for i in range(1, 21)))
    assert results(model, "x\n1.200\n") == results(model, "x\n1200\n")
    assert results(model, "x\n1,200\n") == results(model, "x\n1.2\n")
    refused_prediction(tmp_path, "x,z\n1.200,a\n", "give --decimal")
    fit(tmp_path, column(f"{100 + i},5" for i in range(20)))
    refused_prediction(tmp_path, "x\n1.200\n", "give --decimal")
    assert results(model, "x\n1.200\n", "--decimal", "comma") == results(model, "x\n1200\n")
    with pytest.raises(ik.InputError, match="ambiguous"):
        ik.gp.load(model).predict(pd.DataFrame({"x": ["1.200"]}))
    fit(tmp_path, column(["1.5", "12.25"], ","))
    refused_prediction(tmp_path, "x;z\n12,345;a\n", "give --decimal")
    late = "x\n" + "1\n" * 5000
    assert results(model, late + "1.125\n")[-1] == results(model, late + "1,1250\n")[-1]


def test_one_column_never_changes_anothers_reading(tmp_path):
    fit(tmp_path, 'x,c,z,y\n1.5,a,1,1\n2.5,"1,2",2,2\n3.5,b,3,4\n4.5,a,1,3\n')
    expected = results(tmp_path / "m", 'x,c,z\n1.2,"1,2",1.5\n')
    assert results(tmp_path / "m", 'x,c,z\n1.200,"1,2",1.5\n') == expected
    assert results(tmp_path / "m", 'x,c,z\n1.200,"1,2","1,5"\n') == expected
    text = 'x,c,y\n1.500,a,1\n2.250,"1,2",2\n3.000,b,4\n'
    assert inputs(tmp_path, text)[:, 0] == pytest.approx([1.5, 2.25, 3])


def test_a_magnitude_is_on_every_cell_or_none(tmp_path):
    refused_fit(column(["900", "1.5k", "2k"]), "'900' lacks the column's unit, 'k'")
    refused_fit(column(["900", "1.5G", "2G"]), "'900' lacks the column's unit, 'G'")
    refused_fit(column(["900k", "800k", "2M"]), "'2M' lacks the column's unit, 'k'")
    refused_fit(column(["900", "800", "1.5 M"]), "'1.5 M' is not a plain number")
    refused_fit(column(["900k", "800k", "1.5M"]), "'1.5M' lacks the column's unit, 'k'")
    assert inputs(tmp_path, column(["0", "1.5k", "2k"])).ravel() == pytest.approx([0, 1.5, 2])
    refused_prediction(tmp_path, "x\n900\n", "lacks the column's unit")
    with pytest.raises(ik.InputError, match="lacks the column's unit"):
        ik.gp.load(tmp_path / "m").predict(pd.DataFrame({"x": [900]}))
    fit(tmp_path, column(["1 m", "2 m"]))
    assert results(tmp_path / "m", "x\n3\n") == results(tmp_path / "m", "x\n3 m\n")


def test_durations_share_a_form(tmp_path):
    text, model = column(["59:10", "1:00:00"]), tmp_path / "m"
    refused_fit(text, "give --times hours or --times minutes")
    assert inputs(tmp_path, text, "--times", "minutes").ravel() == pytest.approx([3550 / 3600, 1])
    assert results(model, "x\n30:00\n") == results(model, "x\n0:30:00\n")
    assert inputs(tmp_path, column(["59:10.5", "30:00"])).ravel() * 3600 == pytest.approx(
        [3550.5, 1800]
    )
    fit(tmp_path, column(["59:10", "45:00"]))
    refused_prediction(tmp_path, "x\n1:00:00\n", "give --times")
    fit(tmp_path, column(["0:59:10", "1:45:00"]))
    refused_prediction(tmp_path, "x\n59:10\n", "give --times")


def test_short_years_stay_together(tmp_path):
    model, years = tmp_path / "m", range(1950, 1999, 2)
    read = inputs(tmp_path, column(f"20-Mar-{year % 100}" for year in years))
    assert read.ravel() == pytest.approx([days(year, 3, 20) for year in years])
    expected = results(model, "x\n1951-03-20\n2001-03-20\n")
    assert results(model, "x\n20-Mar-51\n20-Mar-01\n") == expected
    century = column(f"20-Mar-{year:02}" for year in range(0, 100, 2))
    refused_fit(century, "give --first-year")
    assert inputs(tmp_path, century, "--first-year", 1920).min() == pytest.approx(days(1920, 3, 20))


def test_grades_are_not_negative_numbers(tmp_path):
    grades = column(["1", "1-", "2", "2-"] * 5)
    refused_fit(grades, "'1-' could be a grade or a negative number")
    assert len(fit_json("-", "--categorical", "x", input=grades)["inputs"]) == 4
    assert inputs(tmp_path, column(["350", "12-", "7"])).ravel() == pytest.approx([350, -12, 7])


@pytest.mark.parametrize(
    "values", [["+", "-"], ["Ca", "K", "Na"], ["--", "-", "++"], ["Bob", "Nan"]]
)
def test_categories_that_look_missing(tmp_path, values):
    result = fit_json("-", "-o", tmp_path / "m", input=column([*values * 3, ""]))
    assert sorted(result["columns"][0]["categories"]) == sorted(values)
    assert (result["rows"], result["dropped_rows"]) == (3 * len(values), 1)
    assert results(tmp_path / "m", "x\nNA\n")[1] == [""] * 4
    frame = pd.DataFrame({"x": values})
    assert np.isfinite(ik.gp.GPRegressor().fit(frame, range(len(values))).predict(frame)).all()


@pytest.mark.parametrize(
    ("marker", "spelled", "step"),
    [(-9999, "-9999", 0.1), (-999, "-999.0", 900), (-99.99, "-99,99", 1)],
)
def test_a_far_marker_is_asked_about(tmp_path, marker, spelled, step):
    cells = [spelled if i % 9 == 0 else round(15 + step * i) for i in range(27)]
    refused_fit(column(cells), f"give --missing {marker}")
    refused_fit(column(cells), f"give --missing {marker}", "--target", "x")
    assert len(inputs(tmp_path, column(cells), "--missing", "")) == 27
    assert inputs(tmp_path, column(cells), "--missing", f"lost,{marker}").min() == pytest.approx(
        15 + step, abs=0.5
    )
    assert results(tmp_path / "m", f"x\n{marker}\nlost\n15\n")[1:3] == [[""] * 4] * 2
    frame = pd.DataFrame({"x": [marker if cell == spelled else cell for cell in cells]})
    with pytest.raises(ik.InputError, match="missing cell in row 0"):
        ik.gp.load(tmp_path / "m").predict(frame)
    model, plain = ik.gp.GPRegressor(optimize=False), pd.DataFrame({"x": range(27)})
    for X, y, place in [(frame, range(27), "X, column 'x'"), (plain, list(frame["x"]), "y")]:
        for method in (model.fit, model.cross_validate):
            with pytest.raises(ik.InputError, match=f"{place}, row 0: {marker} stands far.*'keep'"):
                method(X, y)
    with pytest.warns(ik.PredictionWarning, match="stands far"):
        model.fit(plain, range(27)).predict(frame)
    model.set_params(far_values="keep").fit(frame, range(27)).predict(frame)
    assert frame_inputs(tmp_path, model).min() == pytest.approx(marker)
    with pytest.raises(ik.InputError, match="must be 'error' or 'keep'"):
        model.set_params(far_values=True).fit(frame, range(27))


def test_a_frame_merges_the_spellings_that_the_command_does(tmp_path):
    spellings = ["rain", "Rain", "RAIN", "rain.", " rain", "sun", "Sun", "Löss", "LÖSS"]
    for seed in range(12):
        r = random.Random(seed)
        text = column(r.choices(r.sample(spellings, r.randint(2, 5)), k=12))
        frame, model = pd.read_csv(io.StringIO(text), sep=";"), ik.gp.GPRegressor(optimize=False)
        for dtype, flags in [(object, ()), ("category", ("--categorical", "x"))]:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                model.fit(frame[["x"]].astype(dtype), frame["y"])
            said = fit(tmp_path, text, *flags)[1]
            assert ("is taken as" in said) == any("as one" in str(w.message) for w in caught), seed
            assert model.input_names_ == ik.gp.load(tmp_path / "m").input_names_, seed
            assert frame_inputs(tmp_path, model) == pytest.approx(inputs(tmp_path, text, *flags))


@pytest.mark.parametrize(
    ("name", "cells", "cure"),
    [
        ("Unnamed: 0", range(50), "drop it, or name it"),
        ("note", [f"note {i}" for i in range(50)], "drop it, or insist with a categorical dtype"),
        ("note", [None] * 50, "has no values; drop it"),
        ("day", [f"20-Mar-{2 * i:02}" for i in range(50)], "convert it to datetimes"),
    ],
    ids=range(4),
)
def test_a_frame_is_refused_with_a_cure_where_the_command_asks_or_omits(name, cells, cure):
    with pytest.raises(ik.InputError, match=cure):
        ik.gp.GPRegressor().fit(pd.DataFrame({name: cells, "x": range(50)}), range(50))


def test_a_marker_among_its_like_is_a_value(tmp_path):
    assert len(inputs(tmp_path, column([-2000, -999, -500, 300, 999, 999]))) == 6


def test_names_and_categories_match_in_any_script(tmp_path):
    fit(tmp_path, "ΌΓΚΟΣ,Șir,y\n1,ĞÜŞ,1\n2,Ճ,3\n")
    expected = results(tmp_path / "m", "ΌΓΚΟΣ,Șir\n1,ĞÜŞ\n2,Ճ\n")
    assert (
        results(tmp_path / "m", "όγκος,s\u0326ir\n1,ğüş\n2,\u2003ճ\n", "--unknown=error")
        == expected
    )
