"""Circuits, forward with backward through TorchLayer: angle embedding, 4 strongly entangling layers
and <Z> on each wire, in complex64. Usage: bench_quantum.py [ROW PREFIX ...]"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch

import harness
import isokern as ik
import isokern.torch as ikt
from isokern.pennylane import QubitDevice, TorchLayer

LAYERS = 4
FMAS_PER_PAIR = 16 + 44  # a gate forward, then undone on two states with its moments


def make_layer(
    kind: Any, qubits: int, simulator: str = "default.qubit", **options: Any
) -> torch.nn.Module:
    @qml.qnode(qml.device(simulator, wires=qubits), **options)
    def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> list[Any]:
        qml.AngleEmbedding(inputs, wires=range(qubits))
        qml.StronglyEntanglingLayers(weights, wires=range(qubits))
        return [qml.expval(qml.Z(wire)) for wire in range(qubits)]

    with torch.device("cpu"):
        torch.manual_seed(0)
        return kind(circuit, {"weights": (LAYERS, qubits, 3)})


def make_inputs(qubits: int, rows: int, device: str) -> torch.Tensor:
    generator = torch.Generator().manual_seed(1)
    return torch.rand(rows, qubits, generator=generator).to(device).requires_grad_()


def step_of(layer: torch.nn.Module, inputs: torch.Tensor) -> Callable[[], list[torch.Tensor]]:
    leaves = (inputs, layer.weights)

    def step() -> list[torch.Tensor]:
        out = layer(inputs)
        return [out, *torch.autograd.grad(out.sum(), leaves)]

    return step


def check(results: list[Any], expected: list[Any], tolerance: float = 1e-5) -> None:
    for result, reference in zip(results, expected, strict=True):
        result, reference = (
            np.asarray(one.detach().cpu() if torch.is_tensor(one) else one, np.float64)
            for one in (result, reference)
        )
        error = np.linalg.norm(result - reference) / np.linalg.norm(reference)
        assert error < tolerance, f"the results differ by {error:.2g}"


def fmas(qubits: int, rows: int) -> float:
    """The first layer acts on a product state, so it is nearly free."""
    return rows * 2 ** (qubits - 1) * (LAYERS - 1) * qubits * FMAS_PER_PAIR


def cpu_fma_rate() -> float:
    """What one large float32 matrix product reaches."""
    matrix = torch.rand(1536, 1536)
    return 1536**3 / harness.cpu_seconds(lambda: matrix @ matrix, repeats=3)


def cpu_row(qubits: int, rows: int) -> None:
    inputs, layer = make_inputs(qubits, rows, "cpu"), make_layer(TorchLayer, qubits)

    def peer_seconds(count: int, simulator: str, **options: Any) -> float:
        some = inputs[:count].detach().requires_grad_()
        theirs = step_of(make_layer(qml.qnn.TorchLayer, qubits, simulator, **options), some)
        check(step_of(layer, some)(), theirs())
        return harness.cpu_seconds(theirs, repeats=3, warm_up=0) * rows / count

    # Lightning runs one row after another, so a few tell its time.
    lightning = min(peer_seconds(8, "lightning.qubit", device_vjp=vjp) for vjp in (False, True))
    peers = {"default.qubit": peer_seconds(rows, "default.qubit"), "lightning.qubit": lightning}
    best, other = sorted(peers, key=peers.__getitem__)
    harness.report(
        f"cpu {qubits} qubits x {rows}",
        harness.cpu_seconds(step_of(layer, inputs), repeats=41, warm_up=5),
        best,
        peers[best],
        fmas(qubits, rows) / cpu_fma_rate(),
        f"{other} {harness.duration(peers[other])}",
    )


def cpu_large_row(qubits: int) -> None:
    """One large state in complex128, as a device."""
    weights = qml.numpy.array(np.random.default_rng(0).uniform(0, 6, (LAYERS, qubits, 3)))

    def circuit(weights: Any) -> Any:
        qml.StronglyEntanglingLayers(weights, wires=range(qubits))
        return qml.expval(qml.sum(*[qml.Z(wire) for wire in range(qubits)]))

    ours, theirs = (
        functools.partial(qml.grad(qml.QNode(circuit, device)), weights)
        for device in (QubitDevice(qubits), qml.device("lightning.qubit", wires=qubits))
    )
    check([ours()], [theirs()], 1e-10)
    seconds = [harness.cpu_seconds(work, repeats=3, warm_up=0) for work in (ours, theirs)]
    harness.report(f"cpu {qubits} qubits x 1, float64", seconds[0], "lightning.qubit", seconds[1])


def by_hand_in_jax(qubits: int) -> Callable[..., Any]:
    import jax
    import jax.numpy as jnp

    def apply(matrix: Any, wire: int, state: Any) -> Any:
        """Elementwise, which XLA fuses and which never drops to TF32."""
        state = state.reshape(2**wire, 2, -1)
        low, high = state[:, 0], state[:, 1]
        return jnp.stack([row[0] * low + row[1] * high for row in matrix], axis=1).reshape(-1)

    def cnot(control: int, target: int, state: Any) -> Any:
        state = state.reshape([2] * qubits)
        is_on = (jnp.arange(2) == 1).reshape([2 if i == control else 1 for i in range(qubits)])
        return jnp.where(is_on, jnp.flip(state, target), state).reshape(-1)

    def one_row(row: Any, weights: Any) -> Any:
        state = jnp.ones(1, jnp.complex64)
        for angle in row:
            state = jnp.kron(state, jnp.stack([jnp.cos(angle / 2), -1j * jnp.sin(angle / 2)]))
        for layer in range(LAYERS):
            for wire in range(qubits):
                phi, theta, omega = weights[layer, wire]
                a = jnp.exp(-0.5j * (phi + omega)) * jnp.cos(theta / 2)
                b = jnp.exp(-0.5j * (phi - omega)) * jnp.sin(theta / 2)
                state = apply([[a, -b.conj()], [b, a.conj()]], wire, state)
            for wire in range(qubits):
                state = cnot(wire, (wire + layer % (qubits - 1) + 1) % qubits, state)
        shares = state.real**2 + state.imag**2
        halves = [shares.reshape(2**wire, 2, -1).sum((0, 2)) for wire in range(qubits)]
        return jnp.stack([half[0] - half[1] for half in halves])

    @jax.jit
    def step(inputs: Any, weights: Any) -> list[Any]:
        out, pull_back = jax.vjp(jax.vmap(one_row, (0, None)), inputs, weights)
        return [out, *pull_back(jnp.ones_like(out))]

    return step


def wall_seconds(work: Callable[[], Any], wait: Callable[[Any], Any], calls: int = 20) -> float:
    """Per call, queued back to back: the same clock for torch and JAX."""
    return harness.cpu_seconds(lambda: wait([work() for _ in range(calls)])) / calls


def gpu_row(qubits: int, rows: int) -> None:
    inputs, layer = make_inputs(qubits, rows, "cuda"), make_layer(TorchLayer, qubits).cuda()
    ours = step_of(layer, inputs)
    ours()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    results = ours()
    states = (torch.cuda.max_memory_allocated() - before) / (rows * 8 * 2**qubits)
    seconds = wall_seconds(ours, lambda _: torch.cuda.synchronize())
    card = torch.cuda.get_device_properties(0)
    floor = fmas(qubits, rows) / (card.multi_processor_count * 128 * card.clock_rate * 1e3)
    name = f"gpu {qubits} qubits x {rows}"

    with torch.device("cuda"):
        theirs = step_of(make_layer(qml.qnn.TorchLayer, qubits).cuda(), inputs)
        check(results, theirs())
        peer = harness.gpu_seconds(theirs, repeats=3, warm_up=0)
    harness.report(name, seconds, "default.qubit", peer, floor, f"{states:.2f} states a row")
    torch.cuda.empty_cache()
    try:
        import jax
    except ImportError:
        print(f"{name}: jax.jit skipped, JAX is not installed")
        return
    arrays = [jax.numpy.asarray(one.detach().cpu().numpy()) for one in (inputs, layer.weights)]
    by_hand = functools.partial(by_hand_in_jax(qubits), *arrays)
    check(by_hand(), results, 1e-4)
    harness.report(name, seconds, "jax.jit", wall_seconds(by_hand, jax.block_until_ready), floor)


def host_row() -> None:
    circuit = ik.quantum.Circuit(2).angle_embedding().basic_entangler_layers(1).expval("Z0")
    layer, inputs = ikt.QuantumLayer(circuit), torch.rand(1, 2)
    with torch.no_grad():
        seconds = harness.cpu_seconds(lambda: [layer(inputs) for _ in range(1000)]) / 1000
    harness.report("cpu tiny call, 2 qubits x 1, forward", seconds)


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    harness.main(
        "Circuits",
        {
            "cpu-8": lambda: cpu_row(8, 1024),
            "cpu-12": lambda: cpu_row(12, 64),
            "cpu-20": lambda: cpu_large_row(20),
            "cpu-tiny": host_row,
            "gpu-8": lambda: gpu_row(8, 1024),
            "gpu-12": lambda: gpu_row(12, 256),
            "gpu-20": lambda: gpu_row(20, 4),
        },
    )
