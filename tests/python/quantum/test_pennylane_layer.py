"""`isokern.pennylane.TorchLayer` beside PennyLane's own, on default.qubit."""

import copy
import functools
import pickle
import runpy
import warnings

import numpy as np
import pytest
import torch

import isokern as ik
import isokern.torch as ikt
import quantum_support as support
from pennylane_support import TorchLayer, assert_close, assert_like_pennylane, on, qml, rows
from quantum_support import with_gradients
from support import ROOT, TOLERANCE, relative_error

pytestmark = pytest.mark.filterwarnings("error:the QNode runs")


def as_qnode(qubits, gates, measurements):
    def observable(words):
        def word(text):
            return qml.prod(*[getattr(qml, one[0])(int(one[1:])) for one in text.split()])

        return qml.dot(list(words.values()), [word(text) for text in words])

    @on(qubits)
    def circuit(inputs, weights):
        for name, wires, data, adjoint in gates:
            if name.startswith("Unitary"):
                op = qml.QubitUnitary(data, wires)
            else:
                angles = [support.angle_value(angle, inputs, weights) for angle in data]
                op = getattr(qml, name)(*angles, wires=wires)
            if adjoint:
                qml.adjoint(op)
        if measurements == [("state",)]:
            return qml.state()
        return [
            qml.probs(what) if kind == "probs" else getattr(qml, kind)(observable(what))
            for kind, what in measurements
        ]

    return circuit


@pytest.mark.parametrize(("qubits", "seed"), [(1, 0), (3, 1), (4, 2), (6, 3)])
def test_random_circuits_over_every_gate(device, qubits, seed):
    rng = np.random.default_rng(seed)
    gates, measurements = (
        support.random_gates(rng, qubits),
        support.random_measurements(rng, qubits),
    )
    qnode, tensors = as_qnode(qubits, gates, measurements), (rows(4, 3), rows(5))
    expected = with_gradients(
        lambda x, w: torch.hstack([one.reshape(4, -1) for one in qnode(x, w)]), *tensors
    )
    plain = functools.partial(support.reference, qubits, gates, measurements)
    assert_close(with_gradients(plain, *tensors), expected)
    ours = [
        TorchLayer(qnode, {"weights": 5}),
        ikt.QuantumLayer(support.build(qubits, gates, measurements)),
    ]
    for layer in ours:
        for dtype in ("float32", "float64"):
            placed = [tensor.to(device, getattr(torch, dtype)) for tensor in tensors]
            results = with_gradients(support.as_function(layer), *placed)
            assert_close(results, expected, TOLERANCE[dtype])


def test_the_state_has_pennylanes_phase():
    gates, tensors = support.random_gates(np.random.default_rng(0), 3), (rows(2, 3), rows(5))
    layer = ikt.QuantumLayer(support.build(3, gates, [("state",)]))
    expected = with_gradients(as_qnode(3, gates, [("state",)]), *tensors)
    assert_close(with_gradients(support.as_function(layer), *tensors), expected)


@pytest.mark.parametrize("wires", [1, 2, 4])
def test_circuit_templates_mean_what_pennylanes_do(wires):
    @on(wires)
    def qnode(inputs, weights):
        qml.AngleEmbedding(inputs, range(wires), "Y")
        qml.BasicEntanglerLayers(weights[: 2 * wires].reshape(2, wires), range(wires))
        qml.StronglyEntanglingLayers(weights[2 * wires :].reshape(4, wires, 3), range(wires))
        return qml.probs()

    circuit = ik.quantum.Circuit(wires).angle_embedding(rotation="Y").basic_entangler_layers(2)
    inputs, weights = rows(3, wires).numpy(), rows(14 * wires).numpy()
    out = circuit.strongly_entangling_layers(4).probs().run(inputs, weights)
    assert relative_error(out, qnode(inputs, weights)) < 1e-10


def functions_of_both(inputs, a, b):
    qml.AngleEmbedding(np.pi * torch.tanh(inputs), range(3))
    for layer in range(2):
        for i in range(3):
            qml.RY(a[layer, i] * inputs[..., i] + b**2, i)
        qml.IsingZZ(torch.sin(a).sum(), [0, 2])
    qml.RX((inputs @ a.T)[..., 1].detach(), 1)


def batch_style(inputs, a, b):
    qml.RX(inputs[:, 0] * b, 0)
    qml.RY(inputs.sum(dim=1), 1)
    qml.AngleEmbedding(torch.cat([inputs[:, 1:], inputs[:, :1]], dim=1), range(3), "Y")
    qml.BasicEntanglerLayers(a, range(3))


def decomposed(inputs, a, b):
    qml.IQPEmbedding(inputs, range(3))
    qml.QFT(range(3))
    qml.SingleExcitation(a[0, 0], [0, 2])
    qml.CRot(*a[1], [2, 1])
    qml.adjoint(qml.PauliRot(b, "XYZ", range(3)))
    qml.ctrl(qml.RX(a[0, 1], 0), [1, 2], control_values=[0, 1])
    qml.pow(qml.ISWAP([0, 1]), 0.5)
    qml.QubitUnitary(support.random_unitary(np.random.default_rng(0), 8), range(3))
    qml.Barrier()
    qml.ctrl(qml.U3(a[0, 2], inputs[..., 1], b, 2), 0, control_values=0)
    qml.evolve(qml.X(0) @ qml.Y(1) + qml.Y(0), a[0, 0])
    qml.evolve(qml.X(0) @ qml.Y(2), b)


def exponentials(inputs, a, b):
    qml.AngleEmbedding(inputs, range(3), "Y")
    qml.exp(qml.X(0) + qml.Z(0), 1j * b)
    qml.exp(qml.Z(0) @ qml.X(1), 1j * a[0, 0])
    qml.exp(1j * a[0, 1] * qml.Y(2))
    qml.exp(1j * qml.X(1) + 0.5j * qml.Z(1), a[0, 2])
    qml.exp(qml.Hermitian(HERMITIAN, 2), -0.3j)
    qml.exp(qml.Y(0) @ qml.Z(2), 1j * inputs[..., 0])
    qml.evolve(a[1, 0] * qml.Z(0) + a[1, 1] * qml.X(1), 0.5)


def other_templates(inputs, a, b):
    qml.adjoint(qml.StronglyEntanglingLayers(inputs.reshape(-1, 1, 1, 3), [1]))
    qml.SimplifiedTwoDesign(a[0], a[:, 1:][None], range(3))
    qml.BasicEntanglerLayers(a, range(3), lambda angle, wires: qml.RY(2 * angle, wires))
    qml.BasicEntanglerLayers(np.array([[0.1, 0.2, 0.3]]), range(3), qml.RY)


def padded_amplitudes(inputs, a, b):
    qml.AmplitudeEmbedding(inputs, [2, 0], pad_with=0.3)
    qml.BasisState(np.array([1]), [1])
    qml.BasicEntanglerLayers(a * b, range(3))


def measured_midway(inputs, a, b):
    qml.AngleEmbedding(inputs, range(3))
    qml.cond(qml.measure(0), qml.RY)(a[0, 0] + b, 1)


@pytest.mark.parametrize(
    "gates",
    [
        functions_of_both,
        batch_style,
        decomposed,
        exponentials,
        other_templates,
        padded_amplitudes,
        measured_midway,
    ],
)
def test_angles_and_templates(device, gates):
    @on(3)
    def qnode(inputs, a, b):
        gates(inputs, a, b)
        return [qml.expval(qml.Z(1)), qml.var(qml.Y(2) @ qml.X(1)), qml.probs([2, 1])]

    assert_like_pennylane(qnode, {"a": (2, 3), "b": 1}, rows(4, 3), device)


HERMITIAN = np.array([[1, 2j], [-2j, 3]])
RETURNS = {
    "scalar": lambda: qml.expval(qml.Z("a")),
    "all probabilities": lambda: qml.probs(),
    "list of one": lambda: [qml.expval(qml.Z("a"))],
    "tuple": lambda: (qml.expval(qml.Z("a")), qml.expval(qml.X(7))),
    "tuple of lists": lambda: ([qml.expval(qml.Z("a")), qml.var(qml.Z(7))], [qml.probs("a")]),
    "through the state": lambda: [
        qml.expval(qml.Hermitian(HERMITIAN, "a")),
        qml.probs(op=qml.X(7)),
        qml.expval(qml.Z(7)),
        qml.purity("a"),
    ],
}


@pytest.mark.parametrize("shape", [(2,), (3, 2), (2, 3, 2)])
@pytest.mark.parametrize("returns", RETURNS)
def test_output_shapes(returns, shape):
    @on([7, "idle", "a"])
    def qnode(inputs, w):
        qml.AngleEmbedding(inputs, ["a", 7], "Y")
        qml.CRX(w[1], ["a", 7])
        qml.RY(w[0], "a")
        return RETURNS[returns]()

    assert_like_pennylane(qnode, {"w": 2}, rows(*shape))


def moons_node():
    @on(2)
    def qnode(inputs, weights):
        qml.AngleEmbedding(inputs, range(2))
        qml.BasicEntanglerLayers(weights, range(2))
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    return qnode


@pytest.mark.parametrize(
    "init", [None, torch.nn.init.normal_, {"a": torch.ones(3), "b": torch.nn.init.uniform_}]
)
def test_initial_weights_and_checkpoints_match(init):
    @on(1)
    def qnode(inputs, a, b):
        return qml.expval(qml.Z(0))

    states = []
    for kind in (TorchLayer, qml.qnn.TorchLayer):
        torch.manual_seed(5)
        states.append(kind(qnode, {"a": 3, "b": 1}, init).state_dict())
    assert list(states[0]) == list(states[1])
    assert all(map(torch.equal, states[0].values(), states[1].values()))


def test_two_moons_trains_to_the_same_losses():
    train = runpy.run_path(str(ROOT / "examples/two_moons.py"))["train"]
    ours, theirs = (train(kind, epochs=1)[0] for kind in (TorchLayer, qml.qnn.TorchLayer))
    assert ours == pytest.approx(theirs, abs=1e-5)
    assert train(TorchLayer)[1] > 0.8


@pytest.mark.parametrize(
    "feature", [lambda x, i: x[i], lambda x, i: x[..., i], lambda x, i: x[:, i] if i else x[i]]
)
def test_each_row_is_one_sample(feature):
    @on(2)
    def qnode(inputs):
        qml.RX(feature(inputs, 0), 0)
        qml.RX(feature(inputs, 1), 1)
        return qml.expval(qml.Z(0))

    layer = TorchLayer(qnode, {})
    assert layer(torch.tensor([[0, 1], [2, 3]])).tolist() == pytest.approx([1, -0.416147], abs=1e-6)
    assert layer(torch.empty(0, 2)).shape == (0,)
    with pytest.raises(ik.InputError, match="width 1"):
        layer(torch.zeros(3, 1))


def test_amplitudes_are_normalised_in_every_row(device):
    @on(1)
    def qnode(inputs):
        qml.AmplitudeEmbedding(inputs, [0], normalize=True)
        return qml.expval(qml.Z(0))

    layer = TorchLayer(qnode, {})
    for values in ([[0.6, 0.8]], [[0.6, 0.8], [1, 2]]):
        inputs = torch.tensor(values, device=device, requires_grad=True)
        layer(inputs)[0].backward()
        assert inputs.grad[0].tolist() == pytest.approx([1.536, -1.152])
    with pytest.raises(ik.InputError, match="row 1"):
        layer(torch.tensor([[1.0, 0], [0, 0]], device=device))


def test_basis_embedding_reads_every_row():
    @on(2)
    def qnode(inputs):
        qml.BasisEmbedding(inputs, range(2))
        return qml.probs()

    layer = TorchLayer(qnode, {})
    assert layer(torch.tensor([[0, 1], [1, 1], [1, 0]])).argmax(1).tolist() == [1, 3, 2]
    with pytest.raises(ik.InputError, match="row 1"):
        layer(torch.tensor([[0, 1], [1, 0.5]]))


def test_what_cannot_be_honoured_is_refused_by_name():
    def plain(inputs):
        qml.RX(inputs[0], 0)
        return qml.expval(qml.Z(0))

    def noisy(inputs):
        qml.BitFlip(0.1, 0)
        return plain(inputs)

    def on_tensors(inputs):
        qml.Hadamard(torch.arange(2)[1])
        return plain(inputs)

    def growing(inputs):
        qml.exp(qml.X(0), inputs[0] + 1)
        return plain(inputs)

    def late(inputs):
        measurement = plain(inputs)
        qml.Hadamard(0)
        return measurement

    for qnode, words in [
        (on(1, shots=100)(lambda inputs: qml.state()), "cannot be taken with shots"),
        (on(1, "null.qubit")(plain), "null.qubit"),
        (qml.QNode(plain, qml.device("default.mixed", 1, readout_prob=0.1)), "readout_prob"),
        (qml.noise.insert(on(1)(plain), qml.BitFlip, 0.1), "BitFlip needs a device of mixed"),
        (qml.noise.fold_global(on(1)(plain), 3), "fold_global"),
        (qml.QNode(plain, qml.transforms.undo_swaps(qml.device("default.qubit"))), "undo_swaps"),
        (on(1)(noisy), "BitFlip"),
        (on([3])(plain), "wire 0"),
        (on(2)(on_tensors), "is a tensor"),
        (on(1)(growing), "not unitary"),
        (on(1)(late), "prior to measurements"),
        (on(1)(lambda inputs: qml.sample()), "needs shots"),
        (on(50)(lambda inputs: qml.probs()), "50 qubits are too many"),
    ]:
        with pytest.raises(ik.InputError, match=words):
            TorchLayer(qnode, {})(torch.zeros(2, 1))


def test_copies_give_the_same_outputs():
    layer, inputs = TorchLayer(moons_node(), {"weights": (6, 2)}), torch.rand(4, 2)
    out = layer(inputs)
    assert torch.equal(copy.deepcopy(layer)(inputs), out)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(inputs), out)
    assert not torch.equal(
        torch.func.functional_call(layer, {"weights": torch.ones(6, 2)}, inputs), out
    )


def test_pennylanes_tools_know_the_layer():
    layer, row = TorchLayer(moons_node(), {"weights": (6, 2)}), torch.rand(2)
    assert qml.draw(layer)(row) == qml.draw(layer.qnode)(row, layer.weights)
    assert qml.specs(layer)(row).resources == qml.specs(layer.qnode)(row, layer.weights).resources
    assert str(layer) == str(qml.qnn.TorchLayer(layer.qnode, {"weights": (6, 2)}))


def test_later_calls_agree_with_the_first_for_any_weight_layout(device):
    layer = TorchLayer(moons_node(), {"weights": (6, 2)}).to(device)
    inputs, weights = torch.rand(5, 2, device=device), layer.weights.detach()
    function = support.as_function(layer)
    first = with_gradients(function, inputs, weights)
    for given in (weights, weights.T.contiguous().T):
        assert all(map(torch.equal, with_gradients(function, inputs, given), first))
    transformed = torch.func.grad(lambda given: function(inputs, given).sum())(weights)
    assert torch.equal(transformed, torch.autograd.grad(layer(inputs).sum(), layer.weights)[0])


@pytest.mark.parametrize("static", [False, True])
def test_replicas_run_in_threads(device, static):
    layer = TorchLayer(moons_node(), {"weights": (6, 2)}, static=static).to(device)
    support.replicas_in_threads(layer, torch.rand(64, 2, device=device))


@pytest.mark.gpu
@pytest.mark.parametrize("static", [False, True])
def test_a_cuda_graph_captures_the_layer(static):
    @on(3)
    def qnode(inputs, w):
        qml.AmplitudeEmbedding(inputs[:3], range(2), pad_with=0.5)
        qml.BasisEmbedding(inputs[4:].round(), [2])
        qml.CRY(w[0] * inputs[0] + 0.5, [0, 2])
        qml.RX(0.3, 1)
        return qml.probs()

    layer = TorchLayer(qnode, {"w": 2}, validate_args=False, static=static).cuda()
    inputs, graph = torch.rand(6, 5, device="cuda"), torch.cuda.CUDAGraph()
    layer(inputs)
    with torch.cuda.graph(graph):
        out = layer(inputs)
    inputs.uniform_()
    graph.replay()
    assert torch.equal(out, layer(inputs))


def test_a_dependent_circuit_runs_in_threads():
    @on(1)
    def qnode(inputs, w):
        (qml.RX if inputs[0] > 0.5 else qml.RY)(w, 0)
        return qml.expval(qml.X(0))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        support.replicas_in_threads(TorchLayer(qnode, {"w": 1}), rows(16, 1))


@pytest.mark.parametrize("gates", [lambda x, a, b: qml.RX(x[0] * a[0, 0] * b, 0), batch_style])
def test_compile_and_torch_func(gates):
    @on(3)
    def qnode(inputs, a, b):
        gates(inputs, a, b)
        return [qml.expval(qml.Z(0)), qml.probs([1])]

    layer, inputs = TorchLayer(qnode, {"a": (2, 3), "b": 1}), torch.rand(4, 3)
    per_row = torch.vmap(torch.func.grad(lambda row: layer(row)[0]))(inputs)
    assert torch.allclose(per_row, torch.func.jacrev(lambda x: layer(x)[:, 0].sum())(inputs))
    compiled = torch.compile(layer, backend="aot_eager")
    assert_close(with_gradients(compiled, inputs), with_gradients(layer, inputs), 1e-6)
