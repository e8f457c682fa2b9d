"""Measurements with shots, in groups that share their samples as default.qubit's do.

Each group is a program: the tape's gates, a change of basis, and the probabilities of its wires.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.measurements import ExpectationMP, SampleMeasurement

from ..errors import InputError
from ._decompositions import into_z_basis
from ._lowering import Gates, Parameters, is_mixed, labels_of
from ._program import Labels, Program, recording_lock, wire_order


class Term(NamedTuple):
    """A measurement is a sum of these. One with no coefficient is the whole of it."""

    coefficient: Any
    measurement: Any
    group: int


class Sampling(NamedTuple):
    programs: Sequence[Program]
    wires: Sequence[Labels]  # of each group
    terms: Sequence[Sequence[Term]]  # of each measurement


@dataclass
class _Group:
    key: Hashable  # only measurements of one key share a group
    letters: dict[Hashable, str] = field(default_factory=dict)
    gates: Sequence[Any] = ()  # for an observable that is no Pauli word


def _letters(observable: Any) -> dict[Hashable, str] | None:
    """Those of a multiple of a Pauli word, with its eigenvalues in the order of its wires."""
    if isinstance(observable, qml.X | qml.Y | qml.Z | qml.Identity):
        return dict.fromkeys(observable.wires, observable.name.removeprefix("Pauli")[0])
    if isinstance(observable, qml.ops.SProd):
        return _letters(observable.base)
    if not isinstance(observable, qml.ops.Prod) or observable.has_overlapping_wires:
        return None
    letters: dict[Hashable, str] = {}
    for part in map(_letters, observable.operands):
        if part is None:
            return None
        letters |= part
    return letters


def _join(groups: list[_Group], measurement: Any, pool: Hashable, all_wires: Labels) -> int:
    """The number of the first group that the measurement fits, which may be a new one."""
    observable = measurement.obs
    letters = dict.fromkeys(measurement.wires or all_wires, "Z")
    word = letters if observable is None else _letters(observable)
    if word is None:
        groups.append(_Group(object(), letters, measurement.diagonalizing_gates()))
        return len(groups) - 1
    key = pool, observable is None
    for number, group in enumerate([*groups, _Group(key)]):
        pairs = ({group.letters.get(wire, "I"), letter} for wire, letter in word.items())
        if group.key == key and all(len(pair - {"I"}) < 2 for pair in pairs):
            groups[number : number + 1] = [group]
            break
    for wire, letter in word.items():
        group.letters[wire] = group.letters.get(wire, "I") if letter == "I" else letter
    return number


def _terms(groups: list[_Group], measurement: Any, all_wires: Labels) -> list[Term]:
    if not isinstance(measurement, SampleMeasurement):
        raise InputError(f"the measurement {measurement} cannot be taken with shots")
    if type(measurement) is not ExpectationMP or not isinstance(measurement.obs, qml.ops.Sum):
        return [Term(None, measurement, _join(groups, measurement, None, all_wires))]
    coefficients, observables = measurement.obs.terms()
    parts = zip(coefficients, map(ExpectationMP, observables), strict=True)
    return [Term(c, part, _join(groups, part, id(measurement), all_wires)) for c, part in parts]


def lower_sampled(tape: Any, device: Any, parameters: Parameters) -> Sampling:
    gates, device_wires = Gates(tape, parameters, is_mixed(device)), labels_of(device)
    measured = [one.wires.labels for one in tape.measurements]
    order = tuple(wire_order(gates.acted_on, measured, device_wires))
    groups: list[_Group] = []
    with recording_lock, qml.QueuingManager.stop_recording():
        terms = [_terms(groups, one, order) for one in tape.measurements]
        changes = [group.gates or into_z_basis(group.letters) for group in groups]
    programs, wires = [], []
    for group, change in zip(groups, changes, strict=True):
        own = copy.copy(gates)
        own.steps = list(gates.steps)
        for op in change:
            own.add(op)
        wires.append(tuple(wire for wire in order if wire in group.letters) or order[:1])
        programs.append(own.compile([("probabilities", wires[-1])], device_wires))
    return Sampling(programs, wires, terms)


def bits_of(outcomes: np.ndarray, wires: Labels) -> np.ndarray:
    """PennyLane's samples, [..., shots, wires]."""
    bits: np.ndarray = outcomes[..., None] >> np.arange(len(wires))[::-1] & 1
    return bits


def from_samples(term: Term, bits: np.ndarray, wires: Labels) -> Any:
    with recording_lock, qml.QueuingManager.stop_recording():
        return term.measurement.process_samples(bits, qml.wires.Wires(wires))


def add_terms(terms: Sequence[Term], values: Sequence[Any]) -> Any:
    if terms[0].coefficient is None:
        return values[0]
    return sum(value * term.coefficient for term, value in zip(terms, values, strict=True))


def next_seed(device: Any) -> int:
    """From the generator that PennyLane's simulators make of their `seed`."""
    generator = getattr(device, "_rng", None) or np.random.default_rng(np.random.randint(2**31))
    return int.from_bytes(generator.bytes(8), "little")
