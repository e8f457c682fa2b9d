"""A QNode's function, traced on one row: a plan, and the steps that give a batch's angles."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from .._quantum import CONSTANT, INPUT, WEIGHT, RawAngle
from ..errors import InputError
from ..torch._quantum_autograd import cast
from ._lowering import Program, lower, recording_lock
from ._recorder import Recorder, Step, Traced, Untraceable
from ._surroundings import Surroundings

# What a function returned: an index of a measurement, or a list or tuple of such.
Shape = Any


def build_tape(function: Callable[..., Any], arguments: Mapping[str, Any]) -> tuple[Any, Shape]:
    with recording_lock, qml.queuing.AnnotatedQueue() as queue:
        returned = function(**arguments)
    tape = qml.tape.QuantumScript.from_queue(queue)
    numbers = {id(measurement): i for i, measurement in enumerate(tape.measurements)}

    def describe(value: Any) -> Shape:
        if id(value) in numbers:
            return numbers[id(value)]
        if not isinstance(value, list | tuple | np.ndarray) or len(value) == 0:
            raise InputError(f"the QNode must return measurements, not {value!r}")
        return (tuple if isinstance(value, tuple) else list)(map(describe, value))

    shape = describe(returned)
    for measurement in tape.measurements:
        if not isinstance(measurement, qml.measurements.StateMeasurement):
            raise InputError(f"the measurement {measurement} needs shots, which a layer refuses")
    if any(isinstance(op, qml.ops.MidMeasure) for op in tape.operations):
        with recording_lock, qml.QueuingManager.stop_recording():
            (tape,), _ = qml.defer_measurements(tape, allow_postselect=False)
    return tape, shape


class _Columns:
    """Nodes laid end to end, as a plan's inputs or its weights."""

    def __init__(self) -> None:
        self.parts: list[int | Tensor] = []  # slots, or constants
        self.width = 0
        self._starts: dict[int, int] = {}

    def add(self, part: int | Tensor, tensor: Tensor) -> int:
        if isinstance(part, int) and part in self._starts:
            return self._starts[part]
        start = self.width
        if isinstance(part, int):
            self._starts[part] = start
        self.parts.append(part)
        self.width += tensor.numel() << tensor.is_complex()
        return start


class _Places:
    """The Parameters of a traced tape."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.inputs, self.weights = _Columns(), _Columns()

    def is_constant(self, value: Any) -> bool:
        with torch._C.DisableTorchFunction():
            return self.recorder.find(value) is None

    def angle(self, value: Any, element: int | None = None) -> RawAngle:
        with torch._C.DisableTorchFunction():
            traced = self.recorder.find(value)
            if element is None and math.prod(np.shape(value)) != 1:
                raise InputError(f"an angle has shape {list(np.shape(value))} for one row")
            if traced is None:
                return CONSTANT, 0, float(qml.math.toarray(value).reshape(-1)[element or 0])
            node, place = self.recorder.locate(int(traced.elements.reshape(-1)[element or 0]))
            if node.tensor.is_complex():
                raise Untraceable("it has a complex angle")
            columns = self.inputs if node.is_per_row else self.weights
            return (
                INPUT if node.is_per_row else WEIGHT,
                columns.add(node.slot, node.tensor) + place,
                1,
            )

    def amplitudes(self, value: Any) -> tuple[int, bool]:
        with torch._C.DisableTorchFunction():
            traced = self.recorder.find(value)
            tensor = torch.as_tensor(value, device=self.recorder.inputs.device)
            if math.prod(tensor.shape[:-1]) != 1:
                raise InputError(f"the amplitudes have shape {list(tensor.shape)} for one row")
            start = self.inputs.add(tensor if traced is None else traced.slot, tensor)
            return start, tensor.is_complex()


def _needed(steps: Sequence[Step], parts: Iterable[int | Tensor]) -> list[Step]:
    wanted, kept = {part for part in parts if isinstance(part, int)}, []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.writes):
            wanted.update(step.reads)
            kept.append(step)
    return kept[::-1]


def _join(parts: Sequence[int | Tensor], slots: Mapping[int, Tensor], dtype: Any) -> Tensor:
    flat = []
    for part in parts:
        tensor = slots[part] if isinstance(part, int) else part
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        flat.append(cast(tensor.flatten(), dtype))
    return flat[0] if len(flat) == 1 else torch.cat(flat)


@dataclass(frozen=True)
class Trace:
    program: Program
    shape: Shape
    row_shape: tuple[int, ...]
    shared_steps: Sequence[Step]
    row_steps: Sequence[Step]
    input_parts: Sequence[int | Tensor]
    weight_parts: Sequence[int | Tensor]
    outside: Mapping[int, Tensor]
    fixed: Sequence[Tensor]
    weight_dependence: str | None

    def passes_arguments_on(self) -> bool:
        """Whether the plan's inputs are the rows, and its weights are the first weight tensor."""
        sides = (self.input_parts, self.weight_parts)
        slots = [[part if isinstance(part, int) else None for part in parts] for parts in sides]
        return slots == [[_ROW], [1]] and self.weight_dependence is None

    def operands(
        self, rows: Tensor, weights: Sequence[Tensor], dtype: Any
    ) -> tuple[Tensor, Tensor]:
        """The plan's inputs and weights, for rows[batch, features]."""
        slots = {**dict(enumerate(weights, 1)), **self.outside}
        for step in self.shared_steps:
            step.replay(slots)
        if self.weight_parts:
            shared = _join(self.weight_parts, slots, dtype)
        else:
            shared = rows.new_empty(0, dtype=dtype)
        if not self.input_parts:
            return rows.new_empty((rows.shape[0], 0), dtype=dtype), shared
        if len(self.input_parts) == 1 and self.input_parts[0] is _ROW and not rows.is_complex():
            return cast(rows, dtype), shared

        def one_row(row: Tensor) -> Tensor:
            own = {**slots, _ROW: row.reshape(self.row_shape)}
            for step in self.row_steps:
                step.replay(own)
            return _join(self.input_parts, own, dtype)

        if rows.shape[0] == 0:  # which vmap does not take
            return one_row(rows.sum(0)).expand(0, -1), shared
        return torch.vmap(one_row)(rows), shared


_ROW = 0  # its slot


def _observable_dependence(recorder: Recorder, program: Program) -> None:
    for reading in program.readings:
        observable = None if reading.on_state is None else reading.on_state.obs
        for value in () if observable is None else observable.data:
            traced: Traced | None = recorder.find(value)
            if traced is not None:
                recorder.note_escape("an observable", traced.is_per_row)


def trace(qnode: Any, input_name: str, row: Tensor, weights: Mapping[str, Tensor]) -> Trace:
    """Raises Untraceable, or whatever the function does."""
    around = Surroundings(qnode.func)
    before = around.random_states(row.device)
    recorder = Recorder(row, list(weights.values()))
    places = _Places(recorder)
    with torch.enable_grad(), torch.autocast(row.device.type, enabled=False), recorder:
        tape, shape = build_tape(qnode.func, {input_name: row, **weights})
        program = lower(tape, qnode.device.wires, places)
    _observable_dependence(recorder, program)
    if recorder.row_dependence is not None:
        raise Untraceable(recorder.row_dependence)
    if around.random_states(row.device) != before:
        raise Untraceable("it draws random numbers")
    steps = _needed(recorder.steps, [*places.inputs.parts, *places.weights.parts])
    return Trace(
        program,
        shape,
        tuple(row.shape),
        [step for step in steps if not step.is_per_row],
        [step for step in steps if step.is_per_row],
        places.inputs.parts,
        places.weights.parts,
        recorder.outside,
        recorder.fixed,
        recorder.weight_dependence,
    )
