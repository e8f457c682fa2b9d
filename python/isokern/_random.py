"""The checks of random.h's arguments that the NumPy and torch front ends share."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from .errors import InputError

MAX_N: int = _native.RANDOM_MAX_N
MAX_UINT64 = 2**64 - 1

_EPSILONS = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}


def as_int(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {value!r}") from None


def integer(name: str, value: Any, least: int = 0, most: int = MAX_UINT64) -> int:
    number = value if type(value) is int else as_int(name, value)
    if not least <= number <= most:
        raise InputError(f"{name} is {number}, but must be from {least} to {most}")
    return number


def shape_of(size: Any) -> tuple[int, ...]:
    if isinstance(size, (tuple, list)):
        return tuple([integer("size", length, 0, MAX_N) for length in size])
    return (integer("size", size, 0, MAX_N),)


def closed_bounds(low: Any, high: Any) -> tuple[int, int]:
    """The least and the greatest integer of [low, high)."""
    least = integer("low", low, -(2**63), 2**63 - 1)
    return least, integer("high", high, least + 1, 2**63) - 1


def _narrow_sizes(n: int, fractions: Sequence[Any]) -> list[int] | None:
    """Fractions narrower than float64 sum to 1 only within their precision, which C cannot know."""
    dtypes = {str(getattr(one, "dtype", "")).removeprefix("torch.") for one in fractions}
    epsilon = max([_EPSILONS.get(dtype, 0) for dtype in dtypes], default=0)
    if not epsilon or not all(0 <= one <= 1 for one in fractions):
        return None
    total = math.fsum(map(float, fractions))
    if abs(total - 1) > epsilon:
        return None
    if n * epsilon < 1:  # torch multiplies in their own precision
        floors = [math.floor(n * one) for one in fractions]
        if (left := n - sum(floors)) >= 0:
            each, more = divmod(left, len(floors))
            return [floor + each + (i < more) for i, floor in enumerate(floors)]
    return split_sizes(n, [float(one) / total for one in fractions])


def split_sizes(n: int, fractions: Sequence[float]) -> list[int]:
    if (narrow := _narrow_sizes(integer("n", n, 0, MAX_N), fractions)) is not None:
        return narrow
    sizes = np.empty(len(fractions), np.int64)
    try:
        _native.random_split_sizes(n, fractions, sizes)
    except TypeError:
        raise InputError(f"the fractions must be numbers, not {fractions!r}") from None
    return list(sizes.tolist())
