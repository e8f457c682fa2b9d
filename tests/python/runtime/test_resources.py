"""Limits on the process, and what a GPU has left. The C tests have the cgroups."""

import os
import subprocess

import numpy as np
import pytest
import torch

import isokern as ik
from gp_support import wavy, write_table
from isokern._paths import native_file
from support import HAS_GPU, run_python

UNDER_A_LIMIT = """
import resource
import numpy as np
import isokern as ik

x = np.random.default_rng(0).uniform(size=(700, 2))
likelihood = ik.gp.log_marginal_likelihood
_, hard = resource.getrlimit(resource.RLIMIT_AS)
for room in [*range(12, 400, 16), None]:
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (room << 20) if room else hard, hard))
    try:
        print(likelihood(x, x[:, 0], solver="cholesky", devices="cpu").value)
    except MemoryError:
        print("memory")
"""


def test_a_limit_on_the_address_space_gives_an_error_or_the_same_result():
    results = run_python(UNDER_A_LIMIT, ISOKERN_NUM_THREADS="16").split()
    assert results[0] == "memory" and results[-2] == results[-1] != "memory"
    assert len(set(results)) == 2


@pytest.mark.parametrize("mebibytes", [100, 250, 400])
def test_the_command_under_ulimit(tmp_path, mebibytes):
    fit = native_file("isokern"), "gp", "fit", write_table(tmp_path, *wavy(300, 2))
    script = f'ulimit -v {mebibytes << 10}; ISOKERN_NUM_THREADS=16 exec "$@"'
    done = subprocess.run(
        ["sh", "-c", script, "sh", *fit], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0 or "isokern: error: out of memory" in done.stderr
    assert done.returncode == 0 or mebibytes < 400


@pytest.mark.skipif(
    os.environ.keys() & {"OMP_NUM_THREADS", "ISOKERN_NUM_THREADS"} != set(),
    reason="the count of threads is set",
)
def test_threads_follow_a_mask_that_is_set_after_the_import():
    code = """import os, isokern as ik
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
print(ik.get_num_threads())"""
    assert run_python(code) == "1\n"


def test_few_rows_on_the_host_stay_on_the_cpu(tmp_path):
    for rows, device in ((300, "cpu"), (3000, "cuda:0" if HAS_GPU else "cpu")):
        model = ik.gp.GPRegressor(optimize=False).fit(*wavy(rows, 2))
        model.save(tmp_path / "model")
        assert model.devices_ == ik.gp.load(tmp_path / "model").devices_ == [device]


@pytest.mark.gpu
def test_a_fit_takes_the_memory_that_torch_has_cached():
    x, y = wavy(12_000, 2)
    torch.cuda.empty_cache()
    torch.empty(torch.cuda.mem_get_info()[0] - 2**28, dtype=torch.uint8, device="cuda")
    assert torch.cuda.mem_get_info()[0] < 2**29
    model = ik.gp.GPRegressor(optimize=False, solver="cholesky", devices="cuda:0").fit(x, y)
    assert np.isfinite(model.log_marginal_likelihood_value_)
