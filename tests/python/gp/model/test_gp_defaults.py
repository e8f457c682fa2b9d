"""What a prediction holds and asks for by default: noise, unseen categories, columns and dates."""

import io
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.model_selection import cross_val_score

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from gp_support import reference_model, wavy
from support import relative_error, run_cli

GPRegressor = ik.gp.GPRegressor
FIXED = {"lengthscale": 1.2, "outputscale": 1.3, "noise": 0.05, "optimize": False}
strictly = pytest.mark.filterwarnings("error::isokern.PredictionWarning")
quietly = pytest.mark.filterwarnings("ignore::isokern.PredictionWarning")


def predict(model, frame, *flags):
    done = run_cli("gp", "predict", model, "-", *flags, input=frame.to_csv(index=False))
    assert done.returncode == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout)), done.stderr


# ---- Noise and intervals ----


@strictly
def test_default_intervals_hold_new_rows():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 2500)
    y = np.sin(x) + 0.3 * rng.normal(size=2500)
    model = GPRegressor().fit(x[:500], y[:500])
    mean, std = model.predict(x[500:], return_std=True)
    assert np.mean(np.abs(y[500:] - mean) < 1.96 * std) == pytest.approx(0.95, abs=0.02)
    for level in (1e-3, 0.5, 0.9, 1 - 1e-12):
        width = norm.isf((1 - level) / 2)
        found = model.predict_interval(x[500:], level)
        assert relative_error(found, (mean - width * std, mean + width * std)) < 1e-12
    assert np.allclose(model.predict_interval(torch.tensor(x[500:]))[0], norm.ppf(0.025, mean, std))
    noisy = model.predict_gradient(x[:5], return_std=True, include_noise=True)
    assert np.array_equal(model.predict_gradient(x[:5], return_std=True), noisy)
    assert np.array_equal(model.sample_y(x[:5]), model.sample_y(x[:5], include_noise=False))
    for level in (0, 1, 95, np.nan):
        with pytest.raises(ik.InputError, match="between 0 and 1"):
            model.predict_interval(x, level)


def test_a_level_names_its_columns(tmp_path):
    x, y = wavy(30, 1)
    GPRegressor(**FIXED).fit(x, y).save(tmp_path / "m")
    for level, name in ((0.9, "90"), (0.975, "97.5"), (0.57, "57")):
        found = predict(tmp_path / "m", pd.DataFrame({"x0": [0.5]}), "--level", level)[0]
        assert list(found)[-2:] == [f"lower{name}", f"upper{name}"]
        assert np.allclose(found.iloc[0, -2:], norm.interval(level, *found.iloc[0, 1:3]))
    assert_refused(run_cli("gp", "predict", tmp_path / "m", "-", "--level=90"), "--level is 90")


@pytest.fixture
def measured():
    rng = np.random.default_rng(0)
    x, known = rng.uniform(0, 6, 80), rng.uniform(0, 0.5, 80)
    return pd.DataFrame({"x": x, "v": known, "y": np.sin(x) + rng.normal(0, np.sqrt(known))})


@strictly
def test_the_command_remembers_its_noise_column(tmp_path, measured):
    model, known = tmp_path / "m", measured["v"]
    succeed("gp", "fit", "-", "--noise-column=v", "-o", model, input=measured.to_csv(index=False))
    own = predict(model, measured.assign(v=0))[0]["std"] ** 2
    found, said = predict(model, measured.rename(columns=str.upper))
    assert np.allclose(found["std"] ** 2, own + known) and not said
    found, said = predict(model, measured[["x"]])
    assert np.allclose(found["std"] ** 2, own + known.mean()) and "no noise column 'v'" in said
    found, said = predict(model, measured.assign(v=known.where(known.index > 0)))
    assert found["std"][0] ** 2 == pytest.approx(own[0] + known.mean()) and "1 of 80" in said
    assert not predict(model, measured[["x"]], "--latent")[1]
    assert np.allclose(ik.gp.load(model).predict(measured, True)[1] ** 2, own + known)


@strictly
def test_python_remembers_the_name_of_a_series(tmp_path, measured):
    x, y, known = measured[["x"]], measured["y"], measured["v"]
    model = GPRegressor(normalize=False, **FIXED).fit(x, y, noise_variance=known)
    oracle = reference_model(x, y, "matern52", 1.2, 1.3, 0.05, known.to_numpy())
    own = oracle.predict(x, return_cov=True)[1]
    assert relative_error(model.predict(measured, return_cov=True)[1], own + np.diag(known)) < 1e-10
    assert np.allclose(model.predict(x, True, noise_variance=0.2)[1] ** 2, np.diag(own) + 0.2)
    with pytest.warns(ik.PredictionWarning, match="no noise column 'v'"):
        assert np.allclose(model.predict(x, True)[1] ** 2, np.diag(own) + known.mean())
    assert np.allclose(model.predict(x), oracle.predict(x))
    with pytest.raises(ik.InputError, match="row 0, column 'v'"):
        model.predict(measured.assign(v=-1), return_std=True)
    with pytest.raises(ik.InputError, match="noise_variance is"):
        model.predict(x, return_std=True, noise_variance=[1, 2])

    # Arithmetic keeps a Series' name, and those columns are not variances.
    for nameless in (known.to_numpy(), 0.01 * y**2, 0.01 * x["x"]):
        model.fit(x, y, nameless).save(tmp_path / "m")
        with pytest.warns(ik.PredictionWarning, match="leave that out"):
            found = model.predict(measured, True)
        assert np.array_equal(found, model.predict(x, True, noise_variance=0))
    assert "leaves that out" in predict(tmp_path / "m", measured)[1]


# ---- Unseen categories ----

SOILS, PLOTS = ["clay", "loam", "sand"], ["east", "west"]


@pytest.fixture
def field():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=60), "soil": rng.choice(SOILS, 60), "plot": rng.choice(PLOTS, 60)}
    )
    y = np.sin(frame["x"]) + (frame["soil"] == "clay") + 0.1 * rng.normal(size=60)
    return frame, y.rename("y")


def one_hot(x, soil, plot):
    return [x, *(soil == name for name in SOILS), *(plot == name for name in PLOTS)]


def test_an_unseen_category_averages_scikit_learns_predictions(field, device):
    frame, y = field
    model = GPRegressor(normalize=False, devices=device, **FIXED).fit(frame, y)
    oracle = reference_model([one_hot(*row) for row in frame.values], y, "matern52", 1.2, 1.3, 0.05)
    rows = [(0.3, "peat", "east"), (0.4, "clay", "west"), (-1, "peat", "north")]
    new = pd.DataFrame(rows, columns=list(frame))
    with pytest.warns(ik.PredictionWarning, match=r"2 of 3 rows.*\('soil=peat'\)"):
        found = np.transpose(model.predict(new, return_std=True))
    for (x, soil, plot), result in zip(rows, found, strict=True):
        options = [soil] if soil in SOILS else SOILS, [plot] if plot in PLOTS else PLOTS
        points = [one_hot(x, *pair) for pair in itertools.product(*options)]
        means, stds = oracle.predict(points, return_std=True)
        assert result == pytest.approx([means.mean(), np.sqrt(stds.max() ** 2 + means.var())])
    for joint in (lambda: model.predict(new, return_cov=True), lambda: model.sample_y(new)):
        with pytest.raises(ik.InputError, match=r"row 0 .* 'soil' .* no covariance or samples"):
            joint()
    with pytest.raises(ik.InputError, match="'peat' was not seen"):
        model.set_params(unknown="error").predict(new)
    with pytest.raises(ik.InputError, match="unknown is 'skip'"):
        model.set_params(unknown="skip").fit(frame, y)


@quietly
def test_an_unseen_categorys_gradients_match_differences(field):
    model = GPRegressor(**FIXED).fit(*field)
    new = field[0][:6].assign(soil=["peat", "clay"] * 3)
    up, down = (np.array(model.predict(new.assign(x=new["x"] + h), True)) for h in (1e-6, -1e-6))
    found = np.array(model.predict_gradient(new, return_std=True))[..., 0]
    assert relative_error(found, (up - down) / 2e-6) < 1e-6


@quietly
def test_many_unseen_columns_take_a_balanced_sample_whatever_the_query():
    """A linear model's average depends only on how often each category occurs."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"c{k}": rng.choice(list("abcd"), 50) for k in range(40)})
    model = GPRegressor("linear", optimize=False, normalize=False).fit(frame, rng.normal(size=50))
    new = frame.iloc[[0] * 70].copy()
    new.iloc[1:] = "z"
    found = np.array(model.predict(new, return_std=True))
    assert found[0, -1] == pytest.approx(model.predict(np.full((1, 160), 0.25))[0])
    assert np.allclose(found[:, 1:], model.predict(new[-1:], return_std=True), rtol=1e-10, atol=0)
    assert np.allclose(found[:, :1], model.predict(new[:1], return_std=True), rtol=1e-10, atol=0)


@quietly
def test_a_category_that_occurs_once_is_cross_validated(field):
    frame, y = field
    frame.loc[7, "soil"] = "peat"
    for rows in (frame, frame.replace("peat", "None"), frame.astype({"soil": "category"})):
        assert (cross_val_score(GPRegressor(), rows, y, cv=3) > 0.7).all()
    with pytest.warns(ik.PredictionWarning, match=r"1 of 60 rows.*'soil=peat'"):
        found = GPRegressor(**FIXED).cross_validate(frame, y, folds=60)
    alone = GPRegressor(**FIXED).fit(frame.drop(7), y.drop(7)).predict(frame[7:8], True)
    assert np.ravel(alone) == pytest.approx([found.mean[7], found.std[7]])
    with pytest.raises(ik.InputError, match="row 7: the category 'soil=peat' was not seen"):
        GPRegressor(unknown="error", **FIXED).cross_validate(frame, y)


@quietly
def test_the_command_counts_and_names_unseen_categories(field, tmp_path):
    table = field[0].assign(day=range(60), y=field[1])
    table.loc[58:, "soil"] = "peat", "silt"
    for name, rows in (("all", table), ("early", table[:48]), ("late", table[48:])):
        rows.to_csv(tmp_path / name, index=False)
    scores = []
    for flags in ("all --cv 3", "early --test late", "all --holdout 0.2 --ordered-by day"):
        words = "gp", "fit", "--no-optimize", "--json", "-o", "m", *flags.split()
        done = run_cli(*words, cwd=tmp_path)
        assert "2 of " in done.stderr and "('soil=peat', 'soil=silt')" in done.stderr
        scores.append(json.loads(done.stdout).get("test"))
        assert_refused(run_cli(*words, "--unknown=error", cwd=tmp_path), "was not seen in the fit")
    assert scores[1] == pytest.approx(scores[2])

    # The last model lists peat and silt, but has no rows of them.
    new = table[57:].assign(soil=["chalk", "peat", "clay"])
    found, said = predict(tmp_path / "m", new)
    assert "2 of 3 rows" in said and "('soil=chalk', 'soil=peat')" in said
    expected = GPRegressor(optimize=False).fit(table.iloc[:48, :-1], table["y"][:48])
    assert np.allclose(found[["mean", "std"]].T, expected.predict(new, return_std=True))
    done = run_cli("gp", "predict", "m", "late", "--unknown=error", cwd=tmp_path)
    assert_refused(done, "row 11 (line 12), column 2 ('soil'): 'peat' was not seen")


# ---- The columns that a prediction needs ----


@strictly
def test_only_the_kernels_columns_are_needed(field, tmp_path):
    frame, y = field
    model = GPRegressor("rbf(columns=[x, plot])", normalize=False, **FIXED).fit(frame, y)
    narrow = np.column_stack([frame["x"], pd.get_dummies(frame["plot"])])
    expected = reference_model(narrow, y, "rbf", 1.2, 1.3, 0.05).predict(narrow, return_std=True)
    needed = frame[["x", "plot"]]
    for rows in (needed, needed.values.tolist(), frame.assign(soil=None), narrow):
        assert relative_error(model.predict(rows, return_std=True), expected) < 1e-10
    wide = model.predict_gradient(needed)
    assert np.array_equal(model.predict_gradient(narrow), wide[:, [0, 4, 5]])
    with pytest.raises(ik.InputError, match="no column 'plot'"):
        model.predict(frame[["x", "soil"]])
    model.save(tmp_path / "m")
    for rows in (needed, frame.assign(soil="")):
        found, said = predict(tmp_path / "m", rows)
        assert np.allclose(found[["mean", "std"]].T, expected) and not said
    for rows in (needed, frame):
        bare = rows.to_csv(index=False, header=False)
        text = succeed("gp", "predict", tmp_path / "m", "-", "--header=no", input=bare)
        assert np.allclose(pd.read_csv(io.StringIO(text))["mean"], expected[0])


def test_inputs_are_those_named_in_their_order(field, tmp_path):
    text = field[0].assign(note=[f"n{i}" for i in range(60)], y=field[1]).to_csv(index=False)
    found = fit_json("-", "--inputs", "Plot,x", "--no-optimize", input=text)
    assert found["inputs"] == ["plot=east", "plot=west", "x"]
    for flags, message in (
        ("--inputs=x,y", "'y' is both in --inputs and the target"),
        ("--inputs=x --ignore=x", "'x' is both in --inputs and ignored"),
        ("--inputs=z", "'z'"),
    ):
        assert_refused(run_cli("gp", "fit", "-", *flags.split(), input=text), message)


# ---- Arrays of dates ----


def test_datetimes_are_the_same_in_any_unit(tmp_path):
    days = np.arange("1960-01", "1990-01", 7, dtype="M8[M]").astype("M8[D]")
    y = np.sin(np.arange(len(days)) / 3)
    model = GPRegressor(**FIXED).fit(days, y)
    new = np.array(["1965", "1971", "2001"], "M8[Y]")
    counted = [(pd.to_datetime(dates) - pd.Timestamp(0)).days for dates in (days, new)]
    expected = GPRegressor(**FIXED).fit(counted[0], y).predict(counted[1], return_std=True)
    forms = [new.astype(f"M8[{unit}]") for unit in ("Y", "M", "D", "h", "s", "ms", "ns")]
    forms += [
        new[:, None],
        list(new),
        new.astype("M8[D]").tolist(),
        ["1965-01", "1971Q1", "2001-01"],
    ]
    forms += [pd.Series(forms[4]).dt.tz_localize("UTC"), pd.DataFrame({"when": forms[4]})]
    for form in forms:
        assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(form, True), expected)
    assert np.array_equal(model.fit(days.astype("M8[M]"), y).predict(new, True), expected)
    model.save(tmp_path / "m")
    assert (
        json.loads(succeed("gp", "show", tmp_path / "m", "--json"))["columns"][0]["kind"] == "date"
    )
    for unit in ("W", "ps", "as"):
        assert model.predict(np.zeros(1, f"M8[{unit}]")) == model.predict([0.0])
    with pytest.raises(ik.InputError, match="missing cell in row 1"):
        model.predict(np.array(["2000", "NaT"], "M8[s]"))
    with pytest.raises(ik.InputError, match="timedelta64"):
        model.predict(np.zeros(1, "m8[ns]"))


def test_timedeltas_are_hours_and_never_plain_numbers():
    hours, y = np.arange(20), np.sin(np.arange(20))
    plain = GPRegressor(**FIXED).fit(pd.DataFrame({"t": hours}), y)
    model = GPRegressor(**FIXED).fit(hours.astype("m8[h]"), y)
    for unit in ("m", "ns"):
        assert model.predict(np.array([90], "m8[m]").astype(f"m8[{unit}]")) == plain.predict([1.5])
    for rows in (np.zeros(1, "M8[ns]"), pd.DataFrame({"t": np.zeros(1, "M8[ns]")})):
        with pytest.raises(ik.InputError, match="datetime64"):
            plain.predict(rows)
