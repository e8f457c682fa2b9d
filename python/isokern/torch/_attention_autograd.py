"""Differentiable attention that uses the kernels where it can, and torch otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _attention_composite as composite
from . import _attention_operators as operators
from ._attention_operators import DIFFERENTIABLE, OPTIONS
from ._operators import is_transformed, spread


def _composite_gradients(
    arguments: list[Any], grads: Sequence[Tensor | None], wanted: list[bool]
) -> Sequence[Tensor]:
    """Gradients that can be differentiated again, or batched."""
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep the derivatives partial when q, k and v are one tensor.
        arguments = [one.view_as(one) if isinstance(one, Tensor) else one for one in arguments]
        results = composite.forward(*arguments, True)
    pairs = [
        (result, grad)
        for result, grad in zip(results, grads, strict=False)
        if grad is not None and result.requires_grad
    ]
    chosen = [arguments[i] for i, wants in zip(DIFFERENTIABLE, wanted, strict=True) if wants]
    return torch.autograd.grad(
        [result for result, _ in pairs],
        chosen,
        [grad for _, grad in pairs],
        create_graph=keeps_graph,
        materialize_grads=True,
    )


def _needs_composite(grads: Sequence[Tensor | None]) -> bool:
    if torch.compiler.is_compiling():
        return False
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    return (
        torch.is_grad_enabled()
        or is_transformed()
        or any(grad is not None and is_batched(grad) for grad in grads)
    )


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        log_decay: Tensor | None,
        cu_seqlens: Tensor | None,
        state: Tensor | None,
        normalizer: Tensor | None,
        options: tuple[Any, ...],
    ) -> tuple[Tensor, ...]:
        tensors = (q, k, v, log_decay, cu_seqlens, state, normalizer)
        results = operators.forward(tensors, options)
        ctx.options = options[:OPTIONS]
        if options[2] or options[-1]:
            ctx.save_for_backward(*tensors, results[0] if options[2] else None, results[1])
            ctx.mark_non_differentiable(results[1])
        else:
            ctx.save_for_backward(*tensors, None, None)
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        *tensors, out, kept = ctx.saved_tensors
        wanted = [ctx.needs_input_grad[index] for index in DIFFERENTIABLE]
        grad_out = given[0]
        if grad_out is None:
            grad_out = tensors[2].new_zeros(()).expand(tensors[2].shape)
        grad_final = given[1:] if kept is None else given[2:]
        if _needs_composite(given):
            grads = [grad_out, *grad_final] if out is None else [grad_out, None, *grad_final]
            found = _composite_gradients([*tensors, *ctx.options], grads, wanted)
        else:
            grad_state, grad_normalizer = (*grad_final, None, None)[:2]
            tensors += out, kept, grad_out, grad_state, grad_normalizer
            found = operators.backward(tensors, ctx.options, wanted)
        gradients = spread(found, wanted)
        return (*gradients[:4], None, *gradients[4:], None)


def needs_derivatives(tensors: Sequence[Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return is_transformed()


def attend(tensors: Sequence[Any], options: tuple[Any, ...]) -> Sequence[Tensor]:
    """The results of `operators.forward`."""
    results: Sequence[Tensor]
    if not needs_derivatives(tensors):
        results = operators.forward(tensors, options)
    elif is_transformed():
        results = composite.forward(*tensors, *options[:-1])
    else:
        options = (*options[:-1], operators.profits_from_ends(tensors, options))
        if torch.compiler.is_compiling():
            # Dynamo refuses one tensor as two inputs of a Function, as in self-attention.
            tensors = [one if one is None else one.view_as(one) for one in tensors]
        results = _Attention.apply(*tensors, options)  # type: ignore[no-untyped-call]
    return results
