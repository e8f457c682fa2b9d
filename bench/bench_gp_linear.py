"""The linear-time solvers, and the default fit that climbs on them.

Usage: python bench/bench_gp_linear.py [row prefix ...]. The peers are GPBoost and celerite2, and
with ISOKERN_BASELINE another built checkout of isokern.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik
from bench_gp import friedman, on_gpu, protein, scores
from gp_tasks import GROWING, TASKS, public

TEST_ROWS = 5000

# In a process of its own, so that any checkout can run it and its peak is its own.
FIT_AND_PREDICT = """
import json, re, sys, time, numpy as np, isokern as ik
def resident(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
x, y, points = np.load(sys.argv[1]).values()
model = ik.gp.GPRegressor(devices=["cpu"], **json.loads(sys.argv[2]))
before, start = resident("VmRSS"), time.perf_counter()
model.fit(x, y)
fitted, peak = time.perf_counter(), resident("VmHWM") - before
mean, std = model.predict(points, return_std=True, include_noise=True)
times = fitted - start, time.perf_counter() - fitted
print(json.dumps([*times, peak, model.log_marginal_likelihood_value_ / len(y), [*mean], [*std]]))
"""


@dataclasses.dataclass
class Run:
    fit: float
    predict: float
    peak: int
    note: str


def run(data: list[np.ndarray], checkout: str = str(harness.ROOT), **options: object) -> Run:
    environment = {**os.environ, "PYTHONPATH": f"{checkout}/python"}
    if checkout != str(harness.ROOT):
        environment["ISOKERN_BUILD_DIR"] = f"{checkout}/build"
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "rows.npz"), *data[:3])
        command = [sys.executable, "-c", FIT_AND_PREDICT, path, json.dumps(options)]
        output = subprocess.check_output(command, env=environment)
    fit, predict, peak, likelihood, mean, std = json.loads(output)
    quality = scores(data[3], np.array(mean), np.array(std))
    return Run(fit, predict, peak, f"{quality}, likelihood {likelihood:.4f} a row")


def hold_out(x: np.ndarray, y: np.ndarray, rows: int) -> list[np.ndarray]:
    y = (y - y[:rows].mean()) / y[:rows].std()
    return [x[:rows], y[:rows], x[rows:], y[rows:]]


def california() -> list[np.ndarray] | None:
    if not (harness.SHARED / "data/california.csv").exists():
        return None
    table = public("california").select_dtypes("number").dropna()
    table = table.sample(12_000, random_state=0).to_numpy()
    return hold_out(table[:, :-1], table[:, -1], 10_000)


def rough_map(rows: int, device: str = "cpu") -> list[np.ndarray]:
    """2,000 waves of frequencies from 1 to 665, each as high as it is long, and 2% of noise."""
    rng = np.random.default_rng(0)
    frequency, (angle, phase) = 665 ** rng.random(2000), rng.uniform(0, 2 * np.pi, (2, 2000))
    waves, x = frequency * [np.cos(angle), np.sin(angle)], rng.random((rows + TEST_ROWS, 2))
    waves, phase, heights = (torch.tensor(a, device=device) for a in (waves, phase, 1 / frequency))
    parts = torch.tensor(x, device=device).split(4000)
    y = torch.cat([torch.cos(part @ waves + phase) @ heights for part in parts]).cpu().numpy()
    return hold_out(x, y + 0.02 * y.std() * rng.normal(size=len(y)), rows)


@functools.cache
def baseline(name: str, kernel: str) -> Run | None:
    checkout, data = os.environ.get("ISOKERN_BASELINE"), DATA[name]()
    return run(data, checkout, kernel=kernel) if checkout and data else None


DATA = {"protein": protein, "california": california}


def beside_baseline(work: str, name: str, kernel: str, solver: str = "auto") -> None:
    data = DATA[name]()
    if data is None:
        return
    ours, peer = run(data, kernel=kernel, solver=solver), baseline(name, kernel)
    seconds = [one and one.fit + one.predict * (solver == "vecchia") for one in (ours, peer)]
    note = f"{ours.note}; baseline: {peer.note}" if peer else ours.note
    harness.report(work, seconds[0], "baseline", seconds[1], note=note, memory=ours.peak)


def cpu_protein() -> None:
    beside_baseline("Fit protein, 36,584 rows", "protein", "matern32")
    beside_baseline("Fit and predict protein, `vecchia`", "protein", "matern32", "vecchia")


def cpu_california() -> None:
    beside_baseline("Fit california, 10,000 rows", "california", "matern52")


def gpboost_on(data: list[np.ndarray]) -> tuple[float | None, str]:
    """With one length scale, since one for each input takes it several times as long."""
    gpboost = harness.optional("gpboost")
    if gpboost is None:
        return None, ""
    start = time.perf_counter()
    options = {"cov_fct_shape": 2.5, "gp_approx": "vecchia", "num_neighbors": 30}
    model = gpboost.GPModel(gp_coords=data[0], cov_function="matern", **options)
    model.fit(y=data[1])
    found = model.predict(gp_coords_pred=data[2], predict_var=True, predict_response=True)
    seconds = time.perf_counter() - start
    return seconds, "; GPBoost: " + scores(data[3], found["mu"], np.sqrt(found["var"]))


def cpu_map() -> None:
    for rows in (100_000, 1_000_000):
        data = rough_map(rows)
        ours = run(data, solver="vecchia")
        peer, note = gpboost_on(data) if rows < 1_000_000 else (None, "")
        work = f"Fit and predict a rough map, {rows:,} rows, `vecchia`"
        seconds = ours.fit + ours.predict
        harness.report(work, seconds, "GPBoost", peer, note=ours.note + note, memory=ours.peak)


def celerite_on(data: list[np.ndarray]) -> tuple[float | None, str]:
    celerite2 = harness.optional("celerite2")
    if celerite2 is None:
        return None, ""
    start = time.perf_counter()
    order = np.argsort(data[0][:, 0])
    times, y = data[0][order, 0], data[1][order]

    def process(logs: np.ndarray) -> object:
        sigma, rho, noise = np.exp(logs)
        term = celerite2.terms.Matern32Term(sigma=sigma, rho=rho)
        return celerite2.GaussianProcess(term, t=times, diag=noise, quiet=True)

    guess = np.log([1, np.ptp(times) / 1000, 0.01])
    best = minimize(lambda logs: -process(logs).log_likelihood(y), guess, method="L-BFGS-B")
    seconds = time.perf_counter() - start
    points = np.argsort(data[2][:, 0])
    error = process(best.x).predict(y, data[2][points, 0]) - data[3][points]
    rmse = np.sqrt(np.mean(error**2))
    return seconds, f"; celerite2: RMSE {rmse:.4f}, likelihood {-best.fun / len(y):.4f} a row"


def cpu_series() -> None:
    """A random walk at random times, plus noise."""
    rng, count = np.random.default_rng(0), 300_000 + TEST_ROWS
    gaps, order = rng.exponential(size=count), rng.permutation(count)
    y = np.cumsum(np.sqrt(gaps) * rng.normal(size=count)) + 3 * rng.normal(size=count)
    data = hold_out(np.cumsum(gaps)[order, None], y[order], 300_000)
    ours, (peer, note) = run(data, kernel="matern32"), celerite_on(data)
    work = "Fit a series, 300,000 points"
    harness.report(work, ours.fit, "celerite2", peer, note=ours.note + note, memory=ours.peak)


def cpu_optimum() -> None:
    """How far the default's likelihood ends from that of a climb by Cholesky."""
    warnings.simplefilter("ignore", ik.ConvergenceWarning)
    smooth = ("friedman, exact, 60", "piston, 50", "ishigami, 100", "all of 25 inputs, 150")
    for name, task in (GROWING | {name: TASKS[name] for name in smooth}).items():
        x, y = dataclasses.replace(task, training=4000).split(0)[:2]
        seconds, values = [], []
        for solver in ("auto", "cholesky"):
            start = time.perf_counter()
            model = ik.gp.GPRegressor(solver=solver, devices=["cpu"]).fit(x, y)
            seconds.append(time.perf_counter() - start)
            values.append(model.log_marginal_likelihood_value_ / len(y))
        note = f"{values[0] - values[1]:+.5f} a row"
        harness.report(name, seconds[0], "cholesky", seconds[1], note=note)


def gpu_row(work: str, data: list[np.ndarray], **options: object) -> None:
    seconds, note, memory = on_gpu(data, **options)
    harness.report(work, seconds, note=note, memory=memory)


def gpu_friedman() -> None:
    gpu_row("friedman1, 10⁶ rows of 8, `vecchia`", friedman(1_000_000, 8), solver="vecchia")


def gpu_exact_map() -> None:
    gpu_row("A rough map, 400,000 rows", rough_map(400_000, "cuda"))


def gpu_large_map() -> None:
    gpu_row("A rough map, 10⁷ rows, `vecchia`", rough_map(10_000_000, "cuda"), solver="vecchia")


def gpu_trend() -> None:
    sets = {"friedman1, 60,000 rows": friedman(60_000, 8), "a map, 60,000 rows": rough_map(60_000)}
    for name, data in (sets | {"protein": protein()}).items():
        if data is not None:
            kernels = "matern52", "matern52 + linear"
            runs = [[on_gpu(data, kernel=kernel) for kernel in kernels] for _ in range(3)]
            plain, trend = (sorted(own)[1] for own in zip(*runs, strict=True))
            note = f"{trend[1]}; matern52: {plain[1]}"
            harness.report(
                f"`matern52 + linear`, {name}", trend[0], "matern52", plain[0], note=note
            )


if __name__ == "__main__":
    rows = [cpu_protein, cpu_california, cpu_map, cpu_series, cpu_optimum]
    rows += [gpu_friedman, gpu_exact_map, gpu_large_map, gpu_trend]
    harness.main("Gaussian process", harness.by_name(rows))
