"""Several targets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import isokern as ik
from gp_support import reference_kernel, wavy
from support import public_file, relative_error

GPRegressor = ik.gp.GPRegressor


def related(rows, seed=0):
    """The second target is the first, turned over and scaled, and the third is unrelated."""
    rng = np.random.default_rng(seed)
    x, f = wavy(rows, 2, seed, noise=0)
    y = np.column_stack([f, 50 - 20 * f, np.cos(2 * x[:, 1] - x[:, 0])])
    return x, y + [0.05, 2, 0.1] * rng.normal(size=y.shape)


def test_separate_is_one_fit_for_each(device):
    x, y = related(50)
    y[:7, 1] = np.nan
    model = GPRegressor(devices=device).fit(x, y)
    mean, covariance = model.predict(x[:4], return_cov=True)
    for j, kept in enumerate(~np.isnan(y.T)):
        alone = GPRegressor(devices=device).fit(x[kept], y[kept, j])
        assert np.array_equal(model.lengthscale_[j], alone.lengthscale_)
        assert np.array_equal(np.array(model.predict(x, True))[..., j], alone.predict(x, True))
        assert np.array_equal(
            np.array(model.predict_interval(x))[..., j], alone.predict_interval(x)
        )
        assert np.array_equal(covariance[..., j], alone.predict(x[:4], return_cov=True)[1])
        assert np.array_equal(model.predict_gradient(x)[:, j], alone.predict_gradient(x))
    draws = model.sample_y(x[:4], 4000)
    assert relative_error(draws.mean(2), mean) < 0.01 and abs(np.corrcoef(draws[0])[0, 1]) < 0.06


def test_each_target_is_scored():
    x, y = related(60)
    model = GPRegressor(optimize=False).fit(x, y)
    alone = GPRegressor(optimize=False).fit(x, y[:, 1])
    assert model.leave_one_out().nll[1] == alone.leave_one_out().nll
    assert model.cross_validate(x, y).rmse[1] == alone.cross_validate(x, y[:, 1]).rmse
    assert 0.9 < model.score(x, y) < 1
    gapped = np.where((np.arange(60) < 9)[:, None] & [True, False, False], np.nan, y)
    kept = [slice(9, None), slice(None), slice(None)]
    each = [r2_score(y[rows, j], model.predict(x)[rows, j]) for j, rows in enumerate(kept)]
    assert model.score(x, gapped) == pytest.approx(np.mean(each))


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_correlated_is_the_posterior_of_its_covariance(solver, device):
    x, y = related(60)
    y[15:, 1] = np.nan
    points, actual = related(40, seed=1)
    model = GPRegressor(outputs="correlated", solver=solver, tol=1e-9, devices=device).fit(x, y)
    between = model.output_covariance_
    assert between[0, 1] < -0.97 * np.sqrt(between[0, 0] * between[1, 1])
    mean, std = model.predict(points, return_std=True)
    alone = GPRegressor().fit(x[:15], y[:15, 1]).predict(points)
    assert np.std(mean[:, 1] - actual[:, 1]) < 0.5 * np.std(alone - actual[:, 1])

    kernel, kept = reference_kernel("matern52", model.lengthscale_ * x.std(0)), ~np.isnan(y.ravel())
    prior = model.predict([[1e6, 1e6]])[0]
    whole = (np.kron(kernel(x), between) + np.kron(np.eye(60), np.diag(model.noise_)))[kept][
        :, kept
    ]
    cross = np.kron(kernel(points, x), between)[:, kept]
    weights = np.linalg.solve(whole, cross.T).T
    assert relative_error(mean, prior + (weights @ (y - prior).ravel()[kept]).reshape(-1, 3)) < 1e-7
    variance = np.diag(between) + model.noise_ - np.sum(weights * cross, 1).reshape(-1, 3)
    assert relative_error(std, np.sqrt(variance)) < 1e-6
    assert relative_error(pickle.loads(pickle.dumps(model)).predict(points, True), (mean, std)) == 0


def test_lead_predicts_zinc():
    table = pd.read_csv(public_file("data/meuse.csv")).sample(frac=1, random_state=0)
    places, metals = table[["x", "y"]], table[["zinc", "lead"]].astype(float)
    metals.iloc[30:, 0] = np.nan
    joint = GPRegressor(outputs="correlated").fit(places, metals).predict(places[30:])[:, 0]
    alone = GPRegressor().fit(places[:30], metals.zinc[:30]).predict(places[30:])
    assert np.linalg.norm(joint - table.zinc[30:]) < 0.7 * np.linalg.norm(alone - table.zinc[30:])


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({"solver": "vecchia"}, 2, "cannot use the vecchia solver"),
        ({"solver": "state_space"}, 2, "cannot use the state_space solver"),
        ({"likelihood": "student_t"}, 2, "cannot take the student_t likelihood"),
        ({"transform": "boxcox"}, 2, "cannot take the boxcox transform"),
        ({}, 17, "17 correlated outputs, and the limit is 16"),
        ({}, 257, "needs 1 to 256 columns"),
    ],
)
def test_what_correlated_cannot_do_is_named(options, columns, message):
    with pytest.raises(ik.InputError, match=message):
        GPRegressor(outputs="correlated", **options).fit(np.arange(4.0), np.ones((4, columns)))


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "'b' is NaN in every row"), (np.inf, "inf in row 0")]
)
def test_a_target_without_values_is_refused(value, message):
    with pytest.raises(ik.InputError, match=message):
        GPRegressor().fit([1, 2], pd.DataFrame({"a": [1, 2], "b": value}))
