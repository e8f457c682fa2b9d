"""An Optuna sampler that chooses each trial by a Gaussian process."""

from __future__ import annotations

import math
import threading
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import IntersectionSearchSpace
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from . import _native
from .errors import InputError
from .gp._calls import call_allocating

__all__ = ["GPSampler"]

_Space = dict[str, BaseDistribution]

_MOST_PENDING = 1000
_AMPLE_TRIALS = 16  # for each hyperparameter
_LEAST_NOISE = 1e-8  # of the values' variance


class _Inputs:
    """A search space as a model's inputs: one for a number, and one for each choice."""

    def __init__(self, space: _Space) -> None:
        self.space: dict[str, Any] = {**space}
        self.schema = _native.schema_new()
        ranges = []
        for place, kind in enumerate(self.space.values()):
            count = len(kind.choices) if isinstance(kind, CategoricalDistribution) else 0
            _native.schema_add(self.schema, f"x{place}", [f"c{k}" for k in range(count)])
            if count:
                ranges += [(0.0, 1.0, 0.0)] * count
            elif kind.log:
                ranges.append((math.log(kind.low), math.log(kind.high), 0))
            else:
                ranges.append((kind.low, kind.high, kind.step or 0))
        self.lower, self.upper, self.step = np.array(ranges, dtype=np.float64).T.copy()

    def encode(self, trials: list[dict[str, Any]]) -> np.ndarray:
        columns = []
        for name, kind in self.space.items():
            if isinstance(kind, CategoricalDistribution):
                places = [int(kind.to_internal_repr(params[name])) for params in trials]
                columns.append(np.eye(len(kind.choices))[places])
            else:
                values = np.array([params[name] for params in trials], dtype=np.float64)
                columns.append(np.log(values) if kind.log else values)
        return np.column_stack(columns)

    def decode(self, point: np.ndarray) -> dict[str, Any]:
        params, at = {}, 0
        for name, kind in self.space.items():
            if isinstance(kind, CategoricalDistribution):
                params[name] = kind.choices[point[at : at + len(kind.choices)].argmax()]
                at += len(kind.choices)
                continue
            value = math.exp(point[at]) if kind.log else float(point[at])
            value = round(value) if isinstance(kind, IntDistribution) else value
            params[name] = min(max(value, kind.low), kind.high)
            at += 1
        return params


def _covers(trial: FrozenTrial, space: _Space) -> bool:
    distributions = trial.distributions
    return all(distributions.get(name) == kind for name, kind in space.items())


class GPSampler(BaseSampler):
    """Takes the place of `optuna.samplers.GPSampler`, for a study of one objective.

    After `n_startup_trials` have completed, each trial has the highest log expected improvement.
    Those before, and parameters that some trials lack, come from `independent_sampler`, by default
    at random. A trial that failed or was pruned counts as the worst so far, and one that is running
    as if it had come out as predicted. `deterministic_objective` holds the noise at its least.
    """

    def __init__(
        self,
        seed: int | None = None,
        n_startup_trials: int = 10,
        *,
        independent_sampler: BaseSampler | None = None,
        deterministic_objective: bool = False,
    ) -> None:
        self._rng = np.random.default_rng(seed)
        self._startup_trials = n_startup_trials
        self._independent = independent_sampler or RandomSampler(seed)
        self._deterministic = deterministic_objective
        self._shared_space = IntersectionSearchSpace()
        self._chosen: dict[int, dict[str, Any]] = {}  # of running trials, by their number
        self._fitted: tuple[_Space, list[float]] = {}, []
        self._lock = threading.Lock()  # so that a thread sees what the others have chosen

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def reseed_rng(self) -> None:
        self._rng = np.random.default_rng()
        self._independent.reseed_rng()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> _Space:
        if len(study.directions) > 1:
            raise InputError("isokern's GPSampler takes a study of one objective")
        with self._lock:
            shared = self._shared_space.calculate(study)
        return {name: kind for name, kind in shared.items() if not kind.single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: _Space
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._lock:
            params = self._choose(study, trial.number, search_space)
            self._chosen[trial.number] = params
        return params

    def _choose(self, study: Study, number: int, space: _Space) -> dict[str, Any]:
        measured, values, failed, running = [], [], [], []
        for other in study.get_trials(deepcopy=False):
            if other.state == TrialState.COMPLETE and space.keys() <= other.params.keys():
                measured.append(other.params)
                values.append(other.value)
            elif other.state in (TrialState.FAIL, TrialState.PRUNED) and _covers(other, space):
                failed.append(other.params)
            elif other.state == TrialState.RUNNING and other.number != number:
                chosen = self._chosen.get(other.number, {})
                if _covers(other, space) or space.keys() == chosen.keys():
                    running.append(chosen | other.params)
        y = np.array(values, dtype=np.float64)
        y = -y if study.direction == StudyDirection.MAXIMIZE else y
        usable = y[np.abs(y) < 1e100]
        if len(y) < self._startup_trials or not usable.size:
            return {}
        y = np.append(np.clip(y, usable.min(), usable.max()), [usable.max()] * len(failed))
        inputs = _Inputs(space)
        pending = inputs.encode(running[-_MOST_PENDING:]) if running else None
        point = self._suggest(inputs, inputs.encode(measured + failed), y, pending)
        return {} if point is None else inputs.decode(point)

    def _fit(self, inputs: _Inputs, x: np.ndarray, y: np.ndarray) -> Any:
        """Few trials take the default search. Many decide the hyperparameters without priors, and
        one more moves them little, so the fit climbs from the last."""
        noise = (b"noise", _LEAST_NOISE, _LEAST_NOISE if self._deterministic else math.inf)
        options: dict[str, Any] = {"schema": inputs.schema, "bounds": [noise]}
        width = x.shape[1]
        if len(x) >= _AMPLE_TRIALS * (width + 2):
            space, values = self._fitted
            usual = [math.sqrt(width)] * width + [1, 0.01]
            options |= {"priors": -1, "values": values if space == inputs.space else usual}
            options["bounds"] += [(b"lengthscale", 0.01, 100), (b"outputscale", 0.01, 1e4)]
        model = call_allocating(_native.gp_fit, x, y, None, **options)
        fitted = _native.gp_describe(model)["hyperparameters"]
        self._fitted = inputs.space, [value for _, value in fitted]
        return model

    def _suggest(
        self, inputs: _Inputs, x: np.ndarray, y: np.ndarray, pending: Any
    ) -> np.ndarray | None:
        """None if every point is being tried already."""
        model = self._fit(inputs, x, y)
        point, seed = np.empty((1, x.shape[1])), int(self._rng.integers(2**63))
        ranges = {"lower": inputs.lower, "upper": inputs.upper, "step": inputs.step}
        try:
            call_allocating(_native.gp_suggest, model, point, seed=seed, pending=pending, **ranges)
        except InputError as error:
            if "too few distinct points" not in str(error):
                raise
            return None
        return point.ravel()

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._independent.sample_independent(study, trial, param_name, param_distribution)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        self._independent.before_trial(study, trial)

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Any) -> None:
        self._chosen.pop(trial.number, None)
        self._independent.after_trial(study, trial, state, values)
