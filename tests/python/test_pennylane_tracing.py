"""What TorchLayer's trace must not freeze."""

import random

import numpy as np
import pytest
import torch

from pennylane_support import TorchLayer, assert_like_pennylane, on, qml, rows

pytestmark = pytest.mark.filterwarnings("error:the QNode runs")


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: 2 * grad)


def in_place(inputs, w):
    angle = inputs[0] * w[0]
    angle += inputs[1]
    qml.RY(angle, 0)


DEPENDENT = {
    "branch": ("row by row", lambda x, w: (qml.RX if x[0] > 0.5 else qml.RZ)(x[1], 0)),
    "item": ("row by row", lambda x, w: qml.RY(x[0].item(), 0)),
    "numpy": ("row by row", lambda x, w: qml.RY(np.sin(x.detach().numpy()[0]), 0)),
    "wire": ("row by row", lambda x, w: qml.X([0, 1][x.argmax()])),
    "count": ("row by row", lambda x, w: [qml.SX(0) for _ in x[x > 0.5]]),
    "slice": ("row by row", lambda x, w: qml.RX(x[: x.argmax()].sum(), 0)),
    "in place": ("row by row", in_place),
    "custom gradient": ("row by row", lambda x, w: qml.RY(Doubled.apply(x[0]), 0)),
    "weights": ("anew", lambda x, w: qml.RX(x[0], 0) if w[1] > 0 else qml.RY(x[1], 1)),
}


@pytest.mark.parametrize("case", DEPENDENT)
def test_a_circuit_that_depends_on_its_data_is_not_frozen(case):
    how, gates = DEPENDENT[case]

    @on(2)
    def qnode(inputs, w):
        qml.BasicEntanglerLayers(w[None], range(2))
        qml.RY(inputs[1], 1)
        gates(inputs, w)
        return qml.probs()

    inputs = torch.tensor([[0.2, 0.9], [0.8, 0.1], [0.6, 0.7]], dtype=torch.float64)
    with pytest.warns(UserWarning, match=how):
        assert_like_pennylane(qnode, {"w": 2}, inputs, row_by_row=True)


def test_trained_observables():
    @on(2)
    def qnode(inputs, w):
        qml.AngleEmbedding(inputs, range(2))
        return qml.expval(qml.dot(w, [qml.Z(0), qml.Y(1)]))

    with pytest.warns(UserWarning, match="anew"):
        assert_like_pennylane(qnode, {"w": 2}, rows(3, 2))


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw", [np.random.rand, random.random, lambda: torch.rand(()), lambda: GENERATOR.random()]
)
def test_random_numbers_are_not_frozen(draw):
    @on(1)
    def qnode(inputs):
        qml.RX(draw(), 0)
        return qml.expval(qml.Z(0))

    with pytest.warns(UserWarning, match="random numbers"):
        assert len(TorchLayer(qnode, {})(torch.zeros(3, 1)).unique()) == 3


def test_what_the_qnode_reads_from_outside_stays_live():
    scale, shift, trained = 1.0, torch.zeros(()), torch.nn.Parameter(torch.tensor(0.0))

    @on(1)
    def qnode(inputs):
        qml.RX(scale * inputs[0] + shift + trained, 0)
        return qml.expval(qml.Z(0))

    layer, inputs = TorchLayer(qnode, {}), torch.tensor([0.25])
    layer(inputs).backward()
    assert trained.grad.item() == pytest.approx(-np.sin(0.25))
    scale = 2.0
    assert layer(inputs).item() == pytest.approx(np.cos(0.5))
    shift += 0.25
    trained.data += 0.25
    assert layer(inputs).item() == pytest.approx(np.cos(1))


def test_the_qnode_is_traced_once():
    calls = iter(range(100))

    @on(1)
    def qnode(inputs):
        next(calls)
        qml.RX(2 * inputs[0], 0)
        return qml.expval(qml.Z(0))

    layer = TorchLayer(qnode, {})
    with torch.inference_mode():
        layer(torch.rand(2, 1))
    for count in (1, 0, 7):
        layer(torch.rand(count, 1, requires_grad=True)).sum().backward()
    assert next(calls) == 1


def test_a_module_that_the_qnode_calls_stays_live():
    linear = torch.nn.Linear(2, 1)

    @on(1)
    def qnode(inputs):
        qml.RX(linear(inputs)[0], 0)
        return qml.expval(qml.Z(0))

    layer, inputs = TorchLayer(qnode, {}), torch.rand(3, 2)
    for _ in range(2):
        assert torch.allclose(layer(inputs), linear(inputs)[:, 0].cos(), atol=1e-6)
        linear.bias = torch.nn.Parameter(linear.bias + 1)
