"""`isokern qasm`. tests/fuzz/fuzz_qasm.c fuzzes its reader."""

import json

import numpy as np
import pytest
from scipy.linalg import block_diag, expm, sqrtm

import isokern as ik
from support import ROOT, public_file, run_cli

HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
GROVER = ROOT / "examples/grover.qasm"


def probabilities(text):
    done = run_cli("qasm", "-", "--json", input=text)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    dense = np.zeros(2 ** result["qubits"])
    for bits, value in result["probabilities"].items():
        dense[int(bits, 2)] = value
    return dense


def test_qiskits_delay_does_nothing():
    gates = "delay(100.0) q[0]; reset q[0]; x q[0]; wait q; measure q -> c; delay(1) q;"
    text = "opaque delay(t) q; gate wait a { delay(2) a; } qreg q[2]; creg c[2];" + gates
    assert probabilities(HEADER + text) == pytest.approx([0, 0, 1, 0])


def test_the_public_circuits_give_qiskits_results():
    expected = json.loads(public_file("qasm/expected.json").read_text())
    assert len(expected) >= 15
    for name, wanted in expected.items():
        done = run_cli("qasm", public_file(f"qasm/{name}"), "--json")
        if "probabilities" not in wanted:
            assert (done.returncode, done.stdout) == (2, "") and ", line " in done.stderr
            continue
        result = json.loads(done.stdout)
        assert result["qubits"] == wanted["qubits"]
        assert sum(result["probabilities"].values()) == pytest.approx(1, abs=1e-7)
        listed = {bits: result["probabilities"][bits] for bits in wanted["probabilities"]}
        assert listed == pytest.approx(wanted["probabilities"], abs=1e-12), name


X, Y, Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
H, SWAP = (X + Z) / 2**0.5, np.eye(4)[[0, 2, 1, 3]]


def turn(word, angle=0.7):
    return expm(-0.5j * angle * word)


def phase(angle):
    return np.diag([1, np.exp(1j * angle)])


def u3(theta, phi, lam):
    return phase(phi) @ turn(Y, theta) @ phase(lam)


def controlled(qubits, *blocks):
    return block_diag(np.eye(2**qubits - sum(map(len, blocks))), *blocks)


ROOT_X = sqrtm(X.astype(complex))
LIBRARY = {
    **dict.fromkeys(["U(1,2,3)", "u(1,2,3)", "u3(1,2,3)"], u3(1, 2, 3)),
    **dict.fromkeys(["u1(.7)", "p(.7)", "rz(.7)"], phase(0.7)),
    **dict.fromkeys(["cu1(.7)", "cp(.7)"], controlled(2, phase(0.7))),
    **{"id": np.eye(2), "u0(1)": np.eye(2), "x": X, "y": Y, "z": Z, "h": H, "swap": SWAP},
    **{"s": phase(np.pi / 2), "sdg": phase(-np.pi / 2), "sx": ROOT_X, "sxdg": ROOT_X.conj()},
    **{"t": phase(np.pi / 4), "tdg": phase(-np.pi / 4), "u2(1,2)": u3(np.pi / 2, 1, 2)},
    **{"rx(.7)": turn(X), "ry(.7)": turn(Y)},
    **{"rxx(.7)": turn(np.kron(X, X)), "rzz(.7)": turn(np.kron(Z, Z))},
    **{
        name: controlled(2, matrix)
        for name, matrix in [
            *[("CX", X), ("cx", X), ("cy", Y), ("cz", Z), ("ch", H), ("csx", ROOT_X)],
            *[("crx(.7)", turn(X)), ("cry(.7)", turn(Y)), ("crz(.7)", turn(Z))],
            *[("cu3(1,2,3)", u3(1, 2, 3)), ("cu(1,2,3,4)", np.exp(4j) * u3(1, 2, 3))],
        ]
    },
    **{"ccx": controlled(3, X), "cswap": controlled(3, SWAP), "rccx": controlled(3, Z, Y)},
    **{"c3x": controlled(4, X), "c3sqrtx": controlled(4, ROOT_X), "c4x": controlled(5, X)},
    "rc3x": controlled(4, 1j * Z, 1j * Y),
}


@pytest.mark.parametrize("gate", LIBRARY)
def test_each_library_gate_has_its_matrix(gate):
    qubits = len(LIBRARY[gate]).bit_length() - 1
    layers, matrices = [], []
    for angles in np.random.default_rng(0).uniform(1, 2, (2, qubits, 3)).tolist():
        layers.append("".join(f"U{tuple(three)} q[{i}];" for i, three in enumerate(angles)))
        matrices.append(np.eye(1))
        for three in angles:
            matrices[-1] = np.kron(matrices[-1], u3(*three))
    operands = ",".join(f"q[{i}]" for i in range(qubits))
    result = probabilities(f"{HEADER}qreg q[{qubits}]; {layers[0]} {gate} {operands}; {layers[1]}")
    expected = np.abs(matrices[1] @ LIBRARY[gate] @ matrices[0][:, 0]) ** 2
    assert result == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 - 2 - 3 / 4 / 5", -1.15),
        ("-2^2 + 2^3^.5 * -(+1e-1)", -4 - 0.1 * 2**3**0.5),
        (
            "sin(1) + cos(t) * tan(3) - exp(1.) / ln(sqrt(pi))",
            np.sin(1) + np.cos(2) * np.tan(3) - np.e / np.log(np.pi**0.5),
        ),
    ],
)
def test_expressions(expression, value):
    text = f"{HEADER}gate g(t) a {{ ry({expression}) a; h a; }} qreg q[1]; g(2) q;"
    assert probabilities(text)[0] == pytest.approx((1 + np.sin(value)) / 2, abs=1e-14)


def test_registers_broadcast_and_keep_their_order():
    text = (
        f"\ufeff{HEADER}qreg x[2]; reset x; x x[1];\r\nqreg b[2]; qreg c[2]; cx x, b; cx b[1], c;"
    )
    assert probabilities(text)[0b010111] == 1


def test_a_files_own_gate_replaces_the_librarys():
    assert probabilities(f"{HEADER}gate sx a {{ x a; }} qreg q[1]; sx q;")[1] == 1


def test_the_chart():
    lines = run_cli("qasm", GROVER).stdout.splitlines()
    assert lines[0] == "3 qubits, 8 outcomes" and lines[2].startswith("000    0.781")
    assert lines[1].startswith("101   94.531") and lines[1].endswith("%  " + "#" * 40)
    many = run_cli("qasm", "-", input=f"{HEADER}qreg q[14]; h q;").stdout.splitlines()
    assert len(many) == 18 and many[-1].startswith("and 16368 more, with 99.9023%")


def test_shots_are_the_librarys_samples():
    counts = json.loads(run_cli("qasm", GROVER, "--shots", 5000, "--seed", 4, "--json").stdout)
    drawn = ik.quantum.sample(probabilities(GROVER.read_text()), 5000, seed=4)
    assert counts == {
        "qubits": 3,
        "counts": {f"{outcome:03b}": count for outcome, count in enumerate(np.bincount(drawn))},
    }
    assert "in 10 shots" in run_cli("qasm", GROVER, "--shots", 10).stdout


def doubling(base, levels):
    gates = "".join(f"gate g{i + 1} a {{ g{i} a; g{i} a; }}" for i in range(levels))
    return f"gate g0 a {{ {base} }} {gates} g{levels} q;"


MISTAKES = {
    "unknown gate 'hh'": "hh q;",
    "q[2] is out of range": "h q[2];",
    "'r' is not a quantum register": "h r;",
    "'if' is not supported": "if (c == 1) x q[0];",
    "'cx' comes after a measurement of q[1]": "measure q[1] -> c[0]; h q[0]; cx q[0], q[1];",
    "'reset' after a gate": "h q; reset q[0];",
    "'g' is opaque": "opaque g a; g q;",
    "one qubit twice": "cx q, q[0];",
    "different sizes": "qreg r[3]; cx q, r;",
    "takes 1 angles and 1 qubits, not 0 and 1": "rx q;",
    "not finite": "gate g(t) a { rx(1 / t) a; } g(0) q;",
    "unknown name 't'": "rx(t) q;",
    "unknown gate 'g'": "gate g a { g a; }",
    "'q' is not a qubit of the gate": "gate g a { h q; }",
    "'q' is already defined": "creg q[1];",
    "expected ';', not 'h'": "h q\nh q;",
    "the file ends": "gate g a { h a;\n",
    "2 qubits for 1 bits": "measure q -> c[0];",
    'cannot include "other.inc"': 'include "other.inc";',
    "the byte 0x00": "h\0q;",
    "too many qubits for memory": "qreg r[99999999999999999999999];",
    "expression is nested more than 256": "rx(" + "(" * 10**6,
    "gates are nested more than 256": doubling("h a;", 300),
    "more than 4194304 gates": doubling("h a;", 100),
    "more than 134217728 steps": doubling("", 100),
    "more than 1024 items": "U(" + "0," * 2000,
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named_with_its_line(words):
    done = run_cli("qasm", "-", input=f"{HEADER}qreg q[2]; creg c[2];\n{MISTAKES[words]}")
    assert (done.returncode, done.stdout) == (2, "")
    assert "standard input, line 4: " in done.stderr and words in done.stderr


@pytest.mark.parametrize(
    ("arguments", "text", "words"),
    [
        (["-"], "", "declares no qubits"),
        (["-"], "OPENQASM 3.0;", "only 2.0"),
        (["-"], "qreg q[1]; h q;", "does not include"),
        (["-"], "qreg q[40]; U(1, 2, 3) q;", "40 qubits are too many for the memory"),
        (["/dev/zero"], None, "larger than 64 MiB"),
        (["absent.qasm"], None, "cannot open absent.qasm"),
        ([ROOT], None, "cannot read"),
        ([GROVER, "--shots", "0"], None, "--shots must be"),
    ],
)
def test_other_bad_input(arguments, text, words):
    done = run_cli("qasm", *arguments, input=text)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr
