"""Records what a QNode's function does to its tensors, so that it can be replayed on a batch.

A node is a tensor that the function was given or computed. Indexing, reshaping and the like make no
node: their elements are known to be elements of other nodes, so a circuit that only picks its
angles out of the inputs and weights replays nothing at all.
"""

from __future__ import annotations

import bisect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import pennylane as qml
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..errors import InputError

_SELECTIONS = frozenset(
    """__getitem__ T mT t cat concat concatenate chunk clone contiguous expand flatten flip hstack
    movedim moveaxis narrow permute ravel repeat reshape roll select split squeeze stack tile
    transpose unbind unsqueeze vstack""".split()  # noqa: SIM905
)
_METADATA = frozenset(
    """__hash__ __len__ device dim dtype get_device is_complex is_conj is_contiguous is_cpu is_cuda
    is_floating_point is_leaf is_neg is_sparse layout ndim ndimension nelement numel requires_grad
    result_type shape size""".split()  # noqa: SIM905
)
_SHAPED_BY_VALUES = frozenset(
    "argwhere bincount masked_select nonzero unique unique_consecutive".split()  # noqa: SIM905
)

# These look at values only to check them, and the kernels make the same checks on every row.
_STATE_CHECK = qml.StatePrep._preprocess.__code__
_BASIS_CHECK = qml.BasisState.__init__
while hasattr(_BASIS_CHECK, "__wrapped__"):
    _BASIS_CHECK = _BASIS_CHECK.__wrapped__


class Untraceable(Exception):
    """The function must run anew for each row. The message says why."""


@dataclass(frozen=True)
class Slot:
    """Stands for a traced tensor among a step's arguments."""

    number: int


@dataclass(frozen=True)
class Step:
    function: Callable[..., Any] | str  # a name is an attribute to read
    arguments: Any  # (args, kwargs)
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    shapes: list[torch.Size]
    is_per_row: bool

    def replay(self, slots: dict[int, Any]) -> None:
        args, kwargs = _map(
            lambda leaf: slots[leaf.number] if isinstance(leaf, Slot) else leaf, self.arguments
        )
        if isinstance(self.function, str):
            result = getattr(args[0], self.function)
        else:
            result = self.function(*args, **kwargs)
        results = [result] if isinstance(result, Tensor) else _tensors(result)
        if [one.shape for one in results] != self.shapes:
            raise InputError(f"in the QNode, the shape of {self.function} depends on the weights")
        slots.update(zip(self.writes, results, strict=True))


@dataclass(frozen=True)
class Traced:
    tensor: Tensor  # kept, so that its id is not given to another
    slot: int
    is_per_row: bool
    elements: Tensor  # the number of each element among those of all nodes


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    """Unlike torch's pytrees, it looks inside slices, whose bounds may be tensors."""
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)([_map(function, one) for one in tree])
    if isinstance(tree, dict):
        return {key: _map(function, value) for key, value in tree.items()}
    if isinstance(tree, slice):
        return slice(*_map(function, (tree.start, tree.stop, tree.step)))
    return function(tree)


def _tensors(tree: Any) -> list[Tensor]:
    leaves: list[Any] = []
    _map(leaves.append, tree)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _callers() -> Iterator[CodeType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame.f_code
        frame = frame.f_back


class FeatureIndexing(TorchFunctionMode):
    """While one row has shape [1, features], makes `inputs[i]` feature i."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self.inputs = inputs

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_indexed = func.__name__ == "__getitem__" and args[0] is self.inputs
        if is_indexed and self.inputs.ndim == 2 and not isinstance(args[1], tuple | None):
            args = (args[0], args[1] if args[1] is Ellipsis else (Ellipsis, args[1]))
        return self.call(func, args, kwargs or {})

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


class Recorder(FeatureIndexing):
    """Slot 0 is the row of inputs; the weights follow."""

    def __init__(self, inputs: Tensor, weights: Sequence[Tensor]) -> None:
        super().__init__(inputs)
        self.steps: list[Step] = []
        self.outside: dict[int, Tensor] = {}  # trained tensors that it found itself, by slot
        self.fixed: list[Tensor] = []  # other tensors that it found
        self.weight_dependence: str | None = None  # why the record holds for these weights alone
        self.row_dependence: str | None = None
        self._traced: dict[int, Traced] = {}
        self._constants: dict[int, Tensor] = {}
        self._nodes: list[Traced] = []
        self._starts = [0]
        self._follow(inputs, True)
        for weight in weights:
            self._follow(weight.view_as(weight) if id(weight) in self._traced else weight, False)

    def _follow(self, tensor: Tensor, is_per_row: bool, elements: Tensor | None = None) -> Traced:
        is_node = elements is None
        if elements is None:
            self._starts.append(self._starts[-1] + tensor.numel())
            elements = torch.arange(*self._starts[-2:], device="cpu").reshape(tensor.shape)
        traced = self._traced[id(tensor)] = Traced(tensor, len(self._traced), is_per_row, elements)
        if is_node:
            self._nodes.append(traced)
        return traced

    def find(self, value: Any) -> Traced | None:
        """None for a constant."""
        if not isinstance(value, Tensor) or id(value) in self._constants:
            return None
        if id(value) in self._traced:
            return self._traced[id(value)]
        if value.grad_fn is not None:
            self.give_up("it uses a tensor from a custom autograd function, or from outside")
        if value.requires_grad or isinstance(value, torch.nn.Parameter):
            self.outside[len(self._traced)] = value
            return self._follow(value, False)
        self._constants[id(value)] = value
        self.fixed.append(value)
        return None

    def locate(self, element: int) -> tuple[Traced, int]:
        """The node that holds an element, and its place there."""
        number = bisect.bisect_right(self._starts, element) - 1
        return self._nodes[number], element - self._starts[number]

    def give_up(self, reason: str) -> None:
        self.row_dependence = self.row_dependence or reason  # in case the function catches it
        raise Untraceable(reason)

    def note_escape(self, name: str, is_per_row: bool) -> None:
        callers = set(_callers())
        if _STATE_CHECK in callers or (name == "numpy" and _BASIS_CHECK.__code__ in callers):
            return
        if is_per_row:
            self.give_up(f"it depends on the value of its inputs, through {name}")
        self.weight_dependence = f"it depends on the value of its weights, through {name}"

    def call(self, func: Any, args: Any, kwargs: Any) -> Any:
        is_attribute = func.__name__ == "__get__"
        name = func.__self__.__name__ if is_attribute else func.__name__
        if name in _METADATA:
            return func(*args, **kwargs)
        if not args and "tensors" in kwargs:
            kwargs = dict(kwargs)
            args = (kwargs.pop("tensors"),)
        tensors = _tensors((args, kwargs))
        traced = [one for one in map(self.find, tensors) if one is not None]
        if not traced:
            result = func(*args, **kwargs)
            self._constants.update((id(one), one) for one in _tensors(result))
            return result
        if not torch.is_grad_enabled():
            self.give_up("it turns gradients off, or has a custom autograd function")
        if name == "__setitem__" or "out" in kwargs or name == "__set__":
            self.give_up("it changes a tensor in place")
        versions = [one._version for one in tensors]
        result = func(*args, **kwargs)
        if versions != [one._version for one in tensors]:
            self.give_up("it changes a tensor in place")

        is_per_row = any(one.is_per_row for one in traced)
        results = _tensors(result)
        if not results or self._is_shaped_by_values(name, args, kwargs):
            self.note_escape(name, is_per_row)
        if results and not any(result is one for one in tensors):
            self._record(name if is_attribute else func, name, func, (args, kwargs), results)
        return result

    def _is_shaped_by_values(self, name: str, args: Any, kwargs: Any) -> bool:
        if name in _SHAPED_BY_VALUES or (name == "where" and len(args) == 1):
            return True
        others = [one for one in _tensors((args[1:], kwargs)) if self.find(one)]
        if name != "__getitem__":
            return bool(others) and (name in _SELECTIONS or name == "repeat_interleave")
        index = args[1] if isinstance(args[1], tuple) else args[1:]
        bounds = _tensors([part for part in index if isinstance(part, slice)])
        return any(map(self.find, bounds)) or any(one.dtype == torch.bool for one in others)

    def _record(self, stored: Any, name: str, func: Any, call: Any, results: list[Tensor]) -> None:
        traced = [one for one in map(self.find, _tensors(call)) if one is not None]
        is_per_row = any(one.is_per_row for one in traced)
        elements = self._select(name, func, *call) or [None] * len(results)
        writes = [
            (self._traced.get(id(tensor)) or self._follow(tensor, is_per_row, numbers)).slot
            for tensor, numbers in zip(results, elements, strict=True)
        ]

        def keep(leaf: Any) -> Any:
            if (found := self.find(leaf)) is not None:
                return Slot(found.slot)
            return leaf.clone() if isinstance(leaf, Tensor) else leaf

        reads = tuple(one.slot for one in traced)
        shapes = [one.shape for one in results]
        self.steps.append(Step(stored, _map(keep, call), reads, tuple(writes), shapes, is_per_row))

    def _select(self, name: str, func: Any, args: Any, kwargs: Any) -> Sequence[Any] | None:
        """The elements of each result, if the call only picks them from its first argument."""
        sources = [self.find(one) for one in _tensors(args[:1])]
        if name in ("to", "type") and sources[0] and _BASIS_CHECK.__code__ in set(_callers()):
            return [sources[0].elements]  # a cast to integers would hide a 0.5
        if name not in _SELECTIONS or not sources or not all(sources):
            return None
        if any(map(self.find, _tensors((args[1:], kwargs)))):
            return None
        numbered = _map(lambda leaf: self._traced[id(leaf)].elements, args[0])
        rest = _map(lambda leaf: leaf.cpu() if isinstance(leaf, Tensor) else leaf, args[1:])
        return _tensors(func(numbered, *rest, **kwargs))
