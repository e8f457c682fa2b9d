"""The estimator, over a model that lives in C."""

from __future__ import annotations

import ctypes
import os
import warnings
import weakref
from typing import Any

import numpy as np

from .._native import call_interruptibly, check
from .._tensors import current_stream, pack
from ..errors import ConvergenceWarning, InputError
from . import _api
from ._estimator import Regressor, as_inputs, as_target, not_fitted
from ._frames import Schema, column_names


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


class GPRegressor(Regressor):
    """Exact Gaussian-process regression with one length scale per input.

    Hyperparameters that are given are the starting point, or final with `optimize=False`. With
    `normalize`, inputs and target are z-scored, and hyperparameters and the likelihood are in those
    units. `outputscale` and `noise` are variances. `tol` is the relative residual of CG solves.

    A fit sets `lengthscale_`, `outputscale_`, `noise_`, `log_marginal_likelihood_value_`,
    `log_marginal_likelihood_stderr_`, `solver_`, `devices_`, `converged_` and `n_features_in_`.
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

    def fit(self, X: Any, y: Any, noise_variance: Any = None) -> GPRegressor:
        """`noise_variance` is known variance per row, in y's units, added to `noise`."""
        schema = None
        if names := column_names(X):
            schema = Schema.infer(X, names)
            X = schema.encode_by_name(X, names)
        x, target = as_inputs(self, X), as_target(y)
        known = None
        if noise_variance is not None:
            known = _api.as_column("noise_variance", noise_variance)
            if known.ndim == 0:
                known = _api.empty_like(x, x.shape[:1], "float64")
                known[...] = _api.as_number("noise_variance", noise_variance)
        options = _api.device_options(self.devices, x)
        _api.set_kernel(options, self.kernel, self.lengthscale, self.outputscale, self.noise)
        _api.set_solver(options, self.solver, self.tol, self.random_state)
        options.fixed, options.raw_units = not self.optimize, not self.normalize
        options.schema = schema.handle if schema else None
        if isinstance(getattr(y, "name", None), str):
            options.target_name = y.name.encode()
        model = _Model(self.devices)
        call_interruptibly(
            options, _api.fit, options, pack(x), pack(target), pack(known), model.handle
        )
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
        model = self._fitted()
        if return_std and return_cov:
            raise InputError("ask for return_std or return_cov, not both")
        x = self._query(X)
        mean = _api.empty_like(x, x.shape[:1], "float64")
        spread = None
        if return_std or return_cov:
            spread = _api.empty_like(x, x.shape[:1] * (2 if return_cov else 1), "float64")
        request = _api.Prediction(
            variance=_api.as_name("variance", variance),
            include_noise=bool(include_noise),
            stream=current_stream(x),
            mean=pack(mean),
            **{"covariance" if return_cov else "deviation": pack(spread)},
        )
        call_interruptibly(request, _api.predict, model.handle, pack(x), request)
        if spread is None:
            return mean
        self.variance_used_: str = request.variance_used.decode()
        if not request.converged:
            message = "conjugate gradients did not converge, so the variances are only upper bounds"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return mean, spread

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
