"""The estimator, over a model that lives in C."""

from __future__ import annotations

import contextlib
import os
import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _native
from ..errors import ConvergenceWarning, InputError, PredictionWarning
from . import _api
from ._calls import call_allocating, call_interruptibly
from ._checks import CrossValidation, order_keys
from ._estimator import Regressor, as_target, not_fitted
from ._frames import Schema
from ._ranks import SharedCall
from ._rows import (
    Rows,
    allows_unseen,
    known_noise,
    new_rows,
    noise_name,
    remembered_noise,
    report_unseen,
    training_rows,
)


class _Model:
    """Owns an ik_gp_model, and pickles as its file."""

    def __init__(self, handle: Any, devices: Any) -> None:
        self.handle, self.devices = handle, devices

    def summary(self) -> SimpleNamespace:
        return SimpleNamespace(**_native.gp_describe(self.handle))

    def __reduce__(self) -> tuple[Any, ...]:
        return _model_from_bytes, (_native.gp_save_memory(self.handle), self.devices)


def _load_model(path: bytes | None, file: np.ndarray | None, devices: Any) -> _Model:
    options = _api.device_options(devices)
    model = _Model(call_allocating(_native.gp_load, path, file, **options), devices)
    if devices is None:  # the library chose once it knew the rows, and this gives its warning
        _api.warn_of_unusable_gpu(model.summary().rows)
    return model


def _model_from_bytes(file: bytes, devices: Any) -> _Model:
    """Pickles name this function."""
    return _load_model(None, np.frombuffer(file, np.uint8), devices)


@dataclass(frozen=True)
class LeaveOneOut:
    """Each training row as predicted from the others, noise included, and the scores of that."""

    mean: np.ndarray
    std: np.ndarray
    rmse: float
    nll: float
    coverage95: float


class GPRegressor(Regressor):
    """Exact Gaussian-process regression with one length scale per input.

    Hyperparameters that are given are the starting point, or final with `optimize=False`. With
    `normalize`, inputs and target are z-scored, and hyperparameters and the likelihood are in those
    units. `outputscale` and `noise` are variances. `tol` is the relative residual of CG solves.

    `kernel` is a name or an expression. `bounds` maps hyperparameters' names to (lower, upper), and
    `fixed` lists names, or maps them to values. `restarts` adds random starts. `priors` adapt to
    the data; True is fixed log-normal ones, and False plain maximum likelihood. The ranks of a
    torch `process_group` share the fit; each passes all the rows.

    A fit sets `hyperparameters_` (all, by name), `lengthscale_`, `outputscale_`, `noise_`,
    `log_marginal_likelihood_value_`, `log_marginal_likelihood_stderr_`, `solver_`, `devices_`,
    `converged_` and `n_features_in_`.
    A data frame may hold dates and categories; it also sets `feature_names_in_`. `input_names_`
    names the inputs that the columns became, one per length scale. A category that the fit did not
    see gets the average over the known ones and a wider deviation, or with `unknown="error"` is
    refused. A fit refuses a frame with a far value such as -9999, unless `far_values="keep"`.
    """

    unknown, far_values, neighbors = "average", "error", 30  # for pickles that lack them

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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "process_group": None}

    def _fit_options(self, call: SharedCall, rows: Rows) -> _api.Options:
        allows_unseen(self.unknown)
        options = _api.device_options(call.devices(self.devices, rows.x), rows.x)
        options |= _api.kernel_options(self.kernel, self.lengthscale, self.outputscale, self.noise)
        options |= _api.solver_options(self.solver, self.tol, self.random_state, self.neighbors)
        options |= _api.search_options(self.bounds, self.fixed, self.restarts, self.priors)
        options["schema"] = rows.schema.handle if rows.schema else None
        return options | {"fixed": not self.optimize, "raw_units": not self.normalize}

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
            options = self._fit_options(call, rows)
            options["noise_name"] = noise_name(noise_variance, X, y)
            if isinstance(getattr(y, "name", None), str):
                options["target_name"] = y.name
            if checkpoint is not None:
                options.update(checkpoint=_encode_path(checkpoint), resume=True)
        model = _Model(call.run(_native.gp_fit, rows.x, target, known, **options), self.devices)
        if checkpoint is not None and self.optimize:
            with contextlib.suppress(FileNotFoundError):
                os.remove(checkpoint)
        for warning in self._set_model(model).warnings:
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        return self

    def _set_model(self, model: _Model) -> SimpleNamespace:
        summary = model.summary()
        self._model = model
        self.lengthscale_ = np.array(summary.lengthscale)
        self.outputscale_: float = summary.outputscale
        self.noise_: float = summary.noise
        self.hyperparameters_: dict[str, float] = dict(summary.hyperparameters)
        self.log_marginal_likelihood_value_: float = summary.log_marginal_likelihood
        self.log_marginal_likelihood_stderr_: float = summary.standard_error
        self.solver_: str = summary.solver
        self.devices_: list[str] = summary.devices
        self.converged_ = bool(summary.converged)
        self.input_names_: list[str] = summary.input_names
        names = Schema.of_model(model).names()
        self.n_features_in_ = len(names)
        vars(self).pop("feature_names_in_", None)
        if names != [f"x{k}" for k in range(summary.inputs)]:
            self.feature_names_in_ = np.array(names, dtype=object)
        return summary

    def _fitted(self) -> _Model:
        if not hasattr(self, "_model"):
            raise not_fitted(self)
        return self._model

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
        names = ["mean", *["deviation"] * bool(return_std), *["covariance"] * bool(return_cov)]
        noisy = include_noise and len(names) > 1
        kind = _api.as_name("variance", variance)
        return self._predict(X, names, noisy, noise_variance, variance=kind)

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
        width = _native.gp_interval_width(_api.as_number("level", level))
        mean, std = self._predict(
            X, ["mean", "deviation"], include_noise, noise_variance, variance=kind
        )
        return mean - width * std, mean + width * std

    def predict_gradient(
        self,
        X: Any,
        return_std: bool = False,
        include_noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """The mean's gradient by each row's inputs, and then the exact deviation's if asked."""
        names = ["mean_gradient", *["deviation_gradient"] * bool(return_std)]
        return self._predict(X, names, include_noise and len(names) > 1, noise_variance)

    def sample_y(
        self,
        X: Any,
        n_samples: int = 1,
        random_state: int | None = 0,
        include_noise: bool = False,
        noise_variance: Any = None,
    ) -> Any:
        """Joint draws from the posterior, as [rows, n_samples]. A seed of None draws afresh."""
        seed = int.from_bytes(os.urandom(8), "little") if random_state is None else random_state
        draws = _api.as_count("n_samples", n_samples, 31)
        return self._predict(
            X, ["samples"], include_noise, noise_variance, draws, seed=_api.as_seed(seed)
        )

    def _predict(
        self,
        X: Any,
        names: list[str],
        noisy: bool,
        noise_variance: Any,
        draws: int = 0,
        **request: Any,
    ) -> Any:
        """The results of these names: one alone, or else a tuple."""
        model, allowed = self._fitted(), allows_unseen(self.unknown)
        rows = new_rows(self, model, X, allowed)
        x, count = rows.x, rows.x.shape[:1]
        if noisy and noise_variance is None:
            noise_variance = remembered_noise(model.summary(), X, stacklevel=3)
        shapes = {
            "mean": count,
            "deviation": count,
            "covariance": count * 2,
            "samples": (*count, draws),
        }
        results = tuple(_api.empty_like(x, shapes.get(name, x.shape), "float64") for name in names)
        known, unseen = known_noise(noise_variance, x), np.empty(count, np.int64)
        request |= {"include_noise": bool(noisy), "noise_variance": known, "unseen": unseen}
        request |= dict(zip(names, results, strict=True), stream=_native.current_stream(x))
        used, converged = call_interruptibly(_native.gp_predict, model.handle, x, **request)
        report_unseen(rows, unseen, allowed, stacklevel=3)
        if used != "none":
            self.variance_used_: str = used
        if not converged:
            message = "conjugate gradients did not converge, so the variances are only upper bounds"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return results if len(results) > 1 else results[0]

    def leave_one_out(self) -> LeaveOneOut:
        """Score the fitted hyperparameters on the training rows. It takes one factor."""
        model = self._fitted()
        summary = model.summary()
        mean, std, actual = np.empty((3, summary.rows))
        request = {"include_noise": True, "mean": mean, "deviation": std}
        call_interruptibly(_native.gp_leave_one_out, model.handle, actual, **request)
        if summary.leave_one_out_flatters:
            message = (
                f"these scores flatter the model, whose {summary.fitted_count} hyperparameters "
                f"were tuned on the same {summary.rows} rows: cross_validate refits them"
            )
            warnings.warn(message, PredictionWarning, stacklevel=2)
        return LeaveOneOut(mean, std, **_native.gp_score(actual, mean, std))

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
            options, count = self._fit_options(call, rows), rows.x.shape[:1]
            mean, std = (_api.empty_like(rows.x, count, "float64") for _ in range(2))
            unseen = np.empty(count, np.int64)
            split = _api.as_count("folds", folds, 63), keys is not None or bool(ordered), keys
        arguments = rows.x, target, known, *split, mean, std, unseen
        converged = call.run(_native.gp_cross_validate, *arguments, **options)
        report_unseen(rows, unseen, allows_unseen(self.unknown), stacklevel=2)
        if not converged:
            warnings.warn("the fit of a fold did not converge", ConvergenceWarning, stacklevel=2)
        return CrossValidation(mean, std, **_native.gp_score(target, mean, std))

    def score(self, X: Any, y: Any) -> float:
        """The coefficient of determination, R squared, as scikit-learn defines it."""
        predicted = _api.on_host("X", self.predict(X))
        actual = _api.on_host("y", _api.as_column("y", y))
        if actual.shape != predicted.shape or not actual.size:
            raise InputError(f"X has {len(predicted)} rows but y has shape {actual.shape}")
        for row in np.flatnonzero(~np.isfinite(actual)):
            raise InputError(f"y has NaN or infinity in row {row}")
        missed, total = np.sum((actual - predicted) ** 2), np.sum((actual - actual.mean()) ** 2)
        return float(1 - missed / total if total else missed == 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `load` and the command line read."""
        _native.gp_save(self._fitted().handle, _encode_path(path))


def _encode_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InputError(f"the path {path!r} has a NUL character")
    return encoded


def load(path: str | os.PathLike[str], devices: Any = None) -> GPRegressor:
    """Read a model file, written by `GPRegressor.save` or by `isokern gp fit`."""
    model = _load_model(_encode_path(path), None, devices)
    regressor = GPRegressor(devices=devices)
    summary = regressor._set_model(model)
    if summary.neighbors:
        regressor.set_params(solver=summary.solver, neighbors=summary.neighbors)
    return regressor.set_params(
        kernel=summary.kernel, normalize=bool(summary.normalized), tol=summary.tol
    )
