"""Classifies two moons with a 2-qubit circuit between two linear layers.

Needs torch, PennyLane and scikit-learn. With `--pennylane` it trains PennyLane's own layer
instead, to the same losses. `--shots` and `--noise` make the circuit more like a real one.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch
from sklearn.datasets import make_moons

from isokern.pennylane import TorchLayer


def make_qnode(shots: int | None, noise: float) -> Any:
    device = qml.device("default.mixed" if noise else "default.qubit", wires=2, seed=0)

    @qml.qnode(device, shots=shots)
    def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> list[Any]:
        qml.AngleEmbedding(inputs, wires=range(2))
        for layer in weights.split(1 if noise else len(weights)):
            qml.BasicEntanglerLayers(layer, wires=range(2))
            for wire in range(2 if noise else 0):
                qml.DepolarizingChannel(noise, wire)
        return [qml.expval(qml.PauliZ(wire)) for wire in range(2)]

    return circuit


def train(
    layer_type: Callable[..., torch.nn.Module],
    epochs: int = 6,
    shots: int | None = None,
    noise: float = 0,
) -> tuple[list[float], float]:
    """The loss of every step, and the final accuracy."""
    points, labels = map(torch.tensor, make_moons(200, noise=0.1, random_state=0))
    points, targets = points.float(), torch.nn.functional.one_hot(labels).float()
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(2, 2),
        layer_type(make_qnode(shots, noise), {"weights": (6, 2)}),
        torch.nn.Linear(2, 2),
        torch.nn.Softmax(dim=1),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    losses = []
    for _ in range(epochs):
        for rows in torch.randperm(len(points)).split(5):
            optimizer.zero_grad()
            loss = torch.nn.functional.l1_loss(model(points[rows]), targets[rows])
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses, (model(points).argmax(dim=1) == labels).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pennylane", action="store_true")
    parser.add_argument("--shots", type=int, help="for each estimate and each shift")
    parser.add_argument("--noise", type=float, default=0, help="depolarising, after each layer")
    options = parser.parse_args()
    if options.pennylane and options.shots:
        parser.error("with shots, PennyLane has no gradient for a batch of inputs")
    start = time.perf_counter()
    kind = qml.qnn.TorchLayer if options.pennylane else TorchLayer
    losses, accuracy = train(kind, shots=options.shots, noise=options.noise)
    for epoch, some in enumerate(torch.tensor(losses).chunk(6), 1):
        print(f"epoch {epoch}: loss {some.mean():.4f}")
    print(f"accuracy {accuracy:.1%} in {time.perf_counter() - start:.2f} s")
