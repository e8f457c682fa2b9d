"""The log and Box-Cox transforms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import isokern as ik
from gp_support import reference_model, wavy
from support import public_file, relative_error

GPRegressor = ik.gp.GPRegressor
GIVEN = {"lengthscale": 0.8, "outputscale": 1.5, "noise": 0.05, "optimize": False}


@pytest.mark.parametrize("solver", ["cholesky", "cg", "state_space", "vecchia"])
def test_log_is_scikit_learns_fit_of_the_logarithm(solver, device):
    x, y = wavy(70, 1)
    points, actual = wavy(9, 1, seed=1)
    options = {"solver": solver, "tol": 1e-9, "neighbors": 70, "devices": device}
    model = GPRegressor(transform="log", normalize=False, **GIVEN, **options).fit(x, np.exp(y))
    mean, std = reference_model(x, y, "matern52", 0.8, 1.5, 0.05).predict(points, return_std=True)
    law = stats.lognorm(std, scale=np.exp(mean))
    assert relative_error(model.predict(points, return_std=True), (law.mean(), law.std())) < 1e-7
    assert np.array_equal(model.predict(points), model.predict(points, return_std=True)[0])
    assert relative_error(model.predict_interval(points, 0.8), law.interval(0.8)) < 1e-7
    assert (
        relative_error(model.log_density(points, np.exp(actual)), law.logpdf(np.exp(actual))) < 1e-7
    )


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
def test_box_cox_finds_the_exponent_and_its_distribution(exponent):
    x, y = wavy(250, 2, noise=0.25)
    target = special.inv_boxcox(y + 1.4 * (exponent > 0), exponent)
    model = GPRegressor(transform="boxcox").fit(x, target)

    def profile(power):
        z = special.boxcox(target, power)
        jacobian = (power - 1) * np.log(target).sum() - len(z) * np.log(z.std())
        return GPRegressor().fit(x, z).log_marginal_likelihood_value_ + jacobian

    assert model.exponent_ == pytest.approx(exponent, abs=0.3)
    rivals = [exponent, model.exponent_ + 0.1, max(model.exponent_ - 0.1, 0)]
    assert profile(model.exponent_) > max(map(profile, rivals)) - 0.1
    draws = model.sample_y(x[:3], 40_000, include_noise=True)
    assert relative_error(model.predict(x[:3], True), (draws.mean(1), draws.std(1))) < 0.01
    assert (
        relative_error(model.predict_interval(x[:3], 0.9), np.quantile(draws, [0.05, 0.95], 1))
        < 0.01
    )
    grid = np.linspace(*np.ravel(model.predict_interval(x[:1], 0.9)), 201)
    density = np.exp(model.log_density(np.repeat(x[:1], 201, 0), grid))
    assert np.trapezoid(density, grid) == pytest.approx(0.9, abs=1e-4)


def test_left_out_rows_and_folds_are_scored_in_the_targets_units():
    x, y = wavy(40, 2)
    options = {"normalize": False, **GIVEN}
    model = GPRegressor(transform="log", **options).fit(x, np.exp(y))
    plain = GPRegressor(**options).fit(x, y).leave_one_out()
    for found in (model.leave_one_out(), model.cross_validate(x, np.exp(y), folds=40)):
        assert relative_error(found.mean, np.exp(plain.mean + plain.std**2 / 2)) < 1e-9
        assert (found.nll, found.coverage95) == pytest.approx(
            (plain.nll + y.mean(), plain.coverage95)
        )


def test_the_airline_forecast():
    table = pd.read_csv(public_file("data/airline.csv"), parse_dates=["month"])
    past, future = table[:-24], table[-24:]
    model = GPRegressor("linear + periodic(period=1y) * rbf", transform="log")
    forecast = model.fit(past[["month"]], past.passengers).predict(future)
    assert np.sqrt(np.mean((forecast - future.passengers) ** 2)) < 20


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"transform": "log"}, -2, "is -2 in row 3, but the log transform needs positive"),
        ({"transform": "boxcox"}, 0, "for counts, choose the poisson"),
        ({"transform": "sqrt"}, 1, "unknown transform 'sqrt'"),
        ({"transform": 3}, 1, "transform must be a name"),
        (
            {"likelihood": "poisson"},
            2.5,
            "is 2.5 in row 3, but the poisson likelihood needs counts",
        ),
        ({"likelihood": "poisson"}, -1, "needs counts"),
        ({"likelihood": "poisson", "solver": "vecchia"}, 1, "cannot use the vecchia solver"),
        ({"likelihood": "student_t", "transform": "log"}, 1, "takes no transform"),
        ({"likelihood": "student_t", "fixed": {"noise": 0}}, 1, "needs a noise above 0"),
        ({"likelihood": "cauchy"}, 1, "unknown likelihood 'cauchy'"),
        ({"outputs": "joint"}, 1, "unknown outputs 'joint'"),
    ],
)
def test_bad_targets_and_names_are_refused(options, value, message):
    with pytest.raises(ik.InputError, match=message):
        GPRegressor(**options).fit(np.arange(5.0), [1, 2, 3, value, 5])


def test_what_a_transform_cannot_give_is_refused():
    x = np.arange(1.0, 6)
    model = GPRegressor(transform="log", optimize=False).fit(x, x)
    for ask in (lambda: model.predict(x, return_cov=True), lambda: model.predict_gradient(x)):
        with pytest.raises(ik.InputError, match="no covariance or gradient"):
            ask()
    for ask in (lambda: model.predict(x, True, noise_variance=1), lambda: model.fit(x, x, 1)):
        with pytest.raises(ik.InputError, match="takes no known noise"):
            ask()
