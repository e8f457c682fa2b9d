"""Tracks the batch axis through a QNode's function, so that each row stays one sample."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch_private import base_of_view, has_transforms
from ..errors import InputError
from ._batch_rules import Call, Kind, RowCount, leaves_of, rule_for, tensors_of

_SIZES = frozenset(("shape", "size", "__len__", "numel", "nelement", "ndim", "dim", "ndimension"))
_TENSOR_ATTRIBUTES = frozenset(("T", "mT", "H", "mH", "real", "imag", "data"))
_HOOKS = frozenset(("register_hook", "retain_grad"))
_METADATA_CALLS = _HOOKS | frozenset(
    """__array_wrap__ __format__ __hash__ __repr__ __set__ get_device is_complex is_conj
    is_contiguous is_floating_point is_neg requires_grad_ result_type
    stride""".split()  # noqa: SIM905
)
_DESCRIPTIONS = {
    "__getitem__": "an index on the first axis",
    "__setitem__": "an index on the first axis",
    "unbind": "unbind, or a loop over a tensor,",
}
_ARRAY_LIBRARIES = ("torch.", "autoray.", "numpy.", "pennylane.math.", f"{__name__}.")


def _unwrapped_code(function: Any) -> Any:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return function.__code__


_STATE_CHECK = _unwrapped_code(qml.StatePrep._preprocess)
_BASIS_CHECK = _unwrapped_code(qml.BasisState.__init__)


class MixesRows(InputError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"in the QNode, {what} means one thing for a row of inputs and another for a batch. "
            "Name the last axis (dim=-1, inputs.shape[-1], inputs[..., i], inputs.unbind(-1), "
            "inputs @ w), or do it before the layer"
        )


class _NoLength(MixesRows, TypeError):
    """Also a TypeError, which `list(inputs)` ignores when it asks for the length."""


class Rows(NamedTuple):
    """A tensor that depends on the inputs."""

    tensor: Tensor  # kept, so that its id is not given to another
    axis: int  # of the batch
    kind: Kind  # whether the function takes it for one row's, for the batch's, or either


class _Shape(tuple[int, ...]):
    """Tells the tracker when the count of rows is picked out. torch.Size has no subclasses."""

    tracker: BatchTracker

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        self.tracker.holds_row_count |= type(item) is RowCount
        return torch.Size(item) if isinstance(index, slice) else item

    def __iter__(self) -> Iterator[int]:
        if not _is_in(sys._getframe(1), "isokern."):
            self.tracker.unpacks_shape = True
        return super().__iter__()

    def numel(self) -> int:
        raise MixesRows("numel")


def _caller() -> FrameType:
    """The code that asked for the current torch call, past the libraries that only pass it on."""
    frame = sys._getframe(2)
    while frame.f_back and _is_in(frame, _ARRAY_LIBRARIES):
        frame = frame.f_back
    return frame


def _is_in(frame: FrameType, packages: str | tuple[str, ...]) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(packages)


class BatchTracker(TorchFunctionMode):
    """While it is entered, `inputs[i]` is feature i, and a call that mixes rows is refused.

    For `inputs` that is a single row it only notes which tensors come from it.
    """

    def __init__(self, inputs: Tensor, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self.inputs = inputs
        self.is_batch = inputs.ndim > 1
        self.rows = {id(inputs): Rows(inputs, 0, Kind.EITHER)}
        # Each view of an argument, with that argument. The plan indexes the argument itself, which
        # saves an autograd node for each angle. Under torch.func, a view's offset is unknown.
        self.views: dict[int, tuple[Tensor, Tensor]] = {}
        if not has_transforms():
            self.views = {id(one): (one, one) for one in (inputs, *weights) if one.is_contiguous()}
        self.has_gradients = torch.is_grad_enabled()
        self.reads_values_by: str | None = None  # a call that took the inputs' values out of torch
        self.holds_row_count = False  # it was read from a shape, and not handed back to torch
        self.unpacks_shape = False  # so the count of rows may have gone anywhere
        self.picks_features = False  # as inputs[i]

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__":
            name = func.__self__.__name__
            if name not in _SIZES and name not in _TENSOR_ATTRIBUTES:
                return func(*args)
        if name in _SIZES:
            own = self.rows.get(id(args[0])) if args and self.is_batch else None
            return func(*args, **kwargs) if own is None else self._size(own, func, args, kwargs)
        if name in _METADATA_CALLS:
            if name in _HOOKS:
                self.views.pop(id(args[0]), None)
            return func(*args, **kwargs)

        if name == "as_tensor" and args and type(args[0]) is list:
            caller = _caller()
            if caller.f_code is _STATE_CHECK and args[0] is caller.f_locals.get("padding"):
                return _filled_like(args[0], kwargs.get("device"))

        leaves = leaves_of((args, *kwargs.values()))
        found = [self.rows[id(leaf)] for leaf in leaves if id(leaf) in self.rows]
        counts_rows = RowCount in map(type, leaves)
        if found or counts_rows:
            self.holds_row_count &= not counts_rows
            axes = {id(one.tensor): one.axis for one in found}
            result = self._call(name, Call(func, args, kwargs, axes), found)
        else:
            result = func(*args, **kwargs)
        if name in ("__getitem__", "unbind") and args and id(args[0]) in self.views:
            self._note_views(args[0], result)
        return result

    def _note_views(self, source: Tensor, result: Any) -> None:
        if (base := base_of_view(source)) is None:
            base = source
        if torch.is_grad_enabled() == self.has_gradients:
            for one in result if isinstance(result, tuple) else (result,):
                if base_of_view(one) is base:
                    self.views[id(one)] = one, self.views[id(source)][1]

    def _size(self, own: Rows, func: Any, args: Any, kwargs: Any) -> Any:
        caller, name = _caller(), func.__name__
        is_basis = caller.f_code is _BASIS_CHECK and (own.tensor.ndim, own.axis) == (2, 0)
        if _is_in(caller, "pennylane.") and not is_basis:
            return func(*args, **kwargs)
        sizes = list(own.tensor.shape)
        if own.kind is Kind.ROW or is_basis:  # BasisState takes no batch, but the kernels do
            del sizes[own.axis]
            return func(torch.empty(sizes, device="meta"), *args[1:], **kwargs)
        if name == "__len__" and own.axis == 0:
            raise _NoLength("len")
        if name in ("numel", "nelement"):
            raise MixesRows(name)
        result = func(*args, **kwargs)
        if name != "size" and not isinstance(result, torch.Size):
            return result
        sizes[own.axis] = RowCount(sizes[own.axis])
        shape = _Shape(sizes)
        shape.tracker = self
        return shape if isinstance(result, torch.Size) else shape[(*args[1:], *kwargs.values())[0]]

    def _track(self, result: Any, kind: Kind, axes: Sequence[int] | None = None) -> Any:
        for i, tensor in enumerate(tensors_of(result)):
            self.rows[id(tensor)] = Rows(tensor, axes[i] if axes else 0, kind)
        return result

    def _call(self, name: str, call: Call, found: Sequence[Rows]) -> Any:
        caller = _caller()
        code, args = caller.f_code, call.args
        # These check values, which waits for a GPU. The kernels check and scale each row instead.
        if code is _STATE_CHECK and name == "linalg_norm":
            return np.ones(())
        if code is _BASIS_CHECK and name in ("detach", "cpu", "to", "type"):
            return args[0]  # a cast to integers would hide a 0.5
        if code is _BASIS_CHECK and name in ("numpy", "__array__"):
            return np.zeros(1)
        is_padding = code is _STATE_CHECK and name != "__array__" and not any(call.axes.values())
        if is_padding or not self.is_batch:
            return self._track(call.function(*args, **call.kwargs), Kind.BATCH)

        own = self.rows.get(id(args[0])) if args else None
        is_indexed = name in ("__getitem__", "__setitem__") and _picks_features(args[1])
        if is_indexed and own and (own.kind, own.axis) == (Kind.EITHER, 0) and own.tensor.ndim > 1:
            self.picks_features = True
            if name == "__setitem__" or len(found) > 1:
                return self._for_each_row(call)
            result = own.tensor[:, args[1]]
            return self._track(result, Kind.ROW if result.ndim < own.tensor.ndim else own.kind)

        rule, kinds = rule_for(call), {one.kind for one in found}
        if rule.kind is Kind.VALUE:
            self.reads_values_by = name
            return call.function(*args, **call.kwargs)
        is_for_a_row = Kind.ROW in kinds and Kind.BATCH not in kinds and rule.fits_a_row
        is_same = rule.kind is Kind.EITHER and not any(rule.axes)
        if rule.kind is Kind.ROW or (is_for_a_row and not is_same):
            return self._for_each_row(call)
        if rule.kind is Kind.MIXES:
            if _is_in(caller, "pennylane."):  # which the function cannot put right
                raise InputError(f"{caller.f_globals['__name__']} takes no batch")
            raise MixesRows(_DESCRIPTIONS.get(name, name.strip("_")))
        kind = Kind.ROW if is_for_a_row else Kind.BATCH if Kind.BATCH in kinds else rule.kind
        return self._track(call.function(*args, **call.kwargs), kind, rule.axes)

    def _for_each_row(self, call: Call) -> Any:
        def for_one(*tensors: Tensor) -> Any:
            given = dict(zip(call.axes, tensors, strict=True))
            return call.run(lambda leaf: given.get(id(leaf), leaf))

        tensors = [self.rows[key].tensor for key in call.axes]
        result = torch.vmap(for_one, tuple(call.axes.values()), randomness="different")(*tensors)
        return None if call.function is Tensor.__setitem__ else self._track(result, Kind.ROW)


def _filled_like(padding: Any, device: Any) -> Tensor:
    """PennyLane pads amplitudes from nested lists of one number, which a GPU would wait for."""
    shape = []
    while isinstance(padding, list):
        shape.append(len(padding))
        padding = padding[0]
    dtype = torch.as_tensor(padding, device="cpu").dtype
    return torch.full(shape, padding, dtype=dtype, device=device)


def _picks_features(index: Any) -> bool:
    return not (index is None or index is Ellipsis or isinstance(index, tuple))
