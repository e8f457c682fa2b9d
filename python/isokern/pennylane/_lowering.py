"""From a PennyLane tape to a plan, and from the plan's columns to the tape's results."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Protocol

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, ProbabilityMP, VarianceMP

from .. import _quantum
from .._quantum import Instruction, Plan, RawAngle
from ..errors import InputError

# PennyLane records operations in one list for the whole process.
recording_lock = threading.RLock()

_NAMES = """Hadamard PauliX PauliY PauliZ S T SX RX RY RZ PhaseShift Rot U3 CNOT CY CZ SWAP Toffoli
CSWAP CRX CRY CRZ ControlledPhaseShift IsingXX IsingYY IsingZZ MultiRZ GlobalPhase"""
_GATES = {getattr(qml, name): name for name in _NAMES.split()}
_IDLE = (qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot)
_MOST_DIAGONALISED_WIRES = 5
_MOST_VARIANCE_TERMS = 256  # past this, PennyLane's measurement of the state costs less

_compile = functools.lru_cache(maxsize=64)(_quantum.compile_plan)


class Parameters(Protocol):
    """Gives a tape's parameters their places among a plan's inputs and weights."""

    def is_constant(self, value: Any) -> bool: ...

    def angle(self, value: Any, element: int | None = None) -> RawAngle:
        """Of a scalar, or of one element of a vector."""

    def amplitudes(self, value: Any) -> tuple[int, bool]:
        """The first input, and whether they are complex."""


@dataclass(frozen=True)
class Reading:
    """One measurement: its columns, or else what PennyLane should measure on the state."""

    start: int = 0
    stop: int | None = None  # None for a scalar
    on_state: Any = None


@dataclass(frozen=True)
class Program:
    plan: Plan
    readings: tuple[Reading, ...]
    wires: int  # of the tape; decompositions may borrow more
    state_start: int | None

    def state(self, columns: Any) -> Any:
        """With an axis for each wire, after any batch axis."""
        pairs = columns[..., self.state_start :: 2 ** (self.plan.qubits - self.wires + 1)]
        start = (self.state_start or 0) + 1
        state = pairs + 1j * columns[..., start :: 2 ** (self.plan.qubits - self.wires + 1)]
        return qml.math.reshape(state, (*qml.math.shape(columns)[:-1], *[2] * self.wires))

    def results(self, columns: Any) -> list[Any]:
        """Each measurement's, from columns[outputs] or columns[rows, outputs]."""
        state = None if self.state_start is None else self.state(columns)
        is_batched = qml.math.ndim(columns) > 1
        results = []
        for reading in self.readings:
            if reading.on_state is not None:
                with recording_lock, qml.QueuingManager.stop_recording():
                    results.append(qml.devices.qubit.measure(reading.on_state, state, is_batched))
            else:
                where = slice(reading.start, reading.stop) if reading.stop else reading.start
                results.append(columns[:, where] if is_batched else columns[where])
        return results


def wire_order(tape: Any, device_wires: Any) -> list[Hashable]:
    """The wires to simulate, in the order that default.qubit gives them."""
    if device_wires is not None:
        for wire in tape.wires:
            if wire not in device_wires:
                raise InputError(f"wire {wire!r} is not among the device's, {list(device_wires)}")
        if any(not measurement.wires for measurement in tape.measurements):
            return list(device_wires)
    acted_on = list(dict.fromkeys(wire for op in tape.operations for wire in op.wires))
    order = list(dict.fromkeys([*acted_on, *tape.wires]))
    is_standard = set(acted_on) == set(range(len(acted_on)))
    if is_standard and set(order) == set(range(len(order))):
        return list(range(len(order))) or [0]
    return order


def _generator(op: Any) -> Any:
    """For an operation whose own decomposition is missing, or looks at its angle."""
    if isinstance(op, qml.ops.Evolution):
        return qml.s_prod(-1, op.base)
    if isinstance(op, qml.PCPhase) or (not op.has_decomposition and op.has_generator):
        return op.generator()
    return None


class _Lowering:
    def __init__(self, order: Sequence[Hashable], parameters: Parameters) -> None:
        self.numbers = {wire: number for number, wire in enumerate(order)}
        self.parameters = parameters
        self.instructions: list[Instruction] = []
        self.touched: set[int] = set()
        self.has_amplitudes = False
        self.columns = 0

    def number(self, wires: Any) -> tuple[int, ...]:
        return tuple(self.numbers.setdefault(wire, len(self.numbers)) for wire in wires)

    def gate(self, name: str, wires: Any, angles: Sequence[RawAngle], adjoint: bool) -> None:
        numbers = self.number(wires)
        self.touched.update(numbers)
        self.instructions.append(("gate", name, numbers, tuple(angles), adjoint))

    def is_fixed(self, op: Any) -> bool:
        return all(map(self.parameters.is_constant, op.data)) and op.batch_size is None

    def operation(self, op: Any, adjoint: bool = False) -> None:
        if (name := _GATES.get(type(op))) is not None:
            angles = [self.parameters.angle(value) for value in op.data]
            self.gate(name, () if name == "GlobalPhase" else op.wires, angles, adjoint)
        elif isinstance(op, _IDLE):
            pass
        elif isinstance(op, qml.ops.Adjoint):
            self.operation(op.base, not adjoint)
        elif isinstance(op, qml.BasisState):
            for i, wire in enumerate(op.wires):
                self.gate("BasisBit", [wire], [self.parameters.angle(op.data[0], i)], adjoint)
        elif isinstance(op, qml.StatePrep) and not adjoint and self.can_start(op):
            self.start(op)
        elif isinstance(op, qml.QubitUnitary) and len(op.wires) <= 2 and self.is_fixed(op):
            self.unitary(op, adjoint)
        else:
            parts = self.decompose(op)
            for part in reversed(parts) if adjoint else parts:
                self.operation(part, adjoint)

    def decompose(self, op: Any) -> Sequence[Any]:
        is_trained = not all(map(self.parameters.is_constant, op.data))
        if is_trained and isinstance(op, qml.QubitUnitary) and len(op.wires) > 1:
            raise InputError(f"a {op.name} on several wires must be constant, not trained")
        if is_trained and isinstance(op, qml.ops.Controlled):
            return self.decompose_controlled(op.base, op.control_wires, op.control_values)
        if is_trained and (generator := _generator(op)) is not None:
            parts = self.decompose_by_generator(op.data[0], generator)
            if parts is not None:
                return parts
        if not isinstance(op, qml.operation.Channel):
            if op.has_decomposition:
                return list(op.decomposition())
            if op.has_matrix and not isinstance(op, qml.QubitUnitary | qml.Projector):
                return [qml.QubitUnitary(op.matrix(), op.wires)]
        raise InputError(f"the operation {op.name} is not supported: it has no unitary form")

    def decompose_controlled(self, base: Any, controls: Any, values: Any) -> Sequence[Any]:
        """PennyLane's own way goes through the gate's matrix, so it depends on the angle."""
        if type(base) is qml.GlobalPhase:
            shift = qml.PhaseShift(-base.data[0], controls[-1])
            shift = qml.ctrl(shift, controls[:-1], values[:-1]) if len(controls) > 1 else shift
            flips = [] if values[-1] else [qml.X(controls[-1])]
            return [*flips, shift, *flips]
        if type(base) not in (qml.RX, qml.RY, qml.RZ):
            return [qml.ctrl(part, controls, values) for part in self.decompose(base)]
        half, wire = base.data[0] / 2, base.wires[0]
        reverse = qml.ctrl((qml.Z if type(base) is qml.RX else qml.X)(wire), controls, values)
        return [type(base)(half, wire), reverse, qml.adjoint(type(base)(half, wire)), reverse]

    def decompose_by_generator(self, angle: Any, generator: Any) -> Sequence[Any] | None:
        """exp(i angle generator): directly if its words commute, or else in its eigenbasis."""
        if not all(map(self.parameters.is_constant, generator.data)):
            return None
        wires, words, into, back = generator.wires, generator.pauli_rep, [], []
        if words is None or not all(a.commutes_with(b) for a, b in combinations(words, 2)):
            if len(wires) > _MOST_DIAGONALISED_WIRES:
                return None
            values, vectors = np.linalg.eigh(qml.math.toarray(qml.matrix(generator)))
            words = qml.pauli_decompose(np.diag(values), wire_order=wires, pauli=True)
            into = [qml.QubitUnitary(vectors.conj().T, wires)]
            back = [qml.QubitUnitary(vectors, wires)]
        rotations = [
            qml.PauliRot(-2 * complex(scale).real * angle, "".join(word.values()), list(word))
            if word
            else qml.GlobalPhase(-complex(scale).real * angle)
            for word, scale in words.items()
        ]
        return [*into, *rotations, *back]

    def unitary(self, op: Any, adjoint: bool) -> None:
        matrix = op.data[0].toarray() if hasattr(op.data[0], "toarray") else op.data[0]
        matrix = np.asarray(qml.math.toarray(matrix), np.complex128)
        numbers = self.number(op.wires)
        self.touched.update(numbers)
        entries = (matrix.conj().T if adjoint else matrix).tobytes()
        self.instructions.append(("unitary", numbers, entries))

    def can_start(self, op: Any) -> bool:
        return not self.has_amplitudes and self.touched.isdisjoint(self.number(op.wires))

    def start(self, op: Any) -> None:
        settings, norm = op.hyperparameters, _quantum.ANY_NORM
        if settings["normalize"] or settings["pad_with"] is not None:
            norm = _quantum.NORMALIZE
        elif settings["validate_norm"]:
            norm = _quantum.CHECK_NORM
        value = op.data[0].toarray().reshape(-1) if op.is_sparse else op.data[0]
        first, is_complex = self.parameters.amplitudes(value)
        numbers = self.number(op.wires)
        self.has_amplitudes = True
        self.touched.update(numbers)
        self.instructions.append(
            ("amplitudes", numbers, first, 2 ** len(numbers), is_complex, norm, 0.0)
        )

    def pauli_terms(self, observable: Any) -> tuple[tuple[float, _quantum.Word], ...] | None:
        if observable is None or not all(map(self.parameters.is_constant, observable.data)):
            return None
        if not observable.pauli_rep or observable.batch_size is not None:
            return None
        terms = []
        for word, value in observable.pauli_rep.items():
            if complex(value).imag != 0:
                return None
            letters = tuple(zip(self.number(word), word.values(), strict=True))
            terms.append((complex(value).real, letters))
        return tuple(terms)

    def measurement(self, measurement: Any, order: Sequence[Hashable]) -> Reading:
        kind, start = type(measurement), self.columns
        if kind is ProbabilityMP and measurement.obs is None and measurement.mv is None:
            wires = self.number(measurement.wires or order)
            self.instructions.append(("probabilities", wires))
            self.columns += 2 ** len(wires)
            return Reading(start, self.columns)
        terms = self.pauli_terms(measurement.obs) if kind in (ExpectationMP, VarianceMP) else None
        if terms and (kind is ExpectationMP or len(terms) <= _MOST_VARIANCE_TERMS):
            self.instructions.append(("observable", terms, kind is VarianceMP))
            self.columns += 1
            return Reading(start)
        return self.on_state(measurement)

    def on_state(self, measurement: Any) -> Reading:
        return Reading(on_state=measurement.map_wires(self.numbers))


def lower(tape: Any, device_wires: Any, parameters: Parameters) -> Program:
    """With shots, every measurement is left to be taken on the state."""
    order = wire_order(tape, device_wires)
    lowering = _Lowering(order, parameters)
    with recording_lock, qml.QueuingManager.stop_recording():
        for op in tape.operations:
            lowering.operation(op)
        read: Callable[[Any], Reading] = functools.partial(lowering.measurement, order=order)
        readings = tuple(map(lowering.on_state if tape.shots else read, tape.measurements))
    needs_state = any(reading.on_state is not None for reading in readings) or not readings
    instructions = (*lowering.instructions, *[("state",)] * needs_state)
    plan = _compile(len(lowering.numbers), instructions)
    return Program(plan, readings, len(order), lowering.columns if needs_state else None)
