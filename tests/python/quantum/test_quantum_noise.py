"""Density matrices, beside default.mixed."""

import numpy as np
import pytest
import torch

import isokern as ik
import isokern.torch as ikt
from isokern._quantum import CHANNELS
from isokern.quantum import Circuit, Input, Weight
from pennylane_support import TorchLayer, assert_close, assert_like_pennylane, on, qml, rows
from quantum_support import (
    INPUTS,
    WEIGHTS,
    angle_value,
    apply_matrix,
    as_function,
    build,
    gate_matrix,
    nested_gradients,
    random_gates,
    random_measurements,
    random_unitary,
    reference,
    with_gradients,
)
from support import relative_error

from isokern.pennylane import MixedDevice  # isort: skip


def random_kraus(rng, wires, count=3):
    size = 2**wires
    return random_unitary(rng, count * size)[:, :size].reshape(count, size, size)


def noisy_gates(rng, qubits):
    gates = random_gates(rng, qubits)
    strengths = 0.3 * Input(0), 0.2, 0.4 * Weight(1)
    noise = [(name, 1, [strengths[rng.integers(3)]]) for name in CHANNELS]
    noise += [("kraus", n, [random_kraus(rng, n)]) for n in (1, 2, 2) if n <= qubits]
    for name, wires, data in noise:
        channel = name, rng.permutation(qubits)[:wires].tolist(), data, None
        gates.insert(rng.integers(WEIGHTS, len(gates)), channel)
    return gates


def density_matrix(qubits, gates, inputs, weights):
    """By the plain simulator on both sides, with PennyLane's Kraus operators."""
    state = (torch.arange(4**qubits) == 0).expand(len(inputs), -1)
    for name, wires, data, adjoint in gates:
        if name == "kraus":
            operators = list(torch.tensor(data[0]))
        elif name in CHANNELS:
            strengths = angle_value(data[0], inputs, weights).expand(len(inputs))
            by_row = [torch.stack(getattr(qml, name).compute_kraus_matrices(p)) for p in strengths]
            operators = list(torch.stack(by_row, 1).to(torch.complex128))
        else:
            operators = [unitary_of(name, data, adjoint, inputs, weights)]
        sides = wires, [qubits + wire for wire in wires]
        state = state.to(torch.complex128).reshape(-1, *[2] * (2 * qubits))
        state = sum(
            apply_matrix(one.conj(), sides[1], apply_matrix(one, sides[0], state))
            for one in operators
        )
    return state.reshape(-1, 2**qubits, 2**qubits)


def unitary_of(name, data, adjoint, inputs, weights):
    if name.startswith("Unitary"):
        matrix = torch.as_tensor(data)
    else:
        matrix = gate_matrix(name, *[angle_value(angle, inputs, weights) for angle in data])
    return matrix.mH if adjoint else matrix


def noisy_layer(qubits, gates, measurements):
    circuit = Circuit(qubits)
    for gate in gates:
        if gate[3] is None:
            getattr(circuit, gate[0])(*gate[2], gate[1])
        else:
            build(qubits, [gate], [], circuit)
    return ikt.QuantumLayer(build(qubits, [], measurements, circuit))


# Lanes hold rows up to 5 wires; 7 have several segments on every back end.
@pytest.mark.parametrize(("qubits", "count"), [(1, 3), (2, 17), (5, 2), (6, 5), (7, 1)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["f64", "f32"])
def test_every_gate_and_channel(backend, qubits, count, dtype):
    gates = noisy_gates(np.random.default_rng(qubits), qubits)
    layer, order = noisy_layer(qubits, gates, [("state",)]), 2 if qubits in (2, 6) else 1
    tensors = rows(count, INPUTS), rows(WEIGHTS)
    found = nested_gradients(as_function(layer), order, *[t.to(backend, dtype) for t in tensors])
    expected = nested_gradients(lambda *t: density_matrix(qubits, gates, *t), order, *tensors)
    assert_close(found, expected, 1e-10 if dtype is torch.float64 else 2e-5)


@pytest.mark.parametrize("qubits", [3, 9])
def test_measurements_without_noise_are_those_of_the_state_vector(device, qubits):
    rng = np.random.default_rng(1)
    gates, measurements = random_gates(rng, qubits), random_measurements(rng, qubits)
    layer = noisy_layer(qubits, [*gates, ("BitFlip", [0], [0.0], None)], measurements)
    tensors, order = (rows(2, INPUTS), rows(WEIGHTS)), 2 if qubits < 9 else 1
    found = nested_gradients(as_function(layer), order, *[t.to(device) for t in tensors])
    expected = nested_gradients(
        lambda *t: reference(qubits, gates, measurements, *t), order, *tensors
    )
    assert_close(found, expected)


def test_a_row_ignores_its_batch_and_the_checkpoints(device):
    circuit = Circuit(7).angle_embedding()
    for layer in range(25):  # more ops than there are checkpoints
        circuit.strongly_entangling_layers(1).AmplitudeDamping(0.01, layer % 7)
    layer, inputs = ikt.QuantumLayer(circuit.expval("Z0"), device=device), rows(5, 7).to(device)

    def results(some):
        some = some.detach().requires_grad_()
        return torch.cat([out := layer(some), *torch.autograd.grad(out.sum(), some)], 1)

    whole = results(inputs)
    ik.set_num_threads(1)
    assert torch.equal(results(inputs[3:4]), whole[3:4])
    with torch.no_grad():
        slope = (layer(inputs + 1e-6) - layer(inputs - 1e-6)) / 2e-6
    assert relative_error(whole[:, 1:].sum(1), slope[:, 0]) < 1e-6


class QubitChannel(qml.operation.Channel):
    """Trained, on two wires. default.mixed goes by the name."""

    @staticmethod
    def compute_kraus_matrices(p):
        unitaries = [torch.tensor(random_unitary(np.random.default_rng(i), 4)) for i in (1, 2)]
        return [p.sqrt() * unitaries[0].to(p.device), (1 - p).sqrt() * unitaries[1].to(p.device)]


def channels(inputs, weights):
    strengths = qml.math.sin(weights) ** 2 / 4
    qml.AmplitudeEmbedding(inputs, wires=[1, 0], normalize=True)
    qml.RX(inputs[..., 0], 2)
    qml.CRY(weights[0], [0, 2])
    qml.GeneralizedAmplitudeDamping(strengths[0], strengths[1], 0)
    qml.ResetError(strengths[1], strengths[2], 1)
    qml.Hadamard(0)
    qml.PauliError("XYZ", strengths[2], [2, 0, 1])
    qml.ThermalRelaxationError(0.1, 1.2, 1.3, 0.1, 2)
    qml.QubitChannel(list(random_kraus(np.random.default_rng(0), 2)), [2, 0])
    QubitChannel(strengths[0], wires=[1, 2])
    for wire, name in enumerate(CHANNELS):
        getattr(qml, name)(strengths[wire % 3], wire % 3)
        qml.RY(weights[wire % 3], (wire + 1) % 3)
    return [qml.expval(qml.Y(0) @ qml.X(2)), qml.var(qml.Z(1)), qml.probs([2, 1]), qml.purity([0])]


def flat(results):
    return qml.math.concatenate([qml.math.reshape(result, (-1,)) for result in results])


def test_pennylanes_channels_in_the_layer(device):
    assert_like_pennylane(on(3, "default.mixed")(channels), {"weights": 3}, rows(2, 4), device)


def test_pennylanes_channels_on_the_device_twice_differentiated():
    nodes = [qml.QNode(channels, one) for one in (MixedDevice(3), qml.device("default.mixed", 3))]
    ours, theirs = (
        nested_gradients(lambda *t, f=node: flat(f(*t)), 2, rows(4), rows(3)) for node in nodes
    )
    assert_close(ours, theirs, 1e-9)


def test_autograd_and_a_given_density_matrix():
    def function(w):
        mixture = np.array([[0.7, 0.1j], [-0.1j, 0.3]]) + w[0] * np.array([[1, 1], [1, -1]]) / 9
        qml.QubitDensityMatrix(mixture, [1])
        qml.CRX(w[1], [1, 0])
        qml.AmplitudeDamping(w[2], 0)
        return qml.expval(qml.Y(0) + qml.X(1)), qml.vn_entropy([0])

    w = qml.numpy.array([0.2, 0.9, 0.4])
    nodes = [qml.QNode(function, one) for one in (MixedDevice(2), qml.device("default.mixed", 2))]
    assert relative_error(*[flat(node(w)) for node in nodes]) < 1e-10
    differences = [(flat(nodes[1](w + e)) - flat(nodes[1](w - e))) / 2e-6 for e in np.eye(3) / 1e6]
    assert relative_error(qml.jacobian(lambda w: flat(nodes[0](w)))(w).T, differences) < 1e-7


@pytest.mark.parametrize("wires", [None, ["b", 1, "a"]])
def test_the_state_is_a_density_matrix_even_without_noise(wires):
    def state():
        qml.Hadamard("a")
        qml.CRY(0.3, ["a", 1])
        qml.T(1)
        return qml.state()

    ours, theirs = (
        qml.QNode(state, d)() for d in (MixedDevice(wires), qml.device("default.mixed", wires))
    )
    assert ours.shape == theirs.shape and np.abs(ours - theirs).max() < 1e-14


def ansatz(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(3))
    qml.BasicEntanglerLayers(weights, wires=range(3))
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1)), qml.expval(qml.Z(2))]


def noise_model(readout):
    gates = {qml.noise.op_eq(qml.RX): qml.noise.partial_wires(qml.AmplitudeDamping, 0.1)}
    flips = {
        qml.noise.meas_eq(qml.expval) & qml.noise.wires_in([1]): qml.noise.partial_wires(
            qml.PhaseFlip, 0.2
        )
    }
    return qml.NoiseModel(gates, flips if readout else None)


@pytest.mark.parametrize(
    "add",
    [
        lambda node: qml.add_noise(node, noise_model(False)),
        lambda node: qml.add_noise(
            qml.transforms.merge_rotations(node), noise_model(False), "device"
        ),
        lambda node: qml.noise.insert(node, qml.DepolarizingChannel, 0.05),
        lambda node: qml.QNode(node.func, qml.add_noise(node.device, noise_model(False))),
    ],
)
def test_noise_models(device, add):
    assert_like_pennylane(
        add(on(3, "default.mixed")(ansatz)), {"weights": (2, 3)}, rows(2, 3), device
    )


def test_readout_noise_in_the_layer_and_on_the_device():
    ours, theirs = (
        qml.add_noise(qml.QNode(ansatz, one), noise_model(True))
        for one in (MixedDevice(3), qml.device("default.mixed", 3))
    )
    tensors = rows(2, 3), rows(2, 3)
    expected = with_gradients(lambda *t: torch.stack(theirs(*t), 1), *tensors)
    assert_close(with_gradients(lambda *t: torch.stack(ours(*t), 1), *tensors), expected)
    assert_close(
        with_gradients(as_function(TorchLayer(ours, {"weights": (2, 3)})), *tensors), expected
    )


def test_bad_channels_are_named():
    for make, words in [
        (lambda c: c.kraus([np.eye(2), np.eye(2) / 9], 0), "not trace preserving"),
        (lambda c: c.kraus([np.eye(2)], [0, 1]), r"shape \[4, 4\]"),
        (lambda c: c.kraus([np.eye(8)], [0, 1, 2]), "one or two wires"),
        (lambda c: c.kraus(np.eye(2), 0), "square matrices"),
        (lambda c: c.kraus([np.eye(2) * np.nan], 0), "not trace preserving"),
        (lambda c: c.BitFlip(1.5, 0), "from 0 to 1, not 1.5"),
        (lambda c: c.BitFlip(0.5, 0, adjoint=True), "no adjoint"),
        (lambda c: c.PhaseFlip(Input(0), 0).probs().run([[0.5], [-1]]), "row 1 .* from 0 to 1"),
        (lambda c: c.PhaseFlip(0.1, 0).metric_tensor(), "has noise"),
    ]:
        with pytest.raises(ik.InputError, match=words):
            make(Circuit(3))


@pytest.mark.parametrize("name", CHANNELS)
def test_a_bad_strength_spoils_only_its_row_and_the_ends_have_gradients(device, name):
    circuit = getattr(Circuit(2).RY(0.3, 0), name)(Input(0), 0).expval("Z0", "X0", "Z1")
    layer = ikt.QuantumLayer(circuit, validate_args=False, device=device)
    out, slopes = with_gradients(layer, torch.tensor([[0.0], [2], [1]], device=device))
    assert out[1].isnan().all() and out[::2].isfinite().all() and slopes[::2].isfinite().all()


def test_a_size_that_does_not_fit_is_refused_with_the_size(device):
    layer = ikt.QuantumLayer(Circuit(20).BitFlip(0.1, 0).expval("Z0"), device=device)
    with pytest.raises(MemoryError, match=r"20 noisy qubits .* would take 4\d\d\d GiB"):
        layer()
    with pytest.raises(MemoryError, match=r"25 qubits .* 4.194e.06 GiB"):
        Circuit(25).BitFlip(0.1, 0)


@pytest.mark.gpu
def test_fourteen_wires():
    circuit = Circuit(14).RY(Input(0), 0)
    for wire in range(13):
        circuit.CNOT([wire, wire + 1]).DepolarizingChannel(Weight(0), wire + 1)
    layer = ikt.QuantumLayer(circuit.expval("Z13"))
    tensors = rows(1, 1), rows(1) / 9
    found = with_gradients(as_function(layer), *[t.cuda() for t in tensors])
    assert_close(found, with_gradients(lambda x, p: x.cos() * (1 - 4 * p / 3) ** 13, *tensors))
