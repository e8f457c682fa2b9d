"""The C functions of attention.h as torch operators, without gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _attention
from ._attention_calls import Call, Tensors, run
from ._operators import define, needs_dispatch, spread

_INPUTS = (
    "Tensor q, Tensor k, Tensor v, Tensor? log_decay, Tensor? cu_seqlens, Tensor? state, "
    "Tensor? normalizer, float scale, float eps, bool normalize, bool heads_first"
)
TENSORS, OPTIONS = 7, 4  # in _INPUTS
DIFFERENTIABLE = (0, 1, 2, 3, 5, 6)


def state_dtype(q: Tensor) -> torch.dtype:
    return torch.float64 if q.dtype == torch.float64 else torch.float32


def profits_from_ends(tensors: Tensors, options: tuple[Any, ...]) -> bool:
    """Whether the backward pass may use `ends`, as attention.h says."""
    q, _, v, log_decay = tensors[:4]
    normalize, heads_first = options[2:4]
    if not (q.is_cuda and q.requires_grad) or normalize or log_decay is not None:
        return False
    is_long = q.shape[2 if heads_first else 1] >= _attention.END_TOKENS
    return bool(q.dtype == torch.bfloat16 and is_long and q.shape[3] <= 64 and v.shape[3] <= 64)


def _new_results(*arguments: Any) -> list[Tensor]:
    q, _, v, _, cu_seqlens, _, _, _, _, normalize, heads_first, wants_state, _, ends = arguments
    results = [torch.empty_like(v, memory_format=torch.contiguous_format)]
    if normalize and q.ndim == 4:
        results.append(q.new_empty(q.shape[:-1], dtype=state_dtype(q)))
    if ends:
        sequences, heads, keys, values = _attention.state_shape(
            q.transpose(1, 2) if heads_first else q, v, cu_seqlens
        )
        places = q.shape[0] * q.shape[2 if heads_first else 1] // _attention.END_TOKENS
        shape = min(sequences, places), heads, keys, values
        results.append(q.new_empty(shape, dtype=state_dtype(q)))
    if wants_state:
        shape = _attention.state_shape(q, v, cu_seqlens)
        results.append(q.new_empty(shape, dtype=state_dtype(q)))
        if normalize:
            results.append(q.new_empty(shape[:3], dtype=state_dtype(q)))
    return results


def _prepare_forward(tensors: Tensors, options: tuple[Any, ...]) -> Call:
    results = _new_results(*tensors, *options)
    is_step, (_, _, normalize, _, wants_state, _, ends) = tensors[0].ndim == 3, options
    present = [True, normalize and not is_step, ends, wants_state, wants_state and normalize]
    outputs = spread(results, present)
    operator = _attention.STEP if is_step else _attention.FORWARD
    return Call(operator, [*tensors, *outputs], options[:OPTIONS], results)


@define(
    f"attention({_INPUTS}, bool wants_state, bool validate, bool wants_ends) -> Tensor[]",
    _new_results,
)
def _forward_operator(*arguments: Any) -> list[Tensor]:
    return run(_prepare_forward, arguments[:TENSORS], arguments[TENSORS:], arguments[-2])


def forward(tensors: Tensors, options: tuple[Any, ...]) -> list[Tensor]:
    """The output, then those there are of the denominators or ends, the state and its normalizer.
    Without an axis of tokens it is one step, which has no denominators."""
    if needs_dispatch(tensors):
        return _forward_operator(*tensors, *options)  # type: ignore[no-any-return]
    return run(_prepare_forward, tensors, options, options[-2])


def _new_gradients(*arguments: Any) -> list[Tensor]:
    wanted = zip(DIFFERENTIABLE, arguments[-1], strict=True)
    return [torch.empty_like(arguments[index]) for index, wants in wanted if wants]


def _prepare_backward(tensors: Tensors, options: tuple[Any, ...]) -> Call:
    wanted = options[OPTIONS:]
    gradients = _new_gradients(*tensors, wanted)
    out, kept, *given = tensors[TENSORS:]
    outputs = (out, kept, None) if options[2] else (None, None, kept)
    fields = [*tensors[:TENSORS], *outputs, None, None, *given, *spread(gradients, wanted)]
    return Call(_attention.BACKWARD, fields, options[:OPTIONS], gradients)


@define(
    f"attention_backward({_INPUTS}, Tensor? out, Tensor? kept, Tensor grad_out, "
    "Tensor? grad_state, Tensor? grad_normalizer, bool[] wanted) -> Tensor[]",
    _new_gradients,
)
def _backward_operator(*arguments: Any) -> list[Tensor]:
    tensors = (*arguments[:TENSORS], *arguments[TENSORS + OPTIONS : -1])
    options = (*arguments[TENSORS : TENSORS + OPTIONS], *arguments[-1])
    return run(_prepare_backward, tensors, options)


def backward(tensors: Tensors, options: tuple[Any, ...], wanted: list[bool]) -> list[Tensor]:
    """The wanted ones among the gradients of the DIFFERENTIABLE arguments. After the inputs come
    the output and what else was kept, then the gradients of the output, state and normalizer."""
    if needs_dispatch(tensors):
        return _backward_operator(  # type: ignore[no-any-return]
            *tensors[:TENSORS], *options, *tensors[TENSORS:], wanted
        )
    return run(_prepare_backward, tensors, (*options, *wanted))
