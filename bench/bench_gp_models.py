"""The quality of kernel expressions and of priors, beside scikit-learn and plain likelihood.

Usage: python bench/bench_gp_models.py [row prefix ...]. One row needs statsmodels.
"""

from __future__ import annotations

import time
import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik
from bench_gp import read_table


def cpu_mauna_loa() -> None:
    """Monthly means up to 1991 predict the ten years after. scikit-learn is given good starts."""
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


def cpu_few_rows() -> None:
    table = read_table("concrete.csv", ";")
    if table is None:
        return
    warnings.simplefilter("ignore", ik.ConvergenceWarning)
    for priors in (False, True):
        covered = []
        for seed in range(100):
            train, test = np.split(np.random.default_rng(seed).permutation(table), [20])
            model = ik.gp.GPRegressor(priors=priors, devices=["cpu"]).fit(
                train[:, :-1], train[:, -1]
            )
            mean, std = model.predict(test[:, :-1], return_std=True, include_noise=True)
            covered.append(np.mean(np.abs(test[:, -1] - mean) < 1.96 * std))
        medians = np.median(np.reshape(covered, (5, 20)), axis=1).round(3)
        print(f"20 concrete rows, priors {priors}: median coverage of each 20 splits {medians}")


ROWS = [cpu_mauna_loa, cpu_few_rows]

if __name__ == "__main__":
    harness.main("Gaussian process", {}, harness.by_name(ROWS))
