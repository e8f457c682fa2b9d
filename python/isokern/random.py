"""Random draws and permutations that are the same on every device and in every release.

Element k of a result depends on `seed`, `stream` and k alone. Seeds, streams and offsets are
integers from 0 to 2**64 - 1. Where a function takes `out`, that is a NumPy or torch vector of the
result's length, with any stride: it is filled on its own device, and its dtype is used.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native, _random
from ._random import MAX_N, integer
from ._tensors import is_torch
from .errors import InputError

__all__ = ["Permutation", "bits", "integers", "normal", "permutation", "split", "uniform"]

Size = int | tuple[int, ...]
Key = tuple[int, int, int]  # the seed, the stream, and 0 for no counter

_ITERATION_CHUNK = 4096


class IndexRangeError(InputError, IndexError):
    """An index or value outside a permutation."""


def _key(seed: int, stream: int) -> Key:
    return integer("seed", seed), integer("stream", stream), 0


def _output(size: Size, dtype: Any, out: Any) -> Any:
    shape = _random.shape_of(size)
    if out is None:
        try:
            return np.empty(shape, dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot make an array of shape {shape} of {dtype}: {error}") from None
    if isinstance(out, np.ndarray):
        if not (out.flags.writeable and out.flags.aligned):
            raise InputError("out must be writeable and aligned")
    elif not is_torch(out):
        raise InputError(f"out must be a NumPy array or a torch tensor, not {type(out).__name__}")
    if tuple(out.shape) != shape:
        raise InputError(f"out has shape {tuple(out.shape)}, but the result has shape {shape}")
    return out


def _draw(function: Any, size: Size, seed: int, stream: int, offset: int, *rest: Any) -> Any:
    dtype, out, *bounds = rest
    arguments = *_key(seed, stream), *bounds, integer("offset", offset)
    function(out := _output(size, dtype, out), *arguments)
    return out


def bits(size: Size, seed: int, stream: int = 0, offset: int = 0, *, out: Any = None) -> Any:
    """Philox4x32-10 words as uint32, from element `offset` on."""
    return _draw(_native.random_bits, size, seed, stream, offset, np.uint32, out)


def uniform(
    size: Size,
    seed: int,
    stream: int = 0,
    offset: int = 0,
    dtype: Any = "float32",
    *,
    out: Any = None,
) -> Any:
    """Uniform on [0, 1). float32 and float64 are different sequences."""
    return _draw(_native.random_uniform, size, seed, stream, offset, dtype, out)


def normal(
    size: Size,
    seed: int,
    stream: int = 0,
    offset: int = 0,
    dtype: Any = "float32",
    *,
    out: Any = None,
) -> Any:
    """Standard normal. float32 and float64 are different sequences."""
    return _draw(_native.random_normal, size, seed, stream, offset, dtype, out)


def integers(
    low: int,
    high: int,
    size: Size,
    seed: int,
    stream: int = 0,
    offset: int = 0,
    dtype: Any = "int64",
    *,
    out: Any = None,
) -> Any:
    """Uniform on low ... high - 1. The values do not depend on the dtype."""
    bounds = _random.closed_bounds(low, high)
    return _draw(_native.random_integers, size, seed, stream, offset, dtype, out, *bounds)


def permutation(n: int, seed: int, stream: int = 0, *, out: Any = None) -> Any:
    """A shuffle of 0 ... n - 1, as int64."""
    return Permutation(n, seed, stream).slice(None, out=out)


def split(n: int, fractions: Sequence[float], seed: int, stream: int = 0) -> list[np.ndarray]:
    """The rows of each part of a split, as `isokern.torch.random_split` chooses them."""
    ends = np.cumsum(_random.split_sizes(n, fractions))
    return np.split(permutation(n, seed, stream), ends[:-1])


@dataclass(frozen=True)
class Permutation:
    """`permutation(n, seed, stream)` with no storage, for n up to 2**62.

    It takes an integer, a slice, or an array or torch tensor of integers as its index; a tensor
    gives a tensor on the same device. Negative indices count from the end.
    """

    n: int
    seed: int
    stream: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", integer("n", self.n, 0, MAX_N))
        _key(self.seed, self.stream)

    def __len__(self) -> int:
        return self.n

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.slice(index.start, index.stop, index.step)
        return self._look_up(index, inverse=False)

    def __iter__(self) -> Iterator[int]:
        for start in range(0, self.n, _ITERATION_CHUNK):
            yield from self[start : start + _ITERATION_CHUNK].tolist()

    def __contains__(self, value: Any) -> bool:
        return bool(0 <= value < self.n and value == int(value))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def index(self, value: Any) -> Any:
        """Where `value` is, or each of an array of values: the inverse permutation."""
        return self._look_up(value, inverse=True)

    def slice(
        self,
        start: int | None,
        stop: int | None = None,
        step: int | None = None,
        *,
        out: Any = None,
    ) -> Any:
        """`self[start:stop:step]`, with a choice of where to put it."""
        chosen = range(self.n)[start:stop:step]
        step = chosen.step if len(chosen) > 1 else 1
        out = _output(len(chosen), np.int64, out)
        _native.random_permutation(out, *_key(self.seed, self.stream), self.n, chosen.start, step)
        return out

    def _look_up(self, given: Any, inverse: bool) -> Any:
        name = "value" if inverse else "index"
        if isinstance(given, (int, np.integer)) and abs(operator.index(given)) > MAX_N:
            raise IndexRangeError(f"{name} {given} is out of range for n = {self.n}")
        if is_torch(given):
            original = given.reshape(-1)
            wanted = _tensor_indices(name, original)
            out = wanted.new_empty(wanted.shape)
        else:
            given = np.asarray(given)
            original = given.reshape(-1)
            wanted = _array_indices(name, original)
            out = np.empty(wanted.shape, np.int64)
        if not inverse:
            wanted = wanted + (wanted < 0) * self.n
        function = _native.random_permutation_inverse if inverse else _native.random_permutation_at
        place = function(out, *_key(self.seed, self.stream), self.n, wanted, True)
        if place is not None:
            at = f", at position {place}," if given.ndim else ""
            raise IndexRangeError(
                f"{name} {original[place].item()}{at} is out of range for n = {self.n}"
            )
        return out.reshape(given.shape) if given.ndim or is_torch(given) else out.item()


def _array_indices(name: str, array: np.ndarray) -> np.ndarray:
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"each {name} must be a 64-bit integer, but the dtype is {array.dtype}")
    if array.dtype.kind == "u":
        array = np.minimum(array, np.uint64(MAX_N))  # still out of range, and not negative as int64
    return np.require(array, np.int64, "A")


def _tensor_indices(name: str, tensor: Any) -> Any:
    if tensor.is_floating_point() or tensor.is_complex() or not tensor.is_signed():
        raise InputError(f"each {name} must be a signed integer, but the dtype is {tensor.dtype}")
    return tensor.long()
