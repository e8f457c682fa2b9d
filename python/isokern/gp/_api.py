"""Checks and converts arguments for the functions of gp.h."""

from __future__ import annotations

import math
import operator
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .. import _native
from .._estimator import as_count as as_count
from .._estimator import as_seed as as_seed
from .._settings import parse_devices
from .._tensors import is_torch, real_array
from ..errors import InputError

Options = dict[str, Any]  # fields of ik_gp_options, by name


def warn_of_unusable_gpu(rows: int) -> None:
    """If that is where this many rows on the host would have gone."""
    if problem := _native.gp_default_device_problem(rows):
        warnings.warn(problem, RuntimeWarning, stacklevel=4)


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
    """Options for the devices named, or else for the library to choose by `data`."""
    chosen = parse_devices(devices)
    if not chosen and np.ndim(data) and not getattr(data, "is_cuda", False):
        warn_of_unusable_gpu(len(data))
    return {"devices": chosen, "stream": _native.current_stream(data)}


def kernel_options(kernel: str, lengthscale: Any, outputscale: Any, noise: Any = None) -> Options:
    """None leaves a hyperparameter unset."""
    options: Options = {"kernel": as_name("kernel", kernel)}
    if lengthscale is not None:
        options["lengthscale"] = on_host("lengthscale", lengthscale).ravel().tolist()
    for name, value in (("outputscale", outputscale), ("noise", noise)):
        if value is not None:
            options[name] = np.array(as_number(name, value))
    return options


def solver_options(solver: str, tol: float | None, seed: int | None, neighbors: int) -> Options:
    if tol is not None and (tol := as_number("tol", tol)) == 0:
        raise InputError("tol is 0, but must lie between 0 and 1")
    if not hasattr(neighbors, "__index__") or operator.index(neighbors) < 1:
        raise InputError(f"neighbors is {neighbors!r}, but must be a positive whole number")
    return {
        "solver": as_name("solver", solver),
        "tol": tol or 0,
        "seed": as_seed(0 if seed is None else seed),
        "neighbors": min(operator.index(neighbors), 2**31 - 1),
    }


def seed_or_fresh(seed: Any) -> int:
    return int.from_bytes(os.urandom(8), "little") if seed is None else as_seed(seed)


def _bound_list(bounds: Any, fixed: Any) -> list[tuple[Any, ...]]:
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
    return [(as_name("a hyperparameter", name), *on_host(name, pair)) for name, pair in limits]


def search_options(bounds: Any, fixed: Any, restarts: Any, priors: Any) -> Options:
    if np.ndim(priors) or priors not in ("auto", True, False):
        raise InputError(f"priors is {priors!r}, but must be 'auto', True or False")
    return {
        "bounds": _bound_list(bounds, fixed),
        "restarts": 0 if restarts is None else as_count("restarts", restarts, 31) or -1,
        "priors": 0 if priors == "auto" else 1 if priors else -1,
    }
