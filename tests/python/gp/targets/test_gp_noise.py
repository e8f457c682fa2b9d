"""Outliers, and noise that follows the inputs."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import isokern as ik
from gp_support import reference_kernel, wavy
from support import public_file, relative_error

GPRegressor = ik.gp.GPRegressor
SOLVERS = ["cholesky", "cg", "state_space", "vecchia"]


def test_student_t_is_the_variational_fixed_point():
    x, y = wavy(60, 2)
    y[:3] += 9
    given = {"lengthscale": 1.2, "outputscale": 1.5, "noise": 0.02, "optimize": False}
    model = GPRegressor(likelihood="student_t", normalize=False, **given).fit(x, y)
    kernel, noise = reference_kernel("matern52", 1.2, 1.5), np.where(y > 5, 50, 0.02)
    for _ in range(300):
        gain = np.linalg.solve(kernel(x) + np.diag(noise), kernel(x)).T
        noise = (4 * 0.02 + (y - gain @ y) ** 2 + np.diag(kernel(x) - gain @ kernel(x))) / 5
    mean, variance = gain @ y, np.diag(kernel(x) - gain @ kernel(x))
    assert relative_error(model.predict(x, True), (mean, np.sqrt(variance + 0.04))) < 1e-5
    assert relative_error(np.diag(model.predict(x, return_cov=True)[1]), variance + 0.04) < 1e-5

    def convolved(law, value, row):
        normal = stats.norm(mean[row], np.sqrt(variance[row]))
        grid = np.linspace(*normal.interval(1 - 1e-12), 2001)
        return integrate.simpson(normal.pdf(grid) * law(value, 4, grid, np.sqrt(0.02)), grid)

    upper, density = model.predict_interval(x, 0.99)[1], model.log_density(x, y)
    for row in (0, 5):
        assert convolved(stats.t.cdf, upper[row], row) == pytest.approx(0.995, abs=1e-6)
        assert np.log(convolved(stats.t.pdf, y[row], row)) == pytest.approx(density[row], abs=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("size", [4, 1e9])
def test_outliers_of_any_size_leave_the_fit_alone(solver, size, device):
    x, y = wavy(120, 1)
    spoilt = y + size * (np.arange(120) % 20 == 0)
    model = GPRegressor(likelihood="student_t", solver=solver, devices=device).fit(x, spoilt)
    assert np.abs(model.predict(x) - GPRegressor().fit(x, y).predict(x)).max() < 0.08
    assert np.median(np.subtract(*model.predict_interval(x)[::-1])) < 0.7


def test_outliers_in_concrete():
    table = np.random.default_rng(0).permutation(
        np.loadtxt(public_file("data/concrete.csv"), delimiter=";", skiprows=1)
    )
    (x, points), (y, actual) = np.split(table[:, :-1], [400]), np.split(table[:, -1], [400])
    spoilt = np.where(np.arange(400) % 50, y, 10 * y)
    clean, robust = (
        np.std(GPRegressor(likelihood=likelihood).fit(x, targets).predict(points) - actual)
        for likelihood, targets in (("gaussian", y), ("student_t", spoilt))
    )
    assert robust < 1.15 * clean


@pytest.mark.parametrize("solver", SOLVERS)
def test_varying_noise_is_found(solver, device):
    x, y = wavy(300, 1, noise=0)
    y += 0.1 * np.exp(x[:, 0]) * np.random.default_rng(1).normal(size=300)
    model = GPRegressor(likelihood="heteroscedastic", solver=solver, devices=device).fit(x, y)
    points = np.array([-1.5, 0, 1.5])
    whole, own = (model.predict(points, True, include_noise=noisy)[1] for noisy in (True, False))
    assert np.allclose(np.sqrt(whole**2 - own**2), 0.1 * np.exp(points), rtol=0.25)
    assert relative_error(model.sample_y(points, 20_000, include_noise=True).std(1), whole) < 0.02


def test_constant_noise_stays_constant():
    x, y = wavy(200, 2)
    std = GPRegressor(likelihood="heteroscedastic").fit(x, y).predict(x, True)[1]
    assert np.allclose(std, GPRegressor().fit(x, y).predict(x, True)[1], rtol=0.25)


def test_the_motorcycle_crash():
    table = pd.read_csv(public_file("data/mcycle.csv"))
    constant, varying = (
        GPRegressor(likelihood=name).cross_validate(table[["times"]], table.accel).nll
        for name in ("gaussian", "heteroscedastic")
    )
    assert varying < constant - 0.15


def test_a_trend_in_the_noise_ends_beyond_the_rows():
    x = np.linspace(0, 1, 80)
    y = x + x * np.random.default_rng(0).normal(size=80)
    model = GPRegressor("linear", likelihood="heteroscedastic").fit(x, y)
    whole, own = (model.predict([-9, 9], True, include_noise=noisy)[1] for noisy in (True, False))
    low, high = np.sqrt(whole**2 - own**2)
    assert 0.03 < low < 0.3 and 1 < high < 30
