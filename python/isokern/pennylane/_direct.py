"""Runs a tape whose parameters hold their values, differentiably in autograd or torch.

Every angle becomes an input or a weight, so tapes that differ only in angles share a plan.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
import pennylane as qml
from autograd.extend import Box, defjvp_argnums, defvjp_argnums, primitive

from .._quantum import INPUT, WEIGHT, Plan, RawAngle
from .._tensors import is_torch
from ..errors import InputError
from ._decompositions import real_angle
from ._program import Block


class Values:
    """Collects the weights, which are scalars, and the inputs, in blocks of [rows or 1, width]."""

    def __init__(self) -> None:
        self.weights: list[Any] = []
        self.blocks: list[Any] = []
        self.width = 0

    def _add_block(self, block: Any, width: int) -> int:
        self.blocks.append(qml.math.reshape(block, (-1, width)))
        self.width += width
        return self.width - width

    def angle(self, value: Any) -> RawAngle:
        value = real_angle(value)
        if qml.math.ndim(value):
            return INPUT, self._add_block(value, 1), 1.0
        self.weights.append(value)
        return WEIGHT, len(self.weights) - 1, 1.0

    def angles(self, value: Any, ndim: int) -> Block:
        value = real_angle(value)
        shape = tuple(qml.math.shape(value)[-ndim:])
        count = math.prod(shape)
        if count and qml.math.ndim(value) > ndim:
            return INPUT, shape, self._add_block(value, count)
        flat = qml.math.reshape(value, (count,))
        self.weights += [flat[i] for i in range(count)]
        return WEIGHT, shape, len(self.weights) - count

    def amplitudes(self, value: Any) -> tuple[int, bool]:
        count, is_complex = qml.math.shape(value)[-1], "complex" in str(value.dtype)
        if is_complex:
            value = qml.math.stack([qml.math.real(value), qml.math.imag(value)], axis=-1)
        return self._add_block(value, count << is_complex), is_complex


def _alike(arrays: Sequence[Any]) -> list[np.ndarray]:
    return [np.asarray(array, arrays[0].dtype) for array in arrays]


@primitive  # type: ignore[untyped-decorator]
def _forward(plan: Plan, *arrays: np.ndarray) -> np.ndarray:
    """Takes the inputs, the weights, and a pair like them for each direction."""
    return plan.forward(*_alike(arrays))


@primitive  # type: ignore[untyped-decorator]
def _backward(plan: Plan, grad: np.ndarray, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inputs, weights, *directions, grad = _alike([*arrays, grad])
    return plan.backward(inputs, weights, grad, *directions)


def _by_arrays(plan: Plan, grad: Any, arrays: Any, along: Any, wanted: Sequence[int]) -> list[Any]:
    """Both are linear in each direction, so `along` takes its place, or is added for the point."""

    @functools.cache
    def of_pair(pair: int) -> Any:
        others = (*arrays[: 2 * pair], *arrays[2 * pair + 2 :]) if pair else arrays
        return _backward(plan, grad, *others, *along)

    return [of_pair(number // 2)[number % 2] for number in wanted]


def _forward_vjp(argnums: Any, _: Any, arguments: Any, __: Any) -> Any:
    plan, *arrays = arguments
    return lambda grad: _by_arrays(plan, anp.real(grad), arrays, (), [n - 1 for n in argnums])


def _backward_vjp(argnums: Any, _: Any, arguments: Any, __: Any) -> Any:
    plan, grad, *arrays = arguments

    def vjp(pair: Any) -> Any:
        along = anp.real(pair[0]), anp.real(pair[1])
        by_grad = [_forward(plan, *arrays, *along)] if 1 in argnums else []
        return by_grad + _by_arrays(plan, grad, arrays, along, [n - 2 for n in argnums if n > 1])

    return vjp


def _forward_jvp(argnums: Any, changes: Any, _: Any, arguments: Any, __: Any) -> Any:
    plan, *arrays = arguments
    total = 0
    for argnum, change in zip(argnums, changes, strict=True):
        pair, part = divmod(argnum - 1, 2)
        others = (*arrays[: 2 * pair], *arrays[2 * pair + 2 :]) if pair else arrays
        along = [change if k == part else np.zeros(arrays[k].shape) for k in (0, 1)]
        total = total + _forward(plan, *others, *along)
    return total


defvjp_argnums(_forward, _forward_vjp)
defvjp_argnums(_backward, _backward_vjp)
defjvp_argnums(_forward, _forward_jvp)


def _run_in_autograd(plan: Plan, values: Values, rows: int, dtype: str) -> Any:
    def plain(value: Any) -> Any:
        return value if isinstance(value, Box) else np.asarray(value, dtype)

    blocks = [plain(block) * np.ones((rows, 1), dtype) for block in values.blocks]
    inputs = anp.concatenate([np.zeros((rows, 0), dtype), *blocks], axis=1)
    weights = anp.array([plain(weight) for weight in values.weights])
    return _forward(plan, inputs.astype(dtype), weights.astype(dtype))


def _run_in_torch(plan: Plan, values: Values, rows: int, dtype: str, device: Any) -> Any:
    from ..torch._quantum_autograd import evaluate

    torch = sys.modules["torch"]
    where = {"dtype": getattr(torch, dtype), "device": device}

    def placed(value: Any) -> Any:
        tensor = value if is_torch(value) else torch.tensor(np.asarray(value), device="cpu")
        return tensor.to(**where)

    blocks = [placed(block).expand(rows, -1) for block in values.blocks]
    inputs = torch.cat([torch.empty(rows, 0, **where), *blocks], dim=1)
    weights = [placed(weight) for weight in values.weights]
    return evaluate(plan, inputs, torch.stack(weights) if weights else torch.empty(0, **where))


def torch_device_of(tape: Any) -> Any:
    """Where its torch parameters are, or None."""
    device = None
    for value in tape.get_parameters(trainable_only=False):
        interface = qml.math.get_interface(value)
        if interface not in ("numpy", "autograd", "torch", "scipy"):
            raise InputError(f"the {interface} interface is not supported: use torch or autograd")
        if interface == "torch" and (device is None or value.is_cuda):
            device = value.device
    return device


def run(plan: Plan, values: Values, rows: int | None, dtype: str, device: Any) -> Any:
    """The plan's columns, [rows, outputs]: a torch tensor if there is a `device`."""
    count = 1 if rows is None else rows
    if device is None:
        return _run_in_autograd(plan, values, count, dtype)
    return _run_in_torch(plan, values, count, dtype, device)
