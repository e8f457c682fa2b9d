"""One GP over torch.distributed, between real processes on the loopback interface."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import isokern as ik
from support import python_environment


def run_ranks(task, backend, folder, count, **by_rank):
    script = Path(__file__).with_name("ranks_worker.py")
    local = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "ISOKERN_NUM_THREADS": "1"}
    children = [
        subprocess.Popen(
            [sys.executable, script, task, backend, folder, str(rank), str(count)],
            env=python_environment(**local, **{key: of[rank] for key, of in by_rank.items()}),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        return [child.communicate(timeout=120)[1] for child in children]
    finally:
        for child in children:
            child.kill()


def check_agreement(backend, folder, count, like=True, **by_rank):
    errors = run_ranks("agree", backend, folder, count, **by_rank)
    assert not any("Traceback" in text for text in errors), errors
    ranks = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(count)]
    (product, values, predicted), alone, _ = ranks[0]
    assert np.array_equal(product, alone[0]) if like else np.allclose(product, alone[0], atol=1e-3)
    assert values == pytest.approx(alone[1], rel=1e-3)
    assert np.allclose(predicted, alone[2], atol=1e-3)
    for rank, (found, _, problems) in enumerate(ranks):
        assert np.array_equal(found[0], product) and found[1] == values
        assert "unknown kernel 'gauss'" in problems[0] and "tol must be" in problems[1]
        assert rank == count - 1 or all(f"rank {count - 1} stopped" in text for text in problems)


def test_three_ranks_over_gloo(tmp_path):
    check_agreement("gloo", tmp_path, 3)


def test_ranks_on_unlike_cpus_stay_in_step(tmp_path):
    check_agreement("gloo", tmp_path, 2, like=False, ISOKERN_ISA=["avx512", "portable"])


@pytest.mark.gpu
@pytest.mark.parametrize("count", [1, 2])
def test_ranks_over_nccl(tmp_path, count):
    if len(ik.devices()) <= count:
        pytest.skip(f"needs {count} GPUs")
    check_agreement("nccl", tmp_path, count)


def test_a_killed_rank_stops_the_other_with_a_message(tmp_path):
    assert "rank 0 lost contact" in run_ranks("die", "gloo", tmp_path, 2)[0]


def test_what_is_no_group_is_named():
    with pytest.raises(ik.InputError, match="process_group is 'world'"):
        ik.gp.GPRegressor(process_group="world").fit([0, 1], [0, 1])
