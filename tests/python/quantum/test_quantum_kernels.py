"""The simulator's numbers on every back end, around every edge of a vector, tile and pass."""

import functools

import numpy as np
import pytest
import torch

import isokern as ik
import isokern.torch as ikt
from isokern.quantum import Circuit, Input, Weight
from quantum_support import (
    INPUTS,
    WEIGHTS,
    as_function,
    build,
    random_gates,
    random_measurements,
    reference,
    with_gradients,
)
from support import TOLERANCE, relative_error

DTYPES = ["float32", "float64"]


def operands(rng, rows, features=INPUTS):
    """Values that float32 holds exactly, so one reference serves both precisions."""
    shapes = [(rows, features), (WEIGHTS,)]
    return [torch.tensor(rng.normal(size=shape)).float().double() for shape in shapes]


def assert_agrees(circuit, tensors, expected, device, dtype):
    placed = [tensor.to(device, getattr(torch, dtype)) for tensor in tensors]
    results = with_gradients(as_function(ikt.QuantumLayer(circuit)), *placed)
    errors = [relative_error(*pair) for pair in zip(results, expected, strict=True)]
    assert all(error < TOLERANCE[dtype] for error in errors), errors


@functools.cache
def random_case(qubits, rows, rounds, measures_state):
    rng = np.random.default_rng([qubits, rows])
    gates = random_gates(rng, qubits, rounds)
    measurements = [("state",)] if measures_state else random_measurements(rng, qubits)
    tensors = operands(rng, rows)
    expected = with_gradients(functools.partial(reference, qubits, gates, measurements), *tensors)
    return build(qubits, gates, measurements), tensors, expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("qubits", "rows", "rounds"),
    [
        *[(1, 300, 2), (2, 129, 2), (3, 17, 2), (4, 65, 1), (5, 1, 12), (6, 9, 1), (7, 5, 1)],
        *[(8, 33, 1), (9, 3, 1), (10, 2, 1), (11, 3, 1), (12, 2, 1), (13, 3, 2), (15, 1, 2)],
    ],
)
def test_random_circuits(backend, dtype, qubits, rows, rounds):
    assert_agrees(*random_case(qubits, rows, rounds, False), backend, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("qubits", [1, 3, 13])
def test_the_state_keeps_its_global_phase(backend, dtype, qubits):
    assert_agrees(*random_case(qubits, 2, 1, True), backend, dtype)


@functools.cache
def amplitude_case(qubits, wires, features, measures_state):
    rng = np.random.default_rng(qubits)
    gates = random_gates(rng, qubits)
    measurements = [("state",)] if measures_state else random_measurements(rng, qubits)

    def expected(inputs, weights):
        padding = (0, 2 ** len(wires) - features)
        given = torch.nn.functional.pad(inputs[:, INPUTS:], padding, value=0.25)
        start = torch.zeros(len(inputs), 2 ** len(wires), 2 ** (qubits - len(wires))).double()
        start[:, :, 0] = given / given.norm(dim=1, keepdim=True)
        order = [*wires, *[wire for wire in range(qubits) if wire not in wires]]
        start = start.reshape(-1, *[2] * qubits).permute(0, *(np.argsort(order) + 1).tolist())
        return reference(qubits, gates, measurements, inputs, weights, start)

    circuit = Circuit(qubits).amplitude_embedding(wires, True, features, 0.25, INPUTS)
    tensors = operands(rng, 2, INPUTS + features)
    return build(qubits, gates, measurements, circuit), tensors, with_gradients(expected, *tensors)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "case",
    [
        (3, (0, 1, 2), 8, True),
        (4, (3, 1), 3, True),
        (10, tuple(range(10)), 1000, False),
        (13, (12, 0, 5), 8, False),
        (13, tuple(range(13)), 2**13, False),
    ],
)
def test_amplitude_embedding(backend, dtype, case):
    assert_agrees(*amplitude_case(*case), backend, dtype)


@pytest.mark.parametrize("qubits", [4, 14])
def test_idle_wires_and_many_measurements(backend, qubits):
    gates = [("RY", [qubits - 1], [Input(2)], False), ("CRX", [qubits - 1, 1], [Weight(4)], False)]
    measurements = [("var", {f"Z{i % qubits}": 1.0 + i, "Y1": 0.5}) for i in range(17)]
    measurements += [("probs", list(range(qubits))[::-1]), ("probs", [1])]
    tensors = operands(np.random.default_rng(0), 2)
    expected = with_gradients(functools.partial(reference, qubits, gates, measurements), *tensors)
    assert_agrees(build(qubits, gates, measurements), tensors, expected, backend, "float64")


@functools.cache
def reuploading_case(qubits, rows):
    gates = []
    for layer in range(75 // qubits):
        for wire in range(qubits):
            first = Input((layer + wire) % INPUTS) if layer % 3 else 0.5
            others = [(1 + layer / 7) * Weight(i % WEIGHTS) for i in (wire, layer)]
            gates.append(("Rot", [wire], [first, *others], False))
        gates += [("CNOT", [wire, (wire + 1) % qubits], [], False) for wire in range(qubits)]
    measurements = [("expval", {f"Z{wire}": 1.0}) for wire in range(qubits)]
    measurements.append(("var", {"X0 Y1": 1.0, "Y0 Y1": 0.5, "X1": 2.0}))
    tensors = operands(np.random.default_rng(0), rows)
    expected = with_gradients(functools.partial(reference, qubits, gates, measurements), *tensors)
    return build(qubits, gates, measurements), tensors, expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("qubits", "rows"), [(2, 65), (4, 63), (5, 33), (7, 9), (9, 3), (12, 2)])
def test_more_gates_than_a_leg_with_only_pauli_sums(backend, dtype, qubits, rows):
    assert_agrees(*reuploading_case(qubits, rows), backend, dtype)


@pytest.mark.parametrize(("qubits", "rows"), [(3, 200), (13, 3)])
def test_too_many_weights_for_each_block_to_have_its_own_sums(backend, qubits, rows):
    gates = [("RY", [0], [Input(0)], False), ("CRX", [0, 1], [Weight(59_999)], False)]
    measurements = [("expval", {"Z1": 1.0}), ("probs", [1])]
    tensors = operands(np.random.default_rng(0), rows, 1)[0], torch.ones(60_000).double()
    expected = with_gradients(functools.partial(reference, qubits, gates, measurements), *tensors)
    assert_agrees(build(qubits, gates, measurements), tensors, expected, backend, "float64")


def test_a_run_of_rotations_longer_than_an_op_or_a_leg(backend):
    gates = [(f"R{'XYZ'[i % 3]}", [0], [Weight(i % 5) if i % 4 else Input(i % 3)], False)
             for i in range(600)]  # fmt: skip
    tensors = operands(np.random.default_rng(0), 3)
    expected = with_gradients(functools.partial(reference, 1, gates, [("state",)]), *tensors)
    assert_agrees(build(1, gates, [("state",)]), tensors, expected, backend, "float64")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("qubits", "rows"), [(2, 300), (8, 70), (13, 5)])
def test_a_rows_bits_depend_on_nothing_else(backend, dtype, qubits, rows):
    rng = np.random.default_rng(1)
    circuit = build(qubits, random_gates(rng, qubits), random_measurements(rng, qubits))
    layer = ikt.QuantumLayer(circuit, device=backend, dtype=getattr(torch, dtype))
    inputs = operands(rng, rows)[0].to(layer.weights).detach()

    def run(some, threads):
        ik.set_num_threads(threads)
        some = some.detach().requires_grad_()
        out = layer(some)
        return out, *torch.autograd.grad(out[:, ::2].sum(), [some, layer.weights])

    whole = run(inputs, 1)
    assert all(map(torch.equal, whole, run(inputs, 3)))
    for chosen in ([rows - 1], [3, 1, 2]):
        part = run(inputs[chosen], 2)
        assert torch.equal(part[0], whole[0][chosen])
        assert torch.equal(part[1], whole[1][chosen])


def test_a_second_backward_pass_redoes_the_states_to_the_same_bits(backend):
    circuit, tensors, _ = amplitude_case(13, (12, 0, 5), 8, False)
    leaves = [tensor.to(backend).detach().requires_grad_() for tensor in tensors]
    total = as_function(ikt.QuantumLayer(circuit))(*leaves).square().sum()
    first, second = (torch.autograd.grad(total, leaves, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_strided_inputs_and_weights(backend):
    circuit, (inputs, weights), expected = random_case(3, 17, 2, False)
    by_column = inputs.T.contiguous().to(backend).T
    spaced = weights.repeat_interleave(2).to(backend)[::2]
    assert_agrees(circuit, (by_column, spaced), expected, backend, "float64")


def test_nan_stays_in_its_row(backend):
    circuit, (inputs, weights), expected = random_case(3, 17, 2, False)
    spoiled = inputs.index_fill(0, torch.tensor(4), float("nan"))
    out = as_function(ikt.QuantumLayer(circuit))(spoiled.to(backend), weights.to(backend)).cpu()
    others = torch.arange(17) != 4
    assert out[4].isnan().all()
    assert relative_error(out[others], expected[0][others]) < 1e-10


@pytest.mark.gpu
@pytest.mark.parametrize("qubits", [8, 13])
def test_more_rows_than_one_flight(qubits):
    circuit = Circuit(qubits).angle_embedding().basic_entangler_layers(1).expval("Z1")
    layer = ikt.QuantumLayer(circuit)
    tensors = torch.rand(2 ** (25 - qubits) + 5, qubits).double(), torch.rand(qubits).double()
    expected = with_gradients(as_function(layer), *tensors)
    results = with_gradients(as_function(layer), *[tensor.cuda() for tensor in tensors])
    assert all(relative_error(*pair) < 1e-10 for pair in zip(results, expected, strict=True))


@pytest.mark.gpu
def test_thirty_qubits():
    if torch.cuda.mem_get_info()[0] < 18 * 2**30:
        pytest.skip("needs 18 GiB of GPU memory")
    circuit = Circuit(30).angle_embedding(rotation="Y")
    for wire in range(29):
        circuit.CNOT([wire, wire + 1])
    layer = ikt.QuantumLayer(circuit.expval("Z0", "Z15", "Z29"), device="cuda")
    inputs = torch.linspace(0.1, 0.4, 30)
    expected = with_gradients(lambda x: x.cos().cumprod(0)[[0, 15, 29]], inputs.double())
    results = with_gradients(layer, inputs.cuda())
    assert all(relative_error(*pair) < 1e-5 for pair in zip(results, expected, strict=True))


@pytest.mark.parametrize("qubits", [5, 6, 12])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])
def test_a_row_alone_has_the_bits_of_a_full_vector_of_rows(backend, qubits, dtype):
    rng = np.random.default_rng(qubits)
    gates, measurements = random_gates(rng, qubits), random_measurements(rng, qubits)
    circuit = Circuit(qubits).amplitude_embedding([0, 1], features=INPUTS, pad_with=0.5)
    layer = ikt.QuantumLayer(
        build(qubits, gates, measurements, circuit), device=backend, dtype=dtype
    )
    inputs = torch.rand(16, INPUTS, dtype=dtype, device=backend)

    def results(rows):
        out = layer(rows := rows.detach().requires_grad_())
        return torch.cat([out, *torch.autograd.grad(out.square().sum(), rows)], 1)

    whole = results(inputs)
    assert all(torch.equal(results(inputs[3:end]), whole[3:end]) for end in (4, 5))


@pytest.mark.parametrize(("qubits", "rows"), [(2, 3000), (6, 700), (10, 40)])
@pytest.mark.parametrize("kind", ["angles", "amplitudes"])
def test_thousands_of_weights_in_a_large_batch(device, qubits, rows, kind):
    circuit = Circuit(qubits)
    circuit.angle_embedding() if kind == "angles" else circuit.amplitude_embedding(normalize=True)
    circuit.strongly_entangling_layers(900 // qubits).RY(Weight(0), 0).RX(Input(1), 1)
    circuit.expval("Z0") if kind == "angles" else circuit.probs([1])
    function = as_function(ikt.QuantumLayer(circuit))
    inputs, weights = torch.rand(rows, circuit.n_inputs).double(), torch.rand(2700).double()
    found = with_gradients(function, inputs.to(device), weights.to(device))
    # Forward mode runs other kernels, and one direction checks every gradient.
    direction = torch.randn_like(inputs), torch.randn_like(weights)
    slopes = torch.func.jvp(function, (inputs, weights), direction)[1].flatten()
    total = sum((one.cpu() * along).sum() for one, along in zip(found[1:], direction, strict=True))
    assert relative_error(total, slopes @ torch.arange(len(slopes)).double().cos()) < 1e-9
