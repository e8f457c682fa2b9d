"""The quality of kernel expressions beside scikit-learn, and of the default fit as rows grow.

Usage: python bench/bench_gp_models.py [row prefix ...]. One row needs statsmodels.
"""

from __future__ import annotations

import dataclasses
import time
import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik
from bench_gp import scores
from gp_tasks import GROWING, Task


def cpu_mauna_loa() -> None:
    """Monthly means up to 1991 predict the ten years after. scikit-learn is given good starts,
    but for the last kernel."""
    from statsmodels.datasets import co2

    series = co2.load().data["co2"].resample("MS").mean().dropna()
    years = (series.index.year + (series.index.month - 1) / 12 - 1975).to_numpy()[:, None]
    early, ppm = series.index.year < 1992, series.to_numpy()
    trend, season = 1.0 * sk.RBF(50), 0.1 * sk.ExpSineSquared(1, 1)
    cases = {
        "rbf + periodic(period=1) * rbf + rq": trend
        + season * sk.RBF(50)
        + 0.01 * sk.RationalQuadratic(),
        "rbf(lengthscale=50) + periodic(period=1)": trend + season,
        "rbf + periodic": 1.0 * sk.RBF() + 1.0 * sk.ExpSineSquared(),
    }
    for text, kernel in cases.items():
        peer = GaussianProcessRegressor(kernel + sk.WhiteKernel(1e-3, (1e-6, 1)), normalize_y=True)
        seconds, notes = [], []
        for model in (ik.gp.GPRegressor(text, devices=["cpu"]), peer):
            start = time.perf_counter()
            model.fit(years[early], ppm[early])
            seconds.append(time.perf_counter() - start)
            rmse = np.sqrt(np.mean((model.predict(years[~early]) - ppm[~early]) ** 2))
            notes.append(
                f"RMSE {rmse:.3f} ppm, likelihood {model.log_marginal_likelihood_value_:.2f}"
            )
        harness.report(text, seconds[0], "scikit-learn", seconds[1], note=" against ".join(notes))


def growth(device: str, sizes: tuple[int, ...], tasks: dict[str, Task]) -> None:
    """Scores should improve steadily with the rows, through every change of stage and solver."""
    warnings.simplefilter("ignore", ik.ConvergenceWarning)
    for name, task in tasks.items():
        x, y, points, actual = dataclasses.replace(task, training=max(sizes) + 1000).split(0)
        x, y = np.concatenate([x, points]), np.concatenate([y, actual])
        for rows in (size for size in sizes if size + 2000 <= len(y)):
            start = time.perf_counter()
            model = ik.gp.GPRegressor(devices=[device]).fit(x[:rows], y[:rows])
            seconds = time.perf_counter() - start
            mean, deviation = model.predict(x[-2000:], return_std=True)
            note = scores(y[-2000:] / y.std(), mean / y.std(), deviation / y.std())
            print(f"{name}, {rows} rows: {note}, {model.solver_} in {harness.duration(seconds)}")


def cpu_growth() -> None:
    growth("cpu", (100, 199, 200, 384, 385, 500, 800, 1500, 3000, 3100), GROWING)


def gpu_growth() -> None:
    growth("cuda:0", (3000, 12_000, 12_500, 40_000, 41_000, 50_000), GROWING)


ROWS = [cpu_mauna_loa, cpu_growth, gpu_growth]

if __name__ == "__main__":
    harness.main("Gaussian process", {}, harness.by_name(ROWS))
