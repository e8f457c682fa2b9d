"""One GP over torch.distributed, between real processes on the loopback interface."""

import pickle

import numpy as np
import pytest

import isokern as ik
from support import needs_gpus, run_ranks


def check_agreement(backend, folder, count, like=True, **by_rank):
    for status, errors in run_ranks(
        "ranks_worker.py", ["agree", backend, folder], count, **by_rank
    ):
        assert status == 0, errors
    ranks = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(count)]
    (product, values, predicted), alone, _ = ranks[0]
    assert np.array_equal(product, alone[0]) if like else np.allclose(product, alone[0], atol=1e-3)
    assert values == pytest.approx(alone[1], rel=1e-3)
    assert np.allclose(predicted, alone[2], atol=1e-3)
    for rank, (found, _, problems) in enumerate(ranks):
        assert np.array_equal(found[0], product) and found[1] == values
        assert "unknown kernel 'gauss'" in problems[0] and "tol must be" in problems[1]
        assert rank == count - 1 or all(f"rank {count - 1} stopped" in text for text in problems)


def test_ranks_over_the_back_end_that_torch_picks(tmp_path):
    check_agreement("unnamed", tmp_path, 1 if len(ik.devices()) == 2 else 2)


def test_ranks_on_unlike_cpus_stay_in_step(tmp_path):
    check_agreement("gloo", tmp_path, 2, like=False, ISOKERN_ISA=["avx512", "portable"])


@pytest.mark.parametrize("count", [pytest.param(n, marks=needs_gpus(n)) for n in (1, 2)])
def test_ranks_over_nccl(tmp_path, count):
    check_agreement("nccl", tmp_path, count)


def test_a_killed_rank_stops_the_other_with_a_message(tmp_path):
    status, errors = run_ranks("ranks_worker.py", ["die", "gloo", tmp_path], 2)[0]
    assert status == 1 and "rank 0 lost contact" in errors


def test_what_is_no_group_is_named():
    with pytest.raises(ik.InputError, match="process_group is 'world'"):
        ik.gp.GPRegressor(process_group="world").fit([0, 1], [0, 1])
