"""The benchmark's circuit under jax.jit, for a process of its own: PennyLane does not load beside
every JAX. Usage: quantum_in_jax.py PEER FILE, with a name from bench_quantum.py

FILE is an .npz with `inputs` and `weights`. The compile takes up to a minute, and ends with a line
of output. A line of input then starts the timing, and FILE gets the results and the seconds."""

from __future__ import annotations

import functools
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import harness

CALLS = 50


def apply(matrix: Any, wire: int, state: Any) -> Any:
    """Elementwise, which XLA fuses and which never drops to TF32."""
    state = state.reshape(2**wire, 2, -1)
    low, high = state[:, 0], state[:, 1]
    return jnp.stack([row[0] * low + row[1] * high for row in matrix], axis=1).reshape(-1)


def cnot(qubits: int, control: int, target: int, state: Any) -> Any:
    state = state.reshape([2] * qubits)
    is_on = (jnp.arange(2) == 1).reshape([2 if i == control else 1 for i in range(qubits)])
    return jnp.where(is_on, jnp.flip(state, target), state).reshape(-1)


def rotation(phi: Any, theta: Any, omega: Any) -> list[list[Any]]:
    a = jnp.exp(-0.5j * (phi + omega)) * jnp.cos(theta / 2)
    b = jnp.exp(-0.5j * (phi - omega)) * jnp.sin(theta / 2)
    return [[a, -b.conj()], [b, a.conj()]]


def z_of_each_wire(state: Any, qubits: int) -> Any:
    shares = state.real**2 + state.imag**2
    halves = [shares.reshape(2**wire, 2, -1).sum((0, 2)) for wire in range(qubits)]
    return jnp.stack([half[0] - half[1] for half in halves])


def by_hand(row: Any, weights: Any) -> Any:
    layers, qubits, _ = weights.shape
    state = jnp.ones(1, jnp.complex64)
    for angle in row:
        state = jnp.kron(state, jnp.stack([jnp.cos(angle / 2), -1j * jnp.sin(angle / 2)]))
    for layer in range(layers):
        for wire in range(qubits):
            state = apply(rotation(*weights[layer, wire]), wire, state)
        for wire in range(qubits):
            state = cnot(qubits, wire, (wire + layer % (qubits - 1) + 1) % qubits, state)
    return z_of_each_wire(state, qubits)


def by_tensorcircuit(contractor: str, row: Any, weights: Any) -> Any:
    """Each Rot is one gate and every <Z> comes from one state, which is its fastest form."""
    import tensorcircuit

    tensorcircuit.set_backend("jax")
    tensorcircuit.set_contractor(contractor)
    layers, qubits, _ = weights.shape
    circuit = tensorcircuit.Circuit(qubits)
    for wire in range(qubits):
        circuit.rx(wire, theta=row[wire])
    for layer in range(layers):
        for wire in range(qubits):
            circuit.any(wire, unitary=jnp.array(rotation(*weights[layer, wire])))
        for wire in range(qubits):
            circuit.cnot(wire, (wire + layer % (qubits - 1) + 1) % qubits)
    return z_of_each_wire(circuit.state(), qubits)


@functools.partial(jax.jit, static_argnums=0)
def step(form: str, inputs: Any, weights: Any) -> list[Any]:
    contractor = "greedy" if form.endswith("greedy") else "plain"
    one_row = by_hand if form == "jax.jit" else functools.partial(by_tensorcircuit, contractor)
    out, pull_back = jax.vjp(jax.vmap(one_row, (0, None)), inputs, weights)
    return [out, *pull_back(jnp.ones_like(out))]


def measure(form: str, path: str) -> None:
    with np.load(path) as given:
        work = functools.partial(
            step, form, jnp.asarray(given["inputs"]), jnp.asarray(given["weights"])
        )
    results = jax.block_until_ready(work())
    print("compiled", flush=True)
    input()
    calls = 1 if jax.default_backend() == "cpu" else CALLS if results[0].shape[1] < 16 else 5

    def calls_in_a_row() -> None:
        jax.block_until_ready([work() for _ in range(calls)])

    seconds = harness.cpu_seconds(calls_in_a_row, repeats=7, warm_up=2)
    np.savez(path, *results, seconds=seconds / calls)


if __name__ == "__main__":
    measure(*sys.argv[1:])
