"""The device `isokern.qubit`: by PennyLane's own test suite, and beside default.qubit."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import isokern as ik
from quantum_support import with_gradients
from support import ROOT, python_environment, relative_error

qml = pytest.importorskip("pennylane")
from isokern.pennylane import QubitDevice  # noqa: E402

DEVICES = [QubitDevice(4), qml.device("default.qubit", wires=4)]


@pytest.mark.parametrize(
    ("name", "shots", "part", "least"),
    [
        ("qubit", None, "", 390),
        ("qubit", 20_000, "test_measurements.py", 50),
        ("mixed", None, "test_measurements.py", 50),
    ],
)
def test_pennylanes_suite_passes(tmp_path, name, shots, part, least):
    # Stands in for an installation, with the entry point that pyproject.toml declares.
    entry = re.search(rf'^"isokern.{name}" = .*', (ROOT / "pyproject.toml").read_text(), re.M)
    (info := tmp_path / "isokern-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: isokern\nVersion: 0\n")
    (info / "entry_points.txt").write_text("[pennylane.plugins]\n" + entry[0].replace('"', ""))
    suite = Path(qml.__file__).parent / "devices/tests" / part
    options = [f"--device=isokern.{name}", f"--shots={shots}", "-q", "-rfE", "-pno:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", suite, *options, "-k", "not jax"],
        cwd=tmp_path,
        env=python_environment(),
        capture_output=True,
        text=True,
    )
    failed = re.findall(r"^(?:FAILED|ERROR) \S*::(\S+)", done.stdout, re.M)
    assert not failed
    assert int(re.search(r"(\d+) passed,", done.stdout)[1]) >= least


def circuit(x, w):
    qml.StatePrep(w[:2] / qml.math.sqrt(w[0] ** 2 + w[1] ** 2), [2])
    qml.RX(x, 0)
    qml.CRot(w[0], x**2, 0.3, [0, 1])
    qml.cond(qml.measure(0), qml.RY)(w[2], 2)
    observable = qml.dot(w[1:], [qml.Z(1), qml.X(2)])
    return qml.expval(observable), qml.var(qml.Y(1) + qml.X(2)), qml.probs([2, 1])


def flat(results):
    return qml.math.concatenate([qml.math.reshape(result, (-1,)) for result in results])


@pytest.mark.parametrize("x", [0.4, [0.4, 1.1]])
@pytest.mark.parametrize("method", ["best", "adjoint"])
def test_torch(device, x, method):
    tensors = [torch.tensor(one, dtype=torch.float64) for one in (x, [0.2, 0.9, -0.5])]
    ours, theirs = (
        qml.QNode(circuit, DEVICES[0], diff_method=method),
        qml.QNode(circuit, DEVICES[1]),
    )
    results = with_gradients(lambda *given: flat(ours(*given)), *[t.to(device) for t in tensors])
    expected = with_gradients(lambda *given: flat(theirs(*given)), *tensors)
    assert all(relative_error(*pair) < 1e-10 for pair in zip(results, expected, strict=True))


@pytest.mark.parametrize("x", [0.4, [0.4, 1.1]])
def test_autograd(x):
    arrays = qml.numpy.array(x), qml.numpy.array([0.2, 0.9, -0.5])
    ours, theirs = (
        qml.jacobian(lambda *given, on=on: flat(qml.QNode(circuit, on)(*given)))(*arrays)
        for on in DEVICES
    )
    assert all(relative_error(*pair) < 1e-10 for pair in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("wires", [None, ["b", 1, "a"]])
def test_wire_order_and_precision(wires):
    def state():
        qml.Hadamard("a")
        qml.CRY(0.3, ["a", 1])
        qml.T(1)
        return qml.state()

    expected = qml.QNode(state, qml.device("default.qubit", wires=wires))()
    for dtype, tolerance in [(np.complex128, 1e-14), (np.complex64, 1e-6)]:
        result = qml.QNode(state, QubitDevice(wires, c_dtype=dtype))()
        assert result.dtype == dtype and np.abs(result - expected).max() < tolerance


def test_shots_follow_the_seed_and_give_gradients():
    def bell(angle):
        qml.RY(angle, 0)
        qml.CNOT([0, 1])
        return qml.expval(qml.Z(1))

    first, second = (qml.QNode(bell, QubitDevice(2, seed=1), shots=20_000) for _ in range(2))
    assert first(1.0) == second(1.0) != first(1.0)
    assert first(np.array([1.0, 2.0])) == pytest.approx(np.cos([1, 2]), abs=0.03)
    angle = torch.tensor(1.0, requires_grad=True)
    first(angle).backward()
    assert angle.grad.item() == pytest.approx(-np.sin(1), abs=0.03)


@pytest.mark.parametrize(
    ("gates", "words"),
    [
        (lambda: qml.AmplitudeDamping(0.1, 0), "AmplitudeDamping"),
        (lambda: qml.Displacement(0.1, 0.2, 0), "Displacement"),
        (lambda: qml.QubitUnitary(np.ones((2, 2)), 0), "not unitary"),
        (lambda: qml.RX(1j, 0), "complex"),
    ],
)
def test_what_is_unsupported_is_named(gates, words):
    def function():
        gates()
        return qml.probs()

    with pytest.raises(qml.exceptions.DeviceError, match=words) as raised:
        qml.QNode(function, QubitDevice(1))()
    assert isinstance(raised.value, ik.InputError)
