"""Every torch layer under DataParallel and DistributedDataParallel; and several GPUs."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import isokern as ik
from gp_support import wavy
from parallel_model import Everything, gradient_of, rows_and_expected
from support import needs_gpus, relative_error, run_ranks


def test_replicas_in_threads(device):
    rows, scores, gradient = rows_and_expected()
    model = Everything().to(device).double()
    replicas = [model, model, copy.deepcopy(model), copy.deepcopy(model)]
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(torch.nn.Module.__call__, replicas, rows.to(device).chunk(4)))
    torch.cat(parts).mean().backward()
    assert relative_error(torch.cat(parts), scores) < 1e-10
    assert relative_error(sum(map(gradient_of, replicas[1:])), gradient) < 1e-10


@pytest.mark.parametrize(
    "ids", [pytest.param([0, 0], marks=needs_gpus(1)), pytest.param([0, 1], marks=needs_gpus(2))]
)
def test_data_parallel(ids):
    rows, scores, gradient = rows_and_expected()
    model = Everything().cuda().double()
    found = torch.nn.DataParallel(model, ids)(rows.cuda())
    found.mean().backward()
    assert (
        relative_error(found, scores) < 1e-10
        and relative_error(gradient_of(model), gradient) < 1e-10
    )


@pytest.mark.parametrize(
    ("backend", "count"),
    [
        ("gloo", 2),
        pytest.param("nccl", 1, marks=needs_gpus(1)),
        pytest.param("nccl", 2, marks=needs_gpus(2)),
    ],
)
def test_distributed_data_parallel(tmp_path, backend, count):
    for status, errors in run_ranks("parallel_model.py", [backend, tmp_path], count):
        assert status == 0, errors


@pytest.mark.parametrize("device", [pytest.param("cuda:1", marks=needs_gpus(2))])
def test_a_gpu_that_is_not_current(device):
    rows, scores, _ = rows_and_expected()
    assert relative_error(Everything().to(device).double()(rows.to(device)), scores) < 1e-10
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize(
    "devices",
    [
        pytest.param(["cpu", "cuda:0"], marks=needs_gpus(1)),
        pytest.param("all", marks=needs_gpus(2)),
    ],
)
def test_a_gp_across_unlike_devices(devices):
    for rows, lengthscale in ((3, 1.0), (3000, 2.0), (3000, 0.05)):
        x, y = wavy(rows, 3)
        options = {"lengthscale": lengthscale, "optimize": False, "solver": "cg"}
        shared, alone = (
            ik.gp.GPRegressor(devices=d, **options).fit(x, y) for d in (devices, "cpu")
        )
        values = shared.log_marginal_likelihood_value_, alone.log_marginal_likelihood_value_
        assert values[0] == pytest.approx(values[1], rel=1e-3)
        found, expected = (
            m.predict(x[:300] + 0.01, True, variance="bound") for m in (shared, alone)
        )
        assert np.allclose(found, expected, atol=2e-3)
