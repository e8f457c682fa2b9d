import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import isokern as ik
from gp_support import gradient_vector
from support import relative_error

GPRegressor = ik.gp.GPRegressor
FINAL = {"optimize": False, "normalize": False}
CASES = {
    "2 * matern12(lengthscale=3)": 2 * sk.Matern(3, nu=0.5),
    "0.5 * matern32(lengthscale=0.2)": 0.5 * sk.Matern(0.2, nu=1.5),
    "matern52(lengthscale=1.5)": sk.Matern(1.5, nu=2.5),
    "matern52(lengthscale=1e6)": sk.Matern(1e6, nu=2.5),
    "matern52(lengthscale=1e-6)": sk.Matern(1e-6, nu=2.5),
    "3 * matern52(lengthscale=900) + 0.1 * matern12(lengthscale=2) + 4 + matern32(lengthscale=1)": (
        3 * sk.Matern(900, nu=2.5) + 0.1 * sk.Matern(2, nu=0.5) + 4 + sk.Matern(1, nu=1.5)
    ),
}
each_case = pytest.mark.parametrize("text", CASES, ids=range(len(CASES)))


def series(rows, seed=0):
    """Unsorted times in bursts, a fifth of them repeated."""
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.exponential(size=rows) ** 3 * (rng.random(rows) > 0.2)) / 30
    times = rng.permutation(times) - 7
    return times[:, None], np.sin(times) + 0.2 * rng.normal(size=rows)


def around(x):
    """Before, between, on and after the rows, in no order."""
    inside = np.linspace(x.max() + 2, x.min() - 2, 23)
    return np.concatenate([inside, x[:5, 0], [1e9, -1e9, inside[3]]])[:, None]


@each_case
@pytest.mark.parametrize("rows", [1, 2, 300])
def test_all_results_equal_scikit_learns(device, text, rows):
    x, y = series(rows)
    known, points = np.random.default_rng(1).uniform(0, 0.1, rows), around(x)
    model = GPRegressor(text, noise=0.02, devices=device, **FINAL).fit(x, y, known)
    oracle = GaussianProcessRegressor(CASES[text], alpha=0.02 + known, optimizer=None).fit(x, y)
    mean, covariance = oracle.predict(points, return_cov=True)
    assert model.solver_ == "state_space"
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        oracle.log_marginal_likelihood_value_, rel=1e-10
    )
    found = model.predict(points, True, include_noise=False)
    assert model.variance_used_ == "exact"
    assert found[0] == pytest.approx(mean, abs=1e-10)
    assert found[1] ** 2 == pytest.approx(np.diag(covariance), rel=1e-9)
    joint = model.predict(points, return_cov=True, include_noise=False)[1]
    assert joint == pytest.approx(covariance, abs=1e-11)


@each_case
@pytest.mark.filterwarnings("ignore::isokern.PredictionWarning")
def test_gradients_and_leaving_out_equal_choleskys(text):
    x, y = series(200)
    ours, dense = (
        GPRegressor(text, noise=0.05, solver=solver, **FINAL).fit(x, y)
        for solver in ("state_space", "cholesky")
    )
    for found, expected in zip(
        *(m.predict_gradient(around(x), True) for m in (ours, dense)), strict=True
    ):
        assert found == pytest.approx(expected, abs=1e-8)
    assert relative_error(ours.leave_one_out().mean, dense.leave_one_out().mean) < 1e-9
    assert relative_error(ours.leave_one_out().std, dense.leave_one_out().std) < 1e-9


@given(st.sets(st.sampled_from([0.5, 1.5, 2.5]), min_size=1), st.floats(-3, 5), st.integers(1, 150))
def test_the_gradient_equals_scikit_learns(orders, log_lengthscale, rows):
    x, y = series(rows, seed=rows)
    lengthscale, text = 10**log_lengthscale, " + ".join(f"matern{2 * nu:.0f}2" for nu in orders)
    terms = [sk.Matern(lengthscale, (1e-9, 1e9), nu) for nu in orders]
    kernel = sk.ConstantKernel(1.3) * sum(terms[1:], terms[0]) + sk.WhiteKernel(0.05)
    oracle = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y)
    value, (scale, *lengths, noise) = oracle.log_marginal_likelihood(kernel.theta, True)
    found = ik.gp.log_marginal_likelihood(x, y, text, lengthscale, 1.3, 0.05)
    assert (found.solver, found.stderr) == ("state_space", 0)
    assert found.value == pytest.approx(value, rel=1e-10)
    assert gradient_vector(found) == pytest.approx([scale, sum(lengths), noise], abs=1e-7)


@pytest.mark.parametrize("lengthscale", [30, 1e3, 1e7])
def test_long_length_scales_keep_digits_that_a_dense_factor_loses(lengthscale):
    x, y = series(40)
    y, outputscale, noise, point = 1e-3 * y, 1e4, 1e-7, x.mean()

    def kernel(a, b):
        r = mpmath.sqrt(5) * abs(mpmath.mpf(a) - b) / lengthscale
        return outputscale * (1 + r + r * r / 3) * mpmath.exp(-r)

    with mpmath.workdps(50):
        matrix = mpmath.matrix([[kernel(a, b) for a in x.flat] for b in x.flat])
        matrix += noise * mpmath.eye(40)
        cross = mpmath.matrix([kernel(point, b) for b in x.flat])
        alpha, weights = (mpmath.lu_solve(matrix, b) for b in (list(y), cross))
        value = -(mpmath.fdot(alpha, y) + mpmath.log(mpmath.det(2 * mpmath.pi * matrix))) / 2
        moments = mpmath.fdot(alpha, cross), mpmath.sqrt(outputscale - mpmath.fdot(weights, cross))
    model = GPRegressor("matern52", lengthscale, outputscale, noise, **FINAL).fit(x, y)
    assert model.log_marginal_likelihood_value_ == pytest.approx(float(value), rel=1e-9)
    found = np.ravel(model.predict([point], True, include_noise=False))
    assert found == pytest.approx(np.array(moments, float), rel=1e-8, abs=0)


def test_the_fit_finds_choleskys_optimum_on_one_column_of_several():
    x, y = series(900)
    x = np.c_[y**2, x, y]
    ours, dense = (
        GPRegressor("matern32(column=1)", solver=solver).fit(x, y)
        for solver in ("auto", "cholesky")
    )
    assert ours.solver_ == "state_space"
    assert ours.log_marginal_likelihood_value_ == pytest.approx(
        dense.log_marginal_likelihood_value_, abs=0.01
    )
    assert relative_error(ours.predict_gradient(x), dense.predict_gradient(x)) < 0.01


def test_a_long_series_survives_the_model_file(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2000, 100_000)
    model = GPRegressor().fit(x, np.sin(x) + 0.1 * rng.normal(size=len(x)))
    model.save(tmp_path / "model")
    loaded, points = ik.gp.load(tmp_path / "model"), np.linspace(0, 2000, 3000)
    mean, std = model.predict(points, True)
    assert np.array_equal([mean, std], loaded.predict(points, True))
    assert (loaded.solver_, loaded.variance_used_) == ("state_space", "exact")
    assert np.std(mean - np.sin(points)) < 0.025 and std == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("matern52", "more than one input"),
        ("matern12(column=0) + matern12(column=1)", "more than one input"),
        ("rbf(column=0)", "a factor other than"),
        ("matern12(column=0) * matern32(column=0)", "a product"),
        (" + ".join(["matern52(column=0)"] * 9), "too many terms"),
    ],
)
def test_other_kernels_are_refused_by_name_and_left_by_auto(text, cause):
    x = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(ik.InputError, match=f"state_space.*{cause}"):
        GPRegressor(text, solver="state_space").fit(x, x[:, 0])
    assert ik.gp.log_marginal_likelihood(x, x[:, 0], text).solver == "cholesky"


@pytest.mark.parametrize("text", ["matern52", "matern12 + matern32"])
def test_no_noise_interpolates_unless_a_time_repeats(text):
    x = np.array([0.3, 1, 2.5, 2])
    model = GPRegressor(text, noise=0, **FINAL)
    mean, std = model.fit(x, x**2).predict(x, True)
    assert mean == pytest.approx(x**2) and std == pytest.approx(0, abs=1e-7)
    with pytest.raises(ik.InputError, match="singular"):
        model.fit([0.3, 1, 0.3], [1, 2, 3])
