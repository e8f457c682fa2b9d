import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import isokern as ik
from gp_support import EXPRESSIONS, gradient_vector, on, wavy
from support import relative_error

GPRegressor = ik.gp.GPRegressor
FINAL = {"noise": 0.05, "optimize": False, "normalize": False}


each_case = pytest.mark.parametrize("text", EXPRESSIONS, ids=range(len(EXPRESSIONS)))


def posterior(kernel, x, y, points):
    weights = np.linalg.solve(kernel(x, x) + 0.05 * np.eye(len(x)), kernel(x, points))
    return weights.T @ y, kernel(points, points) - kernel(points, x) @ weights


@each_case
def test_products_around_the_tile_edges(backend, text):
    rng = np.random.default_rng(0)
    for m, n, columns in [(1, 1, 1), (17, 127, 16), (129, 129, 17), (15, 1030, 2), (3, 0, 2)]:
        x1, x2, v = (rng.normal(size=shape) for shape in ((m, 3), (n, 3), (n, columns)))
        out = ik.gp.kernel_matmul(x1, x2, v, text, devices=[backend] * 2)
        assert relative_error(out, EXPRESSIONS[text](x1, x2) @ v if n else np.zeros((m, 2))) < 1e-10


@each_case
def test_predictions_survive_the_model_file(backend, text, tmp_path):
    (x, y), (points, _) = wavy(140, 3), wavy(19, 3, seed=1)
    GPRegressor(text, devices=[backend], **FINAL).fit(x, y).save(tmp_path / "model")
    model = ik.gp.load(tmp_path / "model", [backend])
    mean, covariance = posterior(EXPRESSIONS[text], x, y, points)
    assert model.kernel == text
    for variance in ("exact", "bound"):
        found = model.predict(points, return_std=True, include_noise=False, variance=variance)
        assert relative_error(found, [mean, np.sqrt(np.diag(covariance))]) < 1e-8
    assert (
        relative_error(model.predict(points, return_cov=True, include_noise=False)[1], covariance)
        < 1e-8
    )


@pytest.mark.parametrize(
    "text", ["matern52 + linear", "rbf(column=1) + 3 + matern12 + linear(column=0)"]
)
def test_cg_takes_a_sum_term_by_term(backend, text):
    x, y = wavy(700, 3)
    exact, found = (
        GPRegressor(text, solver=solver, tol=1e-7, devices=[backend] * 2, **FINAL).fit(x, y)
        for solver in ("cholesky", "cg")
    )
    assert found.converged_ and relative_error(found.predict(x), exact.predict(x)) < 1e-6
    assert found.log_marginal_likelihood_value_ == pytest.approx(
        exact.log_marginal_likelihood_value_, abs=1e-6 + 4 * found.log_marginal_likelihood_stderr_
    )


def test_the_bound_finds_rows_a_period_away(device):
    x = np.random.default_rng(0).uniform(0, 200, 1500)
    text = "periodic(period=1, lengthscale=0.1) * rbf(lengthscale=500)"
    model = GPRegressor(text, devices=[device], **FINAL).fit(x, np.sin(x))
    bound, exact = (model.predict([3.3, 210], True, variance=v)[1] for v in ("bound", "exact"))
    assert (exact <= bound * (1 + 1e-9)).all() and (bound < 1.001 * exact).all()


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_the_likelihood_and_its_gradient(device, solver):
    x, y = wavy(300 if solver == "cholesky" else 700, 1)
    shape = sk.RBF(0.8) * sk.ExpSineSquared(0.8, 3.0, periodicity_bounds="fixed")
    kernel = sk.ConstantKernel(1.3) * (shape + sk.DotProduct(2, "fixed")) + sk.WhiteKernel(0.05)
    oracle = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(x, y)
    value, (scale, first, second, noise) = oracle.log_marginal_likelihood(kernel.theta, True)
    text = "rbf * periodic(period=3) + linear(sigma_0=2)"
    found = ik.gp.log_marginal_likelihood(x, y, text, 0.8, 1.3, 0.05, 0, solver, devices=[device])
    assert found.converged and abs(found.value - value) < 1e-7 + 4 * found.stderr
    slack = 1e-7 if solver == "cholesky" else 0.015
    assert relative_error(gradient_vector(found), [scale, first + second, noise]) < slack


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_a_kernel_on_some_columns_equals_one_on_those_alone(backend, solver):
    x, y = wavy(700, 4)
    x[:, 1] *= 1e30
    options = {"outputscale": 1.3, "noise": 0.3, "solver": solver, "devices": [backend]}
    some = ik.gp.log_marginal_likelihood(x, y, "rbf(columns=[3, 0])", [1, 9, 9, 2], **options)
    alone = ik.gp.log_marginal_likelihood(x[:, [3, 0]], y, "rbf", [2, 1], **options)
    assert some.value == pytest.approx(alone.value, rel=1e-5)
    assert gradient_vector(some)[[0, 4, 1, 5]] == pytest.approx(gradient_vector(alone), rel=2e-3)
    single = [part.astype(np.float32) for part in (x, x, y)]
    product = ik.gp.kernel_matmul(*single, "rbf(columns=[3, 0])", devices=[backend])
    assert relative_error(product, on(sk.RBF(), 3, 0)(x, x) @ y) < 1e-5


@pytest.mark.filterwarnings("ignore::isokern.ConvergenceWarning")
def test_constants_one_row_and_overflow():
    x, _ = wavy(20, 2)
    for rows in (1, 20):
        model = GPRegressor("rq + periodic + linear * linear").fit(x[:rows], np.full(rows, 3.0))
        mean, deviation = model.predict(x, return_std=True)
        assert (mean == 3).all() and np.isfinite(deviation).all()
    with pytest.raises(ik.InputError, match="row 1 of X is so large"):
        model.predict([[0, 0], [1e90, 0]])


def test_written_values_are_in_the_columns_own_units():
    days = np.random.default_rng(0).uniform(0, 3000, 80)
    frame = pd.DataFrame({"site": ["a", "b"] * 40, "the day": days})
    text = (
        "900 * periodic(period=365.25, column=the day) * rbf(lengthscale=2000, columns=['the day'])"
    )
    y = 30 * np.sin(days / 58)
    model = GPRegressor(f"{text} + rbf(columns=site)", optimize=False).fit(frame, y)
    assert model.hyperparameters_ == pytest.approx(
        {
            "periodic.lengthscale[the day]": 1,
            "periodic.period[the day]": 365.25,
            "rbf_1.lengthscale[the day]": 2000 / days.std(),
            "rbf_2.lengthscale[site=a]": 1,
            "rbf_2.lengthscale[site=b]": 1,
            "term_1.outputscale": 900 / y.var(),
            "term_2.outputscale": 1,
            "noise": 0.1,
        }
    )


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_a_period_is_found_unaided(device, solver):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 250)
    y = 0.1 * x + np.sin(2 * np.pi * x / 4.7) + 0.2 * rng.normal(size=250)
    model = GPRegressor("linear + periodic", solver=solver, restarts=0, devices=[device]).fit(x, y)
    assert model.hyperparameters_["periodic.period[x0]"] == pytest.approx(4.7, rel=2e-3)
    assert model.predict([150.0])[0] == pytest.approx(15 + np.sin(2 * np.pi * 150 / 4.7), abs=0.3)


@pytest.mark.parametrize(
    ("text", "likelihood", "rmse"),
    [
        ("rbf + periodic(period=1) * rbf + rq", 909.4, 1.19),
        ("rbf(lengthscale=50) + periodic(period=1)", 735.7, 1.66),
    ],
)
def test_mauna_loa_extrapolates_ten_years(text, likelihood, rmse):
    """The figures are scikit-learn's for these kernels; bench/bench_gp_models.py measures them."""
    datasets = pytest.importorskip("statsmodels.datasets")
    co2 = datasets.co2.load().data["co2"].resample("MS").mean().dropna()
    years, early = (co2.index.year + (co2.index.month - 1) / 12).to_numpy(), co2.index.year < 1992
    model = GPRegressor(text, devices=["cpu"]).fit(years[early], co2[early])
    assert model.log_marginal_likelihood_value_ > likelihood
    assert np.sqrt(np.mean((model.predict(years[~early]) - co2[~early]) ** 2)) < rmse


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "ends where a kernel's name"),
        ("rbf +", "ends where a kernel's name"),
        ("rbf rq", "has 'rq' where '\\+' or '\\*'"),
        ("(rbf + rq", "or '\\)' is expected"),
        ("rbf + gauss", "unknown kernel 'gauss'"),
        ("2 * 3", "only numbers"),
        ("-1 * rbf", "a positive number"),
        ("rbf(2)", "a setting such as"),
        ("rbf(period=2)", "rbf has no setting 'period'"),
        ("periodic(period=nan)", "a positive number"),
        ("periodic(period=1e-200)", "period is 1e-200"),
        ("rq(alpha=[1, 2])", "2 values of alpha"),
        ("rbf(lengthscale=[1, 2, 3])", "3 values of lengthscale"),
        ("rbf(columns=age)", "column 'age', which is no input"),
        ("rbf(columns=[0, x0])", "twice"),
        ("rbf(columns='x0)", "never closed"),
        ("+".join(["rbf"] * 17), "over 16 factors"),
        ("*".join(["(rbf + rq)"] * 6), "over 32 terms"),
        ("(" * 99 + "rbf", "over 16 levels"),
        ("rbf" + " " * 5000, "over 4096 bytes"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_expression_is_named(text, message):
    with pytest.raises(ik.InputError, match=message):
        GPRegressor(text, **FINAL).fit(*wavy(9, 2))
