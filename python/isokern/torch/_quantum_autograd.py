"""A plan as a differentiable function of inputs[rows, features] and weights[count]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _native, _quantum
from .. import _torch_private as private
from .._quantum import Plan
from ..errors import DeviceError
from ._operators import define, is_tracing, needs_graph
from ._quantum_derivatives import derivative, gradient

_MOST_KEPT_BYTES = 2**28  # of final states, kept for the backward pass; past it they are redone

WORKING_DTYPES = (torch.float32, torch.float64)


def _forward(
    inputs: Tensor, weights: Tensor, plan: Plan, validate: bool, states: Tensor | None = None
) -> Tensor:
    rows, outputs = inputs.shape[0], plan.outputs
    if rows * outputs >= _quantum.MANY_OUTPUTS:
        plan.workspace_bytes(inputs, weights)
    out, validate = inputs.new_empty(rows, outputs), validate and plan.checks_values
    plan.check_row(_native.quantum_forward(plan.handle, inputs, weights, out, states, validate))
    return out


def _backward(
    inputs: Tensor,
    weights: Tensor,
    grad: Tensor,
    plan: Plan,
    wanted: Sequence[bool] = (True, True),
    states: Tensor | None = None,
) -> tuple[Any, Any]:
    weights = weights.contiguous()
    by_input = torch.empty_like(inputs) if wanted[0] else None
    by_weight = torch.empty_like(weights) if wanted[1] else None
    grad = grad.resolve_neg() if grad.is_neg() else grad
    _native.quantum_backward(plan.handle, inputs, weights, states, grad, by_input, by_weight, False)
    return by_input, by_weight


# ---- Operators, which torch.compile can see. They find their plan by its number. ----


@define(
    "quantum_forward(Tensor inputs, Tensor weights, int plan, int outputs) -> Tensor",
    lambda inputs, _, __, outputs: inputs.new_empty((inputs.shape[0], outputs)),
)
def _forward_operator(inputs: Tensor, weights: Tensor, plan: int, outputs: int) -> Tensor:
    return _forward(inputs, weights.contiguous(), _quantum.plans[plan], False)


@define(
    "quantum_backward(Tensor inputs, Tensor weights, Tensor grad, int plan) -> (Tensor, Tensor)",
    lambda inputs, weights, *_: (torch.empty_like(inputs), weights.new_empty(weights.shape)),
)
def _backward_operator(inputs: Tensor, weights: Tensor, grad: Tensor, plan: int) -> tuple[Any, Any]:
    return _backward(inputs, weights, grad, _quantum.plans[plan])


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, plan: int, outputs: int) -> Any:
        ctx.save_for_backward(inputs, weights)
        ctx.plan = plan
        return _forward_operator(inputs, weights, plan, outputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return *_backward_operator(*ctx.saved_tensors, grad, ctx.plan), None, None


# ---- Eager mode ----


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, plan: Plan, validate: bool) -> Tensor:
        ctx.save_for_backward(inputs, weights)
        ctx.plan = plan
        shape = (inputs.shape[0], plan.state_columns)
        if plan.is_noisy or shape[0] * shape[1] * inputs.itemsize > _MOST_KEPT_BYTES:
            return _forward(inputs, weights, plan, validate)
        ctx.states = inputs.new_empty(*shape)
        return _forward(inputs, weights, plan, validate, ctx.states)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if private.is_legacy_batched(grad):
            raise NotImplementedError("for a circuit's batched gradients, use torch.func.jacrev")
        inputs, weights = ctx.saved_tensors
        if torch.is_grad_enabled() or private.is_transformed():
            by_input, by_weight = gradient(ctx.plan, inputs, weights.flatten(), grad)
            return by_input, by_weight.view(weights.shape), None, None
        states = ctx.__dict__.pop("states", None)  # they serve one backward pass
        return *_backward(inputs, weights, grad, ctx.plan, ctx.needs_input_grad, states), None, None


_compiled: Callable[..., Tensor] = _Compiled.apply
# Function.apply would only repeat the checks in `evaluate`, more slowly.
_eager: Callable[..., Tensor] = super(torch.autograd.Function, _Eager).apply


def evaluate(plan: Plan, inputs: Tensor, weights: Tensor, validate: bool = True) -> Tensor:
    """out[rows, plan.outputs]. Both tensors are float32, or both float64, on one device.

    Contiguous weights may have any shape, which spares autograd a node to flatten them.
    """
    # A tracer would not see a direct call into C, and would record an empty tensor.
    if (
        is_compiling()
        or is_tracing()
        or (private.dispatch_mode_count() and private.has_proxy_mode())
    ):
        return _compiled(inputs, weights.flatten(), plan.number, plan.outputs)
    if private.is_transformed():
        return derivative(plan, inputs, weights.flatten(), validate=validate)
    if needs_graph(inputs, weights):
        return _eager(
            private.unwrap_if_dead(inputs), private.unwrap_if_dead(weights), plan, validate
        )
    return _forward(inputs, weights, plan, validate)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`to` takes over a microsecond even when it does nothing."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def is_ready(inputs: Tensor, weights: Tensor) -> bool:
    """Whether both have one device and one dtype that circuits compute in."""
    dtype = inputs.dtype
    return dtype is weights.dtype and dtype in WORKING_DTYPES and inputs.device == weights.device


def working_dtypes(inputs: Tensor, weights: Sequence[Tensor]) -> tuple[torch.dtype, torch.dtype]:
    """The dtype of a layer's result, and the one that it computes in. Checks the devices too."""
    for weight in weights:
        if weight.device != inputs.device:
            raise DeviceError(
                f"inputs is on {inputs.device} but the layer's weights are on {weight.device}: "
                "move them to one device"
            )
    result = inputs.dtype
    if not (result.is_floating_point or result.is_complex):
        result = weights[0].dtype if weights else torch.get_default_dtype()
    is_wide = result in (torch.float64, torch.complex128)
    return result, torch.float64 if is_wide else torch.float32
