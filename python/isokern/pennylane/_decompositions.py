"""Operations that a plan has no gate for, as simpler ones whose angles stay differentiable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pennylane as qml
from autograd.extend import Box
from autograd.tracer import getval

from .._tensors import is_torch
from ..errors import InputError

_MOST_DIAGONALISED_WIRES = 5


def is_constant(value: Any) -> bool:
    """Whether the value may be compiled into a plan, which no gradient reaches."""
    if not is_torch(value):
        return not isinstance(value, Box)
    from .._torch_private import is_transform_wrapper  # the device also works without torch

    return not (value.requires_grad or is_transform_wrapper(value))


def real_angle(value: Any) -> Any:
    """Some decompositions give real angles in a complex type, and those may pass."""
    if "complex" not in str(getattr(value, "dtype", type(value))):
        return value
    stray = qml.math.abs(qml.math.imag(getval(value)))
    if qml.math.any(stray > 1e-6 * (1 + qml.math.abs(getval(value)))):
        raise InputError("an angle is complex, so its gate is not unitary")
    return qml.math.real(value)


def decompose(op: Any) -> Sequence[Any]:
    """Call it while PennyLane is not recording."""
    # A layer leaves these two unchecked and unscaled, for the kernels.
    if isinstance(op, qml.BasisState):
        return list(qml.BasisState(op.data[0], op.wires).decomposition())
    if isinstance(op, qml.StatePrep):
        return list(qml.StatePrep(op.data[0], op.wires, **op.hyperparameters).decomposition())

    if isinstance(op, qml.PauliError):
        return _pauli_error(op)
    if isinstance(op, qml.QubitDensityMatrix):
        raise InputError(f"{op.name} must come once, before any gate on its wires")

    is_trained = not all(map(is_constant, op.data))
    if is_trained and isinstance(op, qml.QubitUnitary) and len(op.wires) > 1:
        raise InputError(f"a {op.name} on several wires must be constant, not trained")
    if isinstance(op, qml.ops.Exp):
        return _exponential(op)
    varies = is_trained or any(map(is_torch, op.data))
    if varies and isinstance(op, qml.ops.Controlled):
        return _controlled(op.base, op.control_wires, op.control_values)
    # PCPhase's own decomposition branches on its angle's value.
    lacks_one = isinstance(op, qml.PCPhase) or not op.has_decomposition
    if varies and lacks_one and op.has_generator:
        parts = _rotations(op.data[0], op.generator())
        if parts is not None:
            return parts
    if op.has_decomposition:
        return list(op.decomposition())
    if op.has_matrix and not isinstance(op, qml.QubitUnitary | qml.Projector):
        return [qml.QubitUnitary(op.matrix(), op.wires)]
    raise InputError(f"the operation {op.name} is not supported: it has no unitary form")


def into_z_basis(word: Mapping[Any, str]) -> list[Any]:
    """Gates that turn each wire's Pauli letter into Z."""
    return [
        qml.Hadamard(wire) if letter == "X" else qml.SX(wire)
        for wire, letter in word.items()
        if letter in "XY"
    ]


def _pauli_error(op: Any) -> Sequence[Any]:
    """A phase flip, in a basis where the word is Z on its last wire."""
    letters = zip(op.wires, op.hyperparameters["operators"], strict=True)
    word = {wire: letter for wire, letter in letters if letter != "I"}
    if not word:
        return []
    *others, last = word
    into = [*into_z_basis(word), *(qml.CNOT([wire, last]) for wire in others)]
    return [*into, qml.PhaseFlip(op.data[-1], last), *map(qml.adjoint, reversed(into))]


def _controlled(base: Any, controls: Any, values: Any) -> Sequence[Any]:
    """PennyLane decomposes it from the gate's matrix, which would fix the angle's value."""
    if type(base) is qml.GlobalPhase:
        shift = qml.PhaseShift(-base.data[0], controls[-1])
        shift = qml.ctrl(shift, controls[:-1], values[:-1]) if len(controls) > 1 else shift
        flips = [] if values[-1] else [qml.X(controls[-1])]
        return [*flips, shift, *flips]
    if type(base) not in (qml.RX, qml.RY, qml.RZ):
        return [qml.ctrl(part, controls, values) for part in decompose(base)]
    half, wire = base.data[0] / 2, base.wires[0]
    reverse = qml.ctrl((qml.Z if type(base) is qml.RX else qml.X)(wire), controls, values)
    return [type(base)(half, wire), reverse, qml.adjoint(type(base)(half, wire)), reverse]


def _exponential(op: Any) -> Sequence[Any]:
    """`qml.exp` and `qml.evolve`. The factor i may stand in the coefficient or in the base."""
    angle, base = -1j * op.coeff, op.base
    while isinstance(base, qml.ops.SProd):
        angle, base = angle * base.scalar, base.base
    parts = _rotations(angle, base)
    return [qml.QubitUnitary(op.matrix(), op.wires)] if parts is None else parts


def _rotations(angle: Any, generator: Any) -> Sequence[Any] | None:
    """exp(i angle generator): directly if its words commute, or else in its eigenbasis."""
    wires, words, into, back = generator.wires, generator.pauli_rep, [], []
    if words is None or not all(a.commutes_with(b) for a, b in combinations(words, 2)):
        if len(wires) > _MOST_DIAGONALISED_WIRES or not all(map(is_constant, generator.data)):
            return None
        matrix = np.asarray(qml.math.toarray(qml.matrix(generator)))
        if not np.allclose(matrix, matrix.conj().T):
            angle, matrix = 1j * angle, -1j * matrix
        if not np.allclose(matrix, matrix.conj().T):
            return None
        values, vectors = np.linalg.eigh(matrix)
        words = qml.pauli_decompose(np.diag(values), wire_order=wires, pauli=True)
        into = [qml.QubitUnitary(vectors.conj().T, wires)]
        back = [qml.QubitUnitary(vectors, wires)]
    rotations = []
    for word, scale in words.items():
        turn = real_angle(angle * (complex(scale) if isinstance(scale, np.ndarray) else scale))
        rotations.append(
            qml.PauliRot(-2 * turn, "".join(word.values()), list(word))
            if word
            else qml.GlobalPhase(-turn)
        )
    return [*into, *rotations, *back]
