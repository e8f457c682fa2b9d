"""Each row of a batch is one sample, and what would mix the rows is refused."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import isokern as ik
from pennylane_support import TorchLayer, assert_like_pennylane, on, qml, rows

pytestmark = pytest.mark.filterwarnings("error:the QNode runs")


def embedding(features):
    @on(4)
    def qnode(inputs, w):
        qml.AngleEmbedding(features(inputs, w), range(4))
        qml.BasicEntanglerLayers(w[:1], range(4))
        return [qml.expval(qml.Z(wire)) for wire in range(3)]

    return qnode


def centred_in_place(x, w):
    y = x.clone()
    y *= 2
    return y - y.mean(0)


MIXING = {
    "mean": lambda x, w: x - x.mean(0),
    "norm": lambda x, w: x / torch.linalg.norm(x),
    "max": lambda x, w: x / x.max(),
    "sum by PennyLane": lambda x, w: x / qml.math.sum(x),
    "len": lambda x, w: x / len(x),
    "numel": lambda x, w: x / x.numel(),
    "shape": lambda x, w: x / x.shape[0],
    "loop over the shape": lambda x, w: torch.stack([x[i] for i in range(x.shape[0])], -1),
    "size": lambda x, w: x * (np.pi / x.size(0)),
    "loop": lambda x, w: x / sum(x),
    "flip": lambda x, w: x.flip(0),
    "reversed": lambda x, w: reversed(x),
    "roll": lambda x, w: x.roll(1),
    "cumsum": lambda x, w: torch.tanh(x).cumsum(dim=0),
    "softmax": lambda x, w: functional.softmax(x, 0),
    "sort": lambda x, w: x.sort(0).values,
    "sort of a column": lambda x, w: x * x[..., 0].sort().values[..., None],
    "cat": lambda x, w: torch.cat([x[2:], x[:2]]),
    "flatten": lambda x, w: x.flatten()[:4],
    "matrix on the left": lambda x, w: w @ x,
    "index_select": lambda x, w: x.index_select(0, torch.tensor([3, 2, 1, 0])),
    "a row's element": lambda x, w: x * x[0, 1],
    "a row of a batch": lambda x, w: x[:, :][0],
    "argmax": lambda x, w: x * x.argmax(),
    "batch norm": lambda x, w: functional.batch_norm(x, None, None, training=True),
    "after a change in place": centred_in_place,
    "in NumPy": lambda x, w: x.numpy() - x.numpy().mean(0),
}


@pytest.mark.parametrize("count", [2, 4, 5])
@pytest.mark.parametrize("case", MIXING)
def test_what_mixes_rows_is_refused(case, count):
    layer = TorchLayer(embedding(MIXING[case]), {"w": (4, 4)})
    with pytest.raises(ik.InputError, match=r"another for a batch.*dim=-1"):
        layer(rows(count, 4))


@pytest.mark.parametrize("case", ["mean", "len", "flip", "matrix on the left"])
def test_a_single_row_is_pennylanes_whatever_it_does(case):
    assert_like_pennylane(embedding(MIXING[case]), {"w": (4, 4)}, rows(4))
    with pytest.raises(ik.InputError, match="another for a batch"):
        TorchLayer(embedding(MIXING[case]), {"w": (4, 4)}, static=True)(rows(1, 4))


def assigned(x, w):
    y = x.clone()
    y[..., 0] *= w[1, 1]
    return y


AS_IN_PENNYLANE = {
    "last axis": lambda x, w: (x - x.mean(-1, keepdim=True)).flip(-1) / x.shape[-1],
    "second axis": lambda x, w: functional.softmax(x, 1) + x.sort(1).values,
    "matrix": lambda x, w: (w @ x.T).T + x @ w + torch.einsum("...i,ij->...j", x, w),
    "transposed": lambda x, w: torch.stack([x.T[i] for i in (3, 1, 0)]).T,
    "leading shape": lambda x, w: x.reshape(*x.shape[:-1], 2, 2).sum(-1),
    "count of rows": lambda x, w: torch.cat([x[:, :3], torch.ones(x.shape[0], 1)], 1),
    "size": lambda x, w: x.view(x.size(0), 2, -1).amax(1),
    "lookup": lambda x, w: w[x.argmax(-1)] + torch.where(x > 0.5, x, 0),
    "layer norm": lambda x, w: functional.layer_norm(x, [4]),
    "unbound": lambda x, w: torch.stack(x.unbind(-1)[::-1], -1),
    "printed": lambda x, w: x * bool(f"{x} {x.shape}"),
    "assigned": assigned,
}


@pytest.mark.parametrize("count", [1, 4, 5])
@pytest.mark.parametrize("case", AS_IN_PENNYLANE)
def test_what_keeps_rows_apart_is_pennylanes(device, case, count):
    with torch.device(device):
        qnode, inputs = embedding(AS_IN_PENNYLANE[case]), torch.rand(count, 4).double()
        layer = TorchLayer(qnode, {"w": (4, 4)}).double()
        assert torch.allclose(layer(inputs), torch.column_stack(qnode(inputs, layer.w)))


def feature_assigned(x, w):
    y = x.clone()
    y[:2] = x[3]
    return y


FOR_ONE_ROW = {
    "features": lambda x, w: torch.stack([x[2], torch.tanh(x)[0] * x[-1]]),
    "slices": lambda x, w: x[1:] * x[[0, 2, 1]],
    "iteration": lambda x, w: torch.stack([a * x[0] for a in list(x.reshape(2, 2)[1])]),
    "a feature times a vector": lambda x, w: x[0] * w[1] + x[1] * x,
    "reshaped": lambda x, w: x.reshape(2, 2).sum(0) / len(x.reshape(2, 2)),
    "dot": lambda x, w: torch.dot(w[0], x) * x,
    "assigned": feature_assigned,
}


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("case", FOR_ONE_ROW)
def test_code_for_one_row_runs_on_the_whole_batch(case, count):
    qnode = embedding(FOR_ONE_ROW[case])
    assert_like_pennylane(qnode, {"w": (4, 4)}, rows(count, 4), row_by_row=True)


def filled(x, w):
    angles = torch.zeros(2, dtype=x.dtype)
    angles[0] = x[1]
    qml.AngleEmbedding(angles, range(2))


READING_VALUES = {
    "branch": lambda x, w: (qml.RX if x[0] > 0.5 else qml.RZ)(x[1], 0),
    "shape": lambda x, w: [qml.RY(x[i], i) for i in range(qml.math.shape(x)[0])],
    "item": lambda x, w: qml.RY(x[0].item(), 0),
    "numpy": lambda x, w: qml.RY(np.sin(x.detach().numpy()[0]), 0),
    "wire": lambda x, w: qml.X([0, 1][x.argmax(-1)]),
    "count": lambda x, w: [qml.SX(0) for _ in x[x > 0.5]],
    "slice": lambda x, w: qml.RX(x[: x.argmax(-1)].sum(), 0),
    "a vector filled in": filled,
}


@pytest.mark.parametrize("case", READING_VALUES)
def test_a_circuit_that_depends_on_its_data_runs_row_by_row(case):
    @on(2)
    def qnode(inputs, w):
        qml.BasicEntanglerLayers(w[None], range(2))
        qml.RY(inputs[1], 1)
        READING_VALUES[case](inputs, w)
        return qml.probs()

    inputs = torch.tensor([[0.2, 0.9], [0.8, 0.1], [0.6, 0.7]], dtype=torch.float64)
    with pytest.warns(UserWarning, match="row by row"):
        assert_like_pennylane(qnode, {"w": 2}, inputs, row_by_row=True)


def test_observables_that_vary():
    def qnode_of(coefficients):
        @on(2)
        def qnode(inputs, w):
            qml.AngleEmbedding(inputs, range(2))
            return qml.expval(qml.dot(coefficients(inputs, w), [qml.Z(0), qml.Y(1)]))

        return qnode

    assert_like_pennylane(qnode_of(lambda x, w: w), {"w": 2}, rows(3, 2))
    with pytest.warns(UserWarning, match="row by row"):
        assert_like_pennylane(qnode_of(lambda x, w: x * w), {"w": 2}, rows(2, 2), row_by_row=True)


def test_rows_on_the_wrong_axis_are_refused():
    with pytest.raises(ik.InputError, match="argument of AngleEmbedding"):
        TorchLayer(embedding(lambda x, w: x.T), {"w": (4, 4)})(rows(4, 4))


def test_a_single_row_is_broadcast_as_in_pennylane():
    @on(1)
    def qnode(inputs, w):
        qml.RX(inputs * w, 0)
        return [qml.expval(qml.Z(0)), qml.expval(qml.Y(0))]

    assert_like_pennylane(qnode, {"w": 1}, rows(3))
