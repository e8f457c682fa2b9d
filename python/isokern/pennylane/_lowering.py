"""From PennyLane's operations and measurements to a program.

Each call lists them as plain, hashable steps in which an angle is only a place among the plan's
inputs or weights. Equal steps share one compiled program.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, ProbabilityMP, VarianceMP

from .. import _quantum
from .._quantum import RawAngle
from ..errors import InputError
from ._decompositions import decompose, is_constant
from ._program import GATES, TEMPLATES, Block, Labels, Program, Step, compile_steps, recording_lock

_IDLE = (qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot)
NOISE = qml.operation.Channel, qml.QubitDensityMatrix
_STARTS = "amplitudes", "density_matrix"
_PAULIS = {qml.X: "X", qml.Y: "Y", qml.Z: "Z"}
_MOST_VARIANCE_TERMS = 256  # past this, PennyLane's measurement of the state costs less

Terms = tuple[tuple[float, tuple[tuple[Hashable, str], ...]], ...]


class Parameters(Protocol):
    """Gives the operations' data their places among a plan's inputs and weights."""

    def angle(self, value: Any) -> RawAngle: ...

    def angles(self, value: Any, ndim: int) -> Block:
        """Of an array that has `ndim` axes after any batch axis."""

    def amplitudes(self, value: Any) -> tuple[int, bool]:
        """The index of the first amplitude among the inputs, and whether they are complex."""


def _is_index_template(op: Any) -> bool:
    """Whether it only passes its angles to known gates: a template may take any function."""
    settings = op.hyperparameters.values()
    return type(op) in TEMPLATES and all(one in GATES for one in settings if callable(one))


class Gates:
    """The steps of a tape's operations. Channels need a device that `is_mixed`."""

    def __init__(self, tape: Any, parameters: Parameters, is_mixed: bool) -> None:
        self.parameters, self.is_mixed = parameters, is_mixed
        self.steps: list[Step] = []
        self.acted_on = tuple([op.wires.labels for op in tape.operations])
        for op in tape.operations:
            self.add(op)

    def compile(self, measurements: Sequence[Step], device_wires: Labels | None) -> Program:
        steps = tuple(self.steps), tuple(measurements)
        return compile_steps(*steps, self.acted_on, device_wires, self.is_mixed)

    def add(self, op: Any, adjoint: bool = False) -> None:
        wires, parameters = op.wires.labels, self.parameters
        if not self.is_mixed and isinstance(op, NOISE):
            raise InputError(f"{op.name} needs a device of mixed states, such as isokern.mixed")
        if (name := GATES.get(type(op))) is not None:
            angles = tuple([parameters.angle(value) for value in op.data])
            self.steps.append(("gate", wires, name, angles, adjoint))
        elif _is_index_template(op):
            blocks = tuple(map(parameters.angles, op.data, TEMPLATES[type(op)]))
            settings = tuple(op.hyperparameters.items())
            self.steps.append(("template", wires, type(op), blocks, settings, adjoint))
        elif isinstance(op, _IDLE):
            pass
        elif isinstance(op, qml.ops.Adjoint):
            self.add(op.base, not adjoint)
        elif isinstance(op, qml.BasisState):
            self.steps.append(("basis", wires, parameters.angles(op.data[0], 1), adjoint))
        elif isinstance(op, qml.StatePrep) and not adjoint and self.can_start(wires):
            self.start(op)
        elif isinstance(op, qml.QubitUnitary) and len(wires) <= 2 and _is_fixed(op):
            matrix = op.data[0].toarray() if hasattr(op.data[0], "toarray") else op.data[0]
            matrix = np.asarray(qml.math.toarray(matrix), np.complex128)
            self.steps.append(
                ("unitary", wires, (matrix.conj().T if adjoint else matrix).tobytes())
            )
        elif isinstance(op, qml.QubitDensityMatrix) and not adjoint and self.can_start(wires):
            entries = qml.math.reshape(op.data[0] + 0j, (*qml.math.shape(op.data[0])[:-2], -1))
            if qml.math.shape(entries)[-1] != 4 ** len(wires):
                raise InputError(f"the density matrix does not fit {len(wires)} wires")
            self.steps.append(("density_matrix", wires, parameters.amplitudes(entries)[0]))
        elif isinstance(op, qml.operation.Channel) and not isinstance(op, qml.PauliError):
            self.add_kraus(op, adjoint)
        else:
            with recording_lock, qml.QueuingManager.stop_recording():
                parts = decompose(op)
            for part in reversed(parts) if adjoint else parts:
                self.add(part, adjoint)

    def add_kraus(self, op: Any, adjoint: bool) -> None:
        if adjoint or len(op.wires) > 2:
            raise InputError(f"{op.name} takes no adjoint, and at most two wires")
        matrices, wires = op.kraus_matrices(), op.wires.labels
        if _is_fixed(op):
            array = np.array([qml.math.toarray(one) for one in matrices], np.complex128)
            self.steps.append(("kraus", wires, array.tobytes(), len(array)))
            return
        entries = qml.math.stack([qml.math.cast(one, "complex128") for one in matrices])
        parts = qml.math.stack([qml.math.real(entries), qml.math.imag(entries)], axis=-1)
        numbers = self.parameters.angles(qml.math.reshape(parts, (-1,)), 1)
        self.steps.append(("varying_kraus", wires, numbers, len(matrices)))

    def can_start(self, wires: Sequence[Hashable]) -> bool:
        own = set(wires)
        return all(step[0] not in _STARTS and own.isdisjoint(step[1]) for step in self.steps)

    def start(self, op: Any) -> None:
        settings, norm = op.hyperparameters, _quantum.ANY_NORM
        if settings["normalize"] or settings["pad_with"] is not None:
            norm = _quantum.NORMALIZE
        elif settings["validate_norm"]:
            norm = _quantum.CHECK_NORM
        value = op.data[0].toarray().reshape(-1) if op.is_sparse else op.data[0]
        self.steps.append(("amplitudes", op.wires.labels, *self.parameters.amplitudes(value), norm))


def _is_fixed(op: Any) -> bool:
    return all(map(is_constant, op.data)) and op.batch_size is None


def _pauli_terms(observable: Any) -> Terms | None:
    if (letter := _PAULIS.get(type(observable))) is not None:
        return ((1.0, ((observable.wires.labels[0], letter),)),)
    if observable is None or not _is_fixed(observable) or not observable.pauli_rep:
        return None
    terms = [(complex(value), tuple(word.items())) for word, value in observable.pauli_rep.items()]
    if any(value.imag for value, _ in terms):
        return None
    return tuple((value.real, word) for value, word in terms)


def _measurement_step(measurement: Any, has_shots: bool) -> Step:
    kind, wires = type(measurement), measurement.wires.labels
    if has_shots:
        return "on_state", wires
    if kind is ProbabilityMP and measurement.obs is None and measurement.mv is None:
        return "probabilities", wires
    terms = _pauli_terms(measurement.obs) if kind in (ExpectationMP, VarianceMP) else None
    if terms and (kind is ExpectationMP or len(terms) <= _MOST_VARIANCE_TERMS):
        return "observable", wires, terms, kind is VarianceMP
    return "on_state", wires


def labels_of(device: Any) -> Labels | None:
    return None if device.wires is None else device.wires.labels


def is_mixed(device: Any) -> bool:
    return device.name in ("default.mixed", "isokern.mixed")


def lower(tape: Any, device: Any, parameters: Parameters) -> Program:
    """With shots, every measurement is left to be taken on the state."""
    gates = Gates(tape, parameters, is_mixed(device))
    steps = [_measurement_step(one, bool(tape.shots)) for one in tape.measurements]
    return gates.compile(steps, labels_of(device))
