"""A plan's derivatives of any order, in reverse and forward mode and under torch.func.

A direction is two arguments, for the inputs and the flat weights, and None stands for zeros.
`derivative` is the result differentiated along its directions, and `gradient` is the gradient of
that. Both are linear in each direction, so their own derivatives are again such calls.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native, _quantum
from .. import _torch_private as private
from .._quantum import Plan


def _readable(tensors: Sequence[Tensor | None]) -> list[Any]:
    if any(one is not None and private.is_legacy_batched(one) for one in tensors):
        raise NotImplementedError("for a circuit's batched gradients, use torch.func")
    return [one if one is None else private.materialised(one) for one in tensors]


def _is_zero(direction: Sequence[Any]) -> bool:
    return direction[0] is None and direction[1] is None


def _variations(directions: Sequence[Any], changes: Sequence[Any]) -> Iterator[list[Any]]:
    """The directions of each term of the product rule. The point's own change comes first."""
    if not _is_zero(changes):
        yield [*directions, *changes[:2]]
    for at in range(0, len(directions), 2):
        if not _is_zero(change := changes[at + 2 : at + 4]):
            yield [*directions[:at], *change, *directions[at + 2 :]]


def _by_directions(ctx: Any, first: int, grad: Tensor, instead: Sequence[Any]) -> list[Any]:
    """The gradient of each direction, which is the argument `first` or a later one."""
    inputs, weights = ctx.saved_tensors[:2]
    directions, found = ctx.saved_tensors[first - 2 :], []
    for at in range(0, len(directions), 2):
        wanted = ctx.needs_input_grad[first + at : first + at + 2]
        others = *directions[:at], *instead, *directions[at + 2 :]
        pair = gradient(ctx.plan, inputs, weights, grad, *others) if any(wanted) else wanted
        found += [one if is_wanted else None for one, is_wanted in zip(pair, wanted, strict=True)]
    return found


def vmap_slices(size: int, dims: Sequence[int | None], tensors: Sequence[Any]) -> list[Any]:
    """The arguments of each call that vmap stands for."""
    pairs = list(zip(tensors, dims, strict=True))
    return [[one if dim is None else one.select(dim, i) for one, dim in pairs] for i in range(size)]


def _total(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.plan = inputs[0]
    ctx.save_for_backward(*inputs[2:])
    ctx.save_for_forward(*inputs[2:])
    ctx.set_materialize_grads(False)


class _Derivative(torch.autograd.Function):
    setup_context = staticmethod(_save)

    @staticmethod
    def forward(plan: Plan, validate: bool, *tensors: Tensor) -> Tensor:
        inputs, weights, *directions = _readable(tensors)
        if len(inputs) * plan.outputs >= _quantum.MANY_OUTPUTS:
            plan.workspace_bytes(inputs, weights)
        out: Tensor = inputs.new_empty(len(inputs), plan.outputs)
        given = inputs, weights, _quantum.within_order(directions), out
        checks = validate and plan.checks_values
        plan.check_row(_native.quantum_derivative(plan.handle, *given, checks))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        inputs, weights, *directions = ctx.saved_tensors
        wanted = any(ctx.needs_input_grad[2:4])
        own = gradient(ctx.plan, inputs, weights, grad, *directions) if wanted else (None, None)
        return None, None, *own, *_by_directions(ctx, 4, grad, ())

    @staticmethod
    def jvp(ctx: Any, *changes: Any) -> Tensor:
        with private.outer_tangents(ctx.saved_tensors) as (inputs, weights, *directions):
            terms = _variations(directions, changes[2:])
            return _total([derivative(ctx.plan, inputs, weights, *term) for term in terms])

    @staticmethod
    def vmap(info: Any, dims: Sequence[Any], plan: Plan, validate: bool, *tensors: Any) -> Any:
        size, dims = info.batch_size, dims[2:]
        if any(dim is not None for dim in dims[1::2]):
            slices = vmap_slices(size, dims, tensors)
            return torch.stack([derivative(plan, *one, validate=validate) for one in slices]), 0
        joined = list(tensors)  # only rows differ, so they make one batch
        for at in range(0, len(joined), 2):
            if (rows := joined[at]) is not None:
                rows = rows.expand(size, -1, -1) if dims[at] is None else rows.movedim(dims[at], 0)
                joined[at], shape = rows.flatten(0, 1), rows.shape[:2]
        return derivative(plan, *joined, validate=validate).reshape(*shape, plan.outputs), 0


class _Gradient(torch.autograd.Function):
    setup_context = staticmethod(_save)

    @staticmethod
    def forward(plan: Plan, _: None, *tensors: Tensor) -> Any:
        inputs, weights, grad, *directions = _readable(tensors)
        found = inputs.new_empty(inputs.shape), weights.new_empty(weights.shape)
        given = inputs, weights, _quantum.within_order(directions), grad, *found
        _native.quantum_derivative_backward(plan.handle, *given, False)
        return found

    @staticmethod
    def backward(ctx: Any, *along: Tensor | None) -> Any:
        if _is_zero(along):
            return (None,) * len(ctx.needs_input_grad)
        inputs, weights, grad, *directions = ctx.saved_tensors
        point, further = (ctx.plan, inputs, weights), (*directions, *along)
        own = gradient(*point, grad, *further) if any(ctx.needs_input_grad[2:4]) else (None, None)
        by_grad = derivative(*point, *further) if ctx.needs_input_grad[4] else None
        return None, None, *own, by_grad, *_by_directions(ctx, 5, grad, along)

    @staticmethod
    def jvp(ctx: Any, *changes: Any) -> Any:
        with private.outer_tangents(ctx.saved_tensors) as (inputs, weights, grad, *directions):
            calls = [(grad, *term) for term in _variations(directions, changes[2:4] + changes[5:])]
            calls += [] if changes[4] is None else [(changes[4], *directions)]
            terms = [gradient(ctx.plan, inputs, weights, *call) for call in calls]
            return tuple(map(_total, zip(*terms, strict=True)))

    @staticmethod
    def vmap(info: Any, dims: Sequence[Any], plan: Plan, _: None, *tensors: Any) -> Any:
        found = [gradient(plan, *one) for one in vmap_slices(info.batch_size, dims[2:], tensors)]
        return tuple(map(torch.stack, zip(*found, strict=True))), (0, 0)


_derivative: Callable[..., Tensor] = private.quick_apply(_Derivative)
_gradient: Callable[..., tuple[Tensor, Tensor]] = private.quick_apply(_Gradient)


def derivative(plan: Plan, *tensors: Tensor | None, validate: bool = False) -> Tensor:
    """Takes the inputs, the weights and the directions."""
    return _derivative(plan, validate, *tensors)


def gradient(plan: Plan, *tensors: Any) -> tuple[Tensor, Tensor]:
    """Takes the inputs, the weights, the result's gradient and the directions."""
    return _gradient(plan, None, *tensors)
