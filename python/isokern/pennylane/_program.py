"""Compiles a circuit's steps to a plan, and turns the plan's columns into PennyLane's results."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pennylane as qml

from .._quantum import CHANNELS, CONSTANT, Instruction, Plan, RawAngle, compile_plan
from .._tensors import is_torch
from ..errors import InputError

# PennyLane records operations in one list for the whole process.
recording_lock = threading.RLock()

_NAMES = """Hadamard PauliX PauliY PauliZ S T SX RX RY RZ PhaseShift Rot U3 CNOT CY CZ SWAP Toffoli
CSWAP CRX CRY CRZ ControlledPhaseShift IsingXX IsingYY IsingZZ MultiRZ GlobalPhase"""
GATES = {getattr(qml, name): name for name in (*_NAMES.split(), *CHANNELS)}

# These only hand elements of their arrays to gates, so they are decomposed once, on indices. Each
# has the number of axes of each array.
TEMPLATES = {
    qml.AngleEmbedding: (1,),
    qml.BasicEntanglerLayers: (2,),
    qml.SimplifiedTwoDesign: (1, 3),
    qml.StronglyEntanglingLayers: (3,),
}

Labels = tuple[Hashable, ...]
Step = tuple[Any, ...]  # a method of _Compiler, the wires' labels, and its other arguments
# An array of angles: their source, their shape, and the first index or else the constants.
Block = tuple[int, tuple[int, ...], Any]


@dataclass(frozen=True)
class Program:
    plan: Plan
    # Each measurement's columns, or None if PennyLane takes it from the state.
    readings: tuple[int | slice | None, ...]
    numbers: Mapping[Hashable, int]
    wires: int  # of the tape; decompositions may borrow more
    state_start: int | None

    def state(self, columns: Any) -> Any:
        """With an axis for each wire, or two in a density matrix, after any batch axis."""
        start, batch = self.state_start or 0, qml.math.shape(columns)[:-1]
        sides, step = 1 + self.plan.is_noisy, 2 ** (self.plan.qubits - self.wires)
        state = columns[..., start::2] + 1j * columns[..., start + 1 :: 2]
        state = qml.math.reshape(state, (*batch, *[2**self.plan.qubits] * sides))
        state = state[(..., *[slice(None, None, step)] * sides)]  # borrowed wires end as 0
        return qml.math.reshape(state, (*batch, *[2] * (self.wires * sides)))

    def results(self, columns: Any, measurements: Sequence[Any]) -> list[Any]:
        """Each measurement's, from columns[outputs] or columns[rows, outputs]."""
        state = None if self.state_start is None else self.state(columns)
        is_batched = qml.math.ndim(columns) > 1
        simulator = qml.devices.qubit_mixed if self.plan.is_noisy else qml.devices.qubit
        results = []
        for where, measurement in zip(self.readings, measurements, strict=True):
            if where is not None:
                results.append(columns[:, where] if is_batched else columns[where])
                continue
            with recording_lock, qml.QueuingManager.stop_recording():
                numbered = measurement.map_wires(self.numbers)
                results.append(simulator.measure(numbered, state, is_batched))
        return results


def wire_order(
    acted_on: Sequence[Labels], measured: Sequence[Labels], device_wires: Labels | None
) -> list[Hashable]:
    """The wires to simulate, in the order that default.qubit gives them."""
    used = list(dict.fromkeys(wire for wires in acted_on for wire in wires))
    order = list(dict.fromkeys([*used, *(wire for wires in measured for wire in wires)]))
    for wire in (*order, *(device_wires or ())):
        if is_torch(wire):  # it equals a number, but does not hash like one
            raise InputError(f"wire {wire!r} is a tensor: use int(wire) or wires.tolist()")
    if device_wires is not None:
        for wire in order:
            if wire not in device_wires:
                raise InputError(f"wire {wire!r} is not among the device's, {list(device_wires)}")
        if not all(measured):
            return list(device_wires)
    if set(used) == set(range(len(used))) and set(order) == set(range(len(order))):
        return list(range(len(order))) or [0]
    return order


def _angles_of(block: Block) -> list[RawAngle]:
    source, shape, content = block
    if source == CONSTANT:
        return [(CONSTANT, 0, value) for value in content]
    return [(source, content + i, 1.0) for i in range(math.prod(shape))]


class _Compiler:
    def __init__(self, order: Sequence[Hashable]) -> None:
        self.order = order
        self.numbers = {wire: number for number, wire in enumerate(order)}
        self.instructions: list[Instruction] = []
        self.columns = 0

    def number(self, wires: Iterable[Hashable]) -> tuple[int, ...]:
        return tuple(self.numbers.setdefault(wire, len(self.numbers)) for wire in wires)

    def gate(self, wires: Labels, name: str, angles: Sequence[RawAngle], adjoint: bool) -> None:
        numbers = () if name == "GlobalPhase" else self.number(wires)
        self.instructions.append(("gate", name, numbers, tuple(angles), adjoint))

    def template(
        self, wires: Labels, kind: Any, blocks: Sequence[Block], settings: Any, adjoint: bool
    ) -> None:
        angles: list[RawAngle] = []
        indices = []
        for block in blocks:
            indices.append(len(angles) + np.arange(math.prod(block[1])).reshape(block[1]))
            angles += _angles_of(block)
        with recording_lock, qml.QueuingManager.stop_recording():
            ops = kind.compute_decomposition(*indices, qml.wires.Wires(wires), **dict(settings))
        for op in reversed(ops) if adjoint else ops:
            self.gate(op.wires, GATES[type(op)], [angles[int(i)] for i in op.data], adjoint)

    def basis(self, wires: Labels, bits: Block, adjoint: bool) -> None:
        for wire, bit in zip(wires, _angles_of(bits), strict=True):
            self.gate((wire,), "BasisBit", [bit], adjoint)

    def unitary(self, wires: Labels, entries: bytes) -> None:
        self.instructions.append(("unitary", self.number(wires), entries))

    def kraus(self, wires: Labels, entries: bytes, count: int) -> None:
        self.instructions.append(("kraus", self.number(wires), entries, count))

    def varying_kraus(self, wires: Labels, numbers: Block, count: int) -> None:
        source, _, first = numbers
        self.instructions.append(("varying_kraus", self.number(wires), source, first, count))

    def density_matrix(self, wires: Labels, first: int) -> None:
        self.instructions.append(("density_matrix", self.number(wires), first))

    def amplitudes(self, wires: Labels, first: int, is_complex: bool, norm: int) -> None:
        count = 2 ** len(wires)
        self.instructions.append(
            ("amplitudes", self.number(wires), first, count, is_complex, norm, 0.0)
        )

    # ---- Measurements, which return their columns ----

    def probabilities(self, wires: Labels) -> slice:
        numbers, start = self.number(wires or self.order), self.columns
        self.instructions.append(("probabilities", numbers))
        self.columns += 2 ** len(numbers)
        return slice(start, self.columns)

    def observable(self, _: Labels, terms: Any, is_variance: bool) -> int:
        numbered = tuple(
            (value, tuple((self.numbers[wire], letter) for wire, letter in word))
            for value, word in terms
        )
        self.instructions.append(("observable", numbered, is_variance))
        self.columns += 1
        return self.columns - 1

    def on_state(self, _: Labels) -> None:
        return None


@functools.lru_cache(maxsize=64)
def compile_steps(
    gates: tuple[Step, ...],
    measurements: tuple[Step, ...],
    acted_on: tuple[Labels, ...],
    device_wires: Labels | None,
    is_mixed: bool,
) -> Program:
    order = wire_order(acted_on, [step[1] for step in measurements], device_wires)
    compiler = _Compiler(order)
    for method, *arguments in gates:
        getattr(compiler, method)(*arguments)
    gate_count = len(compiler.instructions)
    readings = tuple(getattr(compiler, method)(*arguments) for method, *arguments in measurements)
    needs_state = None in readings or not readings
    instructions = [*compiler.instructions, *[("state",)] * needs_state]
    if needs_state and is_mixed:  # a channel that does nothing makes the state a density matrix
        idle = "gate", "PhaseFlip", (0,), ((CONSTANT, 0, 0.0),), False
        instructions.insert(gate_count, idle)
    plan = compile_plan(len(compiler.numbers), instructions)
    state_start = compiler.columns if needs_state else None
    return Program(plan, readings, compiler.numbers, len(order), state_start)
