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
from ._decompositions import decompose, is_constant
from ._program import GATES, TEMPLATES, Block, Program, Step, compile_steps, recording_lock

_IDLE = (qml.Identity, qml.Barrier, qml.WireCut, qml.Snapshot)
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


class _Gates:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.steps: list[Step] = []

    def add(self, op: Any, adjoint: bool = False) -> None:
        wires, parameters = op.wires.labels, self.parameters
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
        else:
            with recording_lock, qml.QueuingManager.stop_recording():
                parts = decompose(op)
            for part in reversed(parts) if adjoint else parts:
                self.add(part, adjoint)

    def can_start(self, wires: Sequence[Hashable]) -> bool:
        own = set(wires)
        return all(step[0] != "amplitudes" and own.isdisjoint(step[1]) for step in self.steps)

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


def _measurement_step(measurement: Any, is_sampled: bool) -> Step:
    kind, wires = type(measurement), measurement.wires.labels
    if is_sampled:
        return "on_state", wires
    if kind is ProbabilityMP and measurement.obs is None and measurement.mv is None:
        return "probabilities", wires
    terms = _pauli_terms(measurement.obs) if kind in (ExpectationMP, VarianceMP) else None
    if terms and (kind is ExpectationMP or len(terms) <= _MOST_VARIANCE_TERMS):
        return "observable", wires, terms, kind is VarianceMP
    return "on_state", wires


def lower(tape: Any, device_wires: Any, parameters: Parameters) -> Program:
    """With shots, every measurement is left to be taken on the state."""
    gates, is_sampled = _Gates(parameters), bool(tape.shots)
    for op in tape.operations:
        gates.add(op)
    return compile_steps(
        tuple(gates.steps),
        tuple([_measurement_step(one, is_sampled) for one in tape.measurements]),
        tuple([op.wires.labels for op in tape.operations]),
        None if device_wires is None else device_wires.labels,
    )
