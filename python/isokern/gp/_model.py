"""What the regressor and the classifier share: a model that lives in C."""

from __future__ import annotations

import contextlib
import os
import warnings
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _native
from .._estimator import Estimator, not_fitted
from ..errors import ConvergenceWarning, InputError
from . import _api
from ._calls import call_allocating, call_interruptibly
from ._frames import Schema
from ._ranks import SharedCall
from ._rows import Rows, allows_unseen, known_noise, new_rows, remembered_noise, report_unseen


class Model:
    """Holds an ik_gp_model, and pickles as its file. A part is kept alive by its `whole`."""

    def __init__(self, handle: Any, devices: Any, whole: Model | None = None) -> None:
        self.handle, self.devices, self._whole = handle, devices, whole

    def summary(self) -> SimpleNamespace:
        return SimpleNamespace(**_native.gp_describe(self.handle))

    def parts(self) -> list[Model]:
        handles = (_native.gp_part(self.handle, j) for j in range(self.summary().part_count))
        return [Model(handle, self.devices, self) for handle in handles]

    def __reduce__(self) -> tuple[Any, ...]:
        return model_from_bytes, (_native.gp_save_memory(self.handle), self.devices)


def load_model(path: bytes | None, file: np.ndarray | None, devices: Any) -> Model:
    options = _api.device_options(devices)
    model = Model(call_allocating(_native.gp_load, path, file, **options), devices)
    if devices is None:  # the library chose once it knew the rows, and this gives its warning
        _api.warn_of_unusable_gpu(model.summary().rows)
    return model


def model_from_bytes(file: bytes, devices: Any) -> Model:
    """Pickles name this function."""
    return load_model(None, np.frombuffer(file, np.uint8), devices)


def encode_path(path: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise InputError(f"the path {path!r} has a NUL character")
    return encoded


class GPEstimator(Estimator):
    """The annotated parameters are the subclasses' own; the others are for one that lacks them."""

    kernel: str
    lengthscale: Any
    outputscale: Any
    optimize: bool
    normalize: bool
    solver: str
    tol: float | None
    devices: Any
    random_state: int | None
    bounds: Any
    fixed: Any
    restarts: int | None
    priors: bool | str
    noise: Any = None
    unknown, far_values, neighbors = "average", "error", 30
    _estimator_type = "regressor"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        # Input is validated, but a vector X is taken as one input, where scikit-learn's rules want
        # an error. `no_validation` is the only tag that allows that.
        regressor = self._estimator_type == "regressor"
        return Tags(
            estimator_type=self._estimator_type,
            target_tags=TargetTags(required=True, multi_output=regressor),
            regressor_tags=RegressorTags() if regressor else None,
            classifier_tags=None if regressor else ClassifierTags(),
            no_validation=True,
        )

    def _fit_options(self, call: SharedCall, rows: Rows) -> _api.Options:
        allows_unseen(self.unknown)
        options = _api.device_options(call.devices(self.devices, rows.x), rows.x)
        options |= _api.kernel_options(self.kernel, self.lengthscale, self.outputscale, self.noise)
        options |= _api.solver_options(self.solver, self.tol, self.random_state, self.neighbors)
        options |= _api.search_options(self.bounds, self.fixed, self.restarts, self.priors)
        options["schema"] = rows.schema.handle if rows.schema else None
        return options | {"fixed": not self.optimize, "raw_units": not self.normalize}

    def _run_fit(self, call: SharedCall, y: Any, *tensors: Any, **options: Any) -> None:
        if isinstance(getattr(y, "name", None), str):
            options["target_name"] = y.name
        model = Model(call.run(_native.gp_fit, *tensors, **options), self.devices)
        if options.get("checkpoint") and self.optimize:
            with contextlib.suppress(FileNotFoundError):
                os.remove(options["checkpoint"])
        for warning in self._set_model(model).warnings:
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)

    def _run_update(self, X: Any, target: Any, noise_variance: Any = None) -> None:
        model = self._fitted()
        x, before = new_rows(self, model, X, False).x, model.summary().warnings
        known, stream = known_noise(noise_variance, x), _native.current_stream(x)
        call_interruptibly(_native.gp_update, model.handle, x, target, known, stream=stream)
        for warning in self._set_model(model).warnings:
            if warning not in before:
                warnings.warn(warning, ConvergenceWarning, stacklevel=3)

    def _set_model(self, model: Model) -> SimpleNamespace:
        summary = model.summary()
        parts = [part.summary() for part in model.parts()] or [summary]

        def each(name: str) -> Any:
            values = [getattr(part, name) for part in parts]
            return np.array(values) if len(parts) > 1 else values[0]

        self._model = model
        self.lengthscale_ = np.array(each("lengthscale"))
        self.outputscale_: Any = each("outputscale")
        self.noise_: Any = each("noise")
        self.exponent_: Any = each("exponent")
        self.degrees_of_freedom_: Any = each("freedom") if summary.freedom else np.inf
        named = [dict(part.hyperparameters) for part in parts]
        self.hyperparameters_: Any = named if len(parts) > 1 else named[0]
        self.log_marginal_likelihood_value_ = float(np.sum(each("log_marginal_likelihood")))
        self.log_marginal_likelihood_stderr_ = float(np.linalg.norm(each("standard_error")))
        self.solver_: str = summary.solver
        self.devices_: list[str] = summary.devices
        self.converged_ = bool(summary.converged)
        self.input_names_: list[str] = summary.input_names
        names = Schema.of_model(model).names()
        self.n_features_in_ = len(names)
        for name in ("feature_names_in_", "output_covariance_"):
            vars(self).pop(name, None)
        if names != [f"x{k}" for k in range(summary.inputs)]:
            self.feature_names_in_ = np.array(names, dtype=object)
        if summary.outputs == "correlated":
            covariance, noise = _native.gp_output_covariance(model.handle)
            self.output_covariance_ = np.reshape(covariance, (len(noise), -1))
            self.noise_ = np.array(noise)
        return summary

    def _fitted(self) -> Model:
        if not hasattr(self, "_model"):
            raise not_fitted(self)
        return self._model

    def _predict(
        self,
        X: Any,
        names: list[str],
        noisy: bool,
        noise_variance: Any = None,
        draws: int = 0,
        *,
        part: Model | None = None,
        **request: Any,
    ) -> Any:
        """The results of these names: one alone, or else a tuple."""
        model, allowed = part or self._fitted(), allows_unseen(self.unknown)
        rows, summary = new_rows(self, model, X, allowed), model.summary()
        x, count = rows.x, rows.x.shape[:1]
        if noisy and noise_variance is None and names != ["mean"]:
            noise_variance = remembered_noise(summary, X, stacklevel=3)
        usual = (*count, len(summary.output_names)) if summary.outputs else count
        shapes = {"covariance": count * 2, "samples": (*count, draws)}
        shapes |= dict.fromkeys(["mean_gradient", "deviation_gradient"], x.shape)
        results = tuple(_api.empty_like(x, shapes.get(name, usual), "float64") for name in names)
        known, unseen = known_noise(noise_variance, x), np.empty(count, np.int64)
        request |= {"include_noise": bool(noisy), "noise_variance": known, "unseen": unseen}
        request |= dict(zip(names, results, strict=True), stream=_native.current_stream(x))
        used, converged = call_interruptibly(_native.gp_predict, model.handle, x, **request)
        report_unseen(rows, unseen, allowed, stacklevel=3)
        if used != "none" and names != ["mean"]:
            self.variance_used_: str = used
        if not converged:
            message = "conjugate gradients did not converge, so the variances are only upper bounds"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return results if len(results) > 1 else results[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `load` and the command line read."""
        _native.gp_save(self._fitted().handle, encode_path(path))
