"""The functions of random.h, and the checks that must come before a Python int is cut to size."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_double, c_int64, c_uint64
from typing import Any

from ._native import CPU, CUDA, check, declare
from ._tensors import _LAYOUTS, EXEC, TENSOR, _dtype_code, pack_torch
from .errors import InputError

MAX_N = 2**62
MAX_UINT64 = 2**64 - 1

# An ik_random_key from its seed, its stream and its counter's address.
pack_key = struct.Struct("=3Q").pack
_KEY = c_char_p

bits = declare("ik_random_bits", EXEC, _KEY, c_uint64, TENSOR)
uniform = declare("ik_random_uniform", EXEC, _KEY, c_uint64, TENSOR)
normal = declare("ik_random_normal", EXEC, _KEY, c_uint64, TENSOR)
integers = declare("ik_random_integers", EXEC, _KEY, c_int64, c_int64, c_uint64, TENSOR)
permutation = declare("ik_random_permutation", EXEC, _KEY, c_int64, c_int64, c_int64, TENSOR)
permutation_at = declare("ik_random_permutation_at", EXEC, _KEY, c_int64, TENSOR, TENSOR)
permutation_inverse = declare("ik_random_permutation_inverse", EXEC, _KEY, c_int64, TENSOR, TENSOR)
_split_sizes = declare(
    "ik_random_split_sizes", c_int64, POINTER(c_double), c_int64, POINTER(c_int64)
)

_EPSILONS = {"float32": 2**-23, "float16": 2**-10, "bfloat16": 2**-7}


def pack_dense(tensor: Any) -> bytes:
    """A dense torch tensor of any shape as a vector. A small draw has no time to make a view."""
    if not (tensor.is_cuda or tensor.is_cpu):
        return pack_torch(tensor)  # which refuses the device by name
    kind, index = (CPU, 0) if tensor.is_cpu else (CUDA, tensor.get_device())
    code = _dtype_code(tensor.dtype)
    return _LAYOUTS[1].pack(tensor.data_ptr(), kind, index, code, 1, tensor.numel(), 1)


def integer(name: str, value: Any, least: int = 0, most: int = MAX_UINT64) -> int:
    """`value` as an int within bounds; ctypes would wrap it round without a word."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be an integer, not {value!r}") from None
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
    parts = len(fractions)
    sizes = (c_int64 * parts)()
    try:
        given = (c_double * parts)(*fractions)
    except TypeError:
        raise InputError(f"the fractions must be numbers, not {fractions!r}") from None
    check(_split_sizes(integer("n", n, 0, MAX_N), given, parts, sizes))
    return list(sizes)
