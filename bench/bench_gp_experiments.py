"""Choosing experiments: `suggest` beside BoTorch, and the sampler beside Optuna's.

Usage: python bench/bench_gp_experiments.py [row prefix ...]. The peers take about ten minutes.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import qmc

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik

STARTS, EVALUATIONS, SEEDS = 10, 60, range(10)


class Problem(NamedTuple):
    """A function on the unit cube, and its least value."""

    function: Callable[[np.ndarray], float]
    inputs: int
    least: float


def branin(u: np.ndarray) -> float:
    a, b = 15 * u[0] - 5, 15 * u[1]
    valley = b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10)


def hartmann(u: np.ndarray) -> float:
    steepness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    wells = np.exp(-(steepness * (u - np.divide(centres, 1e4)) ** 2).sum(1))
    return float(-wells @ [1, 1.2, 3, 3.2])


PROBLEMS = {
    "Branin": Problem(branin, 2, 5 / (4 * np.pi)),
    "Hartmann-6": Problem(hartmann, 6, -3.322368011415515),
}


def by_isokern(x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    return ik.gp.GPRegressor().fit(x, y).suggest([(0, 1)] * x.shape[1], random_state=seed)[0]


def by_botorch(x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    """Its default model and fit, and log expected improvement from 10 of 512 starts."""
    import torch
    from botorch import acquisition, fit, models, optim
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    model = models.SingleTaskGP(torch.tensor(x), -torch.tensor(y)[:, None])
    fit.fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    improvement = acquisition.LogExpectedImprovement(model, best_f=-y.min())
    box = torch.tensor([[0.0], [1.0]], dtype=torch.float64).expand(2, x.shape[1])
    return optim.optimize_acqf(improvement, box, 1, 10, 512)[0][0].numpy()


def loop_regret(choose: Callable[..., Any], problem: Problem, seed: int) -> float:
    x = qmc.Sobol(problem.inputs, seed=seed).random(16)[:STARTS]
    y = np.array([problem.function(point) for point in x])
    while len(y) < EVALUATIONS:
        x = np.vstack([x, choose(x, y, 1000 * seed + len(y))])
        y = np.append(y, problem.function(x[-1]))
    return float(y.min() - problem.least)


def objective_of(problem: Problem) -> Callable[[Any], float]:
    return lambda trial: problem.function(
        np.array([trial.suggest_float(f"x{k}", 0, 1) for k in range(problem.inputs)])
    )


def study_regret(sampler: Any, problem: Problem, seed: int) -> float:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=sampler(seed=seed))
    study.optimize(objective_of(problem), EVALUATIONS)
    return float(study.best_value - problem.least)


def compare(regret: Callable[..., float], ours: Any, peer_name: str, peer: Any) -> None:
    warnings.simplefilter("ignore")
    for name, problem in PROBLEMS.items():
        medians, seconds = [], []
        for method in (ours, peer):
            start = time.process_time()
            medians.append(np.median([regret(method, problem, seed) for seed in SEEDS]))
            seconds.append((time.process_time() - start) / len(SEEDS))
        note = f"median regret {medians[0]:.2g} against {medians[1]:.2g}"
        harness.report(f"{name}, {EVALUATIONS} runs", seconds[0], peer_name, seconds[1], note=note)


def cpu_suggest() -> None:
    compare(loop_regret, by_isokern, "BoTorch", by_botorch)


def cpu_sampler() -> None:
    import optuna

    from isokern.optuna import GPSampler

    compare(study_regret, GPSampler, "Optuna", optuna.samplers.GPSampler)


def cpu_sampler_speed() -> None:
    """The median of the trials that follow 200 random ones, of 10 inputs."""
    import optuna

    from isokern.optuna import GPSampler

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    objective = objective_of(Problem(lambda u: hartmann(u[:6]) + branin(u[6:]) / 100, 10, 0))
    medians, firsts = [], []
    for sampler in (GPSampler, optuna.samplers.GPSampler):
        study_regret(sampler, PROBLEMS["Branin"], 0)  # loads what it needs
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        study.optimize(objective, 200)
        study.sampler = sampler(seed=0)
        study.optimize(objective, 11)
        seconds = [(trial.duration or np.nan).total_seconds() for trial in study.trials[200:]]
        medians.append(float(np.median(seconds)))
        firsts.append(harness.duration(seconds[0]))
    note = f"the first {firsts[0]} against {firsts[1]}"
    harness.report("A trial after 200, of 10 inputs", medians[0], "Optuna", medians[1], note=note)


ROWS = [cpu_suggest, cpu_sampler, cpu_sampler_speed]

if __name__ == "__main__":
    harness.main("Gaussian process", {}, harness.by_name(ROWS))
