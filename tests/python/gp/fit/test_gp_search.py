"""Bounds, fixed values, restarts and priors."""

import warnings

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import isokern as ik
from gp_support import reference_model, wavy
from support import public_file


def fit(x, y, kernel="rbf", **options):
    return ik.gp.GPRegressor(kernel, **{"devices": ["cpu"], "priors": False, **options}).fit(x, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:.* ended on its")
def test_bounds_and_fixed_values_give_scikit_learns_optimum():
    x, y = wavy(120, 2)
    kernel = ConstantKernel(2, "fixed") * RBF([1, 1], [(0.1, 0.5), (0.1, 9)]) + WhiteKernel(
        0.1, (0.05, 1)
    )
    oracle = GaussianProcessRegressor(kernel, alpha=0).fit(x, y)
    bounds = {"lengthscale": (0.1, 9), "lengthscale[x0]": (0, 0.5), "noise": (0.05, np.inf)}
    for held in ({"fixed": {"outputscale": 2}}, {"fixed": ["outputscale"], "outputscale": 2}):
        model = fit(x, y, normalize=False, bounds=bounds, **held)
        assert (model.outputscale_, model.noise_) == (2, pytest.approx(0.05))
        assert model.lengthscale_ == pytest.approx(np.exp(oracle.kernel_.theta[:2]), rel=0.02)


def test_a_fixed_period_and_a_noise_of_zero_stay():
    x = np.linspace(0, 40, 30)
    fixed = {"periodic.period": 7, "noise": 0}
    model = fit(x, np.sin(x) + np.cos(0.37 * x**2), "periodic + matern12", fixed=fixed)
    assert model.hyperparameters_["periodic.period[x0]"] == pytest.approx(7, rel=1e-14)
    assert model.noise_ == 0


def test_a_written_period_that_few_rows_cannot_show_stays_near_its_value():
    model = fit(*wavy(40, 1), "rbf + periodic(period=100)", priors="auto")
    assert model.hyperparameters_["periodic.period[x0]"] == pytest.approx(100, rel=0.1)


def test_restarts_escape_a_bad_start():
    x = np.random.default_rng(0).uniform(0, 20, 80)
    y = np.sin(3 * x) + 0.1 * np.cos(1000 * x)
    start = {"lengthscale": 100, "outputscale": 1e-3, "noise": 1}
    assert fit(x, y, **start).noise_ > 0.9
    assert fit(x, y, restarts=8, **start).noise_ < 0.03


@pytest.mark.parametrize("priors", ["auto", True])
def test_priors_move_the_fit_and_stay_out_of_the_likelihood(priors):
    x, y = wavy(250, 2)
    model = fit(x, y, priors=priors, normalize=False)
    values = model.lengthscale_, model.outputscale_, model.noise_
    expected = reference_model(x, y, "rbf", *values).log_marginal_likelihood_value_
    assert model.log_marginal_likelihood_value_ == pytest.approx(expected)
    assert expected < fit(x, y, normalize=False).log_marginal_likelihood_value_


def test_a_value_on_a_given_bound_is_reported_in_its_columns_units():
    x = np.linspace(0, 1000, 200)
    with pytest.warns(ik.ConvergenceWarning, match="lower bound, 10 deviations, about 2900 in x0"):
        fit(x, np.sin(x / 20), priors="auto", bounds={"lengthscale": (10, 500)})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit(*wavy(50, 1), bounds={"lengthscale": (0.01, 500)})


@pytest.mark.filterwarnings("ignore::isokern.ConvergenceWarning")
def test_priors_keep_intervals_honest_on_20_rows():
    table = np.loadtxt(public_file("data/concrete.csv"), delimiter=";", skiprows=1)
    coverage = {False: [], "auto": []}
    for seed in range(20):
        train, test = np.split(np.random.default_rng(seed).permutation(table), [20])
        for priors, found in coverage.items():
            model = fit(train[:, :-1], train[:, -1], "matern52", priors=priors)
            mean, std = model.predict(test[:, :-1], return_std=True, include_noise=True)
            found.append(np.mean(np.abs(test[:, -1] - mean) < 1.96 * std))
    assert np.median(coverage[False]) < 0.8 and 0.88 <= np.median(coverage["auto"]) < 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": {"period": (1, 2)}}, "no hyperparameter 'period'.*lengthscale\\[x0\\]"),
        ({"bounds": {"noise": (2, 1)}}, "bounds of noise are 2 and 1"),
        ({"bounds": {"noise": (-1, 1)}}, "must rise from 0"),
        ({"bounds": {"noise": 1}}, "needs \\(lower, upper\\)"),
        ({"bounds": [1, 2]}, "must map names"),
        ({"fixed": {"lengthscale": 0}}, "lengthscale is 0"),
        ({"fixed": "lengthscale[x9]"}, "no hyperparameter"),
        ({"fixed": 3}, "must be a name, but is 3"),
        ({"restarts": -1}, "restarts is -1"),
        ({"restarts": 10**6}, "limit is 1000"),
        ({"priors": "weak"}, "priors is 'weak'"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ik.InputError, match=message):
        fit(*wavy(9, 2), **options)


@pytest.mark.parametrize(
    ("rows", "kernel", "noise"),
    [(900, "rbf", 1e-10), (900, "matern32", 0), (2100, "matern52", 1e-10)],
)
def test_a_held_tiny_noise_survives_more_rows_than_the_search_saw(rows, kernel, noise):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    model = ik.gp.GPRegressor(kernel, fixed={"noise": noise}, devices="cpu")
    mean, std = model.fit(x, np.sin(2 * x[:, 0]) + x[:, 1]).predict(x / 2, return_std=True)
    assert mean == pytest.approx(np.sin(x[:, 0]) + x[:, 1] / 2, abs=1e-3)
    assert model.noise_ == noise and std.max() < 1e-2
    with pytest.raises(ik.InputError, match="singular"):
        model.set_params(fixed={"noise": 0}).fit(np.round(x[:500]), x[:500, 0])
