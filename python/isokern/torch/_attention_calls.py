"""Calls of attention.h on torch tensors, kept so that the next one only changes the addresses.

Packing the arguments and asking for the workspace take longer than a step of decoding.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _attention
from .._attention import GRADIENTS_SIZE, INPUTS_SIZE, OUTPUTS_SIZE, Gradients, Inputs, Outputs
from .._native import NO_BAD_INDEX, check
from .._tensors import current_stream, pack_exec, pack_torch
from ._operators import HUGE_PAGES_FROM_BYTES, can_wait_for, spare_page_faults

Tensors = Sequence[Any]  # each a Tensor or None
MOST_KEPT = 256
_INPUTS, _OUTPUTS = 7, 4  # how many tensors the structs hold
_STREAM, _WORKSPACE, _WORKSPACE_BYTES, _BAD_INDEX = range(1, 5)  # words of an ik_exec


class Call:
    """An operator with its arguments in one block of memory, the ik_exec first."""

    def __init__(
        self,
        operator: _attention.Operator,
        tensors: Tensors,
        options: Sequence[Any],
        results: list[Tensor],
    ) -> None:
        """`tensors` fill the structs in order. `results` are the last of them, and are new."""
        block = bytearray(pack_exec())
        offsets = []
        for tensor in tensors:
            offsets.append(0 if tensor is None else len(block))
            block += b"" if tensor is None else pack_torch(tensor)
        start = ctypes.addressof(ctypes.c_char.from_buffer(block))
        fields = [start + offset if offset else None for offset in offsets]
        structs = [
            Inputs(INPUTS_SIZE, *fields[:_INPUTS], *options),
            Outputs(OUTPUTS_SIZE, *fields[_INPUTS : _INPUTS + _OUTPUTS]),
        ]
        if operator is _attention.BACKWARD:
            structs.append(Gradients(GRADIENTS_SIZE, *fields[_INPUTS + _OUTPUTS :]))
        self._function = operator.run
        self._arguments = (ctypes.c_char_p(start), *map(ctypes.byref, structs))
        self._words = memoryview(block).cast("Q")
        self._places = [offset // 8 for offset in offsets if offset]
        self._words[_WORKSPACE_BYTES] = operator.workspace_bytes(structs)
        self._device = tensors[0].device
        self._results = [(tuple(one.shape), one.stride(), one.dtype) for one in results]
        self._is_large = any(one.nbytes >= HUGE_PAGES_FROM_BYTES for one in results)

    def new_results(self) -> list[Tensor]:
        results = []
        for shape, strides, dtype in self._results:
            results.append(torch.empty_strided(shape, strides, dtype=dtype, device=self._device))
        return results

    def run(self, addresses: list[int], results: list[Tensor], stream: int, bad_index: int) -> int:
        """`addresses` are those of the tensors before the results. Returns the status."""
        words, places = self._words, iter(self._places)
        for address in addresses:
            words[next(places)] = address
        for result in results:
            words[next(places)] = result.data_ptr()
            if self._is_large:
                spare_page_faults(result)
        words[_STREAM], words[_BAD_INDEX] = stream, bad_index
        if size := words[_WORKSPACE_BYTES]:
            workspace = torch.empty(size, dtype=torch.uint8, device=self._device)
            words[_WORKSPACE] = workspace.data_ptr()
            if size >= HUGE_PAGES_FROM_BYTES:
                spare_page_faults(workspace)
        status: int = self._function(*self._arguments)
        return status


# A call is taken out while it runs, so threads never share one.
_kept: dict[tuple[Any, ...], Call] = {}


def run(
    prepare: Callable[[Tensors, Any], Call], given: Tensors, options: Any, validate: bool = False
) -> list[Tensor]:
    """The results of the call that `prepare` makes for such tensors and options."""
    layouts, addresses = [prepare, options], []
    for tensor in given:
        if tensor is None:
            layouts.append(None)
        else:
            layouts += tensor.shape, tensor.stride(), tensor.dtype, tensor.device
            addresses.append(tensor.data_ptr())
    key, q = tuple(layouts), given[0]
    call = _kept.pop(key, None) or prepare(given, options)
    status = None
    if validate and (given[3] is not None or given[4] is not None) and can_wait_for(q):
        status = q.new_empty((), dtype=torch.int64)
    results = call.new_results()
    stream, word = current_stream(q), 0 if status is None else status.data_ptr()
    if call.run(addresses, results, stream, word):
        call = prepare(given, options)  # the workspace grows with the number of threads
        check(call.run(addresses, results, stream, word))
    if len(_kept) >= MOST_KEPT:
        _kept.clear()
    _kept[key] = call
    if status is not None and (bad_index := int(status)) != NO_BAD_INDEX:
        raise _attention.bad_value(bad_index, q, given[3], given[4])
    return results
