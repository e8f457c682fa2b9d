"""TorchLayer follows whatever changes between calls, unless it is static."""

import copy
import pickle
import random
from math import cos
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import isokern as ik
from isokern.pennylane import _program
from pennylane_support import TorchLayer, assert_close, on, qml, results_of, rows

pytestmark = pytest.mark.filterwarnings("error:the QNode runs")

ONE = torch.ones(1, 1)


def turned_by(angle, **options):
    @on(1, **options)
    def qnode(inputs, w):
        qml.RX(angle(inputs[..., 0], w), 0)
        return qml.expval(qml.Z(0))

    return qnode


def layer_of(angle, **options):
    return TorchLayer(turned_by(angle), {"w": 1}, {"w": torch.tensor(1.0)}, **options)


class Model(torch.nn.Module):
    def __init__(self, in_closure=False):
        super().__init__()
        self.k, self.dropout = 1.0, torch.nn.Dropout(1.0)
        function = (lambda inputs: self.circuit(inputs)) if in_closure else self.circuit
        self.layer = TorchLayer(on(1)(function), {})

    def circuit(self, inputs):
        qml.RX(self.k * self.dropout(inputs)[0], 0)
        return qml.expval(qml.Z(0))

    def forward(self, inputs):
        return self.layer(inputs).item()


@pytest.mark.parametrize("static", [False, True])
def test_a_replaced_qnode(static):
    layer = layer_of(lambda x, w: x, static=static)
    assert layer(ONE).item() == pytest.approx(cos(1))
    layer.qnode = turned_by(lambda x, w: 2 * x)
    assert layer(ONE).item() == pytest.approx(cos(2))
    layer.qnode = qml.set_shots(layer.qnode, 10)
    assert layer(ONE).item() in [pytest.approx(k / 5) for k in range(-5, 6)]


def test_a_setting_of_the_qnode_is_set_through_the_layer():
    layer = layer_of(lambda x, w: x)
    layer(ONE)
    layer.func = turned_by(lambda x, w: 2 * x).func
    assert layer(ONE).item() == pytest.approx(cos(2))
    layer.device = qml.device("null.qubit", wires=1)
    with pytest.raises(ik.InputError, match=r"null\.qubit"):
        layer(ONE)


def test_a_nested_setting():
    o = SimpleNamespace(config=SimpleNamespace(encoder=SimpleNamespace(scale=1)))
    layer = layer_of(lambda x, w: o.config.encoder.scale * x)
    assert layer(ONE).item() == pytest.approx(cos(1))
    o.config.encoder.scale = 2
    assert layer(ONE).item() == pytest.approx(cos(2))


def test_dropout_follows_the_mode():
    model = Model()
    assert [model.train(mode)(ONE) for mode in (False, True)] == pytest.approx([cos(1), 1])
    model.dropout.p = 0.5
    assert len(model.layer(torch.ones(64, 1)).unique()) == 2


def through_pickle(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize(
    ("copied", "in_closure"),
    [(copy.deepcopy, False), (through_pickle, False), (through_pickle, True)],
)
def test_a_copy_reads_its_own_model(copied, in_closure):
    model = Model(in_closure).eval()
    model(ONE)
    twin = copied(model)
    model.k = 2.0
    assert [model(ONE), twin(ONE)] == pytest.approx([cos(2), cos(1)])
    twin.k = 3.0
    assert [model(ONE), twin(ONE)] == pytest.approx([cos(2), cos(3)])


@pytest.mark.parametrize("static", [False, True])
def test_assigned_weights(static):
    layer = layer_of(lambda x, w: w * x, static=static)
    layer(ONE)
    layer.qnode_weights["w"] = given = torch.tensor(2.0, requires_grad=True)
    (out := layer(ONE)).backward()
    assert [out.item(), given.grad.item()] == pytest.approx([cos(2), -np.sin(2)])
    layer.qnode_weights = {"w": layer.w}
    layer.w = torch.nn.Parameter(torch.tensor(3.0))
    assert layer(ONE).item() == pytest.approx(cos(3))


def test_gates_and_measurements_that_change():
    now = SimpleNamespace(gate=qml.RX, wire=0, angle=0.3, scale=1.0, reach=1, axis="X")

    @on(3)
    def qnode(inputs, w):
        qml.AngleEmbedding(inputs, range(3), now.axis)
        qml.StronglyEntanglingLayers(w, range(3), [now.reach])
        now.gate(now.angle, now.wire)
        if w[0, 0, 0] > 0:
            qml.Hadamard(1)
        return [qml.expval(now.scale * qml.Z(0)), qml.expval(qml.X(1)), qml.probs(now.wire)]

    layer, inputs = TorchLayer(qnode, {"w": (1, 3, 3)}).double(), rows(2, 3)
    changes = dict(gate=qml.RY, wire=1, angle=0.4, scale=2.0, reach=2, axis="Y", unused=0)
    for name, value in changes.items():
        assert_close([layer(inputs)], [torch.column_stack(qnode(inputs, layer.w))])
        setattr(now, name, value)
        layer.w.data *= -1


@pytest.mark.parametrize("draw", [np.random.rand, random.random, lambda: torch.rand(())])
def test_each_call_draws_anew(draw):
    layer = layer_of(lambda x, w: draw())
    assert len({layer(ONE).item() for _ in range(3)}) == 3


def test_torchs_draws_are_those_under_pennylane():
    qnode, outs = turned_by(lambda x, w: x + torch.randn_like(x).mul(0.123) + torch.rand(())), []
    for kind in (TorchLayer, qml.qnn.TorchLayer):
        torch.manual_seed(0)
        outs.append(kind(qnode, {"w": 1})(rows(5, 1)))
    assert_close(outs[:1], outs[1:], 1e-6)


@pytest.mark.parametrize("static", [False, True])
def test_a_module_that_the_qnode_calls_is_trained(static):
    linear = torch.nn.Linear(1, 1)
    layer = layer_of(lambda x, w: linear(x[..., None])[..., 0], static=static)
    for inputs in (torch.rand(3, 1), torch.rand(2, 1)):
        outs = layer(inputs), linear(inputs)[:, 0].cos()
        gradients = [torch.autograd.grad(out.sum(), linear.weight)[0] for out in outs]
        assert_close([outs[0], gradients[0]], [outs[1], gradients[1]], 1e-5)
        linear.bias.data += 1


def test_the_function_runs_once_a_call_and_the_plan_is_reused():
    calls = []
    layer = layer_of(lambda x, w: calls.append(1) or x * w + len(calls))
    with torch.inference_mode():
        layer(ONE)
    misses = _program.compile_steps.cache_info().misses
    for count in (1, 0, 7):
        layer(torch.rand(count, 1, requires_grad=True)).sum().backward()
    assert (len(calls), _program.compile_steps.cache_info().misses) == (4, misses)


def templates(inputs, w):
    qml.AngleEmbedding(inputs, range(2))
    qml.BasicEntanglerLayers(w, range(2))


def computed(inputs, w):
    qml.AmplitudeEmbedding(torch.tanh(inputs), range(2), pad_with=0.5)
    qml.CRY(inputs[0] * w[0, 1].detach() + w.sum(), [0, 1])
    qml.IQPEmbedding(inputs.reshape(1, 2)[0], range(2))


def computed_weights(inputs, w):
    qml.RY(inputs[1], 0)
    qml.BasicEntanglerLayers(w.sin(), range(2))


@pytest.mark.parametrize("gates", [templates, computed, computed_weights])
def test_a_static_layer_runs_the_function_once(device, gates):
    calls = []

    @on(2)
    def qnode(inputs, w):
        calls.append(1)
        gates(inputs, w)
        return [qml.expval(qml.Z(0)), qml.probs(op=qml.X(1))]

    layer = TorchLayer(qnode, {"w": (2, 2)}, static=True).to(device, torch.float64)
    batches = [rows(*shape).to(device) for shape in ((3, 2), (1, 2), (2, 4, 2), (2,))]
    with torch.inference_mode():
        layer(batches[0])
    layer.w.data += 1
    results = [results_of(layer, inputs) for inputs in batches]
    assert len(calls) == 2  # for batches, and for a single row
    layer.retrace()
    layer(batches[0])
    assert len(calls) == 3
    layer.static = False
    for inputs, result in zip(batches, results, strict=True):
        assert_close(result, results_of(layer, inputs))


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: 2 * grad)


@pytest.mark.parametrize(
    ("angle", "cause"),
    [
        (lambda x, w: x.item(), "item"),
        (lambda x, w: x * w.detach().numpy().sum(), "numpy"),
        (lambda x, w: x if w > 0 else -x, "__bool__"),
        (lambda x, w: x + torch.rand(()), "random numbers"),
        (lambda x, w: Doubled.apply(x), "custom autograd"),
    ],
)
def test_a_static_layer_refuses_what_it_would_freeze(angle, cause):
    with pytest.raises(ik.InputError, match=f"static=True.*{cause}"):
        layer_of(angle, static=True)(ONE)


def test_a_custom_gradient_is_kept():
    layer, inputs = layer_of(lambda x, w: Doubled.apply(x) + Doubled.apply(w)), rows(2, 1)
    _, by_inputs, by_weight = results_of(layer, inputs)
    plain = results_of(layer_of(lambda x, w: x + w), inputs)
    assert_close([by_inputs / 2, by_weight / 2], plain[1:])
