"""Random circuits, and a simulator in plain torch to compare with where PennyLane is too slow.

test_pennylane_layer.py holds that simulator to PennyLane's default.qubit.
"""

import cmath
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import torch

from isokern.quantum import Angle, Circuit, Input, Weight
from support import relative_error

# Name: wires, angles.
GATES = {
    **dict.fromkeys(["Hadamard", "PauliX", "PauliY", "PauliZ", "S", "T", "SX"], (1, 0)),
    **dict.fromkeys(["RX", "RY", "RZ", "PhaseShift"], (1, 1)),
    **dict.fromkeys(["Rot", "U3"], (1, 3)),
    **dict.fromkeys(["CNOT", "CY", "CZ", "SWAP"], (2, 0)),
    **dict.fromkeys(["Toffoli", "CSWAP"], (3, 0)),
    **dict.fromkeys(["CRX", "CRY", "CRZ", "ControlledPhaseShift"], (2, 1)),
    **dict.fromkeys(["IsingXX", "IsingYY", "IsingZZ"], (2, 1)),
    "MultiRZ": (3, 1),
    "Unitary1": (1, 0),
    "Unitary2": (2, 0),
}
INPUTS, WEIGHTS = 3, 5


def random_unitary(rng, size):
    return np.linalg.qr(rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size)))[0]


def random_gates(rng, qubits, rounds=1):
    """(name, wires, angles or matrix, adjoint): a layer that reads every input and weight, then
    each gate that fits, `rounds` times in a random order."""
    gates = [
        ("U3", [i % qubits], [Input(i % INPUTS), Weight(i % WEIGHTS), 0.3 + i], False)
        for i in rng.permutation(max(qubits, WEIGHTS)).tolist()
    ]
    names = [name for name, (wires, _) in GATES.items() if wires <= qubits] * rounds
    for name in rng.permutation(names).tolist():
        wires, count = GATES[name]
        choices = [Input(rng.integers(INPUTS)), -0.7 * Weight(rng.integers(WEIGHTS)), rng.normal()]
        data = [choices[i] for i in rng.integers(3, size=count)]
        if name.startswith("Unitary"):
            data = random_unitary(rng, 2**wires)
        gates.append((name, rng.permutation(qubits)[:wires].tolist(), data, rng.random() < 0.3))
    return gates


def random_measurements(rng, qubits):
    def word():
        wires = rng.permutation(qubits)[: rng.integers(1, 4)]
        return " ".join(f"{rng.choice(list('XYZ'))}{wire}" for wire in wires)

    return [
        ("expval", {"Z0": 1.0}),
        ("probs", rng.permutation(qubits)[:2].tolist()),
        ("expval", {word(): rng.normal() for _ in range(4)}),
        ("var", {word(): rng.normal() for _ in range(3)}),
    ]


def build(qubits, gates, measurements, circuit=None):
    circuit = circuit or Circuit(qubits)
    for name, wires, data, adjoint in gates:
        if name.startswith("Unitary"):
            circuit.unitary(data, wires, adjoint=adjoint)
        else:
            getattr(circuit, name)(*data, wires=wires, adjoint=adjoint)
    for kind, *arguments in measurements:
        getattr(circuit, kind)(*arguments)
    return circuit


def angle_value(angle, inputs, weights):
    if not isinstance(angle, Angle):
        return torch.tensor(angle, dtype=torch.float64)
    return angle.scale * (inputs if angle.source == Input(0).source else weights)[..., angle.index]


def _matrix(*rows):
    return torch.tensor(rows, dtype=torch.complex128)


PAULI = {
    "I": _matrix([1, 0], [0, 1]),
    "X": _matrix([0, 1], [1, 0]),
    "Y": _matrix([0, -1j], [1j, 0]),
    "Z": _matrix([1, 0], [0, -1]),
}
FIXED = {
    **{f"Pauli{letter}": PAULI[letter] for letter in "XYZ"},
    "Hadamard": _matrix([1, 1], [1, -1]) / math.sqrt(2),
    "S": _matrix([1, 0], [0, 1j]),
    "T": _matrix([1, 0], [0, cmath.exp(0.25j * math.pi)]),
    "SX": _matrix([1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]) / 2,
    "SWAP": torch.eye(4, dtype=torch.complex128)[[0, 2, 1, 3]],
}
CONTROLLED = {
    "CNOT": "PauliX",
    "CY": "PauliY",
    "CZ": "PauliZ",
    "Toffoli": "CNOT",
    "CSWAP": "SWAP",
    "ControlledPhaseShift": "PhaseShift",
    **{f"CR{letter}": f"R{letter}" for letter in "XYZ"},
}


def gate_matrix(name, *angles):
    if name in FIXED:
        return FIXED[name]
    if name in CONTROLLED:
        inner = gate_matrix(CONTROLLED[name], *angles)
        size = inner.shape[-1]
        off = torch.diag(torch.arange(2 * size) < size)
        return torch.nn.functional.pad(inner, (size, 0, size, 0)) + off
    if name in ("Rot", "U3"):
        first, middle, last = angles if name == "Rot" else (angles[2], angles[0], angles[1])
        outer = "RZ" if name == "Rot" else "PhaseShift"
        return gate_matrix(outer, last) @ gate_matrix("RY", middle) @ gate_matrix(outer, first)
    half = angles[0][..., None, None] / 2
    if name == "PhaseShift":
        return torch.exp(1j * half) * gate_matrix("RZ", *angles)
    letters = "ZZZ" if name == "MultiRZ" else name.removeprefix("Ising").removeprefix("R")
    word = reduce(torch.kron, [PAULI[letter] for letter in letters])
    return torch.cos(half) * torch.eye(len(word)) - 1j * torch.sin(half) * word


def apply_matrix(matrix, wires, state):
    axes, front = [wire + 1 for wire in wires], list(range(1, len(wires) + 1))
    moved = state.movedim(axes, front)
    flat = moved.reshape(len(state), 2 ** len(wires), -1)
    return (matrix @ flat).reshape(moved.shape).movedim(front, axes)


def reference(qubits, gates, measurements, inputs, weights, start=None):
    """The columns that isokern should give, from float64 tensors on the CPU."""
    if start is None:
        start = (torch.arange(2**qubits) == 0).expand(len(inputs), -1)
    state = start.to(torch.complex128).reshape(-1, *[2] * qubits)
    for name, wires, data, adjoint in gates:
        if name.startswith("Unitary"):
            matrix = torch.as_tensor(data)
        else:
            matrix = gate_matrix(name, *[angle_value(angle, inputs, weights) for angle in data])
        state = apply_matrix(matrix.mH if adjoint else matrix, wires, state)
    return torch.cat([_measure(state, *one) for one in measurements], dim=1)


def _measure(state, kind, what=None):
    if kind == "state":
        return state.flatten(1)
    if kind == "probs":
        shares = (state.real**2 + state.imag**2).movedim(
            [wire + 1 for wire in what], list(range(1, len(what) + 1))
        )
        return shares.reshape(len(state), 2 ** len(what), -1).sum(2)
    image = 0
    for word, coefficient in what.items():
        term = coefficient * state
        for factor in word.split():
            term = apply_matrix(PAULI[factor[0]], [int(factor[1:])], term)
        image = image + term
    mean, square = ((left.conj() * image).real.flatten(1).sum(1) for left in (state, image))
    return (mean if kind == "expval" else square - mean**2)[:, None]


def with_gradients(function, *tensors):
    """The result, as reals, and its gradients under a fixed and uneven weighting."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    out = function(*leaves)
    out = torch.view_as_real(out) if out.is_complex() else out
    weighting = torch.arange(out.numel(), device="cpu").double().cos().reshape(out.shape)
    return out, *torch.autograd.grad(out, leaves, weighting.to(out), materialize_grads=True)


def nested_gradients(function, order, *tensors):
    """The result, its gradients under a fixed weighting, theirs, and so on."""
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    out = function(*leaves)
    found = level = [torch.view_as_real(out) if out.is_complex() else out]
    for _ in range(order):
        flat = torch.cat([part.flatten() for part in level])
        total = flat @ torch.arange(len(flat), device="cpu").double().cos().to(flat)
        level = torch.autograd.grad(total, leaves, create_graph=True, materialize_grads=True)
        found = [*found, *level]
    return found


def as_function(layer):
    return lambda inputs, weights: torch.func.functional_call(layer, {"weights": weights}, inputs)


def replicas_in_threads(layer, inputs, count=8):
    """Does what DataParallel does: shallow replicas whose weights are plain tensors that lead back
    to the layer's, each run in its own thread. Checks the outputs and the gradients."""
    barrier = threading.Barrier(count)

    def run(rows):
        replica = layer._replicate_for_data_parallel()
        for name, weight in layer.named_parameters():
            setattr(replica, name, weight.clone())
        barrier.wait()
        return replica(rows)

    with ThreadPoolExecutor(count) as pool:
        out = torch.cat(list(pool.map(run, inputs.chunk(count))))
    whole, weights = layer(inputs), list(layer.parameters())
    assert torch.equal(out, whole)
    gradients = (torch.autograd.grad(result.square().sum(), weights) for result in (out, whole))
    assert all(relative_error(*pair) < 1e-5 for pair in zip(*gradients, strict=True))
    if inputs.is_cuda:
        assert torch.equal(torch.nn.DataParallel(layer, [0, 0])(inputs), whole)
