"""Calls that repeat an earlier one's layouts, without the checks that it passed.

In Python, checking and describing the arguments takes longer than a small kernel does.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _mvn
from .._tensors import current_stream, pack_exec, pack_torch
from ._mvn_autograd import fits_kernels
from ._operators import is_transformed, needs_dispatch

MOST_LAYOUTS = 256
_ADDRESS = struct.Struct("=Q")  # the first field of an ik_tensor


class _Plan(NamedTuple):
    shape: tuple[int, ...]
    workspace_bytes: int
    fields: list[bytes]  # of each input and the result, after its address


class Shortcut:
    """Stands for `general(*inputs, False)`, which runs `operator` without validation."""

    def __init__(self, operator: _mvn.Operator, general: Callable[..., Tensor]) -> None:
        self._operator, self._general = operator, general
        self._plans: dict[tuple[Any, ...], _Plan] = {}

    def run(self, *inputs: Tensor) -> Tensor:
        if needs_dispatch(inputs) or is_transformed():
            return self._general(*inputs, False)
        layouts: tuple[Any, ...] = ()
        for tensor in inputs:
            if not isinstance(tensor, Tensor) or (tensor.requires_grad and torch.is_grad_enabled()):
                return self._general(*inputs, False)
            layouts += (tensor.shape, tensor.stride(), tensor.dtype, tensor.device)
        if plan := self._plans.get(layouts):
            first, (shape, size, fields) = inputs[0], plan
            out = first.new_empty(shape)
            workspace = first.new_empty(size, dtype=torch.uint8) if size else None
            address = 0 if workspace is None else workspace.data_ptr()
            packed = map(
                bytes.__add__, map(_ADDRESS.pack, map(Tensor.data_ptr, (*inputs, out))), fields
            )
            # A failure is left to the general way: more threads, say, need a larger workspace.
            if not self._operator.run(pack_exec(current_stream(first), address, size), *packed):
                return out
        out = self._general(*inputs, False)
        self._remember(layouts, inputs, out)
        return out

    def _remember(self, layouts: tuple[Any, ...], inputs: tuple[Tensor, ...], out: Tensor) -> None:
        if not fits_kernels(*inputs) or any(tensor.dtype != out.dtype for tensor in inputs):
            return
        if len(self._plans) >= MOST_LAYOUTS:
            self._plans.clear()
        packed = [pack_torch(tensor) for tensor in (*inputs, out)]
        fields = [tensor[_ADDRESS.size :] for tensor in packed]
        self._plans[layouts] = _Plan(
            tuple(out.shape), self._operator.workspace_bytes(packed), fields
        )
