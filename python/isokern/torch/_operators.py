"""What the families' torch operators share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Parameter

from .. import _torch_private as private

is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]
_PLAIN = (Tensor, Parameter)
_SCALARS = frozenset((bool, int, float, type(None)))
_library: Any = torch.library.Library("isokern", "FRAGMENT")  # type: ignore[no-untyped-call]


def needs_dispatch(arguments: Sequence[Any]) -> bool:
    """Whether torch must see a call with these arguments, to trace, batch or convert them."""
    if is_compiling() or private.dispatch_mode_count() or is_tracing() or private.has_transforms():
        return True
    for argument in arguments:
        kind = type(argument)
        if kind in _PLAIN:
            if argument.is_neg() or argument.is_meta or not private.has_storage(argument):
                return True
        elif kind not in _SCALARS and (kind is not list or needs_dispatch(argument)):
            return True
    return False


def is_direct(tensors: Sequence[Any]) -> bool:
    """Whether a call can go straight to the library, with nothing for torch to record, trace or
    cast. It is one quick test in place of several, for calls that take only microseconds."""
    if is_compiling() or private.dispatch_mode_count() or is_tracing() or private.is_transformed():
        return False
    records = torch.is_grad_enabled()
    for one in tensors:
        if one is not None and (
            type(one) not in _PLAIN or one.is_neg() or (records and one.requires_grad)
        ):
            return False
    first = tensors[0]
    kind = None if first is None else "cuda" if first.is_cuda else "cpu" if first.is_cpu else None
    return kind is not None and not torch.is_autocast_enabled(kind)


def define(schema: str, allocate: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Register a function as an operator. `allocate` gives its outputs, for tracing.

    The result goes through torch's dispatcher only if it must: that takes longer than a small call.
    """

    def register(function: Callable[..., Any]) -> Any:
        name = _library.define(schema)
        _library.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"isokern::{name}", allocate, lib=_library)
        operator = getattr(torch.ops.isokern, name).default

        def call(*arguments: Any) -> Any:
            return (operator if needs_dispatch(arguments) else function)(*arguments)

        return call

    return register


def needs_graph(*tensors: Tensor | None) -> bool:
    """Whether autograd records a call on these."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def needs_composite(grads: Sequence[Tensor | None]) -> bool:
    """Whether a backward pass is to be differentiated again or batched, which a kernel's cannot."""
    if is_compiling():
        return False
    is_batched = any(grad is not None and private.is_legacy_batched(grad) for grad in grads)
    return is_batched or torch.is_grad_enabled() or private.is_transformed()


def composite_gradients(
    formula: Callable[..., Any], inputs: Sequence[Any], grads: Sequence[Any], wanted: Sequence[bool]
) -> Sequence[Tensor]:
    """The wanted gradients of `formula`, which is the forward pass in torch's own operations."""
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views keep the derivatives partial when one input is, or comes from, another.
        inputs = [one if one is None else one.view_as(one) for one in inputs]
        results = formula(*inputs)
    pairs = zip([results] if isinstance(results, Tensor) else results, grads, strict=False)
    used = [(result, grad) for result, grad in pairs if grad is not None and result.requires_grad]
    chosen = [one for one, wants in zip(inputs, wanted, strict=True) if wants]
    outs, weights = [pair[0] for pair in used], [pair[1] for pair in used]
    return torch.autograd.grad(
        outs, chosen, weights, create_graph=keeps_graph, materialize_grads=True
    )


def spread(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> list[Tensor | None]:
    """The gradients, with None wherever one is not wanted."""
    remaining = list(gradients)
    return [remaining.pop(0) if wants else None for wants in wanted]
