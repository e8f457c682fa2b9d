"""One run of a QNode's function: the program of what it queued, and the angles that it gave."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.measurements import StateMeasurement
from torch import Tensor

from .._quantum import CONSTANT, INPUT, WEIGHT, RawAngle
from ..errors import InputError
from ..torch._quantum_autograd import evaluate
from ..torch._quantum_shots import Draw
from ._batch import BatchTracker, MixesRows
from ._decompositions import is_constant, real_angle
from ._estimates import estimate
from ._lowering import lower
from ._program import GATES, TEMPLATES, Block, Program, recording_lock
from ._sampling import Sampling, lower_sampled, next_seed
from ._settings import transforms_to_apply

# What a function returned: an index of a measurement, or a list or tuple of such.
Layout = Any


class _Operands:
    """Lays the operations' data end to end, as a plan's inputs and its weights."""

    def __init__(self, tracker: BatchTracker, dtype: torch.dtype) -> None:
        self.tracker, self.dtype, self.device = tracker, dtype, tracker.inputs.device
        # A single row may give a gate many angles, which PennyLane broadcasts over.
        self.rows = tracker.inputs.shape[0] if tracker.is_batch else None
        self.parts: dict[int, list[Tensor]] = {INPUT: [], WEIGHT: []}
        self.widths = {INPUT: 0, WEIGHT: 0}
        self.starts: dict[tuple[int, int], tuple[int, Tensor]] = {}

    def _add(self, source: int, tensor: Tensor, width: int) -> int:
        key = id(tensor), width
        if key not in self.starts:
            self.starts[key] = self.widths[source], tensor
            self.widths[source] += width
            self.parts[source].append(tensor if source == WEIGHT else _as_matrix(tensor, width))
        return self.starts[key][0]

    def _has_rows(self, shape: Sequence[int], ndim: int) -> bool:
        """Whether the first axis is the batch's. Axes of length 1 may follow it."""
        extra = shape[: len(shape) - ndim]
        if extra and self.rows is None:
            self.rows = extra[0]
        if math.prod(extra) == 1 and (not extra or self.rows != 1):
            return False
        if extra[0] != self.rows or math.prod(extra) != self.rows:
            raise InputError(f"a gate's argument has shape {list(shape)} for {self.rows} rows")
        return True

    def _as_tensor(self, value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else torch.tensor(np.asarray(value), device="cpu")

    def _is_number(self, value: Any) -> bool:
        """A constant on the host is compiled into the plan, which spares copying it to a GPU."""
        if not isinstance(value, Tensor):
            return True
        return value.device != self.device and value.is_cpu and is_constant(value)

    def angle(self, value: Any) -> RawAngle:
        _, argument = self.tracker.views.get(id(value), (None, None))
        if argument is not None and not argument.is_complex():
            is_input = argument is self.tracker.inputs
            if value.ndim == (is_input and self.tracker.is_batch):
                source = INPUT if is_input else WEIGHT
                width = math.prod(argument.shape[-1:] if is_input else argument.shape)
                offset = value.storage_offset() - argument.storage_offset()
                return source, self._add(source, argument, width) + offset, 1.0
        source, _, content = self.angles(value, 0)
        return (CONSTANT, 0, content[0]) if source == CONSTANT else (source, content, 1.0)

    def angles(self, value: Any, ndim: int) -> Block:
        is_input = id(value) in self.tracker.rows
        if not isinstance(value, Tensor):
            value = real_angle(np.asarray(value))
        elif value.is_complex():
            value = real_angle(value)
        has_rows = self._has_rows(value.shape, ndim)
        shape = tuple(value.shape[value.ndim - ndim :])
        if not has_rows and (self._is_number(value) or 0 in shape):
            return CONSTANT, shape, tuple(map(float, value.reshape(-1).tolist()))
        source = INPUT if has_rows or is_input else WEIGHT
        return source, shape, self._add(source, self._as_tensor(value), math.prod(shape))

    def amplitudes(self, value: Any) -> tuple[int, bool]:
        tensor = self._as_tensor(value)
        self._has_rows(tensor.shape, 1)
        width, is_complex = tensor.shape[-1], tensor.is_complex()
        if is_complex:
            tensor = torch.view_as_real(tensor.resolve_conj())
        return self._add(INPUT, tensor, width << is_complex), is_complex

    def _placed(self, tensor: Tensor) -> Tensor:
        is_ready = tensor.dtype is self.dtype and tensor.device == self.device
        return tensor.resolve_neg() if is_ready else tensor.to(self.device, self.dtype)

    def inputs(self) -> Tensor:
        rows, parts = self.rows or 1, list(map(self._placed, self.parts[INPUT]))
        parts = [part if part.shape[0] == rows else part.expand(rows, -1) for part in parts]
        if not parts:
            return torch.empty(rows, 0, dtype=self.dtype, device=self.device)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def weights(self) -> Tensor:
        parts = list(map(self._placed, self.parts[WEIGHT]))
        if not parts:
            return torch.empty(0, dtype=self.dtype, device=self.device)
        if len(parts) == 1:
            return parts[0].contiguous()
        return torch.cat([part.reshape(-1) for part in parts])


def _as_matrix(tensor: Tensor, width: int) -> Tensor:
    return tensor if tensor.ndim == 2 and tensor.shape[1] == width else tensor.reshape(-1, width)


@dataclass
class Circuit:
    programs: Sequence[Program | Sampling]  # one for each tape; only noise can make several
    tapes: Sequence[Any]
    join: Callable[[Any], Any] | None  # the tapes' results
    device: Any  # PennyLane's
    layout: Layout
    inputs: Tensor  # the plan's, with a row for each of the batch's
    weights: Tensor
    has_rows: bool  # False for a single row that PennyLane would not broadcast over

    def _columns(self, program: Program, validate: bool) -> Tensor:
        columns = evaluate(program.plan, self.inputs, self.weights, validate)
        return columns if self.has_rows else columns[0]

    def _results(self, draw: Any, validate: bool) -> Sequence[Any]:
        """Each measurement's."""
        found = [
            program.results(self._columns(program, validate), tape.measurements)
            if isinstance(program, Program)
            else estimate(program, self.inputs, self.weights, draw, self.has_rows)
            for program, tape in zip(self.programs, self.tapes, strict=True)
        ]
        if self.join is None:
            return found[0]
        (joined,) = self.join([one[0] if len(one) == 1 else tuple(one) for one in found])
        return joined if isinstance(joined, tuple) else [joined]

    def evaluate(self, is_batch: bool, validate: bool) -> Any:
        """In PennyLane's layout: a list side by side, and a tuple or a shot vector along a new
        first axis. Counts are no tensors, so with them the results stay apart."""
        program, layout, shots = self.programs[0], self.layout, self.tapes[0].shots
        is_plain = self.join is None and layout == list(range(len(self.tapes[0].measurements)))
        is_plain = is_plain and is_batch == self.has_rows
        if is_plain and isinstance(program, Program) and program.state_start is None:
            return self._columns(program, validate)
        seed, streams = next_seed(self.device) if shots else 0, itertools.count()
        draws = [Draw(count, seed, streams, validate) for count in shots] if shots else [None]
        copies = [self._results(draw, validate) for draw in draws]
        if not all(isinstance(result, Tensor) for result in copies[0]):
            apart = tuple(_arranged(layout, results) for results in copies)
            return apart if shots.has_partitioned_shots else apart[0]
        if shots.has_partitioned_shots:
            return torch.stack([_side_by_side(layout, one, is_batch) for one in copies])
        if isinstance(layout, int):
            return copies[0][layout]
        if self.rows_axis():
            return torch.stack([_side_by_side(part, copies[0], is_batch) for part in layout])
        return _side_by_side(layout, copies[0], is_batch)

    def rows_axis(self) -> int:
        is_tuple = isinstance(self.layout, tuple) and len(self.layout) > 1
        return int(is_tuple or self.tapes[0].shots.has_partitioned_shots)


def _side_by_side(layout: Layout, results: Sequence[Tensor], is_batch: bool) -> Tensor:
    if not isinstance(layout, int):
        return torch.hstack([_side_by_side(part, results, is_batch) for part in layout])
    result = results[layout]
    if is_batch:
        return result.reshape(len(result), -1)
    return result if result.ndim else result[None]


def _arranged(layout: Layout, results: Sequence[Any]) -> Any:
    if isinstance(layout, int):
        return results[layout]
    return type(layout)(_arranged(part, results) for part in layout)


class _Queue(qml.queuing.AnnotatedQueue):  # type: ignore[misc]
    """Faster than PennyLane's, whose hashing of each entry takes a third of a small circuit."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[Any, dict[str, Any]]] = {}

    def append(self, obj: Any, **notes: Any) -> None:
        self.entries[id(obj)] = obj, notes

    def remove(self, obj: Any) -> None:
        self.entries.pop(id(obj), None)

    def update_info(self, obj: Any, **notes: Any) -> None:
        if obj in self:
            self.get_info(obj).update(notes)

    def get_info(self, obj: Any) -> dict[str, Any]:
        return self.entries[id(obj)][1]

    def items(self) -> tuple[tuple[Any, dict[str, Any]], ...]:
        return tuple(self.entries.values())

    @property
    def queue(self) -> list[Any]:
        return [obj for obj, _ in self.entries.values()]

    def __contains__(self, obj: Any) -> bool:
        return id(obj) in self.entries


def _layout_of(returned: Any, numbers: Mapping[int, int]) -> Layout:
    if id(returned) in numbers:
        return numbers[id(returned)]
    if not isinstance(returned, list | tuple | np.ndarray) or len(returned) == 0:
        raise InputError(f"the QNode must return measurements, not {returned!r}")
    parts = [_layout_of(one, numbers) for one in returned]
    return tuple(parts) if isinstance(returned, tuple) else parts


def _check_batched(tape: Any, tracker: BatchTracker) -> None:
    """Data that comes from the inputs must be where PennyLane expects a batch."""
    if tracker.unpacks_shape and tracker.picks_features:
        raise InputError("it takes inputs[i] for a feature, but unpacks the shape of the batch")
    for op in tape.operations:
        for value in op.data:
            if (own := tracker.rows.get(id(value))) is None:
                continue
            if own.axis != 0:
                raise MixesRows(f"the argument of {op.name}")
            if not _takes_batch(op, value):
                raise InputError(f"{op.name} takes no batch in the shape {list(value.shape)}")
    for measurement in tape.measurements:
        data = () if measurement.obs is None else measurement.obs.data
        if data and any(id(value) in tracker.rows for value in data):
            raise InputError("an observable depends on the inputs")


def _takes_batch(op: Any, value: Tensor) -> bool:
    while isinstance(op, qml.ops.Adjoint):
        op = op.base
    if type(op) in GATES:
        return True
    if type(op) in TEMPLATES:
        return value.ndim - 1 in TEMPLATES[type(op)]
    if isinstance(op, qml.BasisState):
        return value.ndim == 2
    return op.batch_size is not None


def run_function(qnode: Any, arguments: Mapping[str, Tensor], tracker: BatchTracker) -> Circuit:
    """The arguments are in the precision to compute in. The inputs may be complex."""
    try:
        with recording_lock, _Queue() as queue, tracker:
            returned = qnode.func(**arguments)
    except MixesRows:
        raise
    except Exception:
        if not tracker.holds_row_count:
            raise
    if tracker.holds_row_count:
        raise MixesRows("the length of the first axis")
    tape = qml.tape.QuantumScript.from_queue(queue, qnode.shots)
    layout = _layout_of(returned, {id(one): i for i, one in enumerate(tape.measurements)})
    for measurement in tape.measurements:
        if not tape.shots and not isinstance(measurement, StateMeasurement):
            raise InputError(f"the measurement {measurement} needs shots")
    if qml.ops.MidMeasure in map(type, tape.operations):
        with recording_lock, qml.QueuingManager.stop_recording():
            (tape,), _ = qml.defer_measurements(tape, allow_postselect=False)
    if tracker.is_batch:
        _check_batched(tape, tracker)
    operands = _Operands(tracker, tracker.inputs.dtype.to_real())
    tapes, join, device = [tape], None, qnode.device
    if transforms := transforms_to_apply(qnode):
        with recording_lock, qml.QueuingManager.stop_recording():
            tapes, join = transforms([tape])
    programs = [(lower_sampled if tape.shots else lower)(one, device, operands) for one in tapes]
    tensors = operands.inputs(), operands.weights()
    return Circuit(programs, tapes, join, device, layout, *tensors, operands.rows is not None)
