"""The scoreboard's regression tasks. Each draws training and test rows from a generator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy import cos, exp, log, pi, sin, sqrt

import harness

TEST_ROWS = 1000


class Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    points: np.ndarray
    actual: np.ndarray


@dataclass(frozen=True)
class Task:
    """`rows` gives inputs and targets, of which the first `training` train."""

    rows: Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]
    training: int
    exact: bool = False

    def split(self, seed: int) -> Split:
        x, y = self.rows(np.random.default_rng(seed), self.training + TEST_ROWS)
        n = self.training
        return Split(x[:n], y[:n], x[n:], y[n:])


# ---- Public tables. An absent file raises FileNotFoundError. ----


@functools.cache
def public(name: str) -> pd.DataFrame:
    path = harness.SHARED / "data" / f"{name}.csv"
    options = {"sep": None, "engine": "python", "keep_default_na": False}
    return pd.read_csv(path, na_values=["", "NA"], **options)


def sampled(load: Callable[[], pd.DataFrame], training: int, logarithm: bool = False) -> Task:
    """The last column is the target."""

    def rows(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        frame = load().dropna()
        chosen = rng.permutation(len(frame))[:count]
        y = frame.iloc[chosen, -1].to_numpy(float)
        x = pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float)[chosen]
        return x, log(y) if logarithm else y

    return Task(rows, training)


def table(name: str, training: int, columns: str = "", logarithm: bool = False) -> Task:
    return sampled(lambda: public(name)[columns.split() or slice(None)], training, logarithm)


def diabetes() -> pd.DataFrame:
    from sklearn.datasets import load_diabetes

    return load_diabetes(as_frame=True).frame


def series(name: str) -> pd.DataFrame:
    from statsmodels import datasets

    values = getattr(datasets, name).load_pandas().data.iloc[:, -1].to_numpy()
    return pd.DataFrame({"step": range(len(values)), "value": values})


# ---- Functions on the unit cube ----


def function(f: Callable[..., np.ndarray], inputs: int, training: int, noise: float = 0) -> Task:
    def rows(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        x = rng.random((count, inputs))
        return x, f(*x.T) + rng.normal(0, noise, count)

    return Task(rows, training, exact=not noise)


def within(units: tuple[np.ndarray, ...], *ranges: tuple[float, float]) -> list[np.ndarray]:
    return [low + u * (high - low) for u, (low, high) in zip(units, ranges, strict=True)]


def piston(*u: np.ndarray) -> np.ndarray:
    ranges = (30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)
    mass, area, start, spring, pressure, ambient, gas = within(u, *ranges)
    force = pressure * area + 19.62 * mass - spring * start / area
    energy = pressure * start * ambient / gas
    volume = area / (2 * spring) * (sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * pi * sqrt(mass / (spring + area**2 * energy / volume**2))


def circuit(*u: np.ndarray) -> np.ndarray:
    """The midpoint voltage of an output transformerless push-pull circuit."""
    ranges = (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)
    base_1, base_2, feedback, collector_1, collector_2, gain = within(u, *ranges)
    load, base = gain * (collector_2 + 9), 12 * base_2 / (base_1 + base_2)
    parts = (base + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector_1
    return parts / (load + feedback)


def ishigami(*u: np.ndarray) -> np.ndarray:
    a, b, c = within(u, *[(-pi, pi)] * 3)
    return sin(a) * (1 + 0.1 * c**4) + 7 * sin(b) ** 2


def camel(*u: np.ndarray) -> np.ndarray:
    a, b = within(u, (-2, 2), (-1, 1))
    return (4 - 2.1 * a**2 + a**4 / 3) * a**2 + a * b + 4 * (b**2 - 1) * b**2


def friedman(*x: np.ndarray) -> np.ndarray:
    return 10 * sin(pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def fading(*x: np.ndarray) -> np.ndarray:
    """Every input matters, each less than the one before."""
    return sum(sin(3 * column + k) / (1 + k) for k, column in enumerate(x))


def bursts(training: int, count: int, width: float, noise: float) -> Task:
    """Short runs of readings, far apart, of a wave that turns about twice in each."""

    def rows(rng: np.random.Generator, total: int) -> tuple[np.ndarray, np.ndarray]:
        t = rng.choice(rng.random(count), total) + width * rng.random(total)
        return t[:, None], sin(12 * t / width) + rng.normal(0, noise, total)

    return Task(rows, training)


CALIFORNIA = "longitude latitude housing_median_age total_rooms population median_income"
BIKE = "season yr mnth hr holiday weekday workingday weathersit temp hum windspeed cnt"

TASKS = {
    "ames, 100": table("ames", 100, logarithm=True),
    "ames, 300": table("ames", 300, logarithm=True),
    "bike, 150": table("bike", 150, BIKE, logarithm=True),
    "bike, 500": table("bike", 500, BIKE),
    "california, 60": table("california", 60, f"{CALIFORNIA} median_house_value", logarithm=True),
    "california, 300": table("california", 300, f"{CALIFORNIA} ocean_proximity median_house_value"),
    "concrete, 30": table("concrete", 30),
    "concrete, 80": table("concrete", 80),
    "concrete, 400": table("concrete", 400),
    "diabetes, 40": sampled(diabetes, 40),
    "diabetes, 250": sampled(diabetes, 250),
    "hitters, 60": table("hitters", 60, logarithm=True),
    "hitters, 150": table("hitters", 150, logarithm=True),
    "meuse, 60": table("meuse", 60, "x y dist elev lead", logarithm=True),
    "meuse map, 100": table("meuse", 100, "x y copper", logarithm=True),
    "motorcycle, 40": table("mcycle", 40),
    "protein, 300": table("protein", 300),
    "wine, 100": table("winequality-red", 100),
    "wine, 400": table("winequality-red", 400),
    "CO₂, 500": sampled(lambda: series("co2"), 500),
    "sunspots, 200": sampled(lambda: series("sunspots"), 200),
    "camel, 30": function(camel, 2, 30),
    "circuit, 30": function(circuit, 6, 30),
    "friedman, exact, 60": function(friedman, 8, 60),
    "ishigami, 100": function(ishigami, 3, 100),
    "piston, 50": function(piston, 7, 50),
    "5 of 10 inputs, 80": function(friedman, 10, 80, 1),
    "5 of 50 inputs, 250": function(friedman, 50, 250, 1),
    "3 of 30 inputs, 80": function(lambda *x: x[0] * cos(5 * x[1]) + exp(-4 * x[2]), 30, 80, 0.03),
    "1 of 100 inputs, 120": function(lambda *x: sin(9 * x[0]), 100, 120, 0.3),
    "2 of 20 inputs, 150": function(lambda *x: sin(7 * x[0]) * sin(7 * x[1]), 20, 150, 0.1),
    "all of 25 inputs, 150": function(lambda *x: sum(x) + sin(sum(x[:12])), 25, 150, 0.5),
    "fading 30 inputs, 200": function(fading, 30, 200, 0.1),
    "noise alone, 100": function(lambda *x: 0 * x[0], 12, 100, 1),
    "ripple on a trend, 600": function(lambda t: 9 * t**2 + sin(520 * t), 1, 600, 0.15),
    "ripple on a map, 500": function(lambda a, b: 5 * sin(2 * b) + sin(90 * a), 2, 500, 0.1),
    "bursts, 200": bursts(200, 9, 2e-4, 0.1),
}

# For any number of rows. The fine ripples are below the spacing of a few hundred.
GROWING = {
    "ripple on a trend": TASKS["ripple on a trend, 600"],
    "fine ripple": function(lambda t: 9 * t**2 + sin(9000 * t), 1, 0, 0.15),
    "ripple on a map": TASKS["ripple on a map, 500"],
    "fine map": function(lambda a, b: 5 * a + sin(120 * a) * sin(120 * b), 2, 0, 0.1),
    "ripple among inputs": function(lambda t, *x: sin(400 * t) + 2 * x[0] + x[1] ** 2, 5, 0, 0.1),
    "map among inputs": function(lambda a, b, *x: sin(60 * a) * sin(60 * b) + 2 * x[0], 5, 0, 0.1),
    "bursts": bursts(0, 60, 2e-5, 0.1),
    "5 of 10 inputs": TASKS["5 of 10 inputs, 80"],
    "bike": TASKS["bike, 500"],
    "california": TASKS["california, 300"],
}
