"""`Circuit.from_qasm`. test_qasm.py tests the reader itself, through the command."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch

import isokern as ik
import isokern.torch as ikt
from isokern.quantum import Circuit, Input
from support import public_file

HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
BELL = HEADER + "qreg a[2]; qreg b[1]; creg c[2]; h a[0]; cx a[0], b[0]; measure a -> c; // µ"


@pytest.mark.parametrize("text", [BELL, BELL.encode()])
def test_wires_are_the_qubits_in_the_order_declared(text):
    circuit = Circuit.from_qasm(text)
    assert (circuit.n_qubits, circuit.n_inputs, circuit.n_weights) == (3, 0, 0)
    assert {tuple(bits) for bits in circuit.sample(50).tolist()} == {(0, 0, 0), (1, 0, 1)}
    assert circuit.probs().run() == pytest.approx([0.5, 0, 0, 0, 0, 0.5, 0, 0])


def test_gates_may_follow_and_copies_keep_all(device):
    circuit = Circuit.from_qasm(HEADER + "qreg q[2]; rx(0.3) q[1];").RX(Input(0), 1).expval("Z1")
    for one in (circuit, copy.deepcopy(circuit), pickle.loads(pickle.dumps(circuit))):
        assert one.run([0.4]) == pytest.approx([np.cos(0.7)])
    layer = pickle.loads(pickle.dumps(ikt.QuantumLayer(circuit, device=device)))
    angle = torch.tensor([0.4], device=device, requires_grad=True)
    layer(angle).sum().backward()
    assert angle.grad.item() == pytest.approx(-np.sin(0.7), abs=1e-5)


def test_the_public_circuits_give_qiskits_results():
    expected = json.loads(public_file("qasm/expected.json").read_text())
    small = {name: one for name, one in expected.items() if "probabilities" in one}
    assert len(small) >= 10
    for name, wanted in small.items():
        circuit = Circuit.from_qasm(public_file(f"qasm/{name}").read_text())
        if circuit.n_qubits <= 16:
            found = circuit.probs().run()
            for bits, value in wanted["probabilities"].items():
                assert found[int(bits, 2)] == pytest.approx(value, abs=1e-9)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "qreg q[1];\nfoo q[0];", "line 4: unknown gate 'foo'"),
        (HEADER.encode() + b"qreg q[1]; \xff", "line 3"),
        (HEADER + "qreg q[1]; \0 x q[0];", "line 3"),
        ("", "declares no qubits"),
        (None, "takes the program's text, not a NoneType"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(ik.InputError, match=message):
        Circuit.from_qasm(text)
