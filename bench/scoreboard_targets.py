"""How well the GP predicts targets that are not one Gaussian column, beside a peer for each kind.

Usage: python bench/scoreboard_targets.py [task prefix ...]

Prints a Markdown table. Scores are medians over splits, and times are processor seconds.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats
from sklearn import datasets, gaussian_process
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import log_loss
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import table  # through harness, puts the checkout's package on the path

# isort: split
import gp_tasks
from gp_tasks import Split, public
from harness import duration
from isokern.gp import GPClassifier, GPRegressor

HEADER = ["Task, rows", "Option", "Score", "isokern", "Without", "Peer", "Time", "Peer's"]
SEASONS = "linear + periodic(period=12) * rbf"


class Forecast(NamedTuple):
    mean: Any
    log_density: Any = None
    interval: Any = None


Method = Callable[[Split], Forecast]

# ---- Methods ----


def regressor(split: Split, **options: Any) -> Forecast:
    model = GPRegressor(devices=["cpu"], **options).fit(split.x, split.y)
    if split.y.ndim > 1:
        return Forecast(model.predict(split.points)[:, 0])
    density = model.log_density(split.points, split.actual)
    return Forecast(model.predict(split.points), density, model.predict_interval(split.points))


def classifier(split: Split) -> Forecast:
    return Forecast(GPClassifier(devices=["cpu"]).fit(split.x, split.y).predict_proba(split.points))


def scaled(split: Split, scaler: Any = StandardScaler) -> list[np.ndarray]:
    return list(map(scaler().fit(split.x).transform, (split.x, split.points)))


def scikit_learn_on_logs(split: Split, kernel: Any, rescale: bool = True) -> Forecast:
    x, points = scaled(split) if rescale else (split.x, split.points)
    model = gaussian_process.GaussianProcessRegressor(
        kernel + sk.WhiteKernel(0.1), normalize_y=True, n_restarts_optimizer=5, random_state=0
    )
    mean, deviation = model.fit(x, np.log(split.y)).predict(points, return_std=True)
    law = stats.lognorm(deviation, scale=np.exp(mean))
    return Forecast(law.mean(), law.logpdf(split.actual), law.interval(0.95))


def scikit_learn_classifier(split: Split) -> Forecast:
    x, points = scaled(split)
    model = gaussian_process.GaussianProcessClassifier(1.0 * sk.RBF())
    return Forecast(model.fit(x, split.y).predict_proba(points))


def gpboost(split: Split, likelihood: str, **options: Any) -> Forecast:
    from gpboost import GPModel

    x, points = scaled(split)
    unit = 1 if likelihood == "poisson" else split.y.std()
    options |= {"cov_function": "matern_ard", "cov_fct_shape": 2.5, "likelihood": likelihood}
    model = GPModel(gp_coords=x, **options)
    model.fit(split.y / unit, X=np.ones((len(x), 1)))
    request = {"gp_coords_pred": points, "X_pred": np.ones((len(points), 1)), "predict_var": True}
    found = model.predict(**request, predict_response=likelihood != "poisson")
    mean, deviation = unit * found["mu"], unit * np.sqrt(found["var"])
    if likelihood != "poisson":
        law = stats.norm(mean, deviation)
        return Forecast(mean, law.logpdf(split.actual), law.interval(0.95))
    nodes = np.linspace(-8, 8, 2001)
    rates, weights = np.exp(mean + np.outer(nodes, deviation)), special.softmax(-(nodes**2) / 2)
    return Forecast(weights @ rates, np.log(weights @ stats.poisson.pmf(split.actual, rates)))


def botorch_tasks(split: Split) -> Forecast:
    import torch
    from botorch import fit_gpytorch_mll, models
    from gpytorch import ExactMarginalLogLikelihood

    torch.manual_seed(0)
    x, points = scaled(split, MinMaxScaler)
    scaler = StandardScaler().fit(split.y)
    rows, tasks = np.nonzero(~np.isnan(split.y))
    model = models.MultiTaskGP(
        torch.tensor(np.column_stack([x[rows], tasks])),
        torch.tensor(scaler.transform(split.y)[rows, tasks, None]),
        task_feature=-1,
    )
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    mean = model.posterior(torch.tensor(points)).mean.detach().numpy()
    return Forecast(scaler.inverse_transform(mean)[:, 0])


# ---- Splits ----


def airline(seed: int) -> Split:
    passengers = public("airline")["passengers"].to_numpy(float)
    months = np.arange(len(passengers), dtype=float)[:, None]
    return Split(months[:-24], passengers[:-24], months[-24:], passengers[-24:])


def classes(load: Any, training: int) -> Callable[[int], Split]:
    return gp_tasks.sampled(lambda: load(as_frame=True).frame, training).split


def spoilt_concrete(seed: int) -> Split:
    """One training target in fifty has its decimal point moved."""
    split = gp_tasks.table("concrete", 400).split(seed)
    return split._replace(y=np.where(np.arange(400) % 50, split.y, 10 * split.y))


def zinc_with_lead(seed: int) -> Split:
    rows = np.random.default_rng(seed).permutation(public("meuse")[["x", "y", "zinc", "lead"]])
    places, metals = np.hsplit(rows.astype(float), 2)
    actual = metals[30:, 0].copy()
    metals[30:, 0] = np.nan
    return Split(places, metals, places[30:], actual)


def bike(seed: int) -> Split:
    rows = gp_tasks.table("bike", 3000, gp_tasks.BIKE).rows(np.random.default_rng(seed), 10_000)
    return Split(*(part[:3000] for part in rows), *(part[3000:] for part in rows))


# ---- Scores ----


def covered(split: Split, forecast: Forecast, hours: Any = None) -> float:
    lower, upper = forecast.interval
    inside = (lower <= split.actual) & (split.actual <= upper)
    column = gp_tasks.BIKE.split().index("hr")
    return 100 * np.mean(inside[np.isin(split.points[:, column], hours)] if hours else inside)


SCORES: dict[str, Callable[[Split, Forecast], float]] = {
    "RMSE": lambda split, forecast: np.sqrt(np.mean((split.actual - forecast.mean) ** 2)),
    "NLL": lambda split, forecast: -np.mean(forecast.log_density),
    "Log loss": lambda split, forecast: log_loss(split.actual, forecast.mean),
    "% of bounds below 0": lambda split, forecast: 100 * np.mean(forecast.interval[0] < 0),
    "% covered, 0:00 to 5:00": partial(covered, hours=range(6)),
    "% covered, 17:00": partial(covered, hours=[17]),
}


class Task(NamedTuple):
    """Without an option, it is the classifier's."""

    split: Callable[[int], Split]
    splits: int
    option: dict[str, str]
    scores: list[str]
    peer_name: str = ""
    peer: Method | None = None
    kernel: str = "matern52"


LOG, VARYING = {"transform": "log"}, {"likelihood": "heteroscedastic"}
SEASONAL = 1e-3 * sk.DotProduct() + 0.1 * sk.ExpSineSquared(
    1, 12, periodicity_bounds="fixed"
) * sk.RBF(100)
SEASONS_PEER = "scikit-learn", partial(scikit_learn_on_logs, kernel=SEASONAL, rescale=False)
MAP_PEER = "scikit-learn", partial(scikit_learn_on_logs, kernel=1.0 * sk.Matern([1, 1], nu=2.5))
CLASS_PEER = "scikit-learn", scikit_learn_classifier
NOISE_PEER = "GPBoost", partial(gpboost, likelihood="gaussian_heteroscedastic", gp_approx="vecchia")
COUNT_PEER = "GPBoost", partial(gpboost, likelihood="poisson")
STUDENT_PEER = "GPBoost", partial(gpboost, likelihood="t")
ZINC = gp_tasks.table("meuse", 100, "x y zinc").split
RIDERS = gp_tasks.table("bike", 400, gp_tasks.BIKE.replace("cnt", "casual")).split
HOURS = [name for name in SCORES if name.startswith("% covered")]

TASKS = {
    "airline, 120": Task(airline, 1, LOG, ["RMSE"], *SEASONS_PEER, SEASONS),
    "meuse's zinc, 100": Task(ZINC, 5, LOG, ["NLL", "% of bounds below 0"], *MAP_PEER),
    "breast cancer, 400": Task(
        classes(datasets.load_breast_cancer, 400), 5, {}, ["Log loss"], *CLASS_PEER
    ),
    "wine cultivars, 120": Task(classes(datasets.load_wine, 120), 5, {}, ["Log loss"], *CLASS_PEER),
    "bike's casual riders, 400": Task(
        RIDERS, 3, {"likelihood": "poisson"}, ["NLL", "RMSE"], *COUNT_PEER
    ),
    "concrete, 400": Task(
        gp_tasks.table("concrete", 400).split, 3, {"likelihood": "student_t"}, ["RMSE"]
    ),
    "concrete with 2% outliers, 400": Task(
        spoilt_concrete, 3, {"likelihood": "student_t"}, ["RMSE"], *STUDENT_PEER
    ),
    "motorcycle, 100": Task(gp_tasks.table("mcycle", 100).split, 9, VARYING, ["NLL"], *NOISE_PEER),
    "bike, 3,000": Task(bike, 1, VARYING, ["NLL", *HOURS]),
    "meuse's zinc, 30, with all lead": Task(
        zinc_with_lead, 5, {"outputs": "correlated"}, ["RMSE"], "BoTorch", botorch_tasks
    ),
}


def measure(method: Method, task: Task) -> tuple[list[str], str]:
    runs = []
    for split in map(task.split, range(task.splits)):
        start = time.process_time()
        forecast = method(split)
        seconds = time.process_time() - start
        runs.append([*(SCORES[name](split, forecast) for name in task.scores), seconds])
    *scores, seconds = np.median(runs, axis=0)
    return [f"{score:.3g}" for score in scores], duration(seconds)


def lines_of(name: str, task: Task) -> list[list[str]]:
    plain = partial(regressor, kernel=task.kernel)
    ours, our_time = measure(partial(plain, **task.option) if task.option else classifier, task)
    without = measure(plain, task)[0] if task.option else [""]
    theirs, their_time = measure(task.peer, task) if task.peer else ([""] * len(ours), "")
    peers = [f"{task.peer_name} {score}".strip() for score in theirs]
    first, *others = zip(task.scores, ours, without, peers, strict=True)
    option = "".join(f"`{value}`" for value in task.option.values())
    return [
        [name, option, *first, our_time, their_time],
        *(["", "", *cells, "", ""] for cells in others),
    ]


def main(prefixes: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore")
    lines = []
    for name in (name for name in TASKS if name.startswith(prefixes)):
        try:
            lines += lines_of(name, TASKS[name])
        except FileNotFoundError as error:
            print(f"{name}: skipped, {Path(error.filename).name} is absent; set ISOKERN_SHARED")
    print(table.markdown(HEADER, lines))


if __name__ == "__main__":
    main(tuple(sys.argv[1:]) or ("",))
