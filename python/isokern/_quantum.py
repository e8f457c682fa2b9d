"""Circuits and plans of quantum.h, which the NumPy, torch and PennyLane front ends share."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import _native
from .errors import InputError

CONSTANT, INPUT, WEIGHT = _native.QUANTUM_CONSTANT, _native.QUANTUM_INPUT, _native.QUANTUM_WEIGHT
NORMALIZE, CHECK_NORM = _native.QUANTUM_NORMALIZE, _native.QUANTUM_CHECK_NORM
ANY_NORM = _native.QUANTUM_ANY_NORM
MAX_ORDER = _native.QUANTUM_MAX_ORDER
MEASUREMENTS = "observable", "probabilities", "state"
CHANNELS = "BitFlip", "PhaseFlip", "DepolarizingChannel", "AmplitudeDamping", "PhaseDamping"
MANY_OUTPUTS = 2**26  # from this many, ask whether they fit before allocating them

# An instruction is the arguments of Builder.add, which hash and pickle.
Instruction = tuple[Any, ...]
RawAngle = tuple[int, int, float]  # source, index, value
Word = tuple[tuple[int, str], ...]  # wires with their Pauli letters


class Builder:
    """An ik_quantum_circuit, with the instructions that made it."""

    def __init__(self, qubits: int, instructions: Iterable[Instruction] = ()) -> None:
        self.qubits = qubits
        self.instructions: list[Instruction] = []
        if abs(qubits) >= 2**31:
            raise InputError(f"{qubits} qubits are too many for memory")
        self.handle = _native.quantum_create(qubits)
        for instruction in instructions:
            self.add(*instruction)

    def __reduce__(self) -> tuple[Any, ...]:
        return Builder, (self.qubits, self.instructions)

    def add(self, kind: str, *arguments: Any) -> None:
        """`kind` names a method here, or else a function of the extension."""
        if method := getattr(self, f"_{kind}", None):
            method(*arguments)
        else:
            getattr(_native, f"quantum_add_{kind}")(self.handle, *arguments)
        self.instructions.append((kind, *arguments))

    def _qasm(self, text: bytes) -> None:
        """Replaces the circuit, so it can only be the first instruction."""
        self.handle, self.qubits = _native.quantum_read_qasm(np.frombuffer(text, np.uint8))

    def _unitary(self, wires: Sequence[int], matrix: bytes) -> None:
        if len(matrix) != 16 * 4 ** len(wires):
            size = 2 ** len(wires)
            raise InputError(f"a unitary on {len(wires)} wires must have shape [{size}, {size}]")
        _native.quantum_add_unitary(self.handle, wires, np.frombuffer(matrix))

    def _kraus(self, wires: Sequence[int], matrices: bytes, count: int) -> None:
        if len(matrices) != 16 * 4 ** len(wires) * count:
            size = 2 ** len(wires)
            raise InputError(f"on {len(wires)} wires a Kraus operator has shape [{size}, {size}]")
        _native.quantum_add_kraus(self.handle, wires, np.frombuffer(matrices), count)

    def _amplitudes(self, wires: Sequence[int], *values: Any) -> None:
        names = "first_input", "count", "is_complex", "norm", "padding"
        _native.quantum_add_amplitudes(self.handle, wires, **dict(zip(names, values, strict=True)))

    def _observable(self, terms: Sequence[tuple[float, Word]], is_variance: bool) -> None:
        spelled = [(value, self._spell(word)) for value, word in terms]
        _native.quantum_add_observable(self.handle, spelled, is_variance)

    def _spell(self, word: Word) -> str:
        letters = ["I"] * self.qubits
        for wire, letter in word:
            if not 0 <= wire < self.qubits:
                raise InputError(
                    f"the observable names wire {wire}, but the circuit has wires 0 to "
                    f"{self.qubits - 1}"
                )
            if letters[wire] != "I":
                raise InputError(f"a Pauli word names wire {wire} twice")
            letters[wire] = letter
        return "".join(letters)


_numbers = itertools.count()
plans: weakref.WeakValueDictionary[int, Plan] = weakref.WeakValueDictionary()


class Plan:
    """An ik_quantum_plan. It is immutable, so copies share it. `number` finds it in `plans`."""

    def __init__(self, builder: Builder) -> None:
        self.handle, info = _native.quantum_compile(builder.handle)
        self.qubits: int = info["qubits"]
        self.outputs: int = info["outputs"]
        self.state_columns: int = info["state_columns"]
        self.is_noisy = self.state_columns == 0
        self.fused_gates: int = info["fused_gates"]
        self.checks_values = bool(info["checks_values"])
        self.instructions = tuple(builder.instructions)
        self.number = next(_numbers)
        plans[self.number] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_plan, (self.qubits, self.instructions)

    def __deepcopy__(self, _: Any) -> Plan:
        return self

    def workspace_bytes(self, inputs: Any, weights: Any, backward: bool = False) -> int:
        """Raises MemoryError, with the cause, if the states and the output do not fit."""
        return int(_native.quantum_workspace(self.handle, inputs, weights, self.outputs, backward))

    def check_row(self, row: int | None) -> None:
        """Raise for the bad row that a call reported, if there was one."""
        if row is None:
            return
        causes = set()
        for kind, *arguments in self.instructions:
            if kind == "gate" and arguments[0] == "BasisBit":
                causes.add("a basis state takes only 0 and 1")
            elif kind == "gate" and arguments[0] in CHANNELS and arguments[2][0][0] != CONSTANT:
                causes.add("a channel's strength must be from 0 to 1")
            elif kind == "varying_kraus":
                causes.add("Kraus operators must be trace preserving")
            elif kind == "amplitudes" and arguments[4] == NORMALIZE:
                causes.add("amplitudes must be finite and not all zero")
            elif kind == "amplitudes" and arguments[4] == CHECK_NORM:
                causes.add("amplitudes must have norm 1, unless normalize=True")
        raise InputError(f"inputs row {row} is not a valid state: {'; '.join(sorted(causes))}")

    def forward(self, inputs: np.ndarray, weights: np.ndarray, *directions: Any) -> np.ndarray:
        """Differentiated along the directions. Each is two arrays, like the first two."""
        if len(inputs) * self.outputs >= MANY_OUTPUTS:
            self.workspace_bytes(inputs, weights)
        out = np.empty((len(inputs), self.outputs), inputs.dtype)
        arrays = inputs, weights, within_order(directions), out
        self.check_row(_native.quantum_derivative(self.handle, *arrays, True))
        return out

    def backward(
        self, inputs: np.ndarray, weights: np.ndarray, grad: np.ndarray, *directions: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        gradients = np.empty(inputs.shape, inputs.dtype), np.empty(weights.shape, weights.dtype)
        arrays = inputs, weights, within_order(directions), grad, *gradients
        self.check_row(_native.quantum_derivative_backward(self.handle, *arrays, True))
        return gradients


def with_measurement(circuit: Builder | Plan, *measurement: Any) -> Plan:
    """The same gates, with this measurement alone."""
    gates = [one for one in circuit.instructions if one[0] not in MEASUREMENTS]
    return compile_plan(circuit.qubits, [*gates, measurement])


def within_order(directions: Sequence[Any]) -> Sequence[Any]:
    if len(directions) > 2 * MAX_ORDER:
        raise InputError(f"a circuit's derivative takes at most {MAX_ORDER} directions")
    return directions


def metric_tensor(plan: Plan, inputs: Any, weights: Any, forward: Any, arrays: Any) -> Any:
    """Re(<di|dj> - <di|psi><psi|dj>) for each row, from a plan of the state. `arrays` is NumPy or
    torch."""
    if plan.is_noisy:
        raise InputError("the metric tensor is that of a pure state, and this circuit has noise")
    state = forward(plan, inputs, weights)
    units = arrays.diag(arrays.ones_like(weights))
    slopes = [forward(plan, inputs, weights, None, unit) for unit in units]
    tangents = arrays.stack([state, *slopes], 1)[:, 1:]
    times_i = arrays.stack([-state[:, 1::2], state[:, ::2]], 2).reshape(state.shape)
    overlaps = tangents @ arrays.stack([state, times_i], 2)
    return tangents @ tangents.swapaxes(1, 2) - overlaps @ overlaps.swapaxes(1, 2)


def compile_plan(qubits: int, instructions: Iterable[Instruction]) -> Plan:
    return Plan(Builder(qubits, instructions))


def check_width(shape: Sequence[int], width: int) -> None:
    if len(shape) == 0 or shape[-1] != width:
        raise InputError(
            f"inputs has shape {list(shape)}, but the circuit takes a width of {width}: "
            f"[..., {width}]"
        )
