"""What the tests of every family share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import isokern as ik
from isokern._paths import native_file

ROOT = Path(__file__).resolve().parents[2]
HAS_GPU = "cuda:0" in ik.devices()
ISAS = ("portable", "avx2", "avx512")
TOLERANCE = {"float64": 1e-10, "float32": 1e-5, "float16": 1e-2, "bfloat16": 1e-2}


def relative_error(result, reference):
    """The norm of the error over the norm of the reference. NaN never passes a comparison."""
    result, reference = (
        np.asarray(x.detach().cpu().double() if hasattr(x, "detach") else x, dtype=np.float64)
        for x in (result, reference)
    )
    assert result.shape == reference.shape
    return np.linalg.norm(result - reference) / (np.linalg.norm(reference) or 1.0)


def public_file(name):
    """A public data file that the project does not ship; skips the test without it."""
    path = Path(os.environ.get("ISOKERN_SHARED", ROOT.parent / "shared")) / name
    if not path.exists():
        pytest.skip(f"{name} is absent: set ISOKERN_SHARED to the folder that holds it")
    return path


def run_cli(*arguments, **options):
    command = [native_file("isokern"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, **{"text": True, **options})


def python_environment(**variables):
    paths = [str(ROOT / "python"), os.environ.get("PYTHONPATH", "")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), **variables}


def run_python(code, *arguments, **variables):
    """Run code in a new process, with extra environment variables, and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=python_environment(**variables), timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def needs_gpus(count):
    """Marks for a test or a parameter."""
    enough = len(ik.devices()) > count
    return pytest.mark.gpu, pytest.mark.skipif(not enough, reason=f"needs {count} or more GPUs")


def run_ranks(script, arguments, count, **by_rank):
    """Run a script of this folder once per rank, on the loopback interface, with its rank and the
    count as last arguments. `by_rank` lists variables' values. Gives each one's status and errors.
    """
    local = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "ISOKERN_NUM_THREADS": "1"}
    children = [
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name(script), *arguments, str(rank), str(count)],
            env=python_environment(**local, **{key: of[rank] for key, of in by_rank.items()}),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        errors = [child.communicate(timeout=120)[1] for child in children]
        return [(child.returncode, text) for child, text in zip(children, errors, strict=True)]
    finally:
        for child in children:
            child.kill()
