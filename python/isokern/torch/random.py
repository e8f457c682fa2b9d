"""torch's random tensors, with values that do not depend on the device.

`generator` is ours or torch's, of any device; None is the output device's default one. With no
`device`, the output goes to a torch generator's device, or else to torch's default.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _random
from ..errors import InputError
from ._operators import spare_page_faults
from .generator import AnyGenerator, fill

_HALVES = (torch.float16, torch.bfloat16)


def _drawn(
    function: Any,
    arguments: tuple[int, ...],
    shape: tuple[int, ...],
    generator: AnyGenerator,
    device: Any,
    dtype: torch.dtype,
) -> torch.Tensor:
    if torch.compiler.is_dynamo_compiling():  # a trace cannot see the C call, so break the graph
        eager: Callable[..., torch.Tensor] = torch.compiler.disable(_drawn)  # type: ignore[no-untyped-call]
        return eager(function, arguments, shape, generator, device, dtype)
    if device is None and isinstance(generator, torch.Generator):
        device = generator.device
    out = torch.empty(size=shape, dtype=dtype, device=device)
    spare_page_faults(out)
    fill(function, arguments, generator, out)
    return out


def _significand_values(dtype: torch.dtype) -> int:
    """A floating-point dtype holds every integer up to this."""
    return round(2 / torch.finfo(dtype).eps)


def _integer_dtype(dtype: torch.dtype | None, least: int, most: int) -> torch.dtype:
    """The dtype to draw in: `dtype` itself, or one that converts to it with no loss."""
    if dtype is torch.int64 or dtype is None:
        return torch.int64
    if dtype == torch.bool:
        exact, carrier = least >= 0 and most <= 1, torch.uint8
    elif dtype.is_floating_point:
        exact, carrier = max(-least, most) <= _significand_values(dtype), torch.int64
    else:
        return dtype
    if not exact:
        raise InputError(
            f"{dtype} is too narrow for values from {least} to {most}: use a wider dtype"
        )
    return carrier


def _shape(lengths: tuple[Any, ...], size: Sequence[int] | None) -> tuple[int, ...]:
    if (size is None) == (not lengths):
        raise TypeError("give the size once, as integers or as a sequence")
    return _random.shape_of(size if not lengths else lengths[0] if len(lengths) == 1 else lengths)


def randperm(
    n: int,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = torch.int64,
) -> torch.Tensor:
    """A shuffle of 0 ... n - 1. An integer dtype takes no memory beyond the output."""
    n = _random.integer("n", n, 0, _random.MAX_N)
    carrier = _integer_dtype(dtype, 0, n - 1)
    out = _drawn(_random.permutation, (n, 0, 1), (n,), generator, device, carrier)
    return out if carrier is dtype else out.to(dtype)


def randint(
    low: Any = None,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = torch.int64,
) -> torch.Tensor:
    """Uniform on low ... high - 1: `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = None, low, high
    elif high is None:
        low, high = None, low
    if high is None or size is None:
        raise TypeError("randint takes (high, size) or (low, high, size)")
    least, most = _random.closed_bounds(0 if low is None else low, high)
    carrier = _integer_dtype(dtype, least, most)
    shape = _random.shape_of(size)
    out = _drawn(_random.integers, (least, most, 0), shape, generator, device, carrier)
    return out if carrier is dtype else out.to(dtype)


def _reals(
    function: Any,
    shape: tuple[int, ...],
    generator: AnyGenerator,
    device: Any,
    dtype: torch.dtype | None,
    requires_grad: bool,
) -> torch.Tensor:
    dtype = dtype or torch.get_default_dtype()
    out = _drawn(
        function, (0,), shape, generator, device, torch.float32 if dtype in _HALVES else dtype
    )
    if dtype in _HALVES:
        if function is _random.uniform:  # rounding to nearest could reach 1
            steps = _significand_values(dtype)
            out.mul_(steps).floor_().div_(steps)
        out = out.to(dtype)
    return out.requires_grad_() if requires_grad else out


def rand(
    *lengths: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """Uniform on [0, 1). float16 and bfloat16 keep the leading bits of the float32 draw."""
    return _reals(_random.uniform, _shape(lengths, size), generator, device, dtype, requires_grad)


def randn(
    *lengths: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: AnyGenerator = None,
    device: Any = None,
    dtype: torch.dtype | None = None,
    requires_grad: bool = False,
) -> torch.Tensor:
    """Standard normal. float16 and bfloat16 round the float32 draw."""
    return _reals(_random.normal, _shape(lengths, size), generator, device, dtype, requires_grad)
