"""Tables as people save them. Each must give the clean table's model, bit for bit."""

import csv
import datetime as dt
import gzip
import json
import os
import re
import resource
import subprocess
import unicodedata

import numpy as np
import pandas as pd
import pytest

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from isokern._paths import native_file
from support import ROOT, public_file, run_cli
from table_support import BODY, CLEAN, FRAME, HEADER, arrays, column, fit, inputs, predict, results


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    fit(folder, CLEAN)
    return folder / "m"


def spelled(separator, spell):
    numbers = {name: FRAME[name].map(spell) for name in ("größe", "count", "yield")}
    return FRAME.assign(**numbers).to_csv(index=False, sep=separator)


def grouped(thousands, mark):
    return lambda value: f"{value:,}".translate({ord(","): thousands, ord("."): mark})


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t").rstrip(),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": FRAME.to_string(index=False),
    "aligned with an index": FRAME.to_string(),
    "padded": CLEAN.replace(",", " , "),
    "markdown": each_line(lambda s: f"| {s} |")
    .replace(",", " | ")
    .replace("\n", "\n|" + "---|" * 5 + "\n", 1),
    "quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "decimal commas": spelled(";", grouped("", ",")),
    "quoted decimal commas": spelled(",", grouped("", ",")),
    "spaced decimal commas": spelled(" ", grouped("", ",")),
    "thousands commas": spelled(",", grouped(",", ".")),
    "thousands points": spelled(";", grouped(".", ",")),
    "thousands spaces": spelled("\t", grouped("\u202f", ",")),
    "thousands apostrophes": spelled(";", grouped("'", ".")),
    "exponents": spelled(",", "{:.12E}".format),
    "accountants": spelled(",", lambda v: f"({-v})" if v < 0 else f"+{v}"),
    "typographic minus": spelled(",", lambda v: str(v).replace("-", "\u2212")),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(HEADER.encode()) + gzip.compress(f"\n{BODY}".encode()),
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "quoted and spaced": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "legend": CLEAN + "\nSource: a survey, 2024\nday is the day of the harvest\n",
    "legend with no gap": CLEAN + "(20 rows)\n",
    "rule": HEADER + "\n---,---,----,---,---\n" + BODY,
    "title": 'Harvest, "north field\'s" 2024\n\n' + CLEAN,
    "padded title": "Harvest,,,,\nRows,20,,,\n,,,,\n" + CLEAN,
    "long notes": "Station,12\n" * 30 + CLEAN,
    "comments": "# made by a, b, c\n#\n" + HEADER + "\n# first batch\n" + BODY + "# end\n",
    "commented header": "# seeded\n# " + CLEAN,
    "commented aligned header": "# " + CLEAN.replace(",", " "),
    "groups above": "when,what,what,,result\n" + CLEAN,
    "units below": HEADER + "\n,[m],,-,kg\n" + BODY,
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "trailing separators": each_line(lambda s: s + ",,"),
    "trailing separators in rows alone": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "unnamed index": FRAME.to_csv(),
    "index named by pandas": "Unnamed: 0" + FRAME.to_csv(),
    "row names": FRAME.to_csv(index_label=False),
    "code fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_fits_and_predicts_as_the_clean_table(tmp_path, model, form):
    file, _ = fit(tmp_path, FORMS[form])
    assert arrays(tmp_path / "m") == arrays(model)
    assert file == model.read_bytes() or b"decimal-comma" in file
    assert results(model, FORMS[form]) == results(model, CLEAN)


def test_the_clean_table_is_encoded_as_pandas_does(tmp_path):
    days = (FRAME["day"] - pd.Timestamp(0)).dt.days
    expected = np.column_stack(
        [
            days,
            FRAME["größe"],
            pd.get_dummies(FRAME["soil"])[["clay", "Löss", "sand"]],
            FRAME["count"],
        ]
    )
    np.testing.assert_allclose(inputs(tmp_path, CLEAN), expected.astype(float), atol=1e-8)
    shown = json.loads(succeed("gp", "show", tmp_path / "m", "--json"))
    assert shown["inputs"][2] == "soil=clay"
    assert [column["kind"] for column in shown["columns"]] == [
        "date",
        "number",
        "category",
        "number",
    ]
    means = np.float64([row[0] for row in results(tmp_path / "m", CLEAN)[1:]])
    np.testing.assert_allclose(ik.gp.load(tmp_path / "m").predict(FRAME), means, atol=1e-12)


def test_names_match_in_any_case_spacing_and_order(tmp_path, model):
    renamed = FRAME.rename(columns=lambda name: f" {name.upper()}\u00a0").iloc[:, ::-1]
    for text in (renamed.to_csv(), unicodedata.normalize("NFD", CLEAN)):
        assert results(model, text) == results(model, CLEAN)
    result = fit_json("-", "--target", " COUNT", "--ignore", "Soil, DAY", input=CLEAN)
    assert (result["target"], result["inputs"]) == ("count", ["größe", "yield"])
    fit(tmp_path, "t,T,y\n1,2,3\n2,1,5\n")
    assert_refused(run_cli("gp", "predict", tmp_path / "m", "-", input="t\n1\n"), "no column 'T'")


def test_no_header(tmp_path, model):
    assert np.array_equal(inputs(tmp_path, CLEAN), inputs(tmp_path, BODY))
    assert "has no header" in fit(tmp_path, BODY)[1]
    without_target = FRAME.iloc[:, :-1].to_csv(index=False, header=False)
    assert results(tmp_path / "m", BODY) == results(model, without_target) == results(model, CLEAN)
    assert_refused(run_cli("gp", "predict", model, "-", input=BODY), "it has no header")


def test_numbers_as_names():
    rows = "4,3,9.5\n5,1,7.5\n8,8,1.5\n"
    assert fit_json("-", input="id,400,450\n" + rows)["inputs"] == ["id", "400"]
    assert fit_json("-", input="town,2019,2020\na,5,1\nb,7,3\n")["target"] == "2020"
    assert fit_json("-", input="x,7\n5,1\n6,2\n")["target"] == "7"
    assert fit_json("-", "--header", "yes", input="0,1,2\n" + rows)["inputs"] == ["0", "1"]
    assert fit_json("-", "--header", "no", input="0,1,2\n" + rows)["rows"] == 4


@pytest.mark.parametrize("above", ["Sales, 2024\n", "% one\n// two\n", "By,Ann\nRows,3\n\n"])
def test_notes_above_two_columns_of_whole_numbers(tmp_path, above):
    text = "x,y\n1,2\n3,5\n4,4\n"
    assert fit(tmp_path, above + text + "\x1a")[0] == fit(tmp_path, text)[0]


def test_a_sparse_first_row_is_data():
    assert fit_json("-", input="1,,\n3,5,1\n4,4,2\n")["dropped_rows"] == 1


def test_one_column_with_decimal_commas(tmp_path):
    fit(tmp_path, "x,y\n1,1\n2,4\n3,8\n")
    assert results(tmp_path / "m", "x\n1,5\n2,25\n") == results(tmp_path / "m", "x\n1.5\n2.25\n")
    assert [row[0] for row in results(tmp_path / "m", 'x\n""\n\nNA\n')] == ["mean", "", ""]


def test_aligned_names_and_cells_with_spaces():
    text = "start time        Fly Ash   town       y\n"
    text += "".join(f"2024-01-0{i} 10:00  {i * i:7}   New York   {i}\n" for i in range(1, 5))
    assert fit_json("-", input=text)["inputs"] == ["start time", "Fly Ash", "town=New York"]


def test_the_flags_settle_what_a_file_leaves_open(tmp_path, model):
    text = 'an "odd title:a:b:c:d\n' + CLEAN.replace(",", ":")
    flags = "--separator", ":", "--skip", 1, "--encoding", "cp850"
    assert fit(tmp_path, text.encode("cp850"), *flags)[0] == model.read_bytes()
    text = "a;y\n1.500;1\n2.250;2\n"
    assert inputs(tmp_path, text, "--decimal", "comma").ravel() == pytest.approx([1500, 2250])
    assert inputs(tmp_path, text, "--decimal", "point").ravel() == pytest.approx([1.5, 2.25])


def test_a_locale_or_a_time_zone_changes_nothing(tmp_path, model):
    variables = {**os.environ, "LC_ALL": "de_DE.UTF-8", "TZ": "America/New_York"}
    assert fit(tmp_path, CLEAN, env=variables)[0] == model.read_bytes()


# ---- Cells ----

MOMENTS = [
    dt.datetime(1972, 2, 29, 0, 30),
    dt.datetime(2000, 12, 31, 12, 5),
    dt.datetime(2024, 3, 1, 23, 59),
]


@pytest.mark.parametrize(
    "pattern",
    [
        *["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m"],
        *["%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%m/%d/%y", "%d.%m.%Y, %H:%M", "%m/%Y"],
        *["%Y%m%d:%H%M", "%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M", "%Y-%m-%dT%H%M"],
        *["%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%b %Y", "%Y %b"],
    ],
)
def test_dates_agree_with_python(tmp_path, pattern):
    cells = [moment.strftime(pattern) for moment in MOMENTS]
    epoch, day = dt.datetime(1970, 1, 1), dt.timedelta(1)
    expected = [(dt.datetime.strptime(cell, pattern) - epoch) / day for cell in cells]
    np.testing.assert_allclose(inputs(tmp_path, column(cells)).ravel(), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1970-01-02T05:30+05:30", "1970-01-01 20:00-0400", "1970Q2"], [1, 1, 90]),
        (["9:30", "12:15 AM", "36:00:36"], [9.5, 0.25, 36.01]),
        (["$1,200.50", "-$3", "($4.25)", "7"], [1200.5, -3, -4.25, 7]),
        (["12,5 %", "3%"], [12.5, 3]),
        (["3.5 kg", "4kg", "5-"], [3.5, 4, -5]),
        (["1,23,456.5", ".5", "5.", "1.5D+02"], [123456.5, 0.5, 5, 150]),
    ],
)
def test_other_spellings(tmp_path, cells, expected):
    assert inputs(tmp_path, column(cells)).ravel() == pytest.approx(expected)


def test_the_order_of_dates_is_asked_for_and_remembered(tmp_path):
    text = column(["01/02/1970", "03/02/1970", "04/04/1970"])
    assert_refused(run_cli("gp", "fit", "-", input=text), "day-first or month-first; give --dates")
    assert inputs(tmp_path, text, "--dates", "month-first").ravel() == pytest.approx([1, 60, 93])
    assert inputs(tmp_path, text, "--dates", "day-first").ravel() == pytest.approx([31, 33, 93])
    model, iso = tmp_path / "m", "x\n1970-02-01\n1970-02-13\n"
    assert results(model, "x\n01/02/1970\n") == results(model, iso)[:2]
    assert results(model, "x\n02/01/1970\n02/13/1970\n") == results(model, iso)
    fit(tmp_path, column(["1970-01-01", "1970-02-02"]), "--dates", "day-first")
    assert_refused(run_cli("gp", "predict", model, "-", input="x\n01/02/1970\n"), "--dates")


def test_categories(tmp_path):
    def names(cells, *flags):
        return [name[2:] for name in fit_json("-", *flags, input=column(cells))["inputs"]]

    assert names(["EU", "NA", "EU", ""]) == ["EU", "NA"]
    assert names(["red", "NA", "None", "red"]) == ["None", "red"]
    assert names(["Aa", "AA", "aa", "aa"], "--categorical", "x") == ["AA", "Aa", "aa"]
    assert names(["3rd", "1st", "3rd"]) == ["1st", "3rd"]
    assert names([3, 1, 3], "--categorical", "x") == ["1", "3"]
    assert names(["Red", "red", "red.", " red ", "blue"]) == ["blue", "red"]
    assert "'Red' is taken as 'red'" in fit(tmp_path, column(["Red", "red", "red", "blue"]))[1]
    done = run_cli("gp", "predict", tmp_path / "m", "-", "--unknown=error", input="x\nRED\ngreen\n")
    assert_refused(
        done, "row 2 (line 3), column 1 ('x'): 'green' was not seen in the fit, which had 'blue'"
    )


def test_missing_cells(tmp_path, model):
    holes = [
        "2024-01-01,,peat,1,1",
        "NaT,1,clay,1,1",
        "2024-01-01,1,,1,1",
        "2024-01-01,1,clay,1,#DIV/0!",
    ]
    text = HEADER + "\n" + holes[0] + "\n" + BODY + "\n".join(holes[1:])
    file, said = fit(tmp_path, text)
    assert file == model.read_bytes() and "4 of 24 rows have missing cells" in said
    assert fit_json("-", input=text)["dropped_rows"] == 4
    found, empty = results(model, text.replace("peat", "clay")), [""] * 4
    assert found[2:22] == results(model, CLEAN)[1:] and found[1] == found[22] == found[23] == empty
    assert "" not in found[24]


def test_a_holdout_is_the_split_even_with_missing_cells(tmp_path):
    (tmp_path / "d").write_text(HEADER + "\n" + "2024-01-01,,clay,1,1\n" * 3 + BODY)
    succeed("split", "d", "--fractions", "0.7,0.3", "-o", "a,b", cwd=tmp_path)
    whole, parts = (
        fit_json(tmp_path / "d", "--holdout", 0.3),
        fit_json(tmp_path / "a", "--test", tmp_path / "b"),
    )
    assert whole["rows"] == parts["rows"]
    assert whole["test"]["rmse"] == pytest.approx(parts["test"]["rmse"], rel=1e-3)


def test_a_row_of_totals_is_left_out(tmp_path, model):
    file, said = fit(tmp_path, CLEAN + "Total,1,,2,3\n")
    assert file == model.read_bytes() and "(line 22) holds totals" in said
    numbers = FRAME.iloc[:, 3:]
    text = numbers.to_csv(index=False)
    assert fit(tmp_path, text + "{:.0f},{:.2f}".format(*numbers.sum()))[0] == fit(tmp_path, text)[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            column(["1.500", "2"]),
            "'1.500' is ambiguous: its mark could be for decimals or thousands; give --decimal",
        ),
        ('x,y\n"1,500",1\n2,2\n', "'1,500' is ambiguous"),
        ("x\ty\n1.500\t1\n950\t2\n", "'1.500' is ambiguous"),
        (
            column(["1.5", "2,5"]),
            "row 2 (line 3), column 1 ('x'): '2,5' is not a number with a decimal point",
        ),
        (column(["1.5", "2", "12,34.5"]), "'12,34.5' is not a finite number"),
        (column(["1", "2", "<5"]), "'<5' is not a finite number"),
        (column(["1", "2", "inf"]), "'inf' is not a finite number"),
        (column(["1 kg", "2 kg", "300 g"]), "'300 g' lacks the column's unit, 'kg'"),
        (column(["1%", "2%", "0.5"]), "'0.5' lacks the column's unit, '%'"),
        (column(["1", "2", "3k"]), "'3k' is not a plain number"),
        (column(["31/01/2024", "01/31/2024"]), "'01/31/2024' is not a day-first date"),
        (column(["31/01/24", "15/02/24"]), "could be day-first or year-first"),
        (column(["2024-02-29", "2023-02-29"]), "'2023-02-29' is not a valid date"),
        (column(["2024-02-29 10:00", "2024-02-29 10:00 CST"]), "is not a valid date"),
        (
            column([f"id {c}" for c in "abcdefg"]),
            "too many values to be categories: 7 in 7 rows; leave it out",
        ),
        ("x,y\n1,2024-01-05\n2,2024-02-01\n", "is not a number or one of a few classes"),
        ("x,y\n1,<5\n2,<5\n3,7\n", "'<5' is not a number"),
        ("a,b,y\n1,,1\n,2,2\n", "every row has a missing cell"),
        ("a,,y\n1,2,3\n", "column 2 has no name"),
        ("a,y\nu,<5\nv,1\nw,2\n", "'<5' is not a finite number"),
        ("a,y\nu,lost\nv,1\nu,2\n", "'lost' is not a finite number"),
        ("x\n1\n2\n", "has one column"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 fields, but the rows below it have 4"),
        ("x,y\n3,5,2\n4,5,4\n", "line 1 has 2 fields, but the rows below it have 3"),
        ("a b y\n1 2 3\n4   6\n7 8 9\n", "row 2 (line 3): 2 fields, but the header has 3"),
        ("2019,2020,2021\n5,1,3\n", "give --header yes or --header no"),
        ("x,7,1,4\n5,1,3,3\n6,2,1,9\n", "give --header yes or --header no"),
        (CLEAN + CLEAN, "row 21 (line 22)"),
        ('x,n,y\n1,a,1\n2,"b,2\n3,"c,3\n4,a,4\n', "line 3: a quote runs over several lines"),
        ("x,y\n1,2\n3,4\n\n5\n", "row 3 (line 5): 1 field, but the header has 2"),
        ("x,y\n1,2\n\nSource: me\n3,4\n", "row 2 (line 4): 1 field"),
        ("x,y\nu,2\nv,4\nw\n", "row 3 (line 4): 1 field"),
        ("PK\3\4....", "a zip archive that is damaged"),
        ("PAR1\x15....", "a Parquet file: export it as CSV"),
    ],
    ids=lambda value: value[:30],
)
def test_doubt_is_named(text, words):
    assert_refused(run_cli("gp", "fit", "-", "--quiet", input=text), words)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN.encode("utf-16")[:-1], "line 21: the text is not valid UTF-16LE"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16le"),
        ("x,y\n1,2\n".encode("utf-16-be"), "--encoding utf-16le"),
        ("Температура,y\n1,2\n".encode("cp1251"), "line 1: the text is not valid UTF-8; name"),
        (b"x,y\r\n" + b"1,2\r\n" * 99_999 + b"\xb5,3", "line 100001: the text is not valid UTF-8"),
        (CLEAN.encode("cp1252"), "--encoding windows-1252"),
        (gzip.compress(CLEAN.encode())[:-9], "damaged gzip file"),
        (gzip.compress(CLEAN.encode())[:-8] + bytes(8), "damaged gzip file"),
        (b"\xd0\xcf\x11\xe0....", "an .xls workbook, or one with a password: save it as"),
    ],
    ids=range(9),
)
def test_bytes_that_are_no_text_are_refused(tmp_path, data, words):
    (tmp_path / "d").write_bytes(data)
    assert_refused(run_cli("gp", "fit", tmp_path / "d"), words)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Температура", "cp1251"), ("温度", "shift_jis"), ("µm", "cp1252"), ("größe", "utf-16le")],
)
def test_an_encoding_is_named_and_a_mark_overrules_it(tmp_path, name, encoding):
    text = f"y,{name}\n1,2\n3,5\n"
    for data in (text.encode(encoding), text.encode("utf-8-sig")):
        (tmp_path / "d").write_bytes(data)
        assert fit_json(tmp_path / "d", "--encoding", encoding)["target"] == name


def test_cells_that_we_uncover_cannot_become_formulas(tmp_path):
    fit(tmp_path, "x,y\n1,1\n2,4\n")
    rows = predict(tmp_path / "m", "# @note x\n=1+1 -1\n+cmd 2\n")
    assert [row[:2] for row in rows] == [["'@note", "x"], ["'=1+1", "-1"], ["'+cmd", "2"]]


def test_a_version_2_file_opens_whole():
    """Its columns, its order of dates and its expression, against the fit that wrote it."""
    row = "temperature,weather,date\n27.5,sunny,04.07.2024\n"
    found = results(ROOT / "tests/fixtures/model-v2.safetensors", row, "--devices", "cpu")[1]
    assert np.float64(found[:2]) == pytest.approx([1873.9006011634, 42.1507753692592])


def test_stored_models_read_their_tables_as_before():
    """They remember no decimal mark, so their other numbers tell, and years run from 1969."""
    first, second = (ROOT / f"tests/fixtures/model-v{version}.safetensors" for version in (1, 2))
    names = "temperature_c,light_hours,water_litres,bench\n"
    european = names.replace(",", ";") + "21,5;12,125;1.500;2-\n"
    assert results(first, european) == results(first, names + "21.5,12.125,1500,-2\n")
    short = "temperature;weather;date\n1,5;Sunny;04.07.69\n2;RAIN;04.07.68\n"
    plain = "temperature,weather,date\n1.5,sunny,1969-07-04\n2,rain,2068-07-04\n"
    assert results(second, short) == results(second, plain)


# ---- Size ----


def test_limits_are_refused_quickly():
    endless = f"yes 1, | tr -d '\\n' | '{native_file('isokern')}' gp fit -"
    assert_refused(
        subprocess.run(endless, shell=True, capture_output=True, text=True, timeout=60), "16 MiB"
    )
    assert_refused(run_cli("gp", "fit", "/dev/zero"), "NUL")
    assert_refused(run_cli("gp", "fit", "-", input="a," * 100_001 + "\n"), "the limit is 100000")
    names = ",".join(f"c{i}" for i in range(4098))
    assert_refused(
        run_cli("gp", "fit", "-", input=names + "\n" + re.sub("c", "1.", names)), "takes 1 to 4096"
    )


def test_an_archive_that_expands_too_far_is_refused(tmp_path):
    (tmp_path / "d").write_bytes(gzip.compress(b"0,0\n" * 2**20) * 130)
    assert_refused(run_cli("gp", "fit", tmp_path / "d"), "expands past the limit of 512 MiB")


def test_predict_streams_a_file_larger_than_its_memory(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (2**26, 2**26))

    fit(tmp_path, "x,y\n1,1\n2,4\n")
    data = ("x,note\r\n" + f'1.5,"é\r\n{"a" * 300}"\r\n' * 250_000).encode("utf-16")
    flags = "--variance", "none", "--devices", "cpu", "-o", tmp_path / "o"
    variables = {**os.environ, "ISOKERN_NUM_THREADS": "1"}
    succeed(
        "gp",
        "predict",
        tmp_path / "m",
        "-",
        *flags,
        input=data,
        text=False,
        preexec_fn=limit_memory,
        env=variables,
    )
    assert (tmp_path / "o").read_bytes().count('1.5,"é\r\n'.encode()) == 250_000


def test_the_public_bike_file():
    lines = public_file("data/bike.csv").read_text().splitlines()
    flags = "--ignore", "instant,casual,registered", "--holdout", 0.2
    result = fit_json("-", *flags, input="\n".join(lines[::17]))
    assert (
        result["columns"][0] == {"name": "dteday", "kind": "date"} and result["test"]["rmse"] < 90
    )
