"""Higher derivatives and forward mode, beside the plain simulator and default.qubit."""

import runpy

import numpy as np
import pytest
import torch
from torch import func

import isokern as ik
import isokern.torch as ikt
from isokern import _native
from isokern.quantum import Circuit, Input
from pennylane_support import TorchLayer, assert_close, on, qml, rows
from quantum_support import (
    INPUTS,
    WEIGHTS,
    as_function,
    build,
    nested_gradients,
    random_gates,
    random_measurements,
    reference,
)
from support import ROOT, relative_error

from isokern.pennylane import QubitDevice  # isort: skip


def test_the_second_derivative_of_a_squared_angle(device):
    layer = ikt.QuantumLayer(Circuit(1).RY(Input(0), 0).expval("Z0"), device=device)
    x = torch.tensor([0.7], dtype=torch.float64, device=device, requires_grad=True)
    (slope,) = torch.autograd.grad(layer(x**2), x, create_graph=True)
    assert torch.autograd.grad(slope, x)[0].item() == pytest.approx(-2.670624, abs=1e-6)


# Lanes hold rows up to 9 qubits; 13 have several segments on every back end.
@pytest.mark.parametrize(("qubits", "count"), [(1, 3), (3, 17), (9, 2), (10, 3), (13, 1)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["f64", "f32"])
def test_three_orders_of_every_gate(backend, qubits, count, dtype):
    rng = np.random.default_rng(qubits)
    gates, measurements = random_gates(rng, qubits), random_measurements(rng, qubits)
    layer = ikt.QuantumLayer(build(qubits, gates, measurements))
    tensors, order = (rows(count, INPUTS), rows(WEIGHTS)), 3 if qubits < 9 else 2
    found = nested_gradients(as_function(layer), order, *[t.to(backend, dtype) for t in tensors])
    expected = nested_gradients(
        lambda *t: reference(qubits, gates, measurements, *t), order, *tensors
    )
    assert_close(found, expected, 1e-10 if dtype is torch.float64 else 5e-5)


@pytest.mark.parametrize("measurement", [("state",), ("probs", [2, 0]), ("var", {"X1 Y2": 1.0})])
@pytest.mark.parametrize("wires", [[0, 1, 2], [0, 1]])
def test_amplitudes_and_the_state(device, measurement, wires):
    gates = random_gates(np.random.default_rng(0), 3)
    circuit = Circuit(3).amplitude_embedding(wires, features=INPUTS, pad_with=0.3)
    layer = ikt.QuantumLayer(build(3, gates, [measurement], circuit))

    def plain(inputs, weights):
        start = torch.nn.functional.pad(inputs, (0, 2 ** len(wires) - INPUTS), value=0.3)
        start = torch.kron(start, torch.eye(2 ** (3 - len(wires)))[:1].double())
        return reference(3, gates, [measurement], inputs, weights, start / start.norm(2, 1, True))

    tensors = rows(2, INPUTS), rows(WEIGHTS)
    found = nested_gradients(as_function(layer), 3, *[t.to(device) for t in tensors])
    assert_close(found, nested_gradients(plain, 3, *tensors))


def model(inputs, weights):
    qml.AngleEmbedding(inputs**2, wires=range(2))
    qml.BasicEntanglerLayers(weights, wires=range(2))
    qml.CRY(inputs[..., 0] * weights[0, 0], [1, 0])
    return [qml.expval(qml.Z(0)), qml.var(qml.X(1))]


def functions_of_model(device):
    """Through the layer, our device and default.qubit."""
    layer = TorchLayer(on(2)(model), {"weights": (2, 2)}).to(device)
    nodes = qml.QNode(model, QubitDevice(2)), on(2)(model)
    return as_function(layer), *[lambda *t, f=node: torch.stack(f(*t), -1) for node in nodes]


@pytest.mark.parametrize("which", [0, 1], ids=["layer", "device"])
def test_torch_func_agrees_with_default_qubit(device, which):
    functions, tensors = functions_of_model(device), (rows(2), rows(2, 2))
    ours, given = functions[which], tuple(t.to(device) for t in tensors)
    hessian = torch.autograd.functional.hessian(lambda *t: functions[2](*t).prod(), tensors)
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            found = outer(inner(lambda *t: ours(*t).prod(), (0, 1)), (0, 1))(*given)
            assert_close(sum(found, ()), sum(hessian, ()), 1e-9)
    expected = torch.autograd.functional.jvp(functions[2], tensors, tensors)
    assert_close(func.jvp(ours, given, given), expected, 1e-9)


def test_gradgradcheck_and_dual_tensors(device):
    tensors = [t.to(device).requires_grad_() for t in (rows(2, 2), rows(2, 2))]
    function = functions_of_model(device)[0]
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True)


def test_autograd_differentiates_three_times():
    weights = qml.numpy.array([[0.3, 0.5], [0.2, 0.9]])

    def third(device):
        def total(w):
            return sum(qml.QNode(model, device)(w[0] * w[1], w))

        return qml.jacobian(qml.jacobian(qml.grad(total)))(weights)

    assert relative_error(third(QubitDevice(2)), third(qml.device("default.qubit"))) < 1e-9


def test_a_row_ignores_its_batch_and_the_threads(device):
    gates = random_gates(np.random.default_rng(0), 4)
    layer = ikt.QuantumLayer(build(4, gates, [("probs", [1])]), device=device)

    def slopes(inputs):
        return func.jvp(func.grad(lambda x: layer(x)[:, 0].sum()), (inputs,), (inputs,))[1]

    inputs = torch.rand(70, INPUTS, device=device)
    whole = slopes(inputs)
    ik.set_num_threads(1)
    assert torch.equal(slopes(inputs[37:38]), whole[37:38])


def test_numpy_takes_directions_and_names_bad_ones():
    circuit = Circuit(1).RY(Input(0), 0).RY(ik.quantum.Weight(0), 0).expval("Z0")
    along = ([2.0], None), (None, [3.0]), ([1.0], [1.0])
    assert circuit.derivative([0.3], [0.4], *along) == pytest.approx(12 * np.sin(0.7))
    with pytest.raises(ik.InputError, match=r"shape \[2\], not \[1\]"):
        circuit.derivative([0.3], [0.4], ([1, 2], None))
    with pytest.raises(ik.InputError, match=f"at most {_native.QUANTUM_MAX_ORDER} directions"):
        circuit.derivative([0.3], [0.4], *along * 3)


def test_the_metric_tensor(device):
    def ansatz(weights, x=0.4):
        qml.RX(x, 0)
        qml.StronglyEntanglingLayers(weights, wires=range(3))
        return qml.expval(qml.Z(0) @ qml.X(2))

    weights = qml.numpy.array(rows(2, 3, 3))
    expected = qml.adjoint_metric_tensor(on(3)(ansatz))(weights).reshape(18, 18)
    circuit = Circuit(3).RX(Input(0), 0).strongly_entangling_layers(2).expval("Z0")
    layer = ikt.QuantumLayer(circuit, lambda _: rows(18).to(device))
    inputs = torch.tensor([[0.4]], dtype=torch.float64, device=device)
    assert_close(
        [circuit.metric_tensor([0.4], weights), layer.metric_tensor(inputs)[0]], [expected] * 2
    )
    for approx in ("block-diag", None):
        steps = [
            qml.QNGOptimizer(0.1, approx, lam=0.01).step(qml.QNode(ansatz, one), weights)
            for one in (QubitDevice(4), qml.device("default.qubit", wires=4))
        ]
        assert relative_error(*steps) < 1e-9


def test_the_example_solves_its_equation():
    assert runpy.run_path(str(ROOT / "examples/damped_oscillator.py"))["solve"]() < 0.02
