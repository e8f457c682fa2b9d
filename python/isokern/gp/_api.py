"""The declarations of gp.h, and the conversion of arguments for them."""

from __future__ import annotations

import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
    pointer,
)
from typing import Any

import numpy as np

from .._native import Device, Sized, call_allocating, check, declare
from .._settings import parse_devices
from .._tensors import EXEC, TENSOR, current_stream, is_torch, real_array
from ..errors import InputError

_DOUBLES, _NAMES = POINTER(c_double), POINTER(c_char_p)


class Bound(Structure):
    _fields_ = (("name", c_char_p), ("lower", c_double), ("upper", c_double))


class Hyperparameter(Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class Options(Sized):
    _fields_ = (
        ("devices", POINTER(Device)),
        ("device_count", c_int64),
        ("stream", c_void_p),
        ("cancel", c_void_p),
        ("kernel", c_char_p),
        ("solver", c_char_p),
        ("tol", c_double),
        ("seed", c_uint64),
        ("lengthscale", _DOUBLES),
        ("lengthscale_count", c_int64),
        ("outputscale", _DOUBLES),
        ("noise", _DOUBLES),
        ("mean", c_double),
        ("fixed", c_int32),
        ("raw_units", c_int32),
        ("input_names", _NAMES),
        ("target_name", c_char_p),
        ("progress", c_void_p),
        ("user", c_void_p),
        ("schema", c_void_p),
        ("bounds", POINTER(Bound)),
        ("bound_count", c_int64),
        ("restarts", c_int32),
        ("priors", c_int32),
        ("checkpoint", c_char_p),
        ("checkpoint_delay", c_double),
        ("resume", c_int32),
        ("ranks", c_void_p),
        ("noise_name", c_char_p),
    )


class Likelihood(Sized):
    _fields_ = (
        ("solver", c_char_p),
        ("value", c_double),
        ("standard_error", c_double),
        ("residual", c_double),
        ("iterations", c_int32),
        ("converged", c_int32),
    )


class Summary(Sized):
    _fields_ = (
        ("rows", c_int64),
        ("inputs", c_int64),
        ("input_names", _NAMES),
        ("target_name", c_char_p),
        ("kernel", c_char_p),
        ("solver", c_char_p),
        ("lengthscale", _DOUBLES),
        ("outputscale", c_double),
        ("noise", c_double),
        ("input_scale", _DOUBLES),
        ("target_scale", c_double),
        ("log_marginal_likelihood", c_double),
        ("standard_error", c_double),
        ("tol", c_double),
        ("normalized", c_int32),
        ("converged", c_int32),
        ("warnings", _NAMES),
        ("warning_count", c_int64),
        ("devices", POINTER(Device)),
        ("device_count", c_int64),
        ("hyperparameters", POINTER(Hyperparameter)),
        ("hyperparameter_count", c_int64),
        ("is_expression", c_int32),
        ("noise_name", c_char_p),
        ("mean_known_noise", c_double),
        ("fitted_count", c_int64),
        ("leave_one_out_flatters", c_int32),
        ("input_used", POINTER(c_int32)),
    )


class Prediction(Sized):
    _fields_ = (
        ("variance", c_char_p),
        ("include_noise", c_int32),
        ("stream", c_void_p),
        ("cancel", c_void_p),
        ("mean", TENSOR),
        ("deviation", TENSOR),
        ("covariance", TENSOR),
        ("variance_used", c_char_p),
        ("converged", c_int32),
        ("mean_gradient", TENSOR),
        ("deviation_gradient", TENSOR),
        ("samples", TENSOR),
        ("seed", c_uint64),
        ("noise_variance", TENSOR),
        ("unseen", c_void_p),
    )


class Validation(Sized):
    _fields_ = (
        ("folds", c_int64),
        ("fold_limit", c_int64),
        ("ordered", c_int32),
        ("keys", TENSOR),
        ("mean", TENSOR),
        ("deviation", TENSOR),
        ("unseen", c_void_p),
        ("variance_used", c_char_p),
        ("converged", c_int32),
    )


class Scores(Sized):
    _fields_ = (
        ("stream", c_void_p),
        ("rows", c_int64),
        ("rmse", c_double),
        ("nll", c_double),
        ("coverage95", c_double),
    )


_OPTIONS, _MODEL, _NEW_MODEL = POINTER(Options), c_void_p, POINTER(c_void_p)
matmul = declare("ik_gp_kernel_matmul", EXEC, c_char_p, *[TENSOR] * 4, c_double, TENSOR)
matmul_workspace = declare("ik_gp_kernel_matmul_workspace", *[TENSOR] * 3, POINTER(c_size_t))
matmul_shared = declare("ik_gp_kernel_matmul_shared", _OPTIONS, *[TENSOR] * 4)
matmul_backward = declare("ik_gp_kernel_matmul_backward", _OPTIONS, *[TENSOR] * 6)
likelihood = declare(
    "ik_gp_log_marginal_likelihood", _OPTIONS, TENSOR, TENSOR, POINTER(Likelihood), c_void_p
)
fit = declare("ik_gp_fit", _OPTIONS, *[TENSOR] * 3, _NEW_MODEL)
free = declare("ik_gp_free", _MODEL, result=None)
describe = declare("ik_gp_describe", _MODEL, POINTER(Summary))
predict = declare("ik_gp_predict", _MODEL, TENSOR, POINTER(Prediction))
leave_one_out = declare("ik_gp_leave_one_out", _MODEL, POINTER(Prediction), TENSOR)
cross_validate = declare("ik_gp_cross_validate", _OPTIONS, *[TENSOR] * 3, POINTER(Validation))
score = declare("ik_gp_score", *[TENSOR] * 3, POINTER(Scores))
interval_width = declare("ik_gp_interval_width", c_double, _DOUBLES)
save = declare("ik_gp_save", _MODEL, c_char_p)
save_memory = declare("ik_gp_save_memory", _MODEL, c_void_p, c_size_t, POINTER(c_size_t))
_default_device = declare("ik_gp_default_device_for", c_int64, POINTER(Device), result=c_char_p)


def default_device(rows: int) -> Device:
    """For data on the host. Warns if it would have been a GPU that cannot be used."""
    device = Device()
    if problem := _default_device(rows, device):
        warnings.warn(problem.decode(), RuntimeWarning, stacklevel=4)
    return device


def _loader(function: Any) -> Callable[..., int]:
    def load(options: Options, *arguments: Any) -> int:
        call_allocating(function, options, *arguments)
        if options.device_count == 0:  # the library chose, once it knew the rows
            summary = Summary()
            check(describe(arguments[-1], summary))
            default_device(summary.rows)
        return 0

    return load


load = _loader(declare("ik_gp_load", _OPTIONS, c_char_p, _NEW_MODEL))
load_memory = _loader(declare("ik_gp_load_memory", _OPTIONS, c_char_p, c_size_t, _NEW_MODEL))


def as_real(name: str, value: Any) -> Any:
    """A float32 or float64 array or tensor, where it already is."""
    if not is_torch(value):
        return real_array(name, value)
    torch = sys.modules["torch"]
    if value.is_complex() or value.layout != torch.strided:
        raise InputError(f"{name} must be a dense tensor of real numbers")
    narrow = value.is_floating_point() and value.element_size() <= 4
    return value.detach().resolve_neg().to(torch.float32 if narrow else torch.float64)


def as_points(name: str, value: Any) -> Any:
    """Like `as_real`, with a vector read as one input per row."""
    points = as_real(name, value)
    return points[:, None] if points.ndim == 1 else points


def as_column(name: str, value: Any) -> Any:
    column = as_real(name, value)
    return column[:, 0] if column.ndim == 2 and column.shape[1] == 1 else column


def on_host(name: str, value: Any) -> np.ndarray:
    real = as_real(name, value)
    return np.asarray(real.cpu() if is_torch(real) else real, dtype=np.float64)


def as_number(name: str, value: Any) -> float:
    values = on_host(name, value)
    if values.size != 1:
        raise InputError(f"{name} must be one number, but has shape {values.shape}")
    return float(values.item())


def as_name(name: str, value: Any) -> bytes:
    if not isinstance(value, str) or "\0" in value:
        raise InputError(f"{name} must be a name, but is {value!r}")
    return value.encode(errors="replace")


def empty_like(model: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """A new array of the same kind as `model`, on its device."""
    if is_torch(model):
        return model.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
    return np.empty(shape, dtype)


def device_options(devices: Any, data: Any = None) -> Options:
    """Options for the devices named, or else the default ones for `data`."""
    chosen = parse_devices(devices)
    if not chosen and np.ndim(data) and not getattr(data, "is_cuda", False):
        chosen = [default_device(len(data))]
    return Options(
        devices=(Device * len(chosen))(*chosen),
        device_count=len(chosen),
        stream=current_stream(data),
    )


def set_kernel(
    options: Options, kernel: str, lengthscale: Any, outputscale: Any, noise: Any = None
) -> None:
    """None leaves a hyperparameter unset."""
    options.kernel = as_name("kernel", kernel)
    if lengthscale is not None:
        values = on_host("lengthscale", lengthscale).ravel()
        options.lengthscale = (c_double * values.size)(*values)
        options.lengthscale_count = values.size
    if outputscale is not None:
        options.outputscale = pointer(c_double(as_number("outputscale", outputscale)))
    if noise is not None:
        options.noise = pointer(c_double(as_number("noise", noise)))


def set_solver(options: Options, solver: str, tol: float | None, seed: int | None) -> None:
    options.solver = as_name("solver", solver)
    if tol is not None:
        options.tol = as_number("tol", tol)
        if options.tol == 0:
            raise InputError("tol is 0, but must lie between 0 and 1")
    options.seed = as_seed(0 if seed is None else seed)


def as_count(name: str, value: Any, bits: int) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**bits:
        raise InputError(f"{name} is {value!r}, but must be a whole number from 0 to 2**{bits} - 1")
    return operator.index(value)


def as_seed(seed: Any) -> int:
    """A number, or a draw from a NumPy generator, as scikit-learn's users pass."""
    if isinstance(seed, np.random.RandomState | np.random.Generator):
        return int.from_bytes(seed.bytes(8), "little")
    return as_count("the seed", seed, 64)


def _bound_list(bounds: Any, fixed: Any) -> list[Bound]:
    if not isinstance(bounds, Mapping | None):
        raise InputError(f"bounds must map names to (lower, upper), but is {bounds!r}")
    limits = list((bounds or {}).items())
    if isinstance(fixed, Mapping):
        limits += [(name, (value, value)) for name, value in fixed.items()]
    elif fixed is not None:
        names = fixed if isinstance(fixed, Iterable) and not isinstance(fixed, str) else [fixed]
        limits += [(name, (math.nan, math.nan)) for name in names]
    for name, pair in limits:
        if on_host(name, pair).shape != (2,):
            raise InputError(f"{name} needs (lower, upper) as bounds, or one number to be fixed at")
    return [Bound(as_name("a hyperparameter", name), *on_host(name, pair)) for name, pair in limits]


def set_search(options: Options, bounds: Any, fixed: Any, restarts: Any, priors: Any) -> None:
    limits = _bound_list(bounds, fixed)
    options.bounds, options.bound_count = (Bound * len(limits))(*limits), len(limits)
    if restarts is not None:
        options.restarts = as_count("restarts", restarts, 31) or -1
    if np.ndim(priors) or priors not in ("auto", True, False):
        raise InputError(f"priors is {priors!r}, but must be 'auto', True or False")
    options.priors = 0 if priors == "auto" else 1 if priors else -1
