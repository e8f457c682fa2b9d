"""The upper bound on a variance, beside scikit-learn's exact one."""

import numpy as np
import pytest

import isokern as ik
from gp_support import reference_model, wavy

GPRegressor = ik.gp.GPRegressor
FIXED = {"outputscale": 1.3, "optimize": False, "normalize": False}


def latent_bound(model, points):
    return model.predict(points, return_std=True, include_noise=False, variance="bound")[1]


def test_with_noise_it_conditions_on_the_nearest_500_rows(backend):
    (x, y), (points, _) = wavy(1500, 3), wavy(19, 3, seed=1)
    scales = np.array([0.8, 2.0, 1.3])
    model = GPRegressor("matern52", scales, noise=0.05, devices=[backend], **FIXED).fit(x, y)
    bound = model.predict(points, return_std=True, variance="bound")[1]
    assert (bound >= model.predict(points, return_std=True, variance="exact")[1]).all()
    for point, found in zip(points[::6], bound[::6], strict=True):
        near = np.argsort((((x - point) / scales) ** 2).sum(1))[:500]
        oracle = reference_model(x[near], y[near], "matern52", scales, 1.3, 0.05)
        assert found**2 == pytest.approx(oracle.predict([point], return_std=True)[1][0] ** 2)


@pytest.mark.parametrize(
    ("kernel", "inputs", "lengthscale", "noise"),
    [
        ("rbf", 1, 2, 0.5),
        ("matern52", 2, 4, 0.25),
        ("matern12", 2, 0.2, 0.01),
        ("matern32", 5, 9, 1),
        ("matern52", 10, 12, 0.1),
        ("rbf", 3, 3, 1e-6),
    ],
)
def test_without_noise_it_is_tight_and_never_below(device, kernel, inputs, lengthscale, noise):
    (x, y), (points, _) = wavy(2100, inputs), wavy(33, inputs, seed=1)
    points[:3] *= 2
    known = noise * np.linspace(0, 2, len(y))
    model = GPRegressor(kernel, lengthscale, noise=noise, devices=[device] * 2, **FIXED)
    bound = latent_bound(model.fit(x, y, known), points)
    oracle = reference_model(x, y, kernel, lengthscale, 1.3, noise, known)
    excess = bound / np.sqrt(oracle.predict(points, return_std=True)[1] ** 2 - noise) - 1
    assert excess.min() > -1e-6 and np.median(excess) < 0.05 and excess.max() < 0.25


@pytest.mark.parametrize("kernel", ["matern52", "rq + linear"])
def test_a_points_bound_ignores_the_query_and_survives_the_file(backend, kernel, tmp_path):
    (x, y), (points, _) = wavy(1100, 2), wavy(40, 2, seed=1)
    model = GPRegressor(kernel, 4, noise=0.5, devices=[backend], **FIXED).fit(x, y)
    among = latent_bound(model, points)
    model.save(tmp_path / "model")
    alone = latent_bound(ik.gp.load(tmp_path / "model", [backend]), points[17:18])
    assert alone == pytest.approx(among[17], rel=1e-9)
    exact = model.predict(points, return_std=True, include_noise=False, variance="exact")[1]
    assert (exact <= among * (1 + 1e-9)).all() and (among < 1.02 * exact).all()
