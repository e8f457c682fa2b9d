"""`ik.quantum` on NumPy arrays, and `ikt.QuantumLayer` as a torch module."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import isokern as ik
import isokern.torch as ikt
from isokern.quantum import Circuit, Input, Weight
from quantum_support import as_function, replicas_in_threads, with_gradients
from support import relative_error


def entangler(qubits=3, layers=2):
    circuit = Circuit(qubits).angle_embedding().strongly_entangling_layers(layers)
    return circuit.expval(*[f"Z{wire}" for wire in range(qubits)])


def test_numpy_values_gradients_and_shapes():
    circuit = Circuit(2).RX(Input(0), 0).RY(2 * Weight(0), wires=1).expval("Z0", {"Z1": 3.0})
    inputs = np.arange(6.0).reshape(2, 3, 1)
    expected = np.concatenate([np.cos(inputs), np.full_like(inputs, 3 * np.cos(1))], axis=-1)
    assert relative_error(circuit(inputs, [0.5]), expected) < 1e-14
    by_row, by_weight = circuit.gradients(inputs, [0.5], 1)
    assert relative_error(by_row, -np.sin(inputs)) < 1e-14
    assert by_weight == pytest.approx([-36 * np.sin(1)])
    assert circuit.run(np.float32([1]), [0.5]).dtype == np.float32
    assert circuit.run([1], [0.5]).dtype == np.float64
    assert circuit.run(np.empty((0, 1)), [0.5]).shape == (0, 2)
    assert circuit.gradients(np.empty((0, 1)), [0.5], 1)[1] == [0]


def test_the_state_and_its_gradient_in_numpy():
    circuit = Circuit(2).PauliX(1).Hadamard(0).PhaseShift(Weight(0), 0).state()
    assert circuit.run(weights=[0.3]) == pytest.approx(np.array([0, 1, 0, np.exp(0.3j)]) / 2**0.5)
    gradient = circuit.gradients(None, [0.3], [0, 0, 0, 1j])[1]
    assert gradient == pytest.approx([np.cos(0.3) / 2**0.5])


def test_gates_fuse_and_cnots_cost_nothing():
    assert entangler(8, 4).plan.fused_gates == 32


def test_basis_embedding(backend):
    layer = ikt.QuantumLayer(Circuit(3).basis_embedding().probs(), device=backend)
    bits = torch.tensor([[1, 1, 0], [0, 0, 1]], device=backend)
    assert relative_error(layer(bits), torch.eye(8)[[6, 1]]) < 1e-7
    with pytest.raises(ik.InputError, match=r"row 1 .* only 0 and 1"):
        layer(torch.tensor([[1, 1, 0], [0, 0.5, 1], [2, 0, 0]], device=backend))


@pytest.mark.parametrize("qubits", [2, 7])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("flip", [0, 0.1])
def test_each_row_keeps_its_bits_under_noise_and_second_derivatives(backend, qubits, dtype, flip):
    circuit = Circuit(qubits).basis_embedding().RY(Weight(0), 0)
    if flip:
        circuit = circuit.BitFlip(flip, 0)
    layer = ikt.QuantumLayer(circuit.expval(*[f"Z{wire}" for wire in range(qubits)]))
    (weight,) = layer.to(backend, dtype).parameters()
    weight.data.fill_(0.5)
    bits = torch.tensor(np.random.default_rng(0).integers(2, size=(67, qubits))).to(weight)
    expected = 1 - 2 * bits
    expected[:, 0] *= (1 - 2 * flip) * np.cos(0.5)
    values = layer(bits)
    assert relative_error(values, expected) < 1e-5
    (slope,) = torch.autograd.grad((values * expected).sum(), weight, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), weight)
    assert curvature.item() == pytest.approx(-expected[:, 0].square().sum().item(), rel=1e-5)
    bits[41, 1] = 0.5
    with pytest.raises(ik.InputError, match=r"row 41 .* only 0 and 1"):
        layer(bits)


def test_bad_amplitudes_name_their_row(backend):
    rows = torch.tensor([[0.6, 0.8]], device=backend).repeat(300, 1)
    rows[[200, 290]] = 0
    for normalize, cause in [(True, "not all zero"), (False, "norm 1")]:
        circuit = Circuit(1).amplitude_embedding(normalize=normalize).expval("Z0")
        with pytest.raises(ik.InputError, match=f"row 200 .*{cause}"):
            ikt.QuantumLayer(circuit, device=backend)(rows)
        with pytest.raises(ik.InputError, match="row 200"):
            circuit.run(rows.cpu().numpy())
        out = ikt.QuantumLayer(circuit, validate_args=False, device=backend)(rows)
        assert out.isnan().nonzero()[:, 0].tolist() == [200, 290]


def test_samples_follow_the_probabilities_and_the_seed():
    circuit = Circuit(2).RY(Input(0), 0).CRY(1.0, [0, 1]).probs()
    bits = circuit.sample(20_000, [[2.0], [2.0]], seed=3)
    assert bits.shape == (2, 20_000, 2)
    outcomes, probabilities = bits @ [2, 1], circuit.run([2.0])
    counts = np.bincount(outcomes[0])
    assert counts[1] == 0
    assert scipy.stats.chisquare(counts[[0, 2, 3]], 20_000 * probabilities[[0, 2, 3]]).pvalue > 1e-3
    uniforms = ik.random.uniform(40_000, 3, dtype="float64")
    assert (outcomes.ravel() == np.searchsorted(probabilities.cumsum(), uniforms, "right")).all()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda c: c.RX(0.1, 2), "RX names wire 2, but the circuit has wires 0 to 1"),
        (lambda c: c.RX(0.1, 2**40), "is out of range"),
        (lambda c: c.RX(0.1, "a"), "a wire must be an integer"),
        (lambda c: c.CNOT([1, 1]), "wire 1 twice"),
        (lambda c: c.CNOT(0), "CNOT takes 2 wires, not 1"),
        (lambda c: c.Rot(0.1, 0), "Rot takes 3 angles, not 1"),
        (lambda c: c.RX(np.nan, 0), "not finite"),
        (lambda c: c.gate("Toffee", 0), "unknown gate 'Toffee'"),
        (lambda c: c.probs().Hadamard(0), "Hadamard comes after a measurement"),
        (lambda c: c.unitary([[1, 1], [0, 1]], 0), "not unitary"),
        (lambda c: c.unitary(np.eye(2), [0, 1]), "shape [4, 4]"),
        (lambda c: c.expval("Z2"), "wire 2"),
        (lambda c: c.expval("Z0 X0"), "wire 0 twice"),
        (lambda c: c.expval("ZZ"), "not a Pauli word"),
        (lambda c: c.probs().state(), "only measurement"),
        (lambda c: c.Hadamard(0).amplitude_embedding(), "before any gate"),
        (lambda c: c.amplitude_embedding(features=3), "need pad_with"),
        (lambda c: c.amplitude_embedding(features=5), "5 amplitudes on 2 wires"),
        (lambda c: c.basic_entangler_layers(1, [0, 5]), "wire 5"),
        (lambda c: c.run(), "no measurement"),
        (lambda c: c.angle_embedding().probs().run([[1, 2, 3]]), "width of 2"),
        (lambda c: c.RX(Weight(1), 0).probs().run(weights=[1]), "the circuit takes 2"),
        (lambda c: Circuit(0), "at least 1 qubit"),
        (lambda c: Circuit(64), "64 qubits are too many for memory"),
        (lambda c: ik.quantum.sample([[1, 0], [0, 0]], 5), "row 1"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ik.InputError, match=re.escape(words)):
        mistake(Circuit(2))


@pytest.mark.parametrize("measure", [lambda c: c.expval("Z0"), Circuit.probs])
def test_too_many_qubits_for_memory(device, measure):
    with pytest.raises(MemoryError, match=f"40 qubits are too many for the memory of {device}"):
        ikt.QuantumLayer(measure(Circuit(40)), device=device)()


@pytest.mark.parametrize("layers", [1, 200])
def test_memory_is_under_three_states_a_row_at_any_depth(device, layers):
    circuit, rows = entangler(16, layers), 16
    ik.set_num_threads(2)
    inputs = torch.empty(rows, 16, device=device)
    weights = torch.empty(circuit.n_weights, device=device)
    assert circuit.plan.workspace_bytes(inputs, weights, backward=True) < 3 * rows * 8 * 2**16


def test_layer_shapes_and_dtypes(device):
    layer = ikt.QuantumLayer(entangler(), device=device)
    inputs = torch.arange(24, device=device).reshape(2, 4, 3)
    out = layer(inputs.float())
    assert torch.equal(layer(inputs), out)
    assert torch.equal(layer(inputs[1, 2]), out[1, 2])
    assert torch.equal(layer(inputs.half()), out.half())
    assert layer(inputs.double()).dtype == torch.float64
    empty = layer(inputs[:0].float())
    empty.sum().backward()
    assert empty.shape == (0, 4, 3) and not layer.weights.grad.any()
    with pytest.raises(ik.InputError, match="width of 3"):
        layer(inputs[..., :2])


def test_copies_give_the_same_outputs():
    circuit, inputs = entangler(), torch.rand(4, 3)
    layer = ikt.QuantumLayer(circuit)
    for clone in (copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))):
        assert torch.equal(clone(layer)(inputs), layer(inputs))
        twin = ikt.QuantumLayer(clone(circuit), lambda empty: empty.copy_(layer.weights.detach()))
        assert torch.equal(twin(inputs), layer(inputs))
    copy.deepcopy(circuit).probs()
    assert circuit.plan.outputs == 3


def test_replicas_in_threads(device):
    replicas_in_threads(ikt.QuantumLayer(entangler(6), device=device), torch.rand(64, 6).to(device))


def test_threads_share_a_circuit():
    circuit, weights = entangler(), np.arange(18.0)
    batches = np.random.default_rng(0).normal(size=(8, 50, 3))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda rows: circuit.run(rows, weights), batches))
    assert np.array_equal(results, circuit.run(batches, weights))


def test_weights_that_change_dtype_before_the_backward_pass_are_an_error():
    layer = ikt.QuantumLayer(entangler(), dtype=torch.float64)
    total = layer(torch.rand(2, 3).double()).sum()
    layer.float()
    with pytest.raises(ik.InputError, match="weights is float32, but must be float64"):
        total.backward()


def test_torch_func(device):
    function = as_function(ikt.QuantumLayer(entangler()))
    inputs, weights = torch.rand(4, 3).double().to(device), torch.rand(2, 18).double().to(device)
    jacobian = torch.autograd.functional.jacobian(function, (inputs, weights[0]))
    assert all(
        map(torch.allclose, torch.func.jacrev(function, (0, 1))(inputs, weights[0]), jacobian)
    )
    per_row = torch.vmap(torch.func.grad(lambda x, w: function(x, w).sum(), 1), (0, None))
    assert torch.allclose(per_row(inputs, weights[0]), jacobian[1].sum(1))
    ensemble = torch.vmap(function, (None, 0))(inputs, weights)
    assert torch.equal(ensemble[1], function(inputs, weights[1]))


def test_compiles_as_one_graph():
    layer, inputs = ikt.QuantumLayer(entangler()), torch.rand(5, 3)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert all(map(torch.equal, with_gradients(compiled, inputs), with_gradients(layer, inputs)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "tracer", [getattr(torch.jit, "trace", None), lambda layer, x: make_fx(layer)(x)]
)
def test_tracers_record_the_circuit(tracer):
    if tracer is None:
        pytest.skip("this torch has no jit.trace")
    layer, inputs = ikt.QuantumLayer(entangler()), torch.rand(5, 3)
    with torch.no_grad():
        assert torch.equal(tracer(layer, inputs)(inputs + 1), layer(inputs + 1))


@pytest.mark.gpu
def test_weights_on_another_device_are_an_error():
    with pytest.raises(ik.DeviceError, match=r"cuda:0 .* cpu"):
        ikt.QuantumLayer(entangler())(torch.rand(2, 3, device="cuda"))


@pytest.mark.gpu
def test_a_cuda_graph_replays_forward_and_backward():
    function = as_function(ikt.QuantumLayer(entangler(13)))
    inputs, weights = (torch.rand(*shape).cuda().requires_grad_() for shape in ((2, 13), (78,)))

    def step():
        out = function(inputs, weights)
        return out.detach(), *torch.autograd.grad(out.sum(), (inputs, weights))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    inputs.detach().add_(1)
    graph.replay()
    assert all(map(torch.equal, captured, step()))
