"""The kernel product and its gradients."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from .. import _native
from .._tensors import can_wait_for, is_torch
from ..errors import InputError
from . import _api
from ._calls import call_interruptibly
from ._ranks import SharedCall

_BATCH_KERNELS = ("rbf", "matern12", "matern32", "matern52")


def _as_matrices(**given: Any) -> tuple[str, list[Any]]:
    """In one dtype, which comes first."""
    arrays = [_api.as_points(name, array) for name, array in given.items()]
    if all(str(array.dtype).endswith("32") for array in arrays):
        return "float32", arrays
    return "float64", [
        a.double() if is_torch(a) else a.astype(np.float64, copy=False) for a in arrays
    ]


def _need_no_conversion(x1: Any, x2: Any, v: Any) -> bool:
    """Whether all are plain torch matrices of one dtype. Converting costs more than a launch."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(x1) is type(x2) is type(v) is torch.Tensor
        and x1.dtype is x2.dtype is v.dtype
        and x1.dtype in (torch.float32, torch.float64)
        and x1.layout is x2.layout is v.layout is torch.strided
        and x1.ndim == x2.ndim == v.ndim == 2
        and not (x1.is_neg() or x2.is_neg() or v.is_neg())
    )


def _lengthscale_on_device(x: Any, lengthscale: Any, checked: bool) -> Any:
    """The length scales as a vector on x's device, made without waiting for that."""
    if not checked and is_torch(lengthscale) and is_torch(x) and lengthscale.device == x.device:
        ready = lengthscale.dtype is x.dtype and lengthscale.ndim == 1
        return lengthscale if ready else lengthscale.detach().to(x.dtype).reshape(-1)
    dtype = np.float32 if x.itemsize == 4 else np.float64
    with np.errstate(over="ignore"):
        values = _api.on_host("lengthscale", lengthscale).astype(dtype).ravel()
    least = 16 * np.finfo(dtype).tiny
    if not all(least < value < math.inf for value in values.tolist()):
        raise InputError(f"lengthscale must be positive and finite, but is {lengthscale}")
    if not getattr(x, "is_cuda", False):
        return values
    if checked and values.size > 1:
        return x.new_tensor(values)
    filled = x.new_empty(values.size)
    for k, value in enumerate(values.tolist()):
        filled[k].fill_(value)
    return filled


def _multiply_in_place(
    kernel: str, arrays: list[Any], lengthscale: Any, outputscale: Any, out: Any, checked: bool
) -> None:
    checked = checked and can_wait_for(out)
    scales = _lengthscale_on_device(arrays[0], lengthscale, checked)
    if type(outputscale) is not float:
        outputscale = _api.as_number("outputscale", outputscale)
    row = _native.gp_matmul(kernel, *arrays, scales, outputscale, out, checked)
    if row is None:
        return
    for argument, array in zip(("x1", "x2", "v"), arrays, strict=True):
        if row < len(array):
            raise InputError(f"{argument} has NaN or infinity in row {row}")
        row -= len(array)


def _product_options(
    x: Any, kernel: str, lengthscale: Any, outputscale: Any, devices: Any
) -> _api.Options:
    """With no devices, a product runs where its tensors are."""
    options = _api.device_options([getattr(x, "device", "cpu")] if devices is None else devices, x)
    return options | _api.kernel_options(kernel, lengthscale, outputscale)


def kernel_matmul(
    x1: Any,
    x2: Any,
    v: Any,
    kernel: str = "matern52",
    lengthscale: Any = 1.0,
    outputscale: Any = 1.0,
    devices: Any = None,
    process_group: Any = None,
    validate_args: bool = True,
) -> Any:
    """K(x1, x2) @ v, without storing K. `v` is a vector or a matrix.

    The result is of x1's kind and on its device: float32 if all three are, and else float64. It
    carries no autograd history. `devices` and the ranks of a `process_group` share the rows of x1.
    A row's bits depend neither on the other rows nor on the number of threads or like devices.
    On one device, `validate_args=False` does not wait to look for NaN and infinity, which then
    give NaN, and takes a tensor of length scales on trust.
    """
    shared = devices is not None or process_group is not None
    in_place = not shared and isinstance(kernel, str) and kernel in _BATCH_KERNELS
    if in_place and _need_no_conversion(x1, x2, v):
        out = x1.new_empty(x1.shape[0], v.shape[1])
        _multiply_in_place(kernel, [x1, x2, v], lengthscale, outputscale, out, validate_args)
        return out
    with SharedCall(process_group) as call:
        v = _api.as_real("v", v)
        dtype, arrays = _as_matrices(x1=x1, x2=x2, v=v)
        x1 = arrays[0]
        out = _api.empty_like(x1, (*x1.shape[:1], *arrays[2].shape[1:2]), dtype)
        if not in_place:
            options = _product_options(x1, kernel, lengthscale, outputscale, devices)
    if in_place:
        _multiply_in_place(kernel, arrays, lengthscale, outputscale, out, validate_args)
    else:
        call.run(_native.gp_matmul_shared, *arrays, out, **options)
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
    dtype, arrays = _as_matrices(x1=x1, x2=x2, v=v, u=u)
    x1 = arrays[0]
    out = _api.empty_like(x1, x1.shape if by == "x1" else x1.shape[-1:], dtype)
    results = (None, out) if by == "x1" else (out, None)
    options = _product_options(x1, kernel, lengthscale, outputscale, devices)
    call_interruptibly(_native.gp_matmul_backward, *arrays, *results, **options)
    return out
