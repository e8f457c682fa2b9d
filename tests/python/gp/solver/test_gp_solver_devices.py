"""Vecchia and CG on other sets of devices, against one CPU, which the other files check."""

import numpy as np
import pytest

import isokern as ik
from gp_support import gradient_vector
from support import relative_error

SETS = [
    ["cpu", "cpu"],
    pytest.param(["cuda:0"], marks=pytest.mark.gpu),
    pytest.param(["cuda:0", "cpu", "cuda:0"], marks=pytest.mark.gpu),
]
on_each_set = pytest.mark.parametrize("devices", SETS, ids="+".join)


def rows(count, inputs, layout="plain"):
    rng = np.random.default_rng(count)
    x = rng.uniform(-1, 1, (count, inputs))
    if layout == "repeats":
        x = x[rng.integers(0, count // 100, count)]
    if layout == "grid":
        x = np.round(4 * x)
    return x, np.sin(2 * x[:, 0]) + x[:, 1:].sum(1) + 0.5 * rng.normal(size=count)


def assert_same_likelihood(devices, data, *arguments, within=1e-9, **options):
    found, expected = (
        ik.gp.log_marginal_likelihood(*data, *arguments, devices=where, **options)
        for where in (devices, ["cpu"])
    )
    assert found.value == pytest.approx(expected.value, rel=within)
    assert relative_error(gradient_vector(found), gradient_vector(expected)) < 100 * within


@on_each_set
@pytest.mark.parametrize("neighbors", [1, 7, 8, 31, 32, 127, 128, 263])
@pytest.mark.parametrize("text", ["matern32", "rbf + matern12(column=1) + linear + 2", "rq * rbf"])
def test_regressions_of_every_size(devices, neighbors, text):
    data = rows(neighbors + 20, 3)
    assert_same_likelihood(devices, data, text, [1, 2, 3], solver="vecchia", neighbors=neighbors)


@on_each_set
@pytest.mark.parametrize("layout", ["plain", "repeats", "grid"])
@pytest.mark.parametrize(("count", "inputs", "neighbors"), [(3000, 7, 9), (4500, 4, 40)])
def test_a_shared_search_finds_the_same_neighbours(devices, layout, count, inputs, neighbors):
    data = rows(count, inputs, layout)
    assert_same_likelihood(devices, data, "matern12", 0.2, solver="vecchia", neighbors=neighbors)


@on_each_set
@pytest.mark.parametrize("lengthscale", [0.1, 2], ids=["rough", "low rank"])
def test_a_vecchia_model_predicts_the_same(devices, lengthscale):
    (x, y), points, results = rows(1500, 3), rows(21, 3)[0], []
    for where in (devices, ["cpu"]):
        options = {"solver": "vecchia", "neighbors": 12, "optimize": False, "devices": where}
        model = ik.gp.GPRegressor("matern52", lengthscale, 4, 0.25, **options).fit(x, y)
        left_out = model.leave_one_out()
        results.append(
            [
                *model.predict(points, return_cov=True),
                *model.predict_gradient(points, return_std=True),
                left_out.mean,
                left_out.std,
            ]
        )
    for found, expected in zip(*results, strict=True):
        assert relative_error(found, expected) < 1e-8


@on_each_set
@pytest.mark.parametrize("text", ["matern12", "matern12 + linear + 1"])
def test_cg_with_vecchias_preconditioner(devices, text):
    options = {"noise": 1e-3, "solver": "cg", "tol": 1e-8}
    assert_same_likelihood(devices, rows(1400, 2), text, 0.05, within=1e-6, **options)
