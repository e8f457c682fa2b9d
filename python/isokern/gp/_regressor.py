"""The estimator, over a model that lives in C."""

from __future__ import annotations

import contextlib
import ctypes
import os
import warnings
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._native import call_interruptibly, check
from .._ranks import SharedCall
from .._tensors import current_stream, pack
from ..errors import ConvergenceWarning, InputError, PredictionWarning
from . import _api
from ._checks import CrossValidation, order_keys, scores
from ._estimator import Regressor, as_target, not_fitted
from ._frames import Schema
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

    def __init__(self, devices: Any) -> None:
        self.devices = devices
        self.handle = ctypes.c_void_p()
        weakref.finalize(self, _api.free, self.handle).atexit = False

    def summary(self) -> _api.Summary:
        summary = _api.Summary()
        check(_api.describe(self.handle, summary))
        return summary

    def __reduce__(self) -> tuple[Any, ...]:
        size = ctypes.c_size_t()
        check(_api.save_memory(self.handle, None, 0, size))
        file = ctypes.create_string_buffer(size.value)
        check(_api.save_memory(self.handle, file, size.value, size))
        return _model_from_bytes, (file.raw, self.devices)


def _model_from_bytes(file: bytes, devices: Any) -> _Model:
    model = _Model(devices)
    check(_api.load_memory(_api.device_options(devices), file, len(file), model.handle))
    return model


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
    refused.
    """

    unknown = "average"  # for pickles that lack it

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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "process_group": None}

    def _fit_options(self, call: SharedCall, rows: Rows) -> _api.Options:
        allows_unseen(self.unknown)
        options = _api.device_options(call.devices(self.devices, rows.x), rows.x)
        options.schema = rows.schema.handle if rows.schema else None
        _api.set_kernel(options, self.kernel, self.lengthscale, self.outputscale, self.noise)
        _api.set_solver(options, self.solver, self.tol, self.random_state)
        _api.set_search(options, self.bounds, self.fixed, self.restarts, self.priors)
        options.fixed, options.raw_units = not self.optimize, not self.normalize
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
            rows, target = training_rows(self, X, y), as_target(y)
            known = known_noise(noise_variance, rows.x)
            options = self._fit_options(call, rows)
            options.noise_name = noise_name(noise_variance, X, y)
            if isinstance(getattr(y, "name", None), str):
                options.target_name = y.name.encode()
            if checkpoint is not None:
                options.checkpoint, options.resume = _encode_path(checkpoint), True
            model = _Model(self.devices)
            arguments = pack(rows.x), pack(target), pack(known), model.handle
        call.run(_api.fit, options, *arguments)
        if checkpoint is not None and self.optimize:
            with contextlib.suppress(FileNotFoundError):
                os.remove(checkpoint)
        summary = self._adopt(model)
        for warning in summary.warnings[: summary.warning_count]:
            warnings.warn(warning.decode(), ConvergenceWarning, stacklevel=2)
        return self

    def _adopt(self, model: _Model) -> _api.Summary:
        summary = model.summary()
        self._model = model
        self.lengthscale_ = np.array(summary.lengthscale[: summary.inputs])
        self.outputscale_: float = summary.outputscale
        self.noise_: float = summary.noise
        listed = summary.hyperparameters[: summary.hyperparameter_count]
        self.hyperparameters_ = {entry.name.decode(): entry.value for entry in listed}
        self.log_marginal_likelihood_value_: float = summary.log_marginal_likelihood
        self.log_marginal_likelihood_stderr_: float = summary.standard_error
        self.solver_: str = summary.solver.decode()
        self.devices_ = [str(device) for device in summary.devices[: summary.device_count]]
        self.converged_ = bool(summary.converged)
        self.input_names_ = [name.decode() for name in summary.input_names[: summary.inputs]]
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
        10,000 training rows. `variance_used_` says which was used.
        """
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, not both")
        names = ["mean", *["deviation"] * bool(return_std), *["covariance"] * bool(return_cov)]
        noisy = include_noise and len(names) > 1
        kind = _api.as_name("variance", variance)
        return self._ask(X, names, noisy, noise_variance, variance=kind)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        include_noise: bool = True,
        variance: str = "auto",
        noise_variance: Any = None,
    ) -> tuple[Any, Any]:
        """(lower, upper), which hold a new measurement with the probability `level`."""
        width, kind = ctypes.c_double(), _api.as_name("variance", variance)
        check(_api.interval_width(_api.as_number("level", level), width))
        mean, std = self._ask(
            X, ["mean", "deviation"], include_noise, noise_variance, variance=kind
        )
        return mean - width.value * std, mean + width.value * std

    def predict_gradient(
        self,
        X: Any,
        return_std: bool = False,
        include_noise: bool = True,
        noise_variance: Any = None,
    ) -> Any:
        """The mean's gradient by each row's inputs, and then the exact deviation's if asked."""
        names = ["mean_gradient", *["deviation_gradient"] * bool(return_std)]
        return self._ask(X, names, include_noise and len(names) > 1, noise_variance)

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
        return self._ask(
            X, ["samples"], include_noise, noise_variance, draws, seed=_api.as_seed(seed)
        )

    def _ask(
        self,
        X: Any,
        names: list[str],
        noisy: bool,
        noise_variance: Any,
        draws: int = 0,
        **settings: Any,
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
        request = _api.Prediction(
            include_noise=bool(noisy),
            stream=current_stream(x),
            noise_variance=pack(known),
            unseen=unseen.ctypes.data,
            **dict(zip(names, map(pack, results), strict=True)),
            **settings,
        )
        call_interruptibly(request, _api.predict, model.handle, pack(x), request)
        report_unseen(rows, unseen, allowed, stacklevel=3)
        if request.variance_used != b"none":
            self.variance_used_: str = request.variance_used.decode()
        if not request.converged:
            message = "conjugate gradients did not converge, so the variances are only upper bounds"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return results if len(results) > 1 else results[0]

    def leave_one_out(self) -> LeaveOneOut:
        """Score the fitted hyperparameters on the training rows. It takes one Cholesky factor."""
        model = self._fitted()
        summary = model.summary()
        mean, std, actual = np.empty((3, summary.rows))
        request = _api.Prediction(include_noise=True, mean=pack(mean), deviation=pack(std))
        call_interruptibly(request, _api.leave_one_out, model.handle, request, pack(actual))
        if summary.leave_one_out_flatters:
            message = (
                f"these scores flatter the model, whose {summary.fitted_count} hyperparameters "
                f"were tuned on the same {summary.rows} rows: cross_validate refits them"
            )
            warnings.warn(message, PredictionWarning, stacklevel=2)
        return LeaveOneOut(mean, std, **scores(actual, mean, std))

    def cross_validate(
        self, X: Any, y: Any, folds: int = 5, ordered: Any = False, noise_variance: Any = None
    ) -> CrossValidation:
        """Predict each fold from a new fit of the other rows. This estimator does not change.

        `random_state` deals the folds. With `ordered`, each is predicted from earlier rows alone:
        earlier in X, or by date if that is X's one column. `ordered` may also be the name of a
        column of X, or a number or a date for each row, to order by.
        """
        with SharedCall(self.process_group) as call:
            rows, target = training_rows(self, X, y), as_target(y)
            known, keys = known_noise(noise_variance, rows.x), order_keys(ordered, X, rows)
            options, count = self._fit_options(call, rows), rows.x.shape[:1]
            mean, std = (_api.empty_like(rows.x, count, "float64") for _ in range(2))
            unseen = np.empty(count, np.int64)
            request = _api.Validation(
                folds=_api.as_count("folds", folds, 63),
                ordered=keys is not None or bool(ordered),
                keys=pack(keys),
                mean=pack(mean),
                deviation=pack(std),
                unseen=unseen.ctypes.data,
            )
            arguments = pack(rows.x), pack(target), pack(known), request
        call.run(_api.cross_validate, options, *arguments)
        report_unseen(rows, unseen, allows_unseen(self.unknown), stacklevel=2)
        if not request.converged:
            warnings.warn("the fit of a fold did not converge", ConvergenceWarning, stacklevel=2)
        return CrossValidation(mean, std, **scores(target, mean, std))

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
        check(_api.save(self._fitted().handle, _encode_path(path)))


def _encode_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InputError(f"the path {path!r} has a NUL character")
    return encoded


def load(path: str | os.PathLike[str], devices: Any = None) -> GPRegressor:
    """Read a model file, written by `GPRegressor.save` or by `isokern gp fit`."""
    model = _Model(devices)
    check(_api.load(_api.device_options(devices), _encode_path(path), model.handle))
    regressor = GPRegressor(devices=devices)
    summary = regressor._adopt(model)
    return regressor.set_params(
        kernel=summary.kernel.decode(), normalize=bool(summary.normalized), tol=summary.tol
    )
