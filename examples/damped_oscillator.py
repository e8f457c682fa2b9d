"""Solves u'' + u' + 16 u = 0, with u(0) = 1 and u'(0) = 0, by training a circuit on the equation.

The loss holds the circuit's second derivative by time, so its gradient is a third derivative.
Needs torch and PennyLane.
"""

from __future__ import annotations

from typing import Any

import pennylane as qml
import torch

from isokern.pennylane import TorchLayer

QUBITS, UPLOADS, END = 3, 2, 2.0


@qml.qnode(qml.device("default.qubit", wires=QUBITS))
def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> Any:
    for block in weights:
        qml.AngleEmbedding(inputs.expand(-1, QUBITS), wires=range(QUBITS), rotation="Y")
        qml.StronglyEntanglingLayers(block, wires=range(QUBITS))
    return qml.expval(qml.Z(0))


def exact(t: torch.Tensor) -> torch.Tensor:
    frequency = (16 - 1 / 4) ** 0.5
    return (-t / 2).exp() * ((frequency * t).cos() + (frequency * t).sin() / (2 * frequency))


def solve(iterations: int = 100) -> float:
    """The largest error of the solution, between the training times too."""
    torch.manual_seed(0)
    layer = TorchLayer(circuit, {"weights": (UPLOADS, 2, QUBITS, 3)}).double()
    times = torch.linspace(0, END, 32, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS(layer.parameters(), 1, iterations, line_search_fn="strong_wolfe")

    def solution(t: torch.Tensor) -> torch.Tensor:
        return 2 * layer(t[:, None])

    def loss() -> torch.Tensor:
        u = solution(times)
        (slope,) = torch.autograd.grad(u.sum(), times, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), times, create_graph=True)
        residual = (curvature + slope) / 16 + u
        total = residual.square().mean() + (u[0] - 1) ** 2 + (slope[0] / 4) ** 2
        optimizer.zero_grad()
        total.backward()
        return total

    optimizer.step(loss)
    checked = torch.linspace(0, END, 201, dtype=torch.float64)
    return (solution(checked) - exact(checked)).abs().max().item()


if __name__ == "__main__":
    print(f"largest error {solve():.2g}")
