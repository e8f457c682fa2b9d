"""Cross-validation, ordered splits, and when leave-one-out gives way to refitted folds."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.model_selection import LeaveOneOut, TimeSeriesSplit

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from gp_support import reference_model, wavy, write_table
from support import relative_error, run_cli

GPRegressor = ik.gp.GPRegressor
FIXED = {"lengthscale": 1.2, "outputscale": 1.3, "noise": 0.05, "optimize": False}
SCORES = "rmse", "nll", "coverage95"
pytestmark = pytest.mark.filterwarnings("error::isokern.PredictionWarning")


def scores_of(result):
    return pytest.approx({name: getattr(result, name) for name in SCORES})


@pytest.mark.parametrize("ordered", [False, True])
def test_folds_agree_with_scikit_learn(device, ordered):
    (x, y), known = wavy(23, 2), np.linspace(0, 0.3, 23)
    splitter = TimeSeriesSplit(4) if ordered else LeaveOneOut()
    mean, std = np.full((2, 23), np.nan)
    for train, test in splitter.split(x):
        oracle = reference_model(x[train], y[train], "rbf", 1.2, 1.3, 0.05, known[train])
        mean[test], own = oracle.predict(x[test], return_std=True)
        std[test] = np.sqrt(own**2 + known[test])
    model = GPRegressor("rbf", normalize=False, **FIXED)
    before, tensors = dict(vars(model)), [torch.tensor(a, device=device) for a in (x, y, known)]
    found = model.cross_validate(*tensors[:2], splitter.get_n_splits(x), ordered, tensors[2])
    assert vars(model) == before
    np.testing.assert_allclose([found.mean.cpu(), found.std.cpu()], [mean, std], rtol=1e-9)
    y, mean, std = np.array([y, mean, std])[:, ~np.isnan(mean)]
    low, high = norm.interval(0.95, mean, std)
    expected = np.sqrt(np.mean((y - mean) ** 2)), -norm.logpdf(y, mean, std).mean()
    assert (found.rmse, found.nll) == pytest.approx(expected)
    assert found.coverage95 == np.mean((low <= y) & (y <= high))


def test_each_fold_has_its_own_hyperparameters():
    x, y = wavy(60, 2)
    found = GPRegressor().cross_validate(x, y, 2, ordered=True)
    for train, test in TimeSeriesSplit(2).split(x):
        expected = GPRegressor().fit(x[train], y[train]).predict(x[test], return_std=True)
        assert relative_error((found.mean[test], found.std[test]), expected) < 1e-12


def test_random_folds_are_even_and_follow_the_seed():
    """With a tiny length scale, a row's prediction is the mean of its fold's training rows."""
    x, y = wavy(23, 1)

    def folds(seed):
        model = GPRegressor(lengthscale=1e-9, optimize=False, random_state=seed)
        means = model.cross_validate(x, y).mean
        assert all(mean == pytest.approx(y[means != mean].mean()) for mean in means)
        return np.unique(means, return_inverse=True)[1]

    assert sorted(np.bincount(folds(0))) == [4, 4, 5, 5, 5]
    assert np.array_equal(folds(0), folds(0)) and not np.array_equal(folds(0), folds(1))


@pytest.mark.parametrize("sizes", [[3] * 9, [20, 1, 1, 1], [1, 1, 1, 20], [1, 9, 2, 2, 11, 1]])
def test_equal_keys_are_never_parted(sizes):
    keys = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    x, y = wavy(len(keys), 1)
    means = GPRegressor(lengthscale=1e-9, optimize=False).cross_validate(x, y, 3, keys).mean
    assert len(np.unique(means)) == 4 and np.isnan(means[keys == 0]).all()
    for mean in means[~np.isnan(means)]:
        assert mean == pytest.approx(y[keys < keys[means == mean].min()].mean())


def test_dates_say_what_the_past_is():
    days, (x, y) = np.arange(30)[::-1].astype("M8[D]"), wavy(30, 1)
    model, frame = GPRegressor(**FIXED), pd.DataFrame({"when": days, "x": x[:, 0]})
    for rows, ordered in ((days, True), (frame, "When"), (x, days), (x, days.astype(str))):
        assert np.isnan(model.cross_validate(rows, y, 2, ordered).mean[20:]).all()
    with pytest.warns(ik.PredictionWarning, match="give ordered='when'"):
        assert np.isnan(model.cross_validate(frame, y, 2, ordered=True).mean[:10]).all()


@pytest.mark.parametrize(
    ("folds", "ordered", "message"),
    [
        (1, False, "2 or more"),
        (2.5, False, "whole number"),
        (7, False, "7 folds need as many rows, and there are 6"),
        (6, True, "6 ordered folds"),
        (2, [1, 1, 1, 2, 2, 2], "distinct values to order by, and there are 2"),
        (2, [1, 2], "the order is"),
        (2, list("aabbcc"), "numbers, dates or times"),
        (2, "day", "no such column"),
    ],
)
def test_bad_folds_are_named(folds, ordered, message):
    with pytest.raises(ik.InputError, match=message):
        GPRegressor().cross_validate(*wavy(6, 2), folds, ordered)


def test_the_command_cross_validates_as_python_does(tmp_path):
    x, y = wavy(90, 2)
    table = write_table(tmp_path, x, y)
    found = fit_json(table, "--cv=3", "--seed=4", "--kernel=rbf")["cv"]
    expected = GPRegressor("rbf", random_state=4).cross_validate(x, y, 3)
    assert found.pop("folds") == 3 and found == scores_of(expected)
    assert "On 90 rows in 3 refitted folds: RMSE" in succeed("gp", "fit", table, "--cv=3")
    narrow = fit_json(table, "--cv=3", "--no-optimize", "--noise=1e-4", "--lengthscale=9")
    assert "of the cross-validated rows" in narrow["warnings"][0]


def test_the_command_tests_on_later_rows():
    x, y = wavy(60, 1)
    day = np.random.default_rng(0).permutation(np.arange(60) // 5)
    dates = (pd.Timestamp("2024-01-25") + pd.to_timedelta(day, "D")).strftime("%d/%m/%Y")
    text = pd.DataFrame({"day": dates, "x": x[:, 0], "y": y}).to_csv(index=False) + ",1,1\n"
    flags = "--ordered-by=day", "--inputs=x", "--no-optimize", "--holdout=0.22", "--cv=3"
    found, early = fit_json("-", *flags, input=text), day < 9
    assert (found["rows"], found["test"]["rows"], found["dropped_rows"]) == (45, 15, 1)
    model = GPRegressor(optimize=False).fit(x[early], y[early])
    missed = model.predict(x[~early]) - y[~early]
    assert found["test"]["rmse"] == pytest.approx(np.sqrt(np.mean(missed**2)))
    del found["cv"]["folds"]
    assert found["cv"] == scores_of(model.cross_validate(x[early], y[early], 3, day[early]))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cv=1", "--cv is '1'"),
        ("--cv=5", "--cv 5 needs as many training rows, and there are 4"),
        ("--ordered-by=a", "give one of them"),
        ("--ordered-by=a --cv=2", "and there are 2"),
        ("--ordered-by=b --cv=2", "which 'b' is not"),
        ("--ordered-by=c --holdout=0.5", "one value in all rows"),
        ("--ordered-by=d --cv=2", "'d'"),
    ],
)
def test_bad_splits_are_refused_before_the_fit(tmp_path, flags, message):
    text = "a,b,c,y\n1,p,0,1\n1,q,0,2\n2,p,0,3\n2,q,0,5\n"
    done = run_cli("gp", "fit", "-", "-o", tmp_path / "m", *flags.split(), input=text)
    assert_refused(done, message)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::isokern.ConvergenceWarning")
def test_leave_one_out_is_not_allowed_to_flatter(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 12)), rng.normal(size=40)
    table, model = write_table(tmp_path, x, y), GPRegressor(priors=False).fit(x, y)
    model.save(tmp_path / "m")
    with pytest.warns(ik.PredictionWarning, match="14 hyperparameters.*cross_validate"):
        flattering = ik.gp.load(tmp_path / "m").leave_one_out()
    found, honest = fit_json(table, "--loo", "--priors=off")["loo"], model.cross_validate(x, y, 10)
    assert found["refitted_folds"] == 10 and {key: found[key] for key in SCORES} == scores_of(
        honest
    )
    assert flattering.rmse < found["rmse"] and found["rmse"] > 0.9 * y.std()
    both = fit_json(table, "--loo", "--cv=2")
    assert (both["loo"]["refitted_folds"], both["loo"]["rmse"]) == (2, both["cv"]["rmse"])

    # Values that were not tuned cannot flatter.
    GPRegressor(fixed="lengthscale").fit(x, y).save(tmp_path / "m")
    found = fit_json(table, "--loo", "--fix=lengthscale")["loo"]
    assert found["rmse"] == pytest.approx(ik.gp.load(tmp_path / "m").leave_one_out().rmse)
    assert "refitted_folds" not in found
