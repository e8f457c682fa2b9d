"""A plan as a differentiable function of inputs[rows, features] and weights[count]."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _quantum
from .._native import NO_BAD_INDEX, check
from .._quantum import Plan
from .._tensors import current_stream, pack_exec, pack_torch
from ..errors import DeviceError
from ._operators import can_wait_for, define

_MOST_KEPT_BYTES = 2**28  # of final states, kept for the backward pass; past it they are redone


def _run(
    operator: _quantum.Operator, plan: Plan, tensors: Sequence[Any], validate: bool = False
) -> None:
    inputs = tensors[0]
    packed = [None if tensor is None else pack_torch(tensor) for tensor in tensors]
    size = operator.workspace_bytes(plan, packed)
    workspace = inputs.new_empty(size, dtype=torch.uint8)
    status = None
    if validate and can_wait_for(inputs):
        status = inputs.new_empty((), dtype=torch.int64)
    word = 0 if status is None else status.data_ptr()
    where = pack_exec(current_stream(inputs), workspace.data_ptr(), size, word)
    check(operator.run(where, plan.handle, *packed))
    if status is not None and (row := int(status)) != NO_BAD_INDEX:
        raise plan.bad_row(row)


def _forward(
    inputs: Tensor, weights: Tensor, plan: Plan, validate: bool, states: Tensor | None = None
) -> Tensor:
    plan.refuse_if_too_large(inputs, weights)
    out = inputs.new_empty(inputs.shape[0], plan.outputs)
    _run(_quantum.FORWARD, plan, (inputs, weights, out, states), validate and plan.checks_values)
    return out


def _backward(
    inputs: Tensor,
    weights: Tensor,
    grad: Tensor,
    plan: Plan,
    wanted: Sequence[bool] = (True, True),
    states: Tensor | None = None,
) -> tuple[Any, Any]:
    gradients = (
        torch.empty_like(inputs) if wanted[0] else None,
        torch.empty_like(weights) if wanted[1] else None,
    )
    _run(_quantum.BACKWARD, plan, (inputs, weights, states, grad.resolve_neg(), *gradients))
    return gradients


# ---- Operators, which torch.compile can see. They find their plan by its number. ----


@define(
    "quantum_forward(Tensor inputs, Tensor weights, int plan, int outputs) -> Tensor",
    lambda inputs, _, __, outputs: inputs.new_empty((inputs.shape[0], outputs)),
)
def _forward_operator(inputs: Tensor, weights: Tensor, plan: int, outputs: int) -> Tensor:
    return _forward(inputs, weights, _quantum.plans[plan], False)


@define(
    "quantum_backward(Tensor inputs, Tensor weights, Tensor grad, int plan) -> (Tensor, Tensor)",
    lambda inputs, weights, *_: (torch.empty_like(inputs), torch.empty_like(weights)),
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


# ---- Eager mode and torch.func ----


def _members(size: int, dims: Sequence[int | None], tensors: Sequence[Tensor]) -> list[Any]:
    """The arguments of each call that vmap stands for."""
    pairs = list(zip(tensors, dims, strict=False))
    return [[one if dim is None else one.select(dim, i) for one, dim in pairs] for i in range(size)]


class _Gradient(torch.autograd.Function):
    """Keeps the gradient tied to the arguments, so that a second derivative fails aloud."""

    @staticmethod
    def forward(inputs: Tensor, weights: Tensor, grad: Tensor, plan: Plan) -> Any:
        return _backward(inputs, weights, grad, plan)

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def backward(*_: Any) -> Any:
        raise NotImplementedError("isokern's circuits have first derivatives only, not a second")

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], *arguments: Any) -> Any:
        members = _members(info.batch_size, dims, arguments[:3])
        results = [_gradient(*member, arguments[3]) for member in members]
        return tuple(torch.stack(parts) for parts in zip(*results, strict=True)), (0, 0)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, plan: Plan, validate: bool) -> Tensor:
        ctx.save_for_backward(inputs, weights)
        ctx.plan = plan
        shape = (inputs.shape[0], plan.state_columns)
        if shape[0] * shape[1] * inputs.itemsize > _MOST_KEPT_BYTES:
            return _forward(inputs, weights, plan, validate)
        ctx.states = inputs.new_empty(*shape)
        return _forward(inputs, weights, plan, validate, ctx.states)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if torch._C._functorch.is_legacy_batchedtensor(grad):
            raise NotImplementedError("for a circuit's batched gradients, use torch.func.jacrev")
        if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
            return *_gradient(*ctx.saved_tensors, grad, ctx.plan), None, None
        inputs, weights = ctx.saved_tensors
        states = ctx.__dict__.pop("states", None)  # they serve one backward pass
        return *_backward(inputs, weights, grad, ctx.plan, ctx.needs_input_grad, states), None, None


class _Transformed(torch.autograd.Function):
    """The form that torch.func needs. It costs more to call than _Eager."""

    backward = staticmethod(_Eager.backward)

    @staticmethod
    def forward(inputs: Tensor, weights: Tensor, plan: Plan, validate: bool) -> Tensor:
        return _forward(inputs, weights, plan, validate)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.plan = inputs[2]

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], *arguments: Any) -> Any:
        inputs, weights, plan, validate = arguments
        if dims[1] is None:
            stacked = inputs.movedim(dims[0], 0)
            out = evaluate(plan, stacked.flatten(0, 1), weights, validate)
            return out.reshape(*stacked.shape[:2], plan.outputs), 0
        members = _members(info.batch_size, dims, arguments[:2])
        return torch.stack([evaluate(plan, rows, shared, validate) for rows, shared in members]), 0


_gradient: Callable[..., Any] = _Gradient.apply
_compiled: Callable[..., Tensor] = _Compiled.apply
_transformed: Callable[..., Tensor] = _Transformed.apply
_eager: Callable[..., Tensor] = _Eager.apply


def _has_proxy_mode() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def evaluate(plan: Plan, inputs: Tensor, weights: Tensor, validate: bool = True) -> Tensor:
    """out[rows, plan.outputs]. Both tensors are float32, or both float64."""
    # A tracer would not see a direct call into C, and would record an empty tensor.
    if torch.compiler.is_compiling() or torch._C._is_tracing() or _has_proxy_mode():
        return _compiled(inputs, weights, plan.number, plan.outputs)
    if torch._C._are_functorch_transforms_active():
        return _transformed(inputs, weights, plan, validate)
    needs_graph = torch.is_grad_enabled() and (inputs.requires_grad or weights.requires_grad)
    if needs_graph or forward_ad._current_level >= 0:
        return _eager(inputs, weights, plan, validate)
    return _forward(inputs, weights, plan, validate)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`to` takes over a microsecond even when it does nothing."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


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
