"""How well the GP's defaults predict, beside scikit-learn's and BoTorch's.

Usage: python bench/scoreboard.py [--peers] [task prefix ...]

Prints a Markdown table of medians over three splits. The peers take many minutes, so their results
are kept in scoreboard.json, and measured again with --peers. Times are processor seconds.
"""

from __future__ import annotations

import functools
import json
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.stats import norm

import table  # through harness, puts the checkout's package on the path
from gp_tasks import TASKS, Split, Task
from harness import duration

RECORD = Path(__file__).with_suffix(".json")
HEADER = ["Task, rows", "RMSE", "Best peer", "NLL", "Best peer", "Covered", "Time", "BoTorch"]

Forecast = tuple[np.ndarray, np.ndarray]


def isokern(split: Split) -> Forecast:
    from isokern.gp import GPRegressor

    return GPRegressor(devices=["cpu"]).fit(split.x, split.y).predict(split.points, True)


def scikit_learn(split: Split, per_input: bool) -> Forecast:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels
    from sklearn.preprocessing import StandardScaler

    inputs, scaler = split.x.shape[1], StandardScaler().fit(split.x)
    shape = kernels.Matern(np.sqrt(inputs) * np.ones(inputs if per_input else 1), nu=2.5)
    kernel = 1.0 * shape + kernels.WhiteKernel(0.1, (1e-8, 10))
    restarts = 5 if inputs < 5 else 1
    model = GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=restarts, random_state=0
    )
    model.fit(scaler.transform(split.x), split.y)
    return model.predict(scaler.transform(split.points), return_std=True)


def botorch(split: Split) -> Forecast:
    import torch
    from botorch import fit_gpytorch_mll, models
    from gpytorch import ExactMarginalLogLikelihood
    from sklearn.preprocessing import MinMaxScaler

    scaler = MinMaxScaler().fit(split.x)
    x, points = (torch.from_numpy(scaler.transform(rows)) for rows in (split.x, split.points))
    model = models.SingleTaskGP(x, torch.tensor(split.y).unsqueeze(1))
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    with torch.no_grad():
        normal = model.posterior(points, observation_noise=True).distribution
        return normal.mean.numpy(), normal.stddev.numpy()


def measure(method: Callable[[Split], Forecast], task: Task) -> dict[str, float]:
    """Scores are in deviations of the training targets."""
    runs = []
    for split in map(task.split, range(3)):
        start = time.process_time()
        mean, deviation = method(split)
        seconds = time.process_time() - start
        error, deviation = (part / split.y.std() for part in (split.actual - mean, deviation))
        nll = -norm.logpdf(error, scale=np.maximum(deviation, 1e-12)).mean()
        covered = np.mean(abs(error) <= norm.isf(0.025) * deviation)
        runs.append([np.sqrt(np.mean(error**2)), nll, covered, seconds])
    medians = np.median(runs, axis=0).round(4).tolist()
    return dict(zip(("rmse", "nll", "covered", "seconds"), medians, strict=True))


def measure_peers(task: Task) -> dict[str, dict[str, float]]:
    peers = {"BoTorch": botorch, "scikit-learn": functools.partial(scikit_learn, per_input=False)}
    if 1 < task.split(0).x.shape[1] <= 100:  # beyond, its gradient takes gigabytes
        peers["scikit-learn, per input"] = functools.partial(scikit_learn, per_input=True)
    return {name: measure(peer, task) for name, peer in peers.items()}


def main(prefixes: tuple[str, ...], with_peers: bool) -> None:
    warnings.simplefilter("ignore")
    record, lines = json.loads(RECORD.read_text()), []
    for name, task in TASKS.items():
        if not name.startswith(prefixes):
            continue
        try:
            ours = measure(isokern, task)
        except FileNotFoundError as error:
            print(f"{name}: skipped, {Path(error.filename).name} is absent; set ISOKERN_SHARED")
            continue
        if with_peers:
            record[name] = measure_peers(task)
            entries = (f" {json.dumps(key)}: {json.dumps(record[key])}" for key in sorted(record))
            RECORD.write_text("{\n" + ",\n".join(entries) + "\n}\n")
        rmse, nll = (min(peer[key] for peer in record[name].values()) for key in ("rmse", "nll"))
        cells = f"{ours['rmse']:.3f} {rmse:.3f} {ours['nll']:.2f} {nll:.2f} {ours['covered']:.0%}"
        seconds = ours["seconds"], record[name]["BoTorch"]["seconds"]
        lines.append([name, *cells.replace("-", "\N{MINUS SIGN}").split(), *map(duration, seconds)])
    print(table.markdown(HEADER, lines))


if __name__ == "__main__":
    names = tuple(word for word in sys.argv[1:] if word != "--peers")
    main(names or ("",), "--peers" in sys.argv)
