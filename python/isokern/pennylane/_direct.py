"""Runs a tape whose parameters hold their values, differentiably in autograd or torch.

Every angle becomes an input or a weight, so tapes that differ only in angles share a plan.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import autograd.numpy as anp
import numpy as np
import pennylane as qml
from autograd.extend import Box, defvjp_argnums, primitive

from .._quantum import INPUT, WEIGHT, Plan, RawAngle
from .._tensors import is_torch
from ..errors import InputError
from ._decompositions import real_angle
from ._lowering import lower
from ._program import Block, Program


class _Values:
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


@primitive  # type: ignore[untyped-decorator]
def _forward(plan: Plan, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return plan.forward(np.asarray(inputs), np.asarray(weights))


@primitive  # type: ignore[untyped-decorator]
def _backward(plan: Plan, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return plan.backward(*[np.asarray(array, arrays[0].dtype) for array in arrays])


def _forward_vjp(argnums: Any, _: Any, arguments: Any, __: Any) -> Any:
    def vjp(grad: Any) -> Any:
        gradients = _backward(*arguments, anp.real(grad))
        return tuple(gradients[argnum - 1] for argnum in argnums)

    return vjp


def _no_second_derivative(*_: Any) -> Any:
    raise NotImplementedError(
        "isokern's circuits have first derivatives only: use diff_method='parameter-shift'"
    )


defvjp_argnums(_forward, _forward_vjp)
defvjp_argnums(_backward, _no_second_derivative)


def _run_in_autograd(plan: Plan, values: _Values, rows: int, dtype: str) -> Any:
    def plain(value: Any) -> Any:
        return value if isinstance(value, Box) else np.asarray(value, dtype)

    blocks = [plain(block) * np.ones((rows, 1), dtype) for block in values.blocks]
    inputs = anp.concatenate([np.zeros((rows, 0), dtype), *blocks], axis=1)
    weights = anp.array([plain(weight) for weight in values.weights])
    return _forward(plan, inputs.astype(dtype), weights.astype(dtype))


def _run_in_torch(plan: Plan, values: _Values, rows: int, dtype: str, device: Any) -> Any:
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


def run(tape: Any, device_wires: Any, dtype: str, device: Any = None) -> tuple[Program, Any]:
    """The tape's program, and its columns: [outputs], or [rows, outputs] if it is broadcast.

    They are a torch tensor if any parameter is one, or if a torch `device` is given.
    """
    parameters = tape.get_parameters(trainable_only=False)
    for value in parameters:
        interface = qml.math.get_interface(value)
        if interface not in ("numpy", "autograd", "torch", "scipy"):
            raise InputError(f"the {interface} interface is not supported: use torch or autograd")
        if interface == "torch" and (device is None or value.is_cuda):
            device = value.device
    values = _Values()
    program = lower(tape, device_wires, values)
    rows = 1 if tape.batch_size is None else tape.batch_size
    if device is None:
        columns = _run_in_autograd(program.plan, values, rows, dtype)
    else:
        columns = _run_in_torch(program.plan, values, rows, dtype, device)
    return program, columns[0] if tape.batch_size is None else columns
