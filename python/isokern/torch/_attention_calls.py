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
from .._tensors import pack_exec, pack_torch
from ._operators import HUGE_PAGES_FROM_BYTES, can_wait_for, is_transformed, spare_page_faults

Tensors = Sequence[Any]  # each a Tensor or None
MOST_KEPT, MOST_KEPT_BYTES = 256, 2**16  # calls, and the workspace of one
_INPUTS, _OUTPUTS = 7, 5  # how many tensors the structs hold
_STREAM, _WORKSPACE, _WORKSPACE_BYTES, _BAD_INDEX = range(1, 5)  # words of an ik_exec

_is_compiling = torch.compiler.is_compiling
_has_autocast = torch._C._is_any_autocast_enabled
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing
_is_grad_enabled = torch.is_grad_enabled
_PLAIN = (Tensor, torch.nn.Parameter)


class Call:
    """An operator with its arguments in one block of memory, the ik_exec first."""

    def __init__(
        self,
        operator: _attention.Operator,
        tensors: Tensors,
        options: Sequence[Any],
        results: list[Tensor],
    ) -> None:
        """`tensors` fill the structs in order, except that the ends follow the denominators.
        `results` are the last of them, and are new."""
        block = bytearray(pack_exec())
        offsets = []
        for tensor in tensors:
            offsets.append(0 if tensor is None else len(block))
            block += b"" if tensor is None else pack_torch(tensor)
        start = ctypes.addressof(ctypes.c_char.from_buffer(block))
        fields = [start + offset if offset else None for offset in offsets]
        out, denominator, ends, state, normalizer = fields[_INPUTS : _INPUTS + _OUTPUTS]
        structs = [
            Inputs(INPUTS_SIZE, *fields[:_INPUTS], *options),
            Outputs(OUTPUTS_SIZE, out, denominator, state, normalizer, ends),
        ]
        if operator is _attention.BACKWARD:
            structs.append(Gradients(GRADIENTS_SIZE, *fields[_INPUTS + _OUTPUTS :]))
        self._function = operator.run_unchecked
        self._arguments = (ctypes.c_char_p(start), *map(ctypes.byref, structs))
        self._words = memoryview(block).cast("Q")
        places = [offset // 8 for offset in offsets if offset]
        self._places, result_places = places[: -len(results) or None], places[-len(results) :]
        self._results = [
            (place, *_maker(result, tensors[:_INPUTS]))
            for place, result in zip(result_places, results, strict=False)
        ]
        self._device, self._is_cuda = tensors[0].device, tensors[0].is_cuda
        self._index = self._device.index
        self._words[_WORKSPACE_BYTES] = self._workspace_bytes = operator.workspace_bytes(structs)
        sizes = [self._workspace_bytes, *(result.nbytes for result in results)]
        self._is_large = max(sizes) >= HUGE_PAGES_FROM_BYTES
        if not self._is_cuda and self._workspace_bytes <= MOST_KEPT_BYTES:
            # On a CPU the work is over when the call returns, so the next may use the same bytes.
            self._workspace = ctypes.create_string_buffer(self._workspace_bytes)
            self._words[_WORKSPACE], self._workspace_bytes = ctypes.addressof(self._workspace), 0

    def run(self, given: Tensors, addresses: list[int], bad_index: int) -> list[Tensor] | int:
        """The results, or a failure's status. `addresses` are those of the given tensors."""
        words, results = self._words, []
        for index, place in enumerate(self._places):
            words[place] = addresses[index]
        for place, make, index in self._results:
            result = make(given[index])
            words[place] = result.data_ptr()
            results.append(result)
        words[_BAD_INDEX] = bad_index
        if self._is_cuda:
            words[_STREAM] = torch._C._cuda_getCurrentRawStream(self._index)
        scratch = []
        if self._workspace_bytes:
            scratch = [torch.empty(self._workspace_bytes, dtype=torch.uint8, device=self._device)]
            words[_WORKSPACE] = scratch[0].data_ptr()
        if self._is_large:
            for tensor in results + scratch:
                spare_page_faults(tensor)
        return self._function(*self._arguments) or results


def _maker(result: Tensor, inputs: Tensors) -> tuple[Callable[[Tensor], Tensor], int]:
    """The quickest way to another such result, and which input it takes."""
    shape, strides, dtype, device = (
        tuple(result.shape),
        result.stride(),
        result.dtype,
        result.device,
    )
    for index, one in enumerate(inputs):
        if one is not None and (one.shape, one.stride(), one.dtype) == (shape, strides, dtype):
            return torch.empty_like, index
    return lambda _: torch.empty_strided(shape, strides, dtype=dtype, device=device), 0


# A call is taken out of its list while it runs, so threads never share one.
_kept: dict[tuple[Any, ...], list[Call]] = {}


def run(
    prepare: Callable[[Tensors, Any], Call], given: Tensors, options: Any, validate: bool = False
) -> list[Tensor]:
    """The results of the call that `prepare` makes for such tensors and options."""
    layouts, addresses = [options], []
    for tensor in given:
        if tensor is None:
            layouts.append(None)
        else:
            layouts += tensor.shape, tensor.stride(), tensor.dtype, tensor.device
            addresses.append(tensor.data_ptr())
    key, q = tuple(layouts), given[0]
    try:
        call = _kept[key].pop()
    except LookupError:
        call = prepare(given, options)
    status = None
    if validate and can_wait_for(q):
        status = q.new_empty((), dtype=torch.int64)
    word = 0 if status is None else status.data_ptr()
    results = call.run(given, addresses, word)
    if isinstance(results, int):
        call = prepare(given, options)  # the workspace grows with the number of threads
        results = call.run(given, addresses, word)
    if isinstance(results, int):
        check(results)
    assert isinstance(results, list)
    if len(_kept) >= MOST_KEPT:
        _kept.clear()
    _kept[key] = [call]
    if status is not None and (bad_index := int(status)) != NO_BAD_INDEX:
        raise _attention.bad_value(bad_index, q, given[3], given[4])
    return results


def run_again(given: Tensors, options: tuple[Any, ...]) -> list[Tensor] | None:
    """The results, if `run` has taken such arguments and torch need not know of the call.

    Their checks passed then, so this skips every layer between the public function and the library.
    """
    if _is_compiling() or _has_autocast() or _dispatch_modes() or _is_tracing() or is_transformed():
        return None
    layouts: list[Any] = [options]
    addresses, records = [], _is_grad_enabled()
    for tensor in given:
        if tensor is None:
            layouts.append(None)
        elif type(tensor) not in _PLAIN or tensor.is_neg() or (records and tensor.requires_grad):
            return None
        else:
            layouts += tensor.shape, tensor.stride(), tensor.dtype, tensor.device
            addresses.append(tensor.data_ptr())
    try:
        idle = _kept[tuple(layouts)]
        call = idle.pop()
    except LookupError:
        return None
    results = call.run(given, addresses, 0)
    if isinstance(results, int):
        return None
    idle.append(call)
    return results
