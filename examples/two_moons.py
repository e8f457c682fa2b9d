"""Classifies two moons with a 2-qubit circuit between two linear layers.

Needs torch, PennyLane and scikit-learn. With `--pennylane` it trains PennyLane's own layer
instead, to the same losses.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import pennylane as qml
import torch
from sklearn.datasets import make_moons

from isokern.pennylane import TorchLayer


@qml.qnode(qml.device("default.qubit", wires=2))
def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> list[Any]:
    qml.AngleEmbedding(inputs, wires=range(2))
    qml.BasicEntanglerLayers(weights, wires=range(2))
    return [qml.expval(qml.PauliZ(wire)) for wire in range(2)]


def train(layer_type: Callable[..., torch.nn.Module], epochs: int = 6) -> tuple[list[float], float]:
    """The loss of every step, and the final accuracy."""
    points, labels = map(torch.tensor, make_moons(200, noise=0.1, random_state=0))
    points, targets = points.float(), torch.nn.functional.one_hot(labels).float()
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(2, 2),
        layer_type(circuit, {"weights": (6, 2)}),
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
    start = time.perf_counter()
    losses, accuracy = train(qml.qnn.TorchLayer if "--pennylane" in sys.argv else TorchLayer)
    for epoch, some in enumerate(torch.tensor(losses).chunk(6), 1):
        print(f"epoch {epoch}: loss {some.mean():.4f}")
    print(f"accuracy {accuracy:.1%} in {time.perf_counter() - start:.2f} s")
