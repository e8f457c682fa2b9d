"""The times of the classifier, of an update, and of the stand-in for scikit-learn's regressor.

Usage: python bench/bench_gp_targets.py [row prefix ...]
"""

from __future__ import annotations

import time
import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets, gaussian_process
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik
from bench_gp import read_table
from isokern.sklearn import GaussianProcessRegressor

TEST_ROWS = 2000

once = partial(harness.cpu_seconds, repeats=1, warm_up=0)


def classify(model: Any, rows: int) -> tuple[float, float]:
    """The seconds to fit and predict, and the log loss."""
    x, y = datasets.make_classification(
        rows + TEST_ROWS, 10, n_informative=6, flip_y=0.05, random_state=0
    )
    x, start = scale(x), time.perf_counter()
    shares = model.fit(x[:rows], y[:rows]).predict_proba(x[rows:])
    return time.perf_counter() - start, log_loss(y[rows:], shares)


def cpu_classifier() -> None:
    """The peer fits one length scale, which is its fastest way to tune any."""
    peer = gaussian_process.GaussianProcessClassifier(1.0 * sk.RBF())
    ours, theirs = (classify(model, 2000) for model in (ik.gp.GPClassifier(devices="cpu"), peer))
    note = f"log loss {ours[1]:.3f} against {theirs[1]:.3f}"
    harness.report("Classify 2,000 rows", ours[0], "scikit-learn", theirs[0], note=note)


def gpu_classifier() -> None:
    model = ik.gp.GPClassifier(devices="cuda:0")
    classify(model, 2000)  # loads the NVIDIA libraries
    for rows in (2000, 50_000):
        seconds, loss = classify(model, rows)
        assert model.converged_
        harness.report(f"Classify {rows:,} rows", seconds, note=f"log loss {loss:.3f}")


def update(device: str) -> None:
    """Beside a fit that keeps the hyperparameters; the note has a default fit."""
    x, y = datasets.make_friedman1(5021, 8, noise=1, random_state=0)
    model = ik.gp.GPRegressor(devices=device)
    searched = once(lambda: model.fit(x[:5000], y[:5000]))
    seconds = [once(partial(model.update, x[[row]], y[[row]])) for row in range(5000, len(y))]
    values = model.lengthscale_, model.outputscale_, model.noise_
    again = ik.gp.GPRegressor("matern52", *values, False, False, devices=device)
    z, mean, spread = (x - x[:5000].mean(0)) / x[:5000].std(0), y[:5000].mean(), y[:5000].std()
    held = harness.cpu_seconds(lambda: again.fit(z, (y - mean) / spread), 3)
    error = mean + spread * again.predict(z) - model.predict(x)
    assert np.linalg.norm(error) < 1e-7 * np.linalg.norm(y)  # the condition number is about 1e10
    note = f"the first {harness.duration(seconds[0])}; a default fit {harness.duration(searched)}"
    harness.report("One row added to 5,000", float(np.median(seconds)), "a refit", held, note=note)


def cpu_update() -> None:
    update("cpu")


def gpu_update() -> None:
    update("cuda:0")


def cpu_stand_in() -> None:
    table = read_table("concrete.csv", ";")
    if table is None:
        return
    train = table[np.arange(len(table)) % 5 != 4]
    x, y = scale(train[:, :-1]), train[:, -1]
    for name, shape in (("a length scale each", np.ones(8)), ("one length scale", 1.0)):
        kernel = 1.0 * sk.Matern(shape, nu=2.5) + sk.WhiteKernel(0.1)
        kinds = GaussianProcessRegressor, gaussian_process.GaussianProcessRegressor
        models = [kind(kernel, normalize_y=True) for kind in kinds]
        ours, theirs = harness.in_turns([partial(m.fit, x, y) for m in models], [3, 1])
        values = (model.log_marginal_likelihood_value_ for model in models)
        note = "likelihood {:.2f} against {:.2f}".format(*values)
        harness.report(f"Stand-in, concrete, {name}", ours, "scikit-learn", theirs, note=note)


ROWS = [cpu_classifier, gpu_classifier, cpu_update, gpu_update, cpu_stand_in]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    harness.main("Gaussian process", {}, harness.by_name(ROWS))
