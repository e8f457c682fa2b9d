"""The kernel product and the likelihood."""

from __future__ import annotations

import math
import sys
import warnings
from ctypes import c_size_t
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._native import NO_BAD_INDEX, call_interruptibly, check
from .._ranks import SharedCall
from .._tensors import current_stream, is_torch, pack, pack_exec
from ..errors import ConvergenceWarning, InputError
from . import _api

_BATCH_KERNELS = ("rbf", "matern12", "matern32", "matern52")


def _address(array: Any) -> int:
    return int(array.data_ptr() if is_torch(array) else array.ctypes.data)


def _is_capturing(array: Any) -> bool:
    return (
        getattr(array, "is_cuda", False) and sys.modules["torch"].cuda.is_current_stream_capturing()
    )


def _common_dtype(arrays: list[Any]) -> tuple[str, list[Any]]:
    if all(str(array.dtype).endswith("32") for array in arrays):
        return "float32", arrays
    return "float64", [
        a.double() if is_torch(a) else a.astype(np.float64, copy=False) for a in arrays
    ]


def _lengthscale_beside(x: Any, lengthscale: Any, dtype: str) -> Any:
    """The length scales as a checked vector on x's device, made so that a graph can capture it."""
    if is_torch(lengthscale) and _is_capturing(x):
        return lengthscale.detach().to(x.dtype).reshape(-1)
    with np.errstate(over="ignore"):
        values = _api.on_host("lengthscale", lengthscale).astype(dtype).ravel()
    least = 16 * np.finfo(dtype).tiny
    if not all(least < value < math.inf for value in values.tolist()):
        raise InputError(f"lengthscale must be positive and finite, but is {lengthscale}")
    if not getattr(x, "is_cuda", False):
        return values
    if not _is_capturing(x):
        return x.new_tensor(values)
    filled = x.new_empty(values.size)
    for k, value in enumerate(values.tolist()):
        filled[k].fill_(value)
    return filled


def _multiply_in_place(
    kernel: str, arrays: list[Any], lengthscale: Any, outputscale: float, out: Any
) -> None:
    x1, x2, v = (pack(array) for array in arrays)
    size = c_size_t()
    check(_api.matmul_workspace(x1, x2, v, size))
    workspace = _api.empty_like(out, (size.value,), "uint8")
    status = _api.empty_like(out, (1,), "int64")
    where = pack_exec(current_stream(out), _address(workspace), size.value, _address(status))
    name = _api.as_name("kernel", kernel)
    check(_api.matmul(where, name, x1, x2, v, pack(lengthscale), outputscale, pack(out)))
    row = NO_BAD_INDEX if _is_capturing(out) else int(status[0])
    for argument, array in zip(("x1", "x2", "v"), arrays, strict=True):
        if row < len(array):
            raise InputError(f"{argument} has NaN or infinity in row {row}")
        row -= len(array)


def _as_matrices(**arrays: Any) -> list[Any]:
    return [_api.as_points(name, array) for name, array in arrays.items()]


def _product_options(
    x: Any, kernel: str, lengthscale: Any, outputscale: Any, devices: Any
) -> _api.Options:
    """With no devices, a product runs where its tensors are."""
    options = _api.device_options([getattr(x, "device", "cpu")] if devices is None else devices, x)
    _api.set_kernel(options, kernel, lengthscale, outputscale)
    return options


def kernel_matmul(
    x1: Any,
    x2: Any,
    v: Any,
    kernel: str = "matern52",
    lengthscale: Any = 1.0,
    outputscale: Any = 1.0,
    devices: Any = None,
    process_group: Any = None,
) -> Any:
    """K(x1, x2) @ v, without storing K. `v` is a vector or a matrix.

    The result is of x1's kind and on its device: float32 if all three are, and else float64. It
    carries no autograd history. `devices` and the ranks of a `process_group` share the rows of x1.
    A row's bits depend neither on the other rows nor on the number of threads or like devices.
    """
    with SharedCall(process_group) as call:
        v = _api.as_real("v", v)
        dtype, arrays = _common_dtype(_as_matrices(x1=x1, x2=x2, v=v))
        x1 = arrays[0]
        out = _api.empty_like(x1, (*x1.shape[:1], *arrays[2].shape[1:2]), dtype)
        shared = devices is not None or process_group is not None or kernel not in _BATCH_KERNELS
        if shared:
            options = _product_options(x1, kernel, lengthscale, outputscale, devices)
    if shared:
        call.run(_api.matmul_shared, options, *map(pack, (*arrays, out)))
    else:
        scales = _lengthscale_beside(x1, lengthscale, dtype)
        _multiply_in_place(kernel, arrays, scales, _api.as_number("outputscale", outputscale), out)
    return out[:, 0] if v.ndim == 1 else out


def kernel_matmul_backward(
    x1: Any,
    x2: Any,
    v: Any,
    u: Any,
    kernel: str = "matern52",
    lengthscale: Any = 1.0,
    outputscale: Any = 1.0,
    devices: Any = None,
    by: str = "lengthscale",
) -> Any:
    """A gradient of the sum of u * (K(x1, x2) @ v): by each log length scale, or `by="x1"`.

    For the gradient by x2, swap x1 with x2 and u with v.
    """
    if by not in ("lengthscale", "x1"):
        raise InputError(f"by is {by!r}, but must be 'lengthscale' or 'x1'")
    dtype, arrays = _common_dtype(_as_matrices(x1=x1, x2=x2, v=v, u=u))
    x1 = arrays[0]
    out = _api.empty_like(x1, x1.shape if by == "x1" else x1.shape[-1:], dtype)
    results = (None, out) if by == "x1" else (out, None)
    options = _product_options(x1, kernel, lengthscale, outputscale, devices)
    call_interruptibly(options, _api.matmul_backward, options, *map(pack, (*arrays, *results)))
    return out


@dataclass(frozen=True)
class LogMarginalLikelihood:
    """`grad` holds derivatives by the logarithms of "lengthscale", "outputscale" and "noise"."""

    value: float
    stderr: float
    converged: bool
    residual: float
    iterations: int
    solver: str
    grad: dict[str, Any]


def log_marginal_likelihood(
    x: Any,
    y: Any,
    kernel: str = "matern52",
    lengthscale: Any = 1.0,
    outputscale: Any = 1.0,
    noise: Any = 0.1,
    mean: Any = 0.0,
    solver: str = "auto",
    tol: float | None = None,
    seed: int = 0,
    devices: Any = None,
    process_group: Any = None,
) -> LogMarginalLikelihood:
    """The log marginal likelihood of y at x, with its gradient, in the data's own units.

    grad["lengthscale"] is a float for one shared length scale, and else an array. A solve that
    falls short gives a ConvergenceWarning and `converged=False`.
    """
    with SharedCall(process_group) as call:
        x, y = _api.as_points("X", x), _api.as_column("y", y)
        scales = _api.on_host("lengthscale", lengthscale)
        options = _api.device_options(call.devices(devices, x), x)
        _api.set_kernel(options, kernel, scales, outputscale, noise)
        _api.set_solver(options, solver, tol, seed)
        options.mean = _api.as_number("mean", mean)
        found, gradient = _api.Likelihood(), np.empty(scales.size + 2)
        arguments = pack(x), pack(y), found, _address(gradient)
    call.run(_api.likelihood, options, *arguments)
    if not found.converged:
        message = (
            f"conjugate gradients did not converge: the relative residual is {found.residual:.2g}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return LogMarginalLikelihood(
        value=found.value,
        stderr=found.standard_error,
        converged=bool(found.converged),
        residual=found.residual,
        iterations=found.iterations,
        solver=found.solver.decode(),
        grad={
            "lengthscale": gradient[:-2].reshape(scales.shape)
            if scales.ndim
            else float(gradient[0]),
            "outputscale": float(gradient[-2]),
            "noise": float(gradient[-1]),
        },
    )
