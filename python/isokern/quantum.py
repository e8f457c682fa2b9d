"""Quantum circuits on NumPy arrays: batched, with gradients. See docs/quantum.md."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _native, _quantum
from ._quantum import CONSTANT, INPUT, WEIGHT, Builder, Plan
from ._random import as_int, integer
from ._tensors import real_array
from .errors import InputError

__all__ = ["Angle", "Circuit", "Input", "Weight", "sample"]

Wires = int | Iterable[int]
Observable = str | Mapping[str, float]


@dataclass(frozen=True)
class Angle:
    """A multiple of an input or a weight: `math.pi * Input(0)`, `-Weight(3) / 2`."""

    source: int
    index: int
    scale: float = 1.0
    __array_ufunc__ = None  # so that a NumPy number on the left defers to __rmul__

    def __mul__(self, factor: float) -> Angle:
        return replace(self, scale=self.scale * float(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Angle:
        return replace(self, scale=self.scale / float(divisor))

    def __neg__(self) -> Angle:
        return self * -1


def _index(name: str, value: Any) -> int:
    index = as_int(name, value)
    if not 0 <= index <= 2**30:
        raise InputError(f"{name} {index} is out of range")
    return index


def Input(index: int) -> Angle:
    """Feature `index` of each row."""
    return Angle(INPUT, _index("input", index))


def Weight(index: int) -> Angle:
    """Element `index` of the weights, which all rows share."""
    return Angle(WEIGHT, _index("weight", index))


def _raw_angle(gate: str, angle: Any) -> _quantum.RawAngle:
    if isinstance(angle, Angle):
        return angle.source, angle.index, angle.scale
    value = real_array(f"an angle of {gate}", angle)
    if value.ndim:
        raise InputError(f"an angle of {gate} must be a number, an Input or a Weight")
    return CONSTANT, 0, float(value)


def _word(text: Any) -> _quantum.Word:
    if not isinstance(text, str) or not re.fullmatch(r"(\s*[IXYZ]\d{1,9})*\s*", text):
        raise InputError(f"{text!r} is not a Pauli word such as 'Z0' or 'X0 Y2'")
    return tuple((int(wire), letter) for letter, wire in re.findall(r"([IXYZ])(\d+)", text))


def _gate_method(name: str) -> Callable[..., Circuit]:
    def add(self: Circuit, *arguments: Any, wires: Any = None, adjoint: bool = False) -> Circuit:
        if wires is None and not arguments:
            raise InputError(f"{name} needs its wires")
        if wires is None:
            wires, arguments = arguments[-1], arguments[:-1]
        return self.gate(name, wires, *arguments, adjoint=adjoint)

    add.__name__, add.__doc__ = name, f"Append {name}: its angles, then its wires, as in PennyLane."
    return add


class Circuit:
    """Gates, then measurements, on wires 0 to `n_qubits` - 1. The methods that build it chain.

    `n_inputs` and `n_weights` are one more than the highest index read so far.
    """

    def __init__(self, n_qubits: int) -> None:
        self.n_qubits = as_int("n_qubits", n_qubits)
        self.n_inputs = self.n_weights = 0
        self.returns_state = False
        self._builder = Builder(self.n_qubits)
        self._is_measured = False
        self._plan: Plan | None = None

    @classmethod
    def from_qasm(cls, text: str | bytes) -> Circuit:
        """The gates of an OpenQASM program, with no measurement. Wire i is its i-th qubit."""
        if not isinstance(text, str | bytes):
            raise InputError(f"from_qasm takes the program's text, not a {type(text).__name__}")
        circuit = cls(1)._add(
            "qasm", text.encode(errors="replace") if isinstance(text, str) else text
        )
        circuit.n_qubits = circuit._builder.qubits
        return circuit

    def __repr__(self) -> str:
        return f"Circuit({self.n_qubits} qubits, {self.n_inputs} inputs, {self.n_weights} weights)"

    def _wires(self, wires: Wires | None) -> tuple[int, ...]:
        if wires is None:
            return tuple(range(self.n_qubits))
        listed = wires if isinstance(wires, Iterable) else [wires]
        return tuple(as_int("a wire", wire) for wire in listed)

    def _add(self, *instruction: Any) -> Circuit:
        self._builder.add(*instruction)
        self._plan = None
        return self

    # ---- Gates ----

    def gate(self, name: str, wires: Wires, *angles: Any, adjoint: bool = False) -> Circuit:
        """Append a gate by its PennyLane name. An angle is a number, an Input or a Weight."""
        raw = tuple(_raw_angle(name, angle) for angle in angles)
        self._add("gate", str(name), self._wires(wires), raw, bool(adjoint))
        for source, index, _ in raw:
            self.n_inputs = max(self.n_inputs, index + 1 if source == INPUT else 0)
            self.n_weights = max(self.n_weights, index + 1 if source == WEIGHT else 0)
        return self

    Hadamard, PauliX, PauliY, PauliZ = map(_gate_method, ("Hadamard", "PauliX", "PauliY", "PauliZ"))
    S, T, SX, RX, RY, RZ = map(_gate_method, ("S", "T", "SX", "RX", "RY", "RZ"))
    PhaseShift, Rot, U3, MultiRZ = map(_gate_method, ("PhaseShift", "Rot", "U3", "MultiRZ"))
    CNOT, CY, CZ, SWAP = map(_gate_method, ("CNOT", "CY", "CZ", "SWAP"))
    Toffoli, CSWAP, CRX, CRY, CRZ = map(_gate_method, ("Toffoli", "CSWAP", "CRX", "CRY", "CRZ"))
    IsingXX, IsingYY, IsingZZ = map(_gate_method, ("IsingXX", "IsingYY", "IsingZZ"))
    ControlledPhaseShift = _gate_method("ControlledPhaseShift")

    def unitary(self, matrix: Any, wires: Wires, adjoint: bool = False) -> Circuit:
        """Append a constant unitary on one or two wires."""
        array = np.asarray(matrix, np.complex128)
        if array.ndim != 2 or array.shape[0] != array.shape[1]:
            raise InputError(f"a unitary must be a square matrix, not {list(array.shape)}")
        entries = (array.conj().T if adjoint else array).tobytes()
        return self._add("unitary", self._wires(wires), entries)

    # ---- Channels: a strength from 0 to 1, given as an angle is, and then the wire ----

    BitFlip, PhaseFlip, DepolarizingChannel, AmplitudeDamping, PhaseDamping = map(
        _gate_method, _quantum.CHANNELS
    )

    def kraus(self, matrices: Any, wires: Wires) -> Circuit:
        """Append the channel of constant Kraus operators on one or two wires."""
        try:
            array = np.asarray(matrices, np.complex128)
        except (TypeError, ValueError):
            raise InputError("Kraus operators must be matrices of numbers, of one size") from None
        if array.ndim != 3 or array.shape[1] != array.shape[2]:
            raise InputError(f"Kraus operators must be square matrices, not {list(array.shape)}")
        return self._add("kraus", self._wires(wires), array.tobytes(), len(array))

    # ---- Templates. Embeddings read from `first_input` on; layers take new weights. ----

    def angle_embedding(
        self, wires: Wires | None = None, rotation: str = "X", first_input: int = 0
    ) -> Circuit:
        if rotation not in ("X", "Y", "Z"):
            raise InputError(f"rotation must be 'X', 'Y' or 'Z', not {rotation!r}")
        for i, wire in enumerate(self._existing(wires)):
            self.gate(f"R{rotation}", wire, Input(first_input + i))
        return self

    def basis_embedding(self, wires: Wires | None = None, first_input: int = 0) -> Circuit:
        """Flip each wire whose input is 1. Any value but 0 and 1 is an error."""
        for i, wire in enumerate(self._existing(wires)):
            self.gate("BasisBit", wire, Input(first_input + i))
        return self

    def amplitude_embedding(
        self,
        wires: Wires | None = None,
        normalize: bool = False,
        features: int | None = None,
        pad_with: float | None = None,
        first_input: int = 0,
    ) -> Circuit:
        """Start the wires in the state that `features` inputs give: by default, 2^wires of them.

        Fewer need `pad_with`, which implies `normalize`.
        """
        wires = self._existing(wires)
        count = 2 ** len(wires) if features is None else _index("features", features)
        if count < 2 ** len(wires) and pad_with is None:
            raise InputError(f"{count} features on {len(wires)} wires need pad_with")
        norm = _quantum.NORMALIZE if normalize or pad_with is not None else _quantum.CHECK_NORM
        first = _index("first_input", first_input)
        self._add("amplitudes", wires, first, count, False, norm, float(pad_with or 0))
        self.n_inputs = max(self.n_inputs, first + count)
        return self

    def basic_entangler_layers(
        self, layers: int, wires: Wires | None = None, rotation: str = "RX"
    ) -> Circuit:
        """Takes weights of shape [layers, wires], flattened."""
        wires = self._existing(wires)
        for _ in range(_index("layers", layers)):
            for wire in wires:
                self.gate(rotation, wire, self.new_weight())
            for i in range(len(wires) if len(wires) > 2 else len(wires) - 1):
                self.gate("CNOT", (wires[i], wires[(i + 1) % len(wires)]))
        return self

    def strongly_entangling_layers(
        self,
        layers: int,
        wires: Wires | None = None,
        ranges: Sequence[int] | None = None,
        imprimitive: str = "CNOT",
    ) -> Circuit:
        """Takes weights of shape [layers, wires, 3], flattened."""
        wires, layers = self._existing(wires), _index("layers", layers)
        count = len(wires)
        if ranges is None:
            ranges = [layer % max(count - 1, 1) + 1 for layer in range(layers)]
        elif len(ranges) != layers or (count > 1 and any(r % count == 0 for r in ranges)):
            raise InputError(f"ranges must be {layers} numbers, none a multiple of {count}")
        for reach in ranges:
            for wire in wires:
                self.gate("Rot", wire, *[self.new_weight(k) for k in range(3)])
            for i in range(count if count > 1 else 0):
                self.gate(imprimitive, (wires[i], wires[(i + reach) % count]))
        return self

    def new_weight(self, skip: int = 0) -> Angle:
        """The first weight that no gate reads yet, or the one `skip` places after it."""
        return Weight(self.n_weights + skip)

    def _existing(self, wires: Wires | None) -> tuple[int, ...]:
        """Checked first, so that a template with a bad wire adds no gate."""
        listed = self._wires(wires)
        for wire in listed:
            if not 0 <= wire < self.n_qubits or listed.count(wire) > 1:
                raise InputError(f"wire {wire} is repeated or not among 0 to {self.n_qubits - 1}")
        return listed

    # ---- Measurements. Each appends columns to the result. ----

    def _measure(self, *instruction: Any) -> Circuit:
        is_state = instruction == ("state",)
        if self.returns_state or (is_state and self._is_measured):
            raise InputError("the state is complex, so it must be a circuit's only measurement")
        self._add(*instruction)
        self._is_measured, self.returns_state = True, is_state
        return self

    def _observe(self, observables: Sequence[Observable], is_variance: bool) -> Circuit:
        for observable in observables:
            words = observable if isinstance(observable, Mapping) else {observable: 1.0}
            terms = tuple((float(value), _word(word)) for word, value in words.items())
            self._measure("observable", terms, is_variance)
        return self

    def expval(self, *observables: Observable) -> Circuit:
        """A column for each observable: a Pauli word, "X0 Z2", or a sum, {"Z0": 0.5, "X1": 2}."""
        return self._observe(observables, False)

    def var(self, *observables: Observable) -> Circuit:
        return self._observe(observables, True)

    def probs(self, wires: Wires | None = None) -> Circuit:
        """2^wires columns. The first wire is the most significant bit."""
        return self._measure("probabilities", self._wires(wires))

    def state(self) -> Circuit:
        """The amplitudes or, if the circuit has a channel, the density matrix."""
        return self._measure("state")

    # ---- Running ----

    @property
    def plan(self) -> Plan:
        """The circuit so far, compiled."""
        if self._plan is None:
            self._plan = Plan(self._builder)
        return self._plan

    def _operands(self, inputs: Any, weights: Any) -> tuple[np.ndarray, np.ndarray, Sequence[int]]:
        rows = real_array("inputs", () if inputs is None else inputs)
        shared = real_array("weights", () if weights is None else weights)
        _quantum.check_width(rows.shape, self.n_inputs)
        if shared.size != self.n_weights:
            raise InputError(f"there are {shared.size} weights; the circuit takes {self.n_weights}")
        dtype = shared.dtype if inputs is None else rows.dtype
        batch = rows.shape[:-1]
        rows = rows.reshape(math.prod(batch), self.n_inputs).astype(dtype, copy=False)
        return rows, shared.reshape(-1).astype(dtype, copy=False), batch

    def _results(self, out: np.ndarray, batch: Sequence[int]) -> np.ndarray:
        out = out.view(np.result_type(out, np.complex64)) if self.returns_state else out
        return out.reshape(*batch, *self.result_shape)

    @property
    def result_shape(self) -> tuple[int, ...]:
        """Of one row."""
        if not self.returns_state:
            return (self.plan.outputs,)
        return (1 << self.n_qubits,) * (2 if self.plan.is_noisy else 1)

    def run(self, inputs: Any = None, weights: Any = None) -> np.ndarray:
        """The measurements, [..., columns], for inputs[..., n_inputs], in the inputs' precision."""
        rows, shared, batch = self._operands(inputs, weights)
        return self._results(self.plan.forward(rows, shared), batch)

    __call__ = run

    def gradients(self, inputs: Any, weights: Any, grad: Any) -> tuple[np.ndarray, np.ndarray]:
        """The gradients of sum(grad * run(inputs, weights)), for the inputs and the weights.

        For the state, `grad` is complex, and the sum is of Re(conj(grad) * state).
        """
        rows, shared, batch = self._operands(inputs, weights)
        columns = self.plan.outputs
        if self.returns_state:
            given = np.asarray(grad, np.result_type(rows, np.complex64))
        else:
            given = real_array("grad", grad).astype(rows.dtype, copy=False)
        shape = (*batch, *self.result_shape)
        try:
            given = np.ascontiguousarray(np.broadcast_to(given, shape))
        except ValueError:
            raise InputError(f"grad has shape {list(given.shape)}, not {list(shape)}") from None
        by_row, by_weight = self.plan.backward(
            rows, shared, given.view(rows.dtype).reshape(len(rows), columns)
        )
        weights_shape = (0,) if weights is None else np.shape(weights)
        return by_row.reshape(*batch, self.n_inputs), by_weight.reshape(weights_shape)

    def derivative(self, inputs: Any, weights: Any, *directions: tuple[Any, Any]) -> np.ndarray:
        """`run`, differentiated along each direction in turn.

        A direction is a pair, for the inputs and the weights. Each has their shape, or is None.
        """
        rows, shared, batch = self._operands(inputs, weights)
        flat = []
        for pair in directions:
            for given, like, of in zip(pair, (rows, shared), (inputs, weights), strict=True):
                array = None if given is None else real_array("a direction", given)
                if array is not None and array.shape != np.shape(of):
                    shapes = f"{list(array.shape)}, not {list(np.shape(of))}"
                    raise InputError(f"a direction has shape {shapes}")
                flat.append(None if array is None else array.astype(like.dtype).reshape(like.shape))
        return self._results(self.plan.forward(rows, shared, *flat), batch)

    def metric_tensor(self, inputs: Any = None, weights: Any = None) -> np.ndarray:
        """The Fubini-Study metric of the gates' final state, [..., n_weights, n_weights]."""
        rows, shared, batch = self._operands(inputs, weights)
        plan = _quantum.with_measurement(self._builder, "state")
        metric: np.ndarray = _quantum.metric_tensor(plan, rows, shared, Plan.forward, np)
        return metric.reshape(*batch, len(shared), len(shared))

    def sample(
        self, shots: int, inputs: Any = None, weights: Any = None, seed: int = 0, stream: int = 0
    ) -> np.ndarray:
        """Bits of shape [..., shots, n_qubits], from the gates' final state."""
        plan = _quantum.with_measurement(self._builder, "probabilities", self._wires(None))
        rows, shared, batch = self._operands(inputs, weights)
        probabilities = plan.forward(rows, shared).reshape(*batch, plan.outputs)
        outcomes = sample(probabilities, shots, seed, stream)
        bits: np.ndarray = outcomes[..., None] >> np.arange(self.n_qubits)[::-1] & 1
        return bits


def sample(probabilities: Any, shots: int, seed: int = 0, stream: int = 0) -> np.ndarray:
    """Outcome numbers, [..., shots], drawn from probabilities[..., outcomes]."""
    array, shots = real_array("probabilities", probabilities), integer("shots", shots)
    key = integer("seed", seed), integer("stream", stream)
    if array.ndim == 0:
        raise InputError("probabilities has shape [], but must be [..., outcomes]")
    rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    outcomes = np.empty((len(rows), shots), np.int64)
    _native.quantum_sample(rows, *key, outcomes)
    return outcomes.reshape(*array.shape[:-1], shots)
