"""Second derivatives, shots and noise through TorchLayer, forward with backward, on the circuit of
bench_quantum.py. Usage: bench_quantum_experiments.py [ROW PREFIX ...]"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import harness
from bench_quantum import LAYERS, TorchLayer, check, make_inputs, make_layer, qml, step_of

KINDS = TorchLayer, qml.qnn.TorchLayer


def wall_seconds(ours: Callable[[], Any], theirs: Callable[[], Any]) -> list[float]:
    return harness.in_turns([lambda: ours()[-1].cpu(), lambda: theirs()[-1].cpu()], [21, 1])


def curvature_step(layer: torch.nn.Module, inputs: torch.Tensor) -> list[torch.Tensor]:
    """A loss on the second derivative of the summed outputs by the first input."""
    (slopes,) = torch.autograd.grad(layer(inputs).sum(), inputs, create_graph=True)
    (curvatures,) = torch.autograd.grad(slopes[:, 0].sum(), inputs, create_graph=True)
    loss = curvatures[:, 0].square().mean()
    return [curvatures, *torch.autograd.grad(loss, layer.weights)]


def curvature(device: str) -> None:
    inputs = make_inputs(6, 256, device)
    with torch.device(device):
        ours, theirs = (partial(curvature_step, make_layer(k, 6).to(device), inputs) for k in KINDS)
        check(ours(), theirs(), 1e-4)
        seconds, peer = wall_seconds(ours, theirs)
    harness.report("A loss on ∂²/∂x², 6 qubits × 256 rows", seconds, "default.qubit", peer)


def weights_step(layer: torch.nn.Module, inputs: torch.Tensor) -> list[torch.Tensor]:
    out = layer(inputs)
    return [out, *torch.autograd.grad(out.sum(), layer.weights)]


def shots() -> None:
    """By the weights alone, since PennyLane shifts no batch of inputs."""
    inputs = make_inputs(6, 64, "cpu").detach()
    exact = weights_step(make_layer(TorchLayer, 6), inputs)
    steps = [partial(weights_step, make_layer(kind, 6, shots=1000), inputs) for kind in KINDS]
    # A gradient is half the difference of two estimates, summed over the rows and the wires.
    variances = 1 / 1000, inputs.numel() / 2000
    for step in steps:
        for found, expected, variance in zip(step(), exact, variances, strict=True):
            assert 0.3 < (found - expected).square().mean() / variance < 2
    seconds, peer = wall_seconds(*steps)
    harness.report("1,000 shots, 6 qubits × 64 rows", seconds, "default.qubit", peer)


def noisy_layer(kind: Any, qubits: int) -> torch.nn.Module:
    @qml.qnode(qml.device("default.mixed", wires=qubits))
    def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> list[Any]:
        qml.AngleEmbedding(inputs, wires=range(qubits))
        for layer in range(LAYERS):
            reach = [layer % (qubits - 1) + 1]
            qml.StronglyEntanglingLayers(weights[layer : layer + 1], range(qubits), reach)
            for wire in range(qubits):
                qml.DepolarizingChannel(0.01, wire)
        return [qml.expval(qml.Z(wire)) for wire in range(qubits)]

    with torch.device("cpu"):
        torch.manual_seed(0)
        return kind(circuit, {"weights": (LAYERS, qubits, 3)})


def noise(device: str, qubits: int, rows: int) -> None:
    inputs = make_inputs(qubits, rows, device)
    ours, theirs = (step_of(noisy_layer(kind, qubits).to(device), inputs) for kind in KINDS)
    memory = (harness.cpu_peak if device == "cpu" else harness.gpu_peak)(ours)
    with torch.device(device):
        check(ours(), theirs(), 1e-4)
        seconds, peer = wall_seconds(ours, theirs)
    # For each op, both passes read and write a density matrix, and the adjoint takes three more.
    traffic = 7 * (LAYERS + 1) * qubits * rows * 4 * 4**qubits
    floor = traffic / harness.copy_bandwidth() if device == "cuda" else None
    work = f"Depolarising noise, {qubits} qubits × {rows} rows"
    harness.report(work, seconds, "default.mixed", peer, floor, memory=memory)


if __name__ == "__main__":
    harness.main(
        "Circuits",
        {
            "cpu-curvature": partial(curvature, "cpu"),
            "cpu-shots": shots,
            "cpu-noise": partial(noise, "cpu", 6, 64),
            "gpu-curvature": partial(curvature, "cuda"),
            "gpu-noise": partial(noise, "cuda", 10, 16),
        },
    )
