"""The regressor."""

from __future__ import annotations

import os
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._tensors import is_torch
from ..errors import ConvergenceWarning, InputError, PredictionWarning
from . import _api, _suggest
from ._calls import call_interruptibly
from ._checks import CrossValidation, order_keys, scores_of
from ._estimator import as_target
from ._frames import column_names, find_column
from ._model import GPEstimator, encode_path, model_from_bytes
from ._ranks import SharedCall
from ._rows import (
    Rows,
    allows_unseen,
    known_noise,
    new_rows,
    noise_name,
    report_unseen,
    training_rows,
)

_model_from_bytes = model_from_bytes  # as stored pickles name it


@dataclass(frozen=True)
class LeaveOneOut:
    """Each training row as predicted from the others, noise included, and the scores of that."""

    mean: np.ndarray
    std: np.ndarray
    rmse: Any
    nll: Any
    coverage95: Any


class GPRegressor(GPEstimator):
    """Exact Gaussian-process regression with one length scale per input.

    Hyperparameters that are given are the starting point, or final with `optimize=False`. With
    `normalize`, inputs and target are z-scored, and hyperparameters and the likelihood are in those
    units. `outputscale` and `noise` are variances. `tol` is the relative residual of CG solves.

    `kernel` is a name or an expression. `bounds` maps hyperparameters' names to (lower, upper), and
    `fixed` lists names, or maps them to values. `restarts` adds random starts. `priors` adapt to
    the data; True is fixed log-normal ones, and False plain maximum likelihood. The ranks of a
    torch `process_group` share the fit; each passes all the rows.

    `transform` is "log" or "boxcox", for a positive target. `likelihood` is "gaussian",
    "student_t" for outliers, "heteroscedastic" for noise that follows the inputs, or "poisson" for
    counts. Results are in y's own units. A y of several columns, with NaN for gaps, is fitted as
    `outputs` says: "separate" or "correlated".

    A fit sets `hyperparameters_` (all, by name), `lengthscale_`, `outputscale_`, `noise_`,
    `log_marginal_likelihood_value_`, `log_marginal_likelihood_stderr_`, `solver_`, `devices_`,
    `converged_` and `n_features_in_`.
    A data frame may hold dates and categories; it also sets `feature_names_in_`. `input_names_`
    names the inputs that the columns became, one per length scale. A category that the fit did not
    see gets the average over the known ones and a wider deviation, or with `unknown="error"` is
    refused. A fit refuses a frame with a far value such as -9999, unless `far_values="keep"`.
    """

    likelihood, outputs = "gaussian", "separate"  # for pickles that lack them

    def __init__(
        self,
        kernel: str = "matern52",
        lengthscale: Any = None,
        outputscale: Any = None,
        noise: Any = None,
        optimize: bool = True,
        normalize: bool = True,
        solver: str = "auto",
        tol: float | None = None,
        devices: Any = None,
        random_state: int | None = 0,
        bounds: Any = None,
        fixed: Any = None,
        restarts: int | None = None,
        priors: bool | str = "auto",
        process_group: Any = None,
        unknown: str = "average",
        far_values: str = "error",
        neighbors: int = 30,
        transform: str | None = None,
        likelihood: str = "gaussian",
        outputs: str = "separate",
    ) -> None:
        self.kernel = kernel
        self.lengthscale = lengthscale
        self.outputscale = outputscale
        self.noise = noise
        self.optimize = optimize
        self.normalize = normalize
        self.solver = solver
        self.tol = tol
        self.devices = devices
        self.random_state = random_state
        self.bounds = bounds
        self.fixed = fixed
        self.restarts = restarts
        self.priors = priors
        self.process_group = process_group
        self.unknown = unknown
        self.neighbors = neighbors
        self.far_values = far_values
        self.transform = transform
        self.likelihood = likelihood
        self.outputs = outputs

    @property
    def transform(self) -> str | None:
        """Absent while it is None: scikit-learn takes whatever has this name for a transformer."""
        if vars(self).get("transform") is None:
            raise AttributeError("this GPRegressor has no transform")
        name: str = vars(self)["transform"]
        return name

    @transform.setter
    def transform(self, name: str | None) -> None:
        vars(self)["transform"] = name

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "process_group": None}

    def _target_options(self, call: SharedCall, rows: Rows, y: Any) -> _api.Options:
        if self.likelihood == "categorical":
            raise InputError("for classes, use GPClassifier")
        options = self._fit_options(call, rows)
        options["transform"] = _api.as_name("transform", getattr(self, "transform", "none"))
        options["likelihood"] = _api.as_name("likelihood", self.likelihood)
        options["outputs"] = _api.as_name("outputs", self.outputs)
        if names := column_names(y):
            options["output_names"] = [_api.as_name("a target", name) for name in names]
        return options

    def fit(
        self,
        X: Any,
        y: Any,
        noise_variance: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> GPRegressor:
        """`noise_variance` is known variance per row, in y's units, added to `noise`. If it is a
        Series, predictions look for a column of its name.

        The file `checkpoint` follows the fit and goes when that ends. If it is there at the start,
        the fit carries on from it.
        """
        with SharedCall(self.process_group) as call:
            target = as_target(y)
            rows = training_rows(self, X, target)
            known = known_noise(noise_variance, rows.x)
            options = self._target_options(call, rows, y)
            options["noise_name"] = noise_name(noise_variance, X, y)
            if checkpoint is not None:
                options.update(checkpoint=encode_path(checkpoint), resume=True)
        self._run_fit(call, y, rows.x, target, known, **options)
        return self

    def update(self, X: Any, y: Any, noise_variance: Any = None) -> GPRegressor:
        """Add rows, and keep the hyperparameters and the scaling. After an error nothing changes.

        A model with known variances needs the new rows' own, by default X's column for them.
        """
        summary = self._fitted().summary()
        if noise_variance is None and summary.noise_name:
            noise_variance = find_column(X, summary.noise_name)
        if summary.outputs and set(column_names(y) or ()) >= set(summary.output_names):
            y = y[summary.output_names]
        target = _api.as_real("y", y)
        if target.ndim == 0 or (summary.outputs and target.ndim == 1):  # one row
            target = target[None]
        self._run_update(
            X, target if summary.outputs else _api.as_column("y", target), noise_variance
        )
        return self

    def suggest(
        self,
        bounds: Any = None,
        n: int = 1,
        goal: str = "min",
        random_state: int | None = 0,
        pending: Any = None,
    ) -> np.ndarray:
        """`n` distinct rows to measure next, by log expected improvement.

        `bounds` has an entry for each column, in a list or by name: (low, high), (low, high, step),
        a value to hold, or a category's values to choose from. None is the training rows' range.
        `pending` holds rows whose results are still to come. With categories or dates, the result
        is an array of objects, which `predict` and `update` take.
        """
        model = self._fitted()
        waiting = (
            None
            if pending is None
            else _api.on_host("pending", new_rows(self, model, pending, False).x)
        )
        return _suggest.suggest(model, bounds, n, goal, _api.seed_or_fresh(random_state), waiting)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = True,
        variance: str = "auto",
        noise_variance: Any = None,
    ) -> Any:
        """The mean, and then the deviation or the covariance if asked: float64, of X's kind.

        Those are of a new measurement; with `include_noise=False`, of the function itself. The
        noise includes the rows' known `noise_variance`, by default X's column for that.

        `variance` is "exact", "bound" (a close upper bound, for less work) or "auto": exact up to
        10,000 training rows, or a linear solver's own. `variance_used_` says which was used.
        """
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, not both")
        kind = _api.as_name("variance", variance)
        if return_cov:
            return self._predict_parts(
                X, ["mean", "covariance"], -1, include_noise, noise_variance, variance=kind
            )
        names = ["mean", *["deviation"] * bool(return_std)]
        return self._predict(X, names, include_noise, noise_variance, variance=kind)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        include_noise: bool = True,
        variance: str = "auto",
        noise_variance: Any = None,
    ) -> tuple[Any, Any]:
        """(lower, upper), which hold a new measurement with the probability `level`."""
        kind = _api.as_name("variance", variance)
        if (level := _api.as_number("level", level)) == 0:
            raise InputError("level is 0, but must lie between 0 and 1, as 0.95 does for 95%")
        lower, upper = self._predict(
            X, ["lower", "upper"], include_noise, noise_variance, variance=kind, level=level
        )
        return lower, upper

    def log_density(self, X: Any, y: Any, noise_variance: Any = None) -> Any:
        """The logarithm of the predictive density of each y; of its probability, for a count."""
        return self._predict(X, ["log_density"], True, noise_variance, actual=as_target(y))

    def predict_gradient(
        self,
        X: Any,
        return_std: bool = False,
        include_noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """The mean's gradient by each row's inputs, and then the exact deviation's if asked."""
        names = ["mean_gradient", *["deviation_gradient"] * bool(return_std)]
        return self._predict_parts(X, names, 1, include_noise and len(names) > 1, noise_variance)

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: int | None = 0,
        include_noise: bool = False,
        noise_variance: Any = None,
    ) -> Any:
        """Joint draws from the posterior, as [rows, n_samples]. A seed of None draws afresh."""
        seed, draws = _api.seed_or_fresh(random_state), _api.as_count("n_samples", n_samples, 31)
        return self._predict_parts(
            X, ["samples"], 1, include_noise, noise_variance, draws, seed=seed
        )

    def _predict_parts(
        self, X: Any, names: list[str], axis: int, *arguments: Any, **request: Any
    ) -> Any:
        """Results that only a model of one target has. Separate targets' are stacked on `axis`."""
        found = []
        for part in self._fitted().parts():
            found.append(self._predict(X, names, *arguments, part=part, **request))
            if "seed" in request:  # another for each target, which no nearby seed shares
                request["seed"] = (request["seed"] + 0x9E3779B97F4A7C15) % 2**64
        if not found:
            return self._predict(X, names, *arguments, **request)
        stack = sys.modules["torch"].stack if is_torch(X) else np.stack
        if len(names) == 1:
            return stack(found, axis)
        return tuple(stack(results, axis) for results in zip(*found, strict=True))

    def leave_one_out(self) -> LeaveOneOut:
        """Score the fitted hyperparameters on the training rows. It takes one factor."""
        model = self._fitted()
        summary = model.summary()
        shape = (summary.rows, len(summary.output_names)) if summary.outputs else (summary.rows,)
        actual, *results = np.empty((5, *shape))
        request = dict(
            zip(("mean", "deviation", "log_density", "least_level"), results, strict=True)
        )
        call_interruptibly(
            _native.gp_leave_one_out, model.handle, actual, include_noise=True, **request
        )
        if summary.leave_one_out_flatters:
            message = (
                f"these scores flatter the model, whose {summary.fitted_count} hyperparameters "
                f"were tuned on the same {summary.rows} rows: cross_validate refits them"
            )
            warnings.warn(message, PredictionWarning, stacklevel=2)
        return LeaveOneOut(results[0], results[1], **scores_of(actual, *results))

    def cross_validate(
        self, X: Any, y: Any, folds: int = 5, ordered: Any = False, noise_variance: Any = None
    ) -> CrossValidation:
        """Predict each fold from a new fit of the other rows. This estimator does not change.

        `random_state` deals the folds. With `ordered`, each is predicted from earlier rows alone:
        earlier in X, or by date if that is X's one column. `ordered` may also be the name of a
        column of X, or a number or a date for each row, to order by.
        """
        with SharedCall(self.process_group) as call:
            target = as_target(y)
            rows = training_rows(self, X, target)
            known, keys = known_noise(noise_variance, rows.x), order_keys(ordered, X, rows)
            options, count = self._target_options(call, rows, y), rows.x.shape[:1]
            results = [_api.empty_like(rows.x, target.shape, "float64") for _ in range(4)]
            unseen = np.empty(count, np.int64)
            split = _api.as_count("folds", folds, 63), keys is not None or bool(ordered), keys
        arguments = rows.x, target, known, *split, *results, unseen
        converged = call.run(_native.gp_cross_validate, *arguments, **options)
        report_unseen(rows, unseen, allows_unseen(self.unknown), stacklevel=2)
        if not converged:
            warnings.warn("the fit of a fold did not converge", ConvergenceWarning, stacklevel=2)
        return CrossValidation(results[0], results[1], **scores_of(target, *results))

    def score(self, X: Any, y: Any) -> float:
        """The coefficient of determination, R squared, as scikit-learn defines it.

        Several targets are averaged, each without its gaps.
        """
        predicted = _api.on_host("X", self.predict(X))
        actual = _api.on_host("y", _api.as_column("y", y))
        if actual.shape != predicted.shape or not actual.size:
            raise InputError(f"X has {len(predicted)} rows but y has shape {actual.shape}")
        gaps = np.isnan(actual) & (actual.ndim > 1) & ~np.isnan(actual).all(0)
        for row in np.nonzero(~np.isfinite(actual) & ~gaps)[0]:
            raise InputError(f"y has NaN or infinity in row {row}")
        missed = np.atleast_1d(np.nansum((actual - predicted) ** 2, 0))
        total = np.atleast_1d(np.nansum((actual - np.nanmean(actual, 0)) ** 2, 0))
        return float(
            np.mean([1 - m / t if t else m == 0 for m, t in zip(missed, total, strict=True)])
        )
