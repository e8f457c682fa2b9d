"""The C functions of attention.h as torch operators, without gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _attention
from .._attention import GRADIENTS_SIZE, INPUTS_SIZE, OUTPUTS_SIZE, Gradients, Inputs, Outputs
from .._native import NO_BAD_INDEX, check
from .._tensors import current_stream, pack_exec, pack_torch
from ._operators import HUGE_PAGES_FROM_BYTES, can_wait_for, define, spare_page_faults, spread

_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? log_decay, Tensor? cu_seqlens, Tensor? state, "
    "Tensor? normalizer, float scale, float eps, bool normalize, bool heads_first"
)
TENSORS, ARGUMENTS = 7, 11  # in _INPUTS
DIFFERENTIABLE = (0, 1, 2, 3, 5, 6)
_PLAIN = (Tensor, torch.nn.Parameter)


def state_dtype(q: Tensor) -> torch.dtype:
    return torch.float64 if q.dtype == torch.float64 else torch.float32


def _packed(tensors: Sequence[Tensor | None]) -> list[bytes | None]:
    return [None if tensor is None else pack_torch(tensor) for tensor in tensors]


def _run(
    operator: _attention.Operator, arguments: Sequence[Any], validate: bool, *results: Any
) -> None:
    q, k, v, log_decay, cu_seqlens, state, normalizer = arguments[:TENSORS]
    inputs = Inputs(
        INPUTS_SIZE,
        pack_torch(q),
        pack_torch(k),
        pack_torch(v),
        None if log_decay is None else pack_torch(log_decay),
        None if cu_seqlens is None else pack_torch(cu_seqlens),
        None if state is None else pack_torch(state),
        None if normalizer is None else pack_torch(normalizer),
        *arguments[TENSORS:ARGUMENTS],
    )
    size = operator.workspace_bytes((inputs, *results))
    workspace = q.new_empty(size, dtype=torch.uint8) if size else None
    if workspace is not None and size >= HUGE_PAGES_FROM_BYTES:
        spare_page_faults(workspace)
    status = None
    if validate and (log_decay is not None or cu_seqlens is not None) and can_wait_for(q):
        status = q.new_empty((), dtype=torch.int64)
    where = pack_exec(
        current_stream(q),
        0 if workspace is None else workspace.data_ptr(),
        size,
        0 if status is None else status.data_ptr(),
    )
    check(operator.run(where, inputs, *results))
    if status is not None and (bad_index := int(status)) != NO_BAD_INDEX:
        raise _attention.bad_value(bad_index, q, log_decay, cu_seqlens)


def _new_results(*arguments: Any) -> list[Tensor]:
    q, _, v, _, cu_seqlens, _, _, _, _, normalize, _, wants_state, _ = arguments
    results = [torch.empty_like(v, memory_format=torch.contiguous_format)]
    if normalize and q.ndim == 4:
        results.append(q.new_empty(q.shape[:-1], dtype=state_dtype(q)))
    if wants_state:
        shape = _attention.state_shape(q, v, cu_seqlens)
        results.append(q.new_empty(shape, dtype=state_dtype(q)))
        if normalize:
            results.append(q.new_empty(shape[:3], dtype=state_dtype(q)))
    return results


def _forward(*arguments: Any) -> list[Tensor]:
    results = _new_results(*arguments)
    spare_page_faults(results[0])
    packed: list[bytes | None] = [*map(pack_torch, results)]
    is_step, normalize = arguments[0].ndim == 3, arguments[9]
    if is_step or not normalize:
        packed.insert(1, None)
    operator = _attention.STEP if is_step else _attention.FORWARD
    _run(operator, arguments, arguments[-1], Outputs(OUTPUTS_SIZE, *packed))
    return results


_forward_operator = define(
    f"attention({_INPUTS}, bool wants_state, bool validate) -> Tensor[]", _new_results
)(_forward)


def _needs_dispatch(tensors: Sequence[Tensor | None]) -> bool:
    """Whether torch must see the call. Its dispatcher takes longer than a step of decoding."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
    ):
        return True
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN or tensor.is_meta or tensor.is_neg()):
            return True
    return False


def forward(*arguments: Any) -> list[Tensor]:
    """The output, then those there are of the denominators, the state and its normalizer. Without
    an axis of tokens it is one step, which has no denominators."""
    function = _forward_operator if _needs_dispatch(arguments[:TENSORS]) else _forward
    return function(*arguments)


def _new_gradients(*arguments: Any) -> list[Tensor]:
    wanted = zip(DIFFERENTIABLE, arguments[-1], strict=True)
    return [torch.empty_like(arguments[index]) for index, wants in wanted if wants]


@define(
    f"attention_backward({_INPUTS}, Tensor? out, Tensor? denominator, Tensor grad_out, "
    "Tensor? grad_state, Tensor? grad_normalizer, bool[] wanted) -> Tensor[]",
    _new_gradients,
)
def backward(*arguments: Any) -> list[Tensor]:
    """The wanted ones among the gradients of the DIFFERENTIABLE arguments."""
    gradients = _new_gradients(*arguments)
    for gradient in gradients:
        spare_page_faults(gradient)
    out, denominator, *given, wanted = arguments[ARGUMENTS:]
    outputs = Outputs(OUTPUTS_SIZE, *_packed((out, denominator)))
    packed = _packed([*given, *spread(gradients, wanted)])
    _run(_attention.BACKWARD, arguments, False, outputs, Gradients(GRADIENTS_SIZE, *packed))
    return gradients
