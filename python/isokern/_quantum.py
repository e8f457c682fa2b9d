"""The C functions of quantum.h, and what the NumPy, torch and PennyLane front ends share."""

from __future__ import annotations

import ctypes
import itertools
import struct
import weakref
from collections.abc import Iterable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from ._native import NO_BAD_INDEX, Sized, check, declare
from ._tensors import EXEC, TENSOR, pack_exec, pack_matrix, pack_numpy
from .errors import InputError

CONSTANT, INPUT, WEIGHT = range(3)
NORMALIZE, CHECK_NORM, ANY_NORM = range(3)
MANY_OUTPUTS = 2**26

# An instruction is a method of Builder and its arguments, which hash and pickle.
Instruction = tuple[Any, ...]
RawAngle = tuple[int, int, float]  # source, index, value
Word = tuple[tuple[int, str], ...]  # wires with their Pauli letters


class _Term(ctypes.Structure):
    _fields_ = (("coefficient", c_double), ("word", c_char_p))


class _Amplitudes(Sized):
    _fields_ = (
        ("first_input", c_int64),
        ("count", c_int64),
        ("is_complex", c_int32),
        ("norm", c_int32),
        ("padding", c_double),
    )


class _Info(Sized):
    _fields_ = tuple(
        (name, c_int64)
        for name in (
            "qubits",
            "inputs",
            "weights",
            "outputs",
            "gates",
            "fused",
            "state_columns",
            "checks_values",
        )
    )


_WIRES = (c_char_p, c_int)
_ANGLE = struct.Struct("=iid")
_create = declare("ik_quantum_circuit_create", c_int, POINTER(c_void_p))
_destroy = declare("ik_quantum_circuit_destroy", c_void_p, result=None)
_add_gate = declare("ik_quantum_add_gate", c_void_p, c_char_p, *_WIRES, c_char_p, c_int, c_int)
_add_unitary = declare("ik_quantum_add_unitary", c_void_p, *_WIRES, c_char_p)
_add_amplitudes = declare("ik_quantum_add_amplitudes", c_void_p, *_WIRES, POINTER(_Amplitudes))
_add_expectation = declare("ik_quantum_add_expectation", c_void_p, POINTER(_Term), c_int64)
_add_variance = declare("ik_quantum_add_variance", c_void_p, POINTER(_Term), c_int64)
_add_probabilities = declare("ik_quantum_add_probabilities", c_void_p, *_WIRES)
_add_state = declare("ik_quantum_add_state", c_void_p)
_compile = declare("ik_quantum_compile", c_void_p, POINTER(c_void_p))
_destroy_plan = declare("ik_quantum_plan_destroy", c_void_p, result=None)
_describe = declare("ik_quantum_plan_describe", c_void_p, POINTER(_Info))
sample = declare("ik_quantum_sample", TENSOR, ctypes.c_uint64, ctypes.c_uint64, TENSOR)


class Operator:
    """A batch operator with its workspace query."""

    def __init__(self, name: str, tensors: int) -> None:
        arguments = [c_void_p, *[TENSOR] * tensors]
        self.run = declare(f"ik_quantum_{name}", EXEC, *arguments)
        self._query = declare(f"ik_quantum_{name}_workspace", *arguments, POINTER(c_size_t))

    def workspace_bytes(self, plan: Plan, packed: Sequence[bytes | None]) -> int:
        size = c_size_t()
        check(self._query(plan.handle, *packed, size))
        return size.value


FORWARD = Operator("forward", 4)
BACKWARD = Operator("backward", 6)


def _pack_wires(wires: Sequence[int]) -> tuple[bytes, int]:
    try:
        return struct.pack(f"={len(wires)}i", *wires), len(wires)
    except struct.error:
        raise InputError(f"the wires {list(wires)} are not wire numbers") from None


class Builder:
    """An ik_quantum_circuit, with the instructions that made it."""

    def __init__(self, qubits: int, instructions: Iterable[Instruction] = ()) -> None:
        self.qubits = qubits
        self.instructions: list[Instruction] = []
        self.handle = c_void_p()
        if abs(qubits) >= 2**31:
            raise InputError(f"{qubits} qubits are too many for memory")
        check(_create(qubits, byref(self.handle)))
        weakref.finalize(self, _destroy, self.handle).atexit = False
        for instruction in instructions:
            self.add(*instruction)

    def __reduce__(self) -> tuple[Any, ...]:
        return Builder, (self.qubits, self.instructions)

    def add(self, kind: str, *arguments: Any) -> None:
        check(getattr(self, f"_{kind}")(*arguments))
        self.instructions.append((kind, *arguments))

    def _gate(
        self, name: str, wires: Sequence[int], angles: Sequence[RawAngle], adjoint: bool
    ) -> Any:
        packed = b"".join([_ANGLE.pack(*angle) for angle in angles])
        return _add_gate(
            self.handle, name.encode(), *_pack_wires(wires), packed, len(angles), adjoint
        )

    def _unitary(self, wires: Sequence[int], matrix: bytes) -> Any:
        if len(matrix) != 16 * 4 ** len(wires):
            size = 2 ** len(wires)
            raise InputError(f"a unitary on {len(wires)} wires must have shape [{size}, {size}]")
        return _add_unitary(self.handle, *_pack_wires(wires), matrix)

    def _amplitudes(
        self,
        wires: Sequence[int],
        first: int,
        count: int,
        is_complex: bool,
        norm: int,
        padding: float,
    ) -> Any:
        amplitudes = _Amplitudes(
            first_input=first, count=count, is_complex=is_complex, norm=norm, padding=padding
        )
        return _add_amplitudes(self.handle, *_pack_wires(wires), amplitudes)

    def _observable(self, terms: Sequence[tuple[float, Word]], is_variance: bool) -> Any:
        packed = (_Term * len(terms))(*[_Term(value, self._spell(word)) for value, word in terms])
        return (_add_variance if is_variance else _add_expectation)(self.handle, packed, len(terms))

    def _spell(self, word: Word) -> bytes:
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
        return "".join(letters).encode()

    def _probabilities(self, wires: Sequence[int]) -> Any:
        return _add_probabilities(self.handle, *_pack_wires(wires))

    def _state(self) -> Any:
        return _add_state(self.handle)


_numbers = itertools.count()
plans: weakref.WeakValueDictionary[int, Plan] = weakref.WeakValueDictionary()


class Plan:
    """An ik_quantum_plan. It is immutable, so copies share it. `number` finds it in `plans`."""

    def __init__(self, builder: Builder) -> None:
        self.handle, info = c_void_p(), _Info()
        check(_compile(builder.handle, byref(self.handle)))
        weakref.finalize(self, _destroy_plan, self.handle).atexit = False
        check(_describe(self.handle, info))
        self.qubits: int = info.qubits
        self.outputs: int = info.outputs
        self.state_columns: int = info.state_columns
        self.fused_gates: int = info.fused
        self.checks_values = bool(info.checks_values)
        self._instructions = tuple(builder.instructions)
        self.number = next(_numbers)
        plans[self.number] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_plan, (self.qubits, self._instructions)

    def __deepcopy__(self, _: Any) -> Plan:
        return self

    def refuse_if_too_large(self, rows: int, inputs: bytes, weights: bytes) -> None:
        """Let C name the cause, before a huge output fails to be allocated."""
        out = pack_matrix(0, inputs, rows, self.outputs)
        FORWARD.workspace_bytes(self, (inputs, weights, out, None))

    def bad_row(self, row: int) -> InputError:
        causes = set()
        for kind, *arguments in self._instructions:
            if kind == "gate" and arguments[0] == "BasisBit":
                causes.add("a basis state takes only 0 and 1")
            elif kind == "amplitudes" and arguments[4] == NORMALIZE:
                causes.add("amplitudes must be finite and not all zero")
            elif kind == "amplitudes" and arguments[4] == CHECK_NORM:
                causes.add("amplitudes must have norm 1, unless normalize=True")
        return InputError(f"inputs row {row} is not a valid state: {'; '.join(sorted(causes))}")

    def _run(self, operator: Operator, *arrays: np.ndarray | None) -> None:
        packed = [None if array is None else pack_numpy(array) for array in arrays]
        workspace = np.empty(operator.workspace_bytes(self, packed), np.uint8)
        bad_row = c_int64()
        where = pack_exec(0, workspace.ctypes.data, workspace.size, ctypes.addressof(bad_row))
        check(operator.run(where, self.handle, *packed))
        if bad_row.value != NO_BAD_INDEX:
            raise self.bad_row(bad_row.value)

    def forward(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(inputs) * self.outputs >= MANY_OUTPUTS:
            self.refuse_if_too_large(len(inputs), pack_numpy(inputs), pack_numpy(weights))
        out = np.empty((len(inputs), self.outputs), inputs.dtype)
        self._run(FORWARD, inputs, weights, out, None)
        return out

    def backward(
        self, inputs: np.ndarray, weights: np.ndarray, grad: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        gradients = np.empty(inputs.shape, inputs.dtype), np.empty(weights.shape, weights.dtype)
        self._run(BACKWARD, inputs, weights, None, grad, *gradients)
        return gradients


def compile_plan(qubits: int, instructions: Iterable[Instruction]) -> Plan:
    return Plan(Builder(qubits, instructions))


def check_width(shape: Sequence[int], width: int) -> None:
    if len(shape) == 0 or shape[-1] != width:
        raise InputError(
            f"inputs has shape {list(shape)}, but the circuit takes a width of {width}: "
            f"[..., {width}]"
        )
