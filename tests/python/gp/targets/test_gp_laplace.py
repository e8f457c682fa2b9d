"""Classes and counts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn import datasets
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

import isokern as ik
from gp_support import reference_kernel, wavy
from support import relative_error

GPClassifier, GPRegressor = ik.gp.GPClassifier, ik.gp.GPRegressor
GIVEN = {"lengthscale": 0.9, "outputscale": 2.0, "optimize": False, "normalize": False}
SOLVERS = ["cholesky", "cg", "state_space"]
NODES, WEIGHTS = special.roots_hermitenorm(1500)


def over_normal(function, mean, variance):
    return function(mean[:, None] + np.sqrt(variance)[:, None] * NODES) @ WEIGHTS / WEIGHTS.sum()


def counts(rows, inputs, level=0.0, spread=0.0):
    x, y = wavy(rows, inputs, noise=spread)
    return x, np.random.default_rng(1).poisson(np.exp(level + y)).astype(float)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_given_hyperparameters_give_scikit_learns_posterior(solver, classes, device):
    x, y = wavy(90, 1, noise=0.5)
    labels, points = np.digitize(y, [0.3, 1][: classes - 1]), wavy(7, 1, seed=1)[0]
    model = GPClassifier(solver=solver, tol=1e-8, devices=device, **GIVEN).fit(x, labels)
    peer = GaussianProcessClassifier(reference_kernel("matern52", 0.9, 2), optimizer=None)
    parts = getattr(peer.fit(x, labels).base_estimator_, "estimators_", [peer.base_estimator_])
    shares = np.array(
        [over_normal(special.expit, *p.latent_mean_and_variance(points)) for p in parts]
    )
    shares = np.vstack([1 - shares, shares]) if classes == 2 else shares / shares.sum(0)
    assert relative_error(model.predict_proba(points), shares.T) < 1e-5
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        sum(part.log_marginal_likelihood_value_ for part in parts),
        abs=1e-5 + 4 * model.log_marginal_likelihood_stderr_,
    )


@pytest.mark.parametrize("inputs", [1, 2])
def test_the_fit_reaches_scikit_learns_maximum(inputs):
    x, y = wavy(120, inputs, noise=0.7)
    model = GPClassifier(priors=False, normalize=False).fit(x, y > 0.4)
    peer = GaussianProcessClassifier(1.0 * sk.Matern([1.0] * inputs, nu=2.5)).fit(x, y > 0.4)
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        peer.log_marginal_likelihood_value_, abs=5e-3
    )


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_log_loss_is_no_worse_than_scikit_learns(load):
    x, y = load(return_X_y=True)
    x, half = scale(x), np.arange(len(y)) % 2 == 0
    ours, theirs = (
        log_loss(y[~half], model.fit(x[half], y[half]).predict_proba(x[~half]))
        for model in (GPClassifier(), GaussianProcessClassifier(1.0 * sk.RBF()))
    )
    assert ours <= theirs


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    check_estimator(GPClassifier())


@pytest.mark.parametrize(
    "labels", [["b", "a", "=c"], [7, -1, 30], [True, False, True], [2.0, 0.0, 1.0]]
)
def test_labels_survive_a_file_and_a_pickle(labels, tmp_path):
    frame = pd.DataFrame({"size": np.arange(30.0), "kind": list("uv") * 15})
    y = np.repeat(labels, 10)
    model = GPClassifier().fit(frame, y)
    model.save(tmp_path / "m")
    assert model.score(frame, y) == 1
    for twin in (ik.gp.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(twin.predict_proba(frame), model.predict_proba(frame))
        assert (
            twin.predict(frame).tolist() == y.tolist() and twin.classes_.dtype.kind == y.dtype.kind
        )


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a"] * 4, "only one class"),
        ([0, 1, 0.5, 1], "0.5 in row 2"),
        (["a", None, "b", "a"], "missing class in row 1"),
        ([0, 1, 0], "row 3 is in only one"),
    ],
)
def test_bad_classes_are_refused(y, message):
    with pytest.raises(ik.InputError, match=message):
        GPClassifier().fit(np.arange(4.0), y)


def test_a_mode_that_is_not_found_is_reported():
    x, y = counts(40, 2, level=20)
    y[::2] = 0
    with pytest.warns(ik.ConvergenceWarning, match="Laplace's iteration did not converge"):
        model = GPRegressor(likelihood="poisson", **GIVEN | {"outputscale": 1e40}).fit(x, y)
    assert not model.converged_


def poisson_laplace(x, y, lengthscale, outputscale, noise):
    """The mode by SciPy's optimiser, in whitened coordinates."""
    kernel = reference_kernel("matern52", lengthscale, outputscale)
    covariance = kernel(x) + noise * np.eye(len(y))
    root = np.linalg.cholesky(covariance)

    def loss(u):
        return u @ u / 2 - stats.poisson.logpmf(y, np.exp(root @ u)).sum()

    def curvature(u):
        return np.eye(len(y)) + root.T * np.exp(root @ u) @ root

    def slope(u):
        return u - root.T @ (y - np.exp(root @ u))

    u = optimize.minimize(loss, 0 * y, jac=slope, hess=curvature, method="trust-exact", tol=1e-10).x
    rate = np.exp(root @ u)

    def posterior(points):
        cross = kernel(points, x)
        taken = np.sum(cross.T * np.linalg.solve(covariance + np.diag(1 / rate), cross.T), 0)
        return cross @ (y - rate), outputscale + noise - taken

    return -loss(u) - np.linalg.slogdet(curvature(u))[1] / 2, posterior


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("level", "noise"), [(-1, 0.2), (2, 0.003), (6, 0.01)])
def test_counts_follow_laplaces_posterior(solver, level, noise, device):
    x, y = counts(50, 1, level)
    options = {"solver": solver, "tol": 1e-8, "devices": device, "noise": noise}
    model = GPRegressor(likelihood="poisson", **GIVEN, **options).fit(x, y)
    value, posterior = poisson_laplace(x, y, 0.9, 2, noise)
    slack = 1e-5 + 4 * model.log_marginal_likelihood_stderr_
    assert model.log_marginal_likelihood_value_ == pytest.approx(value, abs=slack)
    mean, variance = posterior(x[:12])
    rate = np.exp(mean + variance / 2)
    expected = rate, np.sqrt(rate + rate**2 * np.expm1(variance))
    assert relative_error(model.predict(x[:12], return_std=True), expected) < 1e-5

    def averaged(law, k):
        return over_normal(lambda f: law(k[:, None], np.exp(f)), mean, variance)

    assert np.allclose(
        model.log_density(x[:12], y[:12]), np.log(averaged(stats.poisson.pmf, y[:12])), atol=1e-4
    )
    for end, share in zip(model.predict_interval(x[:12], 0.9), (0.05, 0.95), strict=True):
        assert np.all(averaged(stats.poisson.cdf, end) > share - 1e-4)
        assert np.all(averaged(stats.poisson.cdf, end - 1) < share + 1e-4)


def test_counts_agree_with_gpboost():
    gpboost = pytest.importorskip("gpboost")
    x, y = counts(80, 2)
    model = GPRegressor(likelihood="poisson", noise=0, **GIVEN).fit(x, y)
    peer = gpboost.GPModel(
        gp_coords=x, cov_function="matern", cov_fct_shape=2.5, likelihood="poisson"
    )
    values = np.array([2, 0.9])
    found = peer.predict(y=y, gp_coords_pred=x[:9] + 0.1, cov_pars=values, predict_var=True)
    assert (
        relative_error(model.predict(x[:9] + 0.1, True), (found["mu"], np.sqrt(found["var"])))
        < 1e-4
    )
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        -peer.neg_log_likelihood(values, y), abs=1e-4
    )


@pytest.mark.parametrize("spread", [0, 0.5])
def test_overdispersion_is_fitted(spread):
    x, y = counts(1400, 1, level=2, spread=spread)
    model = GPRegressor(likelihood="poisson").fit(x[:600], y[:600])
    lower, upper = model.predict_interval(x[600:])
    assert np.sqrt(model.noise_) == pytest.approx(spread, abs=0.08)
    assert 0.94 < np.mean((lower <= y[600:]) & (y[600:] <= upper)) < 0.985
    draws = model.sample_y(x[:2], 1500, include_noise=True)
    assert np.array_equal(draws, draws.round())
    assert relative_error(model.predict(x[:2], True), (draws.mean(1), draws.std(1))) < 0.05


@pytest.mark.parametrize(("rows", "inputs"), [(80, 2), (600, 1)])
def test_where_all_counts_are_zero_so_are_the_mean_and_the_interval(rows, inputs, device):
    x = wavy(rows + 300, inputs)[0]
    y = np.random.default_rng(1).poisson(200 * (x[:, 0] > 0))
    model = GPRegressor(likelihood="poisson", devices=device).fit(x[: rows - 5], y[: rows - 5])
    empty = x[rows:][x[rows:, 0] < -0.4]
    updated = pickle.loads(pickle.dumps(model)).update(x[rows - 5 : rows], y[rows - 5 : rows])
    for twin in (model, updated):
        assert twin.converged_ and twin.predict(empty).max() < 0.5
        assert twin.predict_interval(empty)[1].max() <= 3
        assert 10 < twin.predict(np.full((1, inputs), 1e3))[0] < 1000


@pytest.mark.parametrize("kind", ["negative binomial", "half zeros"])
def test_counts_that_are_not_log_normal_keep_their_mean(kind):
    x, rng = wavy(400, 1)[0], np.random.default_rng(1)
    y = rng.poisson(rng.gamma(0.5, 40, 400) if "binomial" in kind else rng.choice([0, 200], 400))
    model = GPRegressor(likelihood="poisson").fit(x, y)
    assert model.predict(x).mean() == pytest.approx(y.mean(), rel=0.06)
