"""Shots: the draws, and a layer's estimates and gradients."""

import runpy

import numpy as np
import pytest
import torch

import isokern as ik
from isokern.torch._quantum_shots import outcomes
from pennylane_support import TorchLayer, on, qml, results_of, rows
from quantum_support import as_function, nested_gradients
from support import ROOT

from isokern.pennylane import MixedDevice, QubitDevice  # isort: skip


@pytest.mark.parametrize(
    ("count", "size", "shots"), [(1, 1, 5), (70, 33, 61), (9, 300, 2500), (3, 5000, 4500)]
)
def test_draws_invert_the_cumulative_distribution(device, count, size, shots):
    shares = (rows(size, count) * (rows(size, count) > 0.3) + 1e-9).T
    uniforms = ik.random.uniform((count, shots), 7, 3, dtype="float64")
    cumulative = shares.numpy().cumsum(1)
    expected = [
        np.searchsorted(c, u * c[-1], "right") for c, u in zip(cumulative, uniforms, strict=True)
    ]
    assert np.array_equal(outcomes(shares.to(device), shots, 7, 3).cpu(), expected)


def gates(inputs, weights):
    qml.RY(inputs[..., 0], 0)
    qml.RX(weights[0], 1)
    qml.CRY(weights[1], [0, 1])
    qml.RY(2 * weights[0], 2)
    qml.CNOT([1, 2])


def layer_of(measure, shots, seed=0, name="default.qubit", **options):
    def function(inputs, weights):
        gates(inputs, weights)
        if name == "default.mixed":
            qml.BitFlip(weights[1] / 3, 1)
            qml.AmplitudeDamping(weights[0] / 3, 2)
        return measure()

    qnode = qml.QNode(function, qml.device(name, wires=3, seed=seed), shots=shots)
    return TorchLayer(qnode, {"weights": 2}, {"weights": rows(2) + 0.2}, **options)


def statistics():
    hermitian = qml.Hermitian(np.array([[1, 2j], [-2j, 0]]), 1)
    total = 0.5 * qml.Z(0) + qml.X(0) @ qml.Y(1) - 2 * qml.Z(2) + 0.3 * qml.I(0)
    words = qml.Z(0), qml.Y(1), -2 * qml.X(2) @ qml.Z(0), hermitian, total
    return [*map(qml.expval, words), qml.var(qml.X(0)), qml.probs([2, 0]), qml.probs(op=qml.Y(1))]


@pytest.mark.parametrize("name", ["default.qubit", "default.mixed"])
def test_estimates_and_two_orders_of_gradients_approach_the_exact(device, name):
    sampled, exact = (
        layer_of(statistics, shots, name=name).to(device) for shots in (100_000, None)
    )
    tensors = rows(2, 1).to(device), sampled.weights
    found, expected = (nested_gradients(as_function(one), 2, *tensors) for one in (sampled, exact))
    for ours, theirs, limit in zip(found, expected, (0.025, 0.05, 0.1, 0.15, 0.3), strict=True):
        assert 0 < (ours - theirs).abs().max() < limit


def test_forward_mode_and_vmap():
    sampled, exact = (layer_of(statistics, shots) for shots in (100_000, None))
    for transform in (torch.func.jacfwd, torch.func.jacrev):
        ours, theirs = (
            transform(as_function(one), 1)(rows(2, 1), rows(2)) for one in (sampled, exact)
        )
        assert 0 < (ours - theirs).abs().max() < 0.05
    ours, theirs = (torch.vmap(one)(rows(3, 1)) for one in (sampled, exact))
    assert 0 < (ours - theirs).abs().max() < 0.03


def test_estimates_and_gradients_have_the_variance_of_their_shots(device):
    layer = layer_of(lambda: [qml.expval(qml.Z(0))], 50).to(device)
    inputs = torch.full((4000, 1), 0.8, dtype=torch.float64, device=device, requires_grad=True)
    out = layer(inputs)
    (slopes,) = torch.autograd.grad(out.sum(), inputs)
    for found, mean, variance in [
        (out, np.cos(0.8), np.sin(0.8) ** 2 / 50),
        (slopes, -np.sin(0.8), np.cos(0.8) ** 2 / 100),
    ]:
        assert found.mean().item() == pytest.approx(mean, abs=0.006)
        assert found.var().item() == pytest.approx(variance, rel=0.08)


def test_terms_of_a_sum_share_their_samples():
    def bell(inputs):
        qml.Hadamard(0)
        qml.CNOT([0, 1])
        return [qml.expval(qml.X(0)), qml.expval(qml.Z(0) - qml.Z(1))]

    out = TorchLayer(on(2, shots=10)(bell), {})(rows(50, 1))
    assert out[:, 0].std() > 0.1 and not out[:, 1].any()


@pytest.mark.parametrize("static", [False, True])
def test_a_seed_repeats_and_calls_differ(device, static):
    first, second, other = (
        layer_of(statistics, 100, seed, static=static).to(device) for seed in (1, 1, 2)
    )
    inputs = rows(3, 1).to(device)
    results = results_of(first, inputs)
    assert all(map(torch.equal, results, results_of(second, inputs)))
    assert not any(map(torch.equal, results, results_of(other, inputs)))
    assert not torch.equal(results[0], first(inputs))


@pytest.mark.parametrize("shots", [7, [7, 7, 7]])
@pytest.mark.parametrize("shape", [(1,), (4, 1), (2, 3, 1)])
@pytest.mark.parametrize(
    "measure",
    [
        lambda: qml.expval(qml.Z(0)),
        lambda: [qml.expval(qml.Z(0)), qml.probs([1])],
        lambda: (qml.expval(qml.Z(0)), qml.var(qml.X(1))),
        lambda: qml.sample(),
        lambda: qml.sample(wires=1),
        lambda: qml.sample(qml.X(1)),
    ],
)
def test_shapes_are_pennylanes(shots, shape, measure):
    layer = layer_of(measure, shots)
    with torch.no_grad():
        theirs = qml.qnn.TorchLayer(layer.qnode, {"weights": 2})(rows(*shape))
    ours = layer(rows(*shape))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)


def test_samples_counts_and_statistics_are_of_the_same_shots(device):
    def measure():
        word = qml.X(2) @ qml.Z(0)
        return (
            qml.sample(wires=[2, 0]),
            qml.counts(wires=[2, 0]),
            qml.probs([2, 0]),
            qml.sample(word),
            qml.expval(word),
        )

    layer = layer_of(measure, [200, 30]).to(device)
    for shots, (bits, counts, shares, signs, mean) in zip(
        (200, 30), layer(rows(2, 1).to(device)), strict=True
    ):
        for row in range(2):
            found = np.bincount((2 * bits[row, :, 0] + bits[row, :, 1]).long().cpu(), minlength=4)
            assert [counts[row].get(f"{i:02b}", 0) for i in range(4)] == found.tolist()
            assert shares[row].tolist() == pytest.approx(found / shots)
        assert torch.allclose(signs.mean(1), mean) and signs.shape == (2, shots)


def test_amplitudes_get_their_exact_gradient_and_a_bad_row_is_named():
    def function(inputs):
        qml.AmplitudeEmbedding(inputs, [0], normalize=True)
        qml.RY(inputs[..., 0], 0)
        return qml.expval(qml.X(0))

    sampled, exact = (TorchLayer(on(1, shots=shots)(function), {}) for shots in (100_000, None))
    for ours, theirs in zip(
        *[results_of(one, rows(3, 2)) for one in (sampled, exact)], strict=True
    ):
        assert (ours - theirs).abs().max() < 0.02
    inputs = torch.tensor([[1.0, 2], [0, 0]])
    with pytest.raises(ik.InputError, match="row 1"):
        sampled(inputs)
    sampled.validate_args = False
    assert sampled(inputs).isnan().tolist() == [False, True]


@pytest.mark.parametrize("kind", [QubitDevice, MixedDevice])
def test_the_devices_draw_where_their_parameters_are(device, kind):
    def function(weights):
        gates(rows(2, 1).to(weights), weights)
        return statistics()

    weights = rows(2).to(device)
    with torch.no_grad():
        exact = qml.QNode(function, kind(3))(weights)
        first, second = (
            qml.QNode(function, kind(3, seed=4), shots=[50_000] * 2)(weights) for _ in "12"
        )
    for ours, again, theirs in zip(first[1], second[1], exact, strict=True):
        assert torch.equal(ours, again) and (ours.cpu() - theirs.cpu()).abs().max() < 0.04


def test_two_moons_learns_with_shots_and_noise():
    train = runpy.run_path(str(ROOT / "examples/two_moons.py"))["train"]
    assert train(TorchLayer, epochs=3, shots=200, noise=0.01)[1] > 0.8
