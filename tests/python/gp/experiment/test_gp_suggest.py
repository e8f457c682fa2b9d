"""Choosing where to measure."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.spatial.distance import pdist

import isokern as ik
from gp_support import wavy

GPRegressor = ik.gp.GPRegressor
pytestmark = pytest.mark.filterwarnings("ignore::isokern.ConvergenceWarning")


def log_improvement(model, x, points, sign=1):
    mean, std = model.predict(points, return_std=True, include_noise=False)
    z = ((sign * model.predict(x)).min() - sign * mean) / std
    mills = np.sqrt(np.pi / 2) * special.erfcx(-z / np.sqrt(2))
    return np.log(std) + stats.norm.logpdf(z) + np.log1p(z * mills)


@pytest.mark.parametrize(
    ("solver", "inputs"), [("cholesky", 2), ("cg", 2), ("vecchia", 2), ("state_space", 1)]
)
@pytest.mark.parametrize("goal", ["min", "max"])
def test_no_point_of_a_fine_grid_is_better(solver, inputs, goal, device):
    x, y = wavy(25, inputs)
    model = GPRegressor(solver=solver, tol=1e-8, devices=device).fit(1000 + x, y)
    point = model.suggest([(998, 1002)] * inputs, goal=goal)
    grid = np.stack(np.meshgrid(*[np.linspace(998, 1002, 60)] * inputs), -1).reshape(-1, inputs)
    values = log_improvement(model, 1000 + x, np.vstack([point, grid]), 1 if goal == "min" else -1)
    assert values[0] > values[1:].max() - 2e-3 and np.all(abs(point - 1000) <= 2)
    batch = model.suggest([(998, 1002)] * inputs, n=4, goal=goal)
    assert np.array_equal(batch[:1], point) and pdist(batch).min() > 4e-4


def test_it_climbs_where_the_improvement_underflows():
    x = np.linspace(0, 1, 30)
    model = GPRegressor().fit(x, 5 * x)
    assert model.suggest([(0.6, 0.9)]).tolist() == [[0.6]]


def test_a_loop_finds_the_minimum():
    def camel(a, b):
        return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2

    x = np.random.default_rng(0).uniform([-2, -1], [2, 1], (8, 2))
    while len(x) < 38:
        x = np.vstack([x, GPRegressor().fit(x, camel(*x.T)).suggest([(-2, 2), (-1, 1)], n=2)])
    assert camel(*x.T).min() < -1.0316 + 2e-3


def test_categories_dates_and_steps():
    rng = np.random.default_rng(0)
    days = rng.integers(0, 100, 45)
    frame = pd.DataFrame(
        {
            "dose": rng.uniform(0, 9, 45),
            "drug": list("abc") * 15,
            "day": np.datetime64("2030-01-01") + days,
        }
    )
    y = (frame.dose - 4.2) ** 2 + frame.drug.map({"a": 9, "b": 0, "c": 4}) + days / 10
    model = GPRegressor().fit(frame, y)
    bounds = {"dose": (0, 9, 1), "day": ("2030-01-05", "2030-03-01")}
    assert model.suggest(bounds).tolist() == [[4, "b", "2030-01-05T00:00:00"]]
    rows = model.suggest([4.5, ["a", "c"], "2030-02-01"], n=2)
    assert rows[:, :2].tolist() == [[4.5, "c"], [4.5, "a"]]
    assert model.suggest([4.5, ["a", "c"], "2030-02-01"], pending=rows[:1])[0, 1] == "a"
    assert model.update(rows, model.predict(rows)).predict(frame).shape == (45,)
    with pytest.raises(ik.InputError, match="too few distinct points: 2 of 3"):
        model.suggest([4.5, ["a", "c"], "2030-02-01"], n=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": [(1, 0), (0, 1)]}, "the range of 'x0' is empty: it goes from 1 to 0"),
        ({"bounds": [(0, 1)]}, "1 entries, and the model 2 columns"),
        ({"bounds": [(0, np.inf), (0, 1)]}, "must be finite"),
        ({"bounds": [(0, np.nan), (0, 1)]}, "is NaN"),
        ({"bounds": [(0, 1, -1), (0, 1)]}, "the step of 'x0' is -1"),
        ({"bounds": {"z": (0, 1)}}, "names 'z'"),
        ({"goal": "up"}, "goal is 'up'"),
        ({"n": 0}, "n is 0"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(ik.InputError, match=message):
        GPRegressor(optimize=False).fit(*wavy(9, 2)).suggest(**arguments)
