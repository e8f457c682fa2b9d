"""Differentiable attention that uses the kernels where it can, and torch otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch_private import is_transformed
from . import _attention_composite as composite
from . import _attention_operators as operators
from ._attention_operators import Options
from ._operators import composite_gradients, needs_composite, needs_graph, spread


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, options: Options, *tensors: Any) -> tuple[Tensor, ...]:
        results = operators.forward(*tensors, *options)
        ctx.options = options
        if options.normalize or options.wants_ends:
            ctx.save_for_backward(*tensors, results[0] if options.normalize else None, results[1])
            ctx.mark_non_differentiable(results[1])
        else:
            ctx.save_for_backward(*tensors, None, None)
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        *tensors, out, kept = ctx.saved_tensors
        wanted = list(ctx.needs_input_grad[1:])
        grad_out = given[0]
        if grad_out is None:
            grad_out = tensors[2].new_zeros(()).expand(tensors[2].shape)
        grad_final = given[1:] if kept is None else given[2:]
        if needs_composite(given):
            grads = [grad_out, *grad_final] if out is None else [grad_out, None, *grad_final]
            options = ctx.options._replace(wants_state=True)
            found = composite_gradients(
                lambda *x: composite.forward(x, options), tensors, grads, wanted
            )
        else:
            grad_state, grad_normalizer = (*grad_final, None, None)[:2]
            tensors += out, kept, grad_out, grad_state, grad_normalizer
            found = operators.backward(*tensors, *ctx.options, wanted)
        return None, *spread(found, wanted)


def attend(tensors: Sequence[Any], options: Options) -> Sequence[Tensor]:
    """The results of `operators.forward`."""
    results: Sequence[Tensor]
    if is_transformed():
        results = composite.forward(tensors, options)
    elif not needs_graph(*tensors):
        results = operators.forward(*tensors, *options)
    else:
        if operators.profits_from_ends(tensors, options):
            options = options._replace(wants_ends=True)
        if torch.compiler.is_compiling():
            # Dynamo refuses one tensor as two inputs of a Function, as in self-attention.
            tensors = [one if one is None else one.view_as(one) for one in tensors]
        results = _Attention.apply(options, *tensors)  # type: ignore[no-untyped-call]
    return results
