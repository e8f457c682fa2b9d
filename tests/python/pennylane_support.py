"""Comparing TorchLayer with PennyLane's. Importing it skips a test module without PennyLane."""

import pytest
import torch

from quantum_support import with_gradients
from support import relative_error

qml = pytest.importorskip("pennylane")
from isokern.pennylane import TorchLayer  # noqa: E402


def on(wires, device="default.qubit", **options):
    return qml.qnode(qml.device(device, wires=wires), **options)


def results_of(layer, inputs):
    names = [name for name, _ in layer.named_parameters()]

    def function(inputs, *weights):
        return torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), inputs)

    return with_gradients(function, inputs, *layer.parameters())


def assert_close(results, expected, tolerance=1e-10):
    errors = [relative_error(*pair) for pair in zip(results, expected, strict=True)]
    assert all(error < tolerance for error in errors), errors


def assert_like_pennylane(qnode, shapes, inputs, device="cpu", row_by_row=False):
    layer = TorchLayer(qnode, shapes).double()

    def theirs(inputs, *weights):
        named = dict(zip(shapes, weights, strict=True))
        stand_in = qml.qnn.TorchLayer(qnode, shapes)
        stand_in.qnode_weights = named
        return torch.stack([stand_in(row) for row in inputs]) if row_by_row else stand_in(inputs)

    expected = with_gradients(theirs, inputs, *layer.parameters())
    assert_close(results_of(layer.to(device), inputs.to(device)), expected)


def rows(*shape):
    return torch.rand(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 0.1
