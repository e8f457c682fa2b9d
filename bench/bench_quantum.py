"""Circuits, forward with backward through TorchLayer: angle embedding, 4 strongly entangling layers
and <Z> on each wire, in complex64. Usage: bench_quantum.py [ROW PREFIX ...]"""

from __future__ import annotations

import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import harness
import isokern as ik
import isokern.torch as ikt

# PennyLane loads these if it finds them, and fails beside a JAX newer than itself.
sys.modules.update(dict.fromkeys(("jax", "jaxlib", "optax")))
import pennylane as qml  # noqa: E402

from isokern.pennylane import QubitDevice, TorchLayer  # noqa: E402

LAYERS = 4
# The most qubits that each is timed at. On a CPU, the others take up to minutes a call.
JAX_PEERS = {
    "cpu": {"TensorCircuit-NG": 12, "TensorCircuit-NG, greedy": 8},
    "cuda": {"TensorCircuit-NG": 12, "TensorCircuit-NG, greedy": 12, "jax.jit": 20},
}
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


def static_step(qubits: int, inputs: torch.Tensor) -> Callable[[], list[torch.Tensor]]:
    layer = make_layer(functools.partial(TorchLayer, static=True), qubits)
    return step_of(layer.to(inputs.device), inputs)


def make_inputs(qubits: int, rows: int, device: str) -> torch.Tensor:
    generator = torch.Generator().manual_seed(1)
    return torch.rand(rows, qubits, generator=generator, device="cpu").to(device).requires_grad_()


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


def report(
    qubits: int,
    rows: int,
    seconds: float,
    peers: dict[str, float],
    fma_rate: float,
    memory: int,
    *notes: str,
) -> None:
    best, *others = sorted(peers, key=peers.__getitem__)
    slower = [f"{name} {harness.duration(peers[name])}" for name in others]
    harness.report(
        f"{qubits} qubits × {rows:,} rows, with backward",
        seconds,
        best,
        peers[best],
        fmas(qubits, rows) / fma_rate,
        "; ".join([*slower, *notes]),
        memory=memory,
        headline=f"Circuit, {qubits} qubits × {rows}" if qubits == 12 else "",
    )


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
    ours = step_of(layer, inputs)
    peers |= jax_peers(inputs, ours())
    seconds = harness.cpu_seconds(ours, repeats=41, warm_up=5)
    rate = harness.fma_rate("cpu", torch.float32)
    static = harness.cpu_seconds(static_step(qubits, inputs), repeats=41, warm_up=5)
    note = f"isokern {harness.duration(static)} with `static=True`"
    report(qubits, rows, seconds, peers, rate, harness.cpu_peak(ours), note)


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
    harness.report(
        f"{qubits} qubits × 1 row, complex128, `qml.grad`",
        harness.cpu_seconds(ours, repeats=3, warm_up=0),
        "lightning.qubit",
        harness.cpu_seconds(theirs, repeats=1, warm_up=0),
        memory=harness.cpu_peak(ours),
    )


class JaxPeer:
    """The circuit under jax.jit, in a process that starts compiling now and is timed on request."""

    def __init__(self, name: str, qubits: int, rows: int, device: str) -> None:
        self.name = name
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "arrays.npz"
        inputs, weights = make_inputs(qubits, rows, "cpu"), make_layer(TorchLayer, qubits).weights
        np.savez(self.path, inputs=inputs.detach(), weights=weights.detach())
        self.process = subprocess.Popen(
            [sys.executable, harness.ROOT / "bench/quantum_in_jax.py", name, self.path],
            env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": device, **os.environ},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def wait_for_compile(self) -> None:
        self.output = "".join(itertools.takewhile("compiled\n".__ne__, self.process.stdout or ()))

    def seconds(self, expected: list[torch.Tensor]) -> float | None:
        errors = self.output + self.process.communicate("\n")[0]
        if self.process.returncode:
            print(f"{self.name} skipped: {''.join(errors.splitlines()[-1:])}")
            return None
        with np.load(self.path) as saved:
            check([saved[f"arr_{i}"] for i in range(3)], expected, 1e-2)  # it may use TF32
            return float(saved["seconds"])


def jax_peers(inputs: torch.Tensor, expected: list[torch.Tensor]) -> dict[str, float]:
    """They compile side by side, and are then timed in turn."""
    rows, qubits = inputs.shape
    started = [
        JaxPeer(name, qubits, rows, inputs.device.type)
        for name, most in JAX_PEERS[inputs.device.type].items()
        if qubits <= most
    ]
    for peer in started:
        peer.wait_for_compile()
    return {peer.name: seconds for peer in started if (seconds := peer.seconds(expected))}


def wall_seconds(work: Callable[[], Any], calls: int = 50, repeats: int = 15) -> float:
    """Per call on the GPU, queued back to back, which is how JAX is timed too."""

    def calls_in_a_row() -> None:
        for _ in range(calls):
            work()
        torch.cuda.synchronize()

    return harness.cpu_seconds(calls_in_a_row, repeats, warm_up=repeats // 3) / calls


def replay_of(work: Callable[[], Any]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def gpu_row(qubits: int, rows: int) -> None:
    inputs, layer = make_inputs(qubits, rows, "cuda"), make_layer(TorchLayer, qubits).cuda()
    ours = step_of(layer, inputs)
    results = [result.detach() for result in ours()]
    seconds, replayed = wall_seconds(ours), wall_seconds(replay_of(ours))
    with torch.autograd.set_multithreading_enabled(False):
        on_one_thread = wall_seconds(ours)
    static = wall_seconds(static_step(qubits, inputs))
    linear = torch.nn.Linear(qubits, qubits, bias=False, device="cuda")
    simplest = wall_seconds(
        lambda: torch.autograd.grad(linear(inputs).sum(), (inputs, linear.weight))
    )
    memory = harness.gpu_peak(ours)
    with torch.device("cuda"):
        theirs = step_of(make_layer(qml.qnn.TorchLayer, qubits).cuda(), inputs)
        check(results, theirs())
        peers = {"default.qubit": harness.gpu_seconds(theirs, repeats=3, warm_up=0)}
    torch.cuda.empty_cache()
    peers |= jax_peers(inputs, results)
    card = torch.cuda.get_device_properties(0)
    report(
        qubits,
        rows,
        seconds,
        peers,
        card.multi_processor_count * 128 * card.clock_rate * 1e3,
        memory,
        f"isokern {harness.duration(static)} with `static=True`",
        f"{harness.duration(on_one_thread)} with autograd on the calling thread",
        f"{harness.duration(replayed)} as a CUDA graph",
        f"the same step of `torch.nn.Linear` takes {harness.duration(simplest)}",
    )


def tiny_row(device: str) -> None:
    """The host's time for an unvalidated call, beside that of torch's simplest layer."""
    circuit = ik.quantum.Circuit(2).angle_embedding()
    circuit.RZ(circuit.new_weight(), wires=0).expval("Z0")
    layers = (ikt.QuantumLayer(circuit, validate_args=False), torch.nn.Linear(2, 2))
    inputs = torch.rand(1, 2, device=device)

    def host_seconds(layer: torch.nn.Module) -> float:
        calls = harness.cpu_seconds(lambda: [layer(inputs) for _ in range(100)], repeats=21)
        return calls / 100

    with torch.no_grad():
        check([layers[0].to(device)(inputs)], [inputs[:, :1].cos()])
        ours, linear = (host_seconds(layer.to(device)) for layer in layers)
    note = f"torch.nn.Linear(2, 2) takes {harness.duration(linear)}"
    harness.report("A tiny call, on the host", ours, note=note)


def sweep_layer(qubits: int, kind: str, layers: int, device: str) -> ikt.QuantumLayer:
    circuit = ik.quantum.Circuit(qubits)
    if kind == "amplitudes":
        circuit.amplitude_embedding(normalize=True)
    else:
        circuit.angle_embedding()
    circuit.strongly_entangling_layers(layers)
    if kind == "probabilities":
        circuit.probs([0])
    else:
        circuit.expval(*[f"Z{wire}" for wire in range(qubits)])
    return ikt.QuantumLayer(circuit, validate_args=False, device=device)


def sweep(device: str) -> None:
    """Throughput by qubits, rows, embedding, measurement and depth. A GPU replays a graph."""
    full = 22 if device == "cuda" else 18  # bits of all the amplitudes in a batch
    shapes = [(q, 2 ** min(18, max(0, full - q)), "angles", LAYERS) for q in range(1, full + 3)]
    shapes += [(q, rows, "angles", LAYERS) for q in (4, 8, 12, 13, 16) for rows in (1, 7, 33, 257)]
    for kind in ("amplitudes", "probabilities"):
        shapes += [(q, 2 ** (full - q), kind, LAYERS) for q in (4, 8, 12, 16)]
    shapes += [(8, 1024, "angles", layers) for layers in (25, 100, 400)]
    for qubits, rows, kind, layers in shapes:
        if rows << qubits > 4 << full:
            continue
        layer = sweep_layer(qubits, kind, layers, device)
        step = step_of(layer, torch.rand(rows, layer.n_inputs, device=device, requires_grad=True))
        step()
        if device == "cuda":
            seconds = wall_seconds(replay_of(step), calls=5, repeats=3)
        else:
            seconds = harness.cpu_seconds(step, repeats=3, warm_up=0)
        rate = (rows * qubits * layers << qubits) / seconds / 1e9
        harness.report(
            f"{qubits} qubits × {rows:,} rows, {kind}, {layers} layers",
            seconds,
            note=f"{harness.figure(rate)} billion amplitude-gates a second",
        )


def peer_sweep(device: str) -> None:
    """Small batches through TorchLayer, where a peer comes closest."""
    for qubits in (1, 2, 4, 8, 12, 13, 16):
        inputs = make_inputs(qubits, 1, device)
        ours = step_of(make_layer(TorchLayer, qubits).to(device), inputs)
        peers = {}
        for name in ("default.qubit", "lightning.qubit")[: 1 if device == "cuda" else 2]:
            with torch.device(device):
                theirs = step_of(make_layer(qml.qnn.TorchLayer, qubits, name).to(device), inputs)
                check(ours(), theirs(), 1e-4)
                peers[name] = harness.cpu_seconds(theirs, repeats=1, warm_up=0)
        seconds = (
            wall_seconds(ours, calls=5, repeats=9)
            if device == "cuda"
            else harness.cpu_seconds(ours)
        )
        if device == "cuda" and qubits in (2, 4):
            peers |= jax_peers(inputs, ours())
        best = min(peers, key=peers.__getitem__)
        harness.report(f"{qubits} qubits × 1 row", seconds, best, peers[best])


if __name__ == "__main__":
    harness.main(
        "Circuits",
        {
            "cpu-8": lambda: cpu_row(8, 1024),
            "cpu-12": lambda: cpu_row(12, 256),
            "cpu-20": lambda: cpu_large_row(20),
            "cpu-tiny": lambda: tiny_row("cpu"),
            "gpu-8": lambda: gpu_row(8, 1024),
            "gpu-12": lambda: gpu_row(12, 256),
            "gpu-20": lambda: gpu_row(20, 4),
            "gpu-tiny": lambda: tiny_row("cuda"),
        },
        {
            "cpu-sweep": lambda: sweep("cpu"),
            "cpu-peers": lambda: peer_sweep("cpu"),
            "gpu-sweep": lambda: sweep("cuda"),
            "gpu-peers": lambda: peer_sweep("cuda"),
        },
    )
