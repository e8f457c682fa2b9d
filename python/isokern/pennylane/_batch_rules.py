"""Finds out whether a torch call treats each row of a batch by itself.

No list of functions is kept: the call is tried on small random batches, whole and in two parts,
and on one row alone. The answer is kept for calls with the same shapes and settings.
"""

from __future__ import annotations

import enum
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._torch_private import is_transform_wrapper, outside_dispatch_modes, outside_transforms

_WHOLE, _FIRST_PART, _TRIALS = 7, 2, 4
_LARGEST_TRIAL = 4096  # rows
_MOST_RULES = 4096


class RowCount(int):
    """The length of the batch's axis, as read from a shape."""


class Kind(enum.Enum):
    EITHER = enum.auto()  # it means the same for a row and for a batch
    BATCH = enum.auto()  # it is written for a batch, like x[:, 0], and keeps the rows apart
    ROW = enum.auto()  # it is written for one row, like x.reshape(2, 3), and fails on a batch
    MIXES = enum.auto()  # on a batch, one row's result depends on the others
    VALUE = enum.auto()  # it takes values out of torch


@dataclass(frozen=True)
class Rule:
    kind: Kind
    axes: tuple[int, ...] = ()  # of the batch in each result, for EITHER and BATCH
    fits_a_row: bool = False


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Unlike torch's pytrees, it looks inside slices and shapes."""
    if isinstance(tree, list):
        return [map_leaves(function, one) for one in tree]
    if isinstance(tree, tuple):
        return tuple([map_leaves(function, one) for one in tree])
    if isinstance(tree, dict):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if isinstance(tree, slice):
        return slice(*map_leaves(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def leaves_of(branches: Iterable[Any]) -> list[Any]:
    leaves = []
    for one in branches:
        if isinstance(one, (list, tuple)):
            leaves += leaves_of(one)
        elif type(one) is slice:
            leaves += one.start, one.stop, one.step
        else:
            leaves.append(one)
    return leaves


def tensors_of(result: Any) -> list[Tensor]:
    return [leaf for leaf in leaves_of((result,)) if isinstance(leaf, Tensor)]


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    axes: Mapping[int, int]  # by the id of each argument that has the batch's axis

    def leaves(self) -> list[Any]:
        return leaves_of((self.args, *self.kwargs.values()))

    def run(self, replace: Callable[[Any], Any]) -> Any:
        """With each argument replaced. An assignment gives its target."""
        args, kwargs = map_leaves(replace, (self.args, self.kwargs))
        result = self.function(*args, **kwargs)
        return args[0] if self.function is Tensor.__setitem__ else result

    def signature(self, tree: Any) -> Any:
        if isinstance(tree, Tensor):
            shape, axis = list(tree.shape), self.axes.get(id(tree))
            if axis is not None:
                shape[axis] = -1
            return *shape, tree.dtype
        if isinstance(tree, list | tuple):
            return type(tree), *map(self.signature, tree)
        if isinstance(tree, slice):
            return slice, *map(self.signature, (tree.start, tree.stop, tree.step))
        if type(tree) in (int, bool, str, torch.dtype):
            return tree
        return type(tree), getattr(tree, "shape", None)


class _Trial:
    """The call's tensors as random ones on the CPU, with `count` rows in those of the batch."""

    def __init__(self, call: Call, count: int, seed: int) -> None:
        self.call = call
        generator = torch.Generator().manual_seed(seed)
        self.tensors = {}
        for tensor in tensors_of(call.leaves()):
            shape, axis = list(tensor.shape), call.axes.get(id(tensor))
            if axis is not None:
                shape[axis] = count
            values = torch.rand(shape, generator=generator, device="cpu") * 0.8 + 0.1
            if not (tensor.is_floating_point() or tensor.is_complex()):
                is_real = not is_transform_wrapper(tensor)
                values = tensor.cpu() if axis is None and is_real else values.round()
            self.tensors[id(tensor)] = values.to(tensor.dtype)

    def results(self, first: int, count: int | None) -> list[Tensor] | None:
        """For some rows, or with no count for one row without the batch's axis. None on failure."""

        def replace(leaf: Any) -> Any:
            if isinstance(leaf, torch.Generator):
                return torch.default_generator
            if isinstance(leaf, torch.device) or (type(leaf) is str and leaf.startswith("cuda")):
                return "cpu"
            if not isinstance(leaf, Tensor):
                return count if type(leaf) is RowCount else leaf
            tensor, axis = self.tensors[id(leaf)], self.call.axes.get(id(leaf))
            if axis is not None and count is None:
                tensor = tensor.select(axis, first)
            elif axis is not None and count is not None:
                tensor = tensor.narrow(axis, first, count)
            return tensor.clone(memory_format=torch.contiguous_format)

        try:
            return tensors_of(self.call.run(replace))
        except Exception:
            return None


def _batch_axis(whole: Tensor, part: Tensor) -> int | None:
    if whole.ndim != part.ndim:
        return None
    pairs = list(zip(whole.shape, part.shape, strict=True))
    unequal = [pair for pair in pairs if pair[0] != pair[1]]
    return pairs.index(unequal[0]) if unequal == [(_WHOLE, _FIRST_PART)] else None


def _agree(a: Tensor, b: Tensor, by_value: bool) -> bool:
    if a.shape != b.shape or not by_value:
        return a.shape == b.shape
    tolerance = 1e-4 if a.itemsize > 2 else 2e-2
    a, b = a.to(torch.complex128), b.to(torch.complex128)
    return torch.allclose(a, b, tolerance, tolerance / 10, equal_nan=True)


def _runs_on_some_batch(call: Call) -> bool:
    """Such as w @ x, which runs when the batch is as long as a row."""
    counts: set[int] = set()
    for leaf in call.leaves():
        counts.update(leaf.shape if isinstance(leaf, Tensor) else [leaf] * (type(leaf) is int))
    counts = {count for count in (*counts, _WHOLE) if 1 < count <= _LARGEST_TRIAL}
    return any(_Trial(call, count, 0).results(0, count) is not None for count in counts)


def _try_once(call: Call, seed: int) -> Rule:
    trial = _Trial(call, _WHOLE, seed)
    state = torch.get_rng_state()
    whole, row = trial.results(0, _WHOLE), trial.results(0, None)
    first, rest = trial.results(0, _FIRST_PART), trial.results(_FIRST_PART, _WHOLE - _FIRST_PART)
    if whole == [] or row == []:
        return Rule(Kind.VALUE)
    if whole is None or first is None or rest is None:
        return Rule(Kind.MIXES if _runs_on_some_batch(call) else Kind.ROW, (), bool(row))
    if not len(whole) == len(first) == len(rest):
        return Rule(Kind.MIXES, (), bool(row))

    # Random draws, and memory that is not filled, are judged by their shapes alone.
    by_value = torch.equal(state, torch.get_rng_state()) and "empty" not in call.function.__name__
    axes, is_same = [], row is not None and len(row) == len(whole)
    for i, result in enumerate(whole):
        axis = _batch_axis(result, first[i])
        if axis is None or not _agree(result.narrow(axis, 0, _FIRST_PART), first[i], by_value):
            return Rule(Kind.MIXES, (), bool(row))
        if not _agree(result.narrow(axis, _FIRST_PART, _WHOLE - _FIRST_PART), rest[i], by_value):
            return Rule(Kind.MIXES, (), bool(row))
        is_same = is_same and row is not None and _agree(result.select(axis, 0), row[i], by_value)
        axes.append(axis)
    return Rule(Kind.EITHER if is_same else Kind.BATCH, tuple(axes), bool(row))


def _try(call: Call) -> Rule:
    """Several times, since a sort may leave one random batch as it was."""
    with (
        warnings.catch_warnings(),
        outside_transforms(),
        outside_dispatch_modes(),
        torch.no_grad(),
        torch.device("cpu"),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
    ):
        warnings.simplefilter("ignore")
        rules = [_try_once(call, seed) for seed in range(_TRIALS)]
    return max(rules, key=lambda rule: (rule.kind is Kind.MIXES, rule.kind is Kind.BATCH))


_rules: dict[Any, Rule] = {}


def rule_for(call: Call) -> Rule:
    key = call.function, *call.kwargs, call.signature((call.args, *call.kwargs.values()))
    if (rule := _rules.get(key)) is None:
        if len(_rules) >= _MOST_RULES:
            _rules.clear()
        rule = _rules[key] = _try(call)
    return rule
