import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import isokern as ik
from gp_support import EXPRESSIONS, gradient_vector, wavy
from support import ISAS, relative_error

GPRegressor = ik.gp.GPRegressor
FINAL = {"optimize": False, "normalize": False}
NAMES = {
    "rbf": sk.RBF,
    "matern12": lambda scales: sk.Matern(scales, nu=0.5),
    "matern32": lambda scales: sk.Matern(scales, nu=1.5),
    "matern52": lambda scales: sk.Matern(scales, nu=2.5),
}


def likelihood(x, y, *arguments, **options):
    return ik.gp.log_marginal_likelihood(x, y, *arguments, solver="vecchia", **options)


def by_definition(x, y, matrix, neighbors, seed=0):
    """Each row's density given its nearest earlier ones, with ties to the earlier."""
    order, total = ik.random.permutation(len(y), seed, 0x6770 << 48), 0
    for place, row in enumerate(order):
        distances = np.sum((x[order[:place]] - x[row]) ** 2, axis=1)
        near = order[np.argsort(distances, kind="stable")[:neighbors]]
        weights = np.linalg.solve(matrix[np.ix_(near, near)], matrix[near, row])
        variance = matrix[row, row] - weights @ matrix[near, row]
        total += stats.norm.logpdf(y[row], weights @ y[near], np.sqrt(variance))
    return total


def smooth_and_noisy(rows, inputs=3, seed=0):
    """Which neighbours alone fit badly, so that there is a low-rank part."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, inputs))
    return x, np.sin(2 * x[:, 0]) + x[:, 1:].sum(1) + 0.5 * rng.normal(size=rows)


@pytest.mark.parametrize("name", NAMES)
def test_all_earlier_rows_give_scikit_learns_likelihood(backend, name):
    for rows in (1, 2, 3, 4, 5, 8, 9, 33, 97):
        x, y = wavy(rows, 3)
        x[rows // 2] = x[0]
        kernel = sk.ConstantKernel(1.3) * NAMES[name]([0.7, 2, 1]) + sk.WhiteKernel(0.05)
        oracle = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y)
        value, gradient = oracle.log_marginal_likelihood(kernel.theta, True)
        found = likelihood(x, y, name, [0.7, 2, 1], 1.3, 0.05, neighbors=10**9, devices=backend)
        assert (found.solver, found.stderr) == ("vecchia", 0)
        assert found.value == pytest.approx(value, rel=1e-10)
        assert relative_error(gradient_vector(found), gradient) < 1e-9


@pytest.mark.filterwarnings("ignore::isokern.PredictionWarning")
@pytest.mark.parametrize("text", ["matern52", *EXPRESSIONS], ids=range(1 + len(EXPRESSIONS)))
def test_all_earlier_rows_give_choleskys_model(backend, text):
    (x, y), (points, _) = wavy(70, 3), wavy(19, 3, seed=1)
    known, points[0] = np.linspace(0, 0.2, 70), x[3]
    results = []
    for solver in ("vecchia", "cholesky"):
        options = {"solver": solver, "neighbors": 69, "devices": backend}
        model = GPRegressor(text, noise=0.05, **options, **FINAL).fit(x, y, known)
        results.append(
            [
                model.log_marginal_likelihood_value_,
                gradient_vector(ik.gp.log_marginal_likelihood(x, y, text, [1, 2, 3], **options)),
                *model.predict(points, return_std=True, include_noise=False),
                model.predict(points, return_cov=True)[1],
                *model.predict_gradient(points[1:], return_std=True),
                model.leave_one_out().mean,
                model.leave_one_out().std,
            ]
        )
    for found, expected in zip(*results, strict=True):
        assert relative_error(found, expected) < 1e-9


@given(
    st.sampled_from(ISAS),
    st.integers(1, 500),
    st.integers(1, 6),
    st.integers(1, 40),
    st.sampled_from(["plain", "grid", "repeats", "clusters"]),
)
def test_the_neighbours_are_the_nearest_earlier_rows(isa, rows, inputs, neighbors, layout):
    ik.set_max_isa(isa)
    rng = np.random.default_rng(rows)
    x, scales = rng.normal(size=(rows, inputs)), rng.uniform(0.3, 3, inputs)
    if layout == "repeats":
        x = x[rng.integers(0, 1 + rows // 50, rows)]
    if layout == "clusters":
        x = 1e-3 * x + 1e3 * rng.integers(0, 3, (rows, 1))
    if layout == "grid":  # with no ties but between repeats
        x = np.exp(np.round(x))
    y = rng.normal(size=rows)
    matrix = sk.Matern(scales, nu=1.5)(x) + 0.1 * np.eye(rows)
    found = likelihood(x, y, "matern32", scales, neighbors=neighbors, seed=rows)
    expected = by_definition(x / scales, y, matrix, neighbors, seed=rows)
    assert found.value == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("text", ["matern52", "rbf", "rbf + linear", "rq * periodic(period=9)"])
@pytest.mark.parametrize("shortest", [0.05, 1.5], ids=["rough", "smooth"])
def test_the_gradient_is_that_of_the_approximation(backend, text, shortest):
    x, y = smooth_and_noisy(1500)
    at = np.log([1.3, shortest, 2 * shortest, 3 * shortest, 0.25])

    def evaluate(logs):
        return likelihood(x, y, text, np.exp(logs[1:4]), *np.exp(logs[::4]), devices=backend)

    steps = 1e-7 * np.eye(5)  # too short to change a neighbour or a pivot
    slopes = [(evaluate(at + step).value - evaluate(at - step).value) / 2e-7 for step in steps]
    assert gradient_vector(evaluate(at)) == pytest.approx(slopes, rel=1e-4, abs=0.02)


def test_the_low_rank_part_serves_smooth_and_noisy_data(backend):
    (x, y), (points, _) = smooth_and_noisy(3000), smooth_and_noisy(40, seed=1)
    ours, exact = (
        GPRegressor("matern52", 2, 4, 0.25, solver=solver, devices=backend, **FINAL).fit(x, y)
        for solver in ("vecchia", "cholesky")
    )
    matrix = 4 * sk.Matern(2, nu=2.5)(x) + 0.25 * np.eye(3000)
    best = exact.log_marginal_likelihood_value_
    assert abs(ours.log_marginal_likelihood_value_ - best) < 0.1 * (
        best - by_definition(x, y, matrix, 30)
    )
    (mean, std), (right, spread) = (m.predict(points, True, False, False) for m in (ours, exact))
    assert ours.variance_used_ == "vecchia"
    assert np.abs((mean - right) / spread).max() < 0.7 and std == pytest.approx(spread, rel=0.15)
    covariance = ours.predict(points, return_cov=True, include_noise=False)[1]
    assert np.diag(covariance) == pytest.approx(std**2, rel=1e-8)
    assert np.linalg.eigvalsh(covariance).min() > 0
    assert relative_error(ours.leave_one_out().mean, exact.leave_one_out().mean) < 0.02
    assert relative_error(ours.leave_one_out().std, exact.leave_one_out().std) < 0.002
    slopes = np.array(ours.predict_gradient(points, True, include_noise=False))
    for k, step in enumerate(1e-6 * np.eye(3)):
        up, down = (np.array(ours.predict(points + s, True, False, False)) for s in (step, -step))
        assert slopes[..., k] == pytest.approx((up - down) / 2e-6, abs=1e-5)


@pytest.mark.parametrize("lengthscale", [0.05, 2])
def test_bits_ignore_threads_the_query_and_the_model_file(lengthscale, tmp_path):
    (x, y), (points, _) = smooth_and_noisy(2500), smooth_and_noisy(300, seed=1)
    model = GPRegressor("matern32", lengthscale, solver="vecchia", neighbors=11, optimize=False)
    results = []
    for threads in (1, 3):
        ik.set_num_threads(threads)
        gradient = gradient_vector(likelihood(x, y, "matern32", lengthscale))
        results.append(np.hstack([gradient, *model.fit(x, y).predict(points, True)]))
    assert np.array_equal(*results)
    model.save(tmp_path / "model")
    loaded = ik.gp.load(tmp_path / "model")
    assert (loaded.solver_, loaded.neighbors) == ("vecchia", 11)
    assert np.array_equal(loaded.predict(points, True), model.predict(points, True))
    alone = loaded.predict(points[7:8], True)
    assert relative_error(alone, np.array(model.predict(points, True))[:, 7:8]) < 1e-11


def test_exact_variances_can_still_be_asked_for():
    x, y = wavy(400, 2)
    ours, exact = (
        GPRegressor(solver=s, neighbors=3, **FINAL).fit(x, y) for s in ("vecchia", "auto")
    )
    right = exact.predict(x[:9], True)[1]
    assert (ours.predict(x[:9], True)[1] > right).all()
    assert relative_error(ours.predict(x[:9], True, variance="exact")[1], right) < 1e-10
    assert ours.variance_used_ == "exact"


@pytest.mark.parametrize("text", ["linear", "linear(sigma_0=1e-4) + 3", "linear(column=1)"])
def test_linear_terms_are_exact_with_any_neighbours(device, text):
    (x, y), (points, _) = smooth_and_noisy(600), smooth_and_noisy(5, seed=1)
    results = []
    for solver in ("vecchia", "cholesky"):
        options = {"noise": 0.3, "solver": solver, "neighbors": 2, "devices": device}
        model = GPRegressor(text, **options, **FINAL).fit(x, y)
        found = ik.gp.log_marginal_likelihood(x, y, text, **options)
        slopes = model.predict_gradient(points, return_std=True)
        results.append([found.value, gradient_vector(found), *model.predict(points, True), *slopes])
    for found, expected in zip(*results, strict=True):
        assert relative_error(found, expected) < 1e-7


def test_a_trend_costs_cg_few_iterations_among_scattered_rows():
    rng = np.random.default_rng(0)
    x = rng.standard_t(3, (2500, 4))
    arguments = {"lengthscale": 0.3, "noise": 1e-3, "solver": "cg", "devices": "cpu"}
    plain, trend = (
        ik.gp.log_marginal_likelihood(x, x.sum(1) + rng.normal(size=2500), text, **arguments)
        for text in ("matern52", "matern52 + linear")
    )
    assert trend.iterations <= plain.iterations + 2


def test_neighbours_lie_a_period_away():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 300, 2000)
    y = np.sin(8 * np.pi * x) + 0.1 * rng.normal(size=2000)
    arguments = x, y, "periodic(period=1, lengthscale=0.1) * rbf(lengthscale=500)", 1, 1, 0.01
    exact = ik.gp.log_marginal_likelihood(*arguments).value
    assert likelihood(*arguments).value == pytest.approx(exact, abs=0.02 * 2000)


def test_far_points_get_the_prior():
    model = GPRegressor(solver="vecchia", noise=0.25, **FINAL).fit(*wavy(600, 2))
    mean, std = model.predict([[1e99, -1e99], [0, 1e9]], True)
    assert mean == pytest.approx(0) and std == pytest.approx(np.sqrt(1.25))


@pytest.mark.parametrize("neighbors", [0, -3, 2.5, "30", None, 1024])
def test_a_bad_count_of_neighbours_is_refused(neighbors):
    with pytest.raises(ik.InputError, match="neighbors is"):
        GPRegressor(solver="vecchia", neighbors=neighbors).fit(*wavy(1100, 2))


def test_repeated_rows_without_noise_are_singular():
    with pytest.raises(ik.InputError, match="singular"):
        likelihood([[0, 1], [2, 3], [0, 1]], [1, 2, 3], noise=0)
