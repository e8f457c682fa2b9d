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
from ..errors import ConvergenceWarning, InputError
from . import _api
from ._estimator import Regressor, as_inputs, as_target, not_fitted
from ._frames import Schema, column_names

_HALF_WIDTH_95 = 1.959963984540054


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
    `fixed` lists names, or maps them to values. `restarts` adds random starts. Weak `priors` are on
    below 200 rows. The ranks of a torch `process_group` share the fit; each passes all the rows.

    A fit sets `hyperparameters_` (all, by name), `lengthscale_`, `outputscale_`, `noise_`,
    `log_marginal_likelihood_value_`, `log_marginal_likelihood_stderr_`, `solver_`, `devices_`,
    `converged_` and `n_features_in_`.
    A data frame may hold dates and categories; it also sets `feature_names_in_`. `input_names_`
    names the inputs that the columns became, one per length scale.
    """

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

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "process_group": None}

    def _fit_options(self, devices: Any, x: Any) -> _api.Options:
        options = _api.device_options(devices, x)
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
        """`noise_variance` is known variance per row, in y's units, added to `noise`.

        The file `checkpoint` follows the fit and goes when that ends. If it is there at the start,
        the fit carries on from it.
        """
        with SharedCall(self.process_group) as call:
            schema = None
            if names := column_names(X):
                schema = Schema.infer(X, names)
                X = schema.encode_by_name(X, names)
            x, target = as_inputs(self, X), as_target(y)
            known = _known_noise(noise_variance, x)
            options = self._fit_options(call.devices(self.devices, x), x)
            options.schema = schema.handle if schema else None
            if isinstance(getattr(y, "name", None), str):
                options.target_name = y.name.encode()
            if checkpoint is not None:
                options.checkpoint, options.resume = _encode_path(checkpoint), True
            model = _Model(self.devices)
            arguments = pack(x), pack(target), pack(known), model.handle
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

    def _query(self, X: Any) -> Any:
        """New rows as the model's inputs. A frame's columns are found by name and encoded."""
        model = self._fitted()
        schema, names = Schema.of_model(model), column_names(X)
        if names and hasattr(self, "feature_names_in_"):
            X = schema.encode_by_name(X, names)
        else:
            X = schema.encode_raw_rows(X)
        return as_inputs(self, X, model.summary().inputs)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        include_noise: bool = False,
        variance: str = "auto",
    ) -> Any:
        """The mean, and then the deviation or the covariance if asked: float64, of X's kind.

        `variance` is "exact", "bound" (an upper bound from the nearest training rows) or "auto":
        exact up to 10,000 training rows. `variance_used_` says which was used.
        """
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, not both")
        x = self._query(X)
        shapes = {"mean": x.shape[:1]}
        if return_std or return_cov:
            shapes["covariance" if return_cov else "deviation"] = x.shape[:1] * (
                1 + bool(return_cov)
            )
        return self._ask(x, shapes, include_noise, variance=_api.as_name("variance", variance))

    def predict_gradient(
        self, X: Any, return_std: bool = False, include_noise: bool = False
    ) -> Any:
        """The mean's gradient by each row's inputs, and then the exact deviation's if asked."""
        x = self._query(X)
        names = ("mean_gradient", "deviation_gradient")[: 1 + bool(return_std)]
        return self._ask(x, dict.fromkeys(names, x.shape), include_noise)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: int | None = 0, include_noise: bool = False
    ) -> Any:
        """Joint draws from the posterior, as [rows, n_samples]. A seed of None draws afresh."""
        x = self._query(X)
        seed = int.from_bytes(os.urandom(8), "little") if random_state is None else random_state
        shape = *x.shape[:1], _api.as_count("n_samples", n_samples, 31)
        return self._ask(x, {"samples": shape}, include_noise, seed=_api.as_seed(seed))

    def _ask(self, x: Any, shapes: dict[str, Any], include_noise: bool, **settings: Any) -> Any:
        """The results that `shapes` names: one alone, or else a tuple."""
        results = tuple(_api.empty_like(x, shape, "float64") for shape in shapes.values())
        request = _api.Prediction(
            include_noise=bool(include_noise),
            stream=current_stream(x),
            **dict(zip(shapes, map(pack, results), strict=True)),
            **settings,
        )
        call_interruptibly(request, _api.predict, self._fitted().handle, pack(x), request)
        if request.variance_used != b"none":
            self.variance_used_: str = request.variance_used.decode()
        if not request.converged:
            message = "conjugate gradients did not converge, so the variances are only upper bounds"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return results if len(results) > 1 else results[0]

    def leave_one_out(self) -> LeaveOneOut:
        """Score the fitted hyperparameters on the training rows. It takes one Cholesky factor."""
        model = self._fitted()
        mean, std, actual = np.empty((3, model.summary().rows))
        request = _api.Prediction(include_noise=True, mean=pack(mean), deviation=pack(std))
        call_interruptibly(request, _api.leave_one_out, model.handle, request, pack(actual))
        z = (actual - mean) / std
        return LeaveOneOut(
            mean,
            std,
            rmse=float(np.sqrt(np.mean((actual - mean) ** 2))),
            nll=float(np.mean((z**2 + np.log(2 * np.pi)) / 2 + np.log(std))),
            coverage95=float(np.mean(np.abs(z) <= _HALF_WIDTH_95)),
        )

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


def _known_noise(noise_variance: Any, x: Any) -> Any:
    if noise_variance is None:
        return None
    known = _api.as_column("noise_variance", noise_variance)
    if known.ndim == 0:
        known = _api.empty_like(x, x.shape[:1], "float64")
        known[...] = _api.as_number("noise_variance", noise_variance)
    return known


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
