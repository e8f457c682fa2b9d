"""The C functions of attention.h as torch operators, without gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _attention
from ._attention_calls import Call, Tensors, run
from ._operators import define, spread

_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? log_decay, Tensor? cu_seqlens, Tensor? state, "
    "Tensor? normalizer, float scale, float eps, bool normalize, bool heads_first"
)
TENSORS, OPTIONS = 7, 4  # in _INPUTS
DIFFERENTIABLE = (0, 1, 2, 3, 5, 6)
_PLAIN = (Tensor, torch.nn.Parameter)


def state_dtype(q: Tensor) -> torch.dtype:
    return torch.float64 if q.dtype == torch.float64 else torch.float32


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


def _prepare_forward(tensors: Tensors, options: tuple[Any, ...]) -> Call:
    results = _new_results(*tensors, *options)
    outputs: list[Tensor | None] = [*results]
    is_step, normalize = tensors[0].ndim == 3, options[2]
    if is_step or not normalize:
        outputs.insert(1, None)
    operator = _attention.STEP if is_step else _attention.FORWARD
    return Call(operator, [*tensors, *outputs], options[:OPTIONS], results)


@define(f"attention({_INPUTS}, bool wants_state, bool validate) -> Tensor[]", _new_results)
def _forward_operator(*arguments: Any) -> list[Tensor]:
    return run(_prepare_forward, arguments[:TENSORS], arguments[TENSORS:], arguments[-1])


def _needs_dispatch(tensors: Tensors) -> bool:
    """Whether torch must see the call. Its dispatcher takes longer than a step of decoding."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    ):
        return True
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN or tensor.is_neg()):
            return True
    return bool(tensors[0].is_meta)


def forward(tensors: Tensors, options: tuple[Any, ...]) -> list[Tensor]:
    """The output, then those there are of the denominators, the state and its normalizer. Without
    an axis of tokens it is one step, which has no denominators."""
    if _needs_dispatch(tensors):
        return _forward_operator(*tensors, *options)  # type: ignore[no-any-return]
    return run(_prepare_forward, tensors, options, options[-1])


def _new_gradients(*arguments: Any) -> list[Tensor]:
    wanted = zip(DIFFERENTIABLE, arguments[-1], strict=True)
    return [torch.empty_like(arguments[index]) for index, wants in wanted if wants]


def _prepare_backward(tensors: Tensors, options: tuple[Any, ...]) -> Call:
    wanted = options[OPTIONS:]
    gradients = _new_gradients(*tensors, wanted)
    saved, given = tensors[: TENSORS + 2], tensors[TENSORS + 2 :]
    fields = [*saved, None, None, *given, *spread(gradients, wanted)]
    return Call(_attention.BACKWARD, fields, options[:OPTIONS], gradients)


@define(
    f"attention_backward({_INPUTS}, Tensor? out, Tensor? denominator, Tensor grad_out, "
    "Tensor? grad_state, Tensor? grad_normalizer, bool[] wanted) -> Tensor[]",
    _new_gradients,
)
def _backward_operator(*arguments: Any) -> list[Tensor]:
    tensors = (*arguments[:TENSORS], *arguments[TENSORS + OPTIONS : -1])
    options = (*arguments[TENSORS : TENSORS + OPTIONS], *arguments[-1])
    return run(_prepare_backward, tensors, options)


def backward(tensors: Tensors, options: tuple[Any, ...], wanted: list[bool]) -> list[Tensor]:
    """The wanted ones among the gradients of the DIFFERENTIABLE arguments. After the inputs come
    the output and the denominators, then the gradients of the output, state and normalizer."""
    if _needs_dispatch(tensors):
        return _backward_operator(  # type: ignore[no-any-return]
            *tensors[:TENSORS], *options, *tensors[TENSORS:], wanted
        )
    return run(_prepare_backward, tensors, (*options, *wanted))
