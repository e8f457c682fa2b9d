"""torch's random tensors, with values that do not depend on the device.

`generator` is ours or torch's, of any device; None is the output device's default one. With no
`device`, the output goes to a torch generator's device, or else to torch's default.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _native, _random
from ..errors import DeviceError, InputError
from .generator import AnyGenerator, Generator, fill

_HALVES = (torch.float16, torch.bfloat16)


def _draw(
    function: Any,
    arguments: tuple[int, ...],
    shape: tuple[int, ...],
    generator: AnyGenerator,
    device: Any,
    dtype: torch.dtype,
) -> torch.Tensor:
    if torch.compiler.is_dynamo_compiling():  # a trace cannot see the C call, so break the graph
        eager: Callable[..., torch.Tensor] = torch.compiler.disable(_draw)  # type: ignore[no-untyped-call]
        return eager(function, arguments, shape, generator, device, dtype)
    if device is None and generator is not None and not isinstance(generator, Generator):
        device = getattr(generator, "device", None)
    out = torch.empty(size=shape, dtype=dtype, device=device)
    fill(function, arguments, generator, out)
    return out


def _placement(
    out: torch.Tensor | None, layout: Any, device: Any, dtype: Any, default_dtype: Any
) -> tuple[Any, Any]:
    """The device and the dtype of a result."""
    if layout is not torch.strided and layout is not None:
        raise InputError(f"layout is {layout}, but draws are dense: use torch.strided")
    if out is None:
        return device, dtype or default_dtype
    if dtype not in (None, default_dtype, out.dtype):
        raise InputError(f"dtype is {dtype}, but out is {out.dtype}")
    if device is not None and torch.empty(0, device=device).device != out.device:
        raise DeviceError(f"device is {device}, but out is on {out.device}")
    return out.device, out.dtype


def _finish(
    draw: torch.Tensor, dtype: Any, out: torch.Tensor | None, requires_grad: bool, pin_memory: bool
) -> torch.Tensor:
    if out is not None:
        draw = (out if out.shape == draw.shape else out.resize_(draw.shape)).copy_(draw)
    elif draw.dtype is not dtype:
        draw = draw.to(dtype)
    if pin_memory and out is None:
        draw = draw.pin_memory()
    return draw.requires_grad_() if requires_grad else draw


def _significand_values(dtype: torch.dtype) -> int:
    """A floating-point dtype holds every integer up to this."""
    return round(2 / torch.finfo(dtype).eps)


def _integer_dtype(dtype: torch.dtype, least: int, most: int) -> torch.dtype:
    """The dtype to draw in: `dtype` itself, or one that converts to it with no loss."""
    if dtype is torch.int64:
        return torch.int64
    if dtype == torch.bool:
        exact, draw_dtype = least >= 0 and most <= 1, torch.uint8
    elif dtype.is_floating_point:
        exact, draw_dtype = max(-least, most) <= _significand_values(dtype), torch.int64
    else:
        return dtype
    if not exact:
        raise InputError(
            f"{dtype} is too narrow for values from {least} to {most}: use a wider dtype"
        )
    return draw_dtype


def _shape(lengths: tuple[Any, ...], size: Sequence[int] | None) -> tuple[int, ...]:
    if (size is None) == (not lengths):
        raise TypeError("give the size once, as integers or as a sequence")
    return _random.shape_of(size if not lengths else lengths[0] if len(lengths) == 1 else lengths)


def randperm(
    n: int,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = torch.int64,
    *,
    out: torch.Tensor | None = None,
    layout: torch.layout | None = torch.strided,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> torch.Tensor:
    """A shuffle of 0 ... n - 1. An integer dtype takes no memory beyond the output."""
    n = _random.integer("n", n, 0, _random.MAX_N)
    device, dtype = _placement(out, layout, device, dtype, torch.int64)
    draw_dtype = _integer_dtype(dtype, 0, n - 1)
    draw = _draw(_native.random_permutation, (n, 0, 1), (n,), generator, device, draw_dtype)
    return _finish(draw, dtype, out, requires_grad, pin_memory)


def randint(
    low: Any = None,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = torch.int64,
    out: torch.Tensor | None = None,
    layout: torch.layout | None = torch.strided,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> torch.Tensor:
    """Uniform on low ... high - 1: `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = None, low, high
    elif high is None:
        low, high = None, low
    if high is None or size is None:
        raise TypeError("randint takes (high, size) or (low, high, size)")
    least, most = _random.closed_bounds(0 if low is None else low, high)
    device, dtype = _placement(out, layout, device, dtype, torch.int64)
    draw_dtype = _integer_dtype(dtype, least, most)
    shape = _random.shape_of(size)
    draw = _draw(_native.random_integers, (least, most, 0), shape, generator, device, draw_dtype)
    return _finish(draw, dtype, out, requires_grad, pin_memory)


def _reals(
    function: Any, shape: tuple[int, ...], generator: AnyGenerator, device: Any, dtype: torch.dtype
) -> torch.Tensor:
    """Halves are left in float32, for the caller to round."""
    if dtype.is_complex:
        pairs = _reals(function, (*shape, 2), generator, device, dtype.to_real())
        return torch.view_as_complex(
            pairs if function is _native.random_uniform else pairs * 0.5**0.5
        )
    draw = _draw(
        function, (0,), shape, generator, device, torch.float32 if dtype in _HALVES else dtype
    )
    if dtype in _HALVES and function is _native.random_uniform:  # rounding to nearest could reach 1
        steps = _significand_values(dtype)
        draw.mul_(steps).floor_().div_(steps)
    return draw


def rand(
    *lengths: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    layout: torch.layout | None = torch.strided,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> torch.Tensor:
    """Uniform on [0, 1). float16 and bfloat16 keep the leading bits of the float32 draw."""
    device, dtype = _placement(out, layout, device, dtype, torch.get_default_dtype())
    draw = _reals(_native.random_uniform, _shape(lengths, size), generator, device, dtype)
    return _finish(draw, dtype, out, requires_grad, pin_memory)


def randn(
    *lengths: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    layout: torch.layout | None = torch.strided,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> torch.Tensor:
    """Standard normal. float16 and bfloat16 round the float32 draw."""
    device, dtype = _placement(out, layout, device, dtype, torch.get_default_dtype())
    draw = _reals(_native.random_normal, _shape(lengths, size), generator, device, dtype)
    return _finish(draw, dtype, out, requires_grad, pin_memory)
