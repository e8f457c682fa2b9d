"""One rank of test_gp_ranks.py. Usage: ranks_worker.py TASK BACKEND FOLDER RANK COUNT."""

import datetime
import os
import pickle
import signal
import sys
import threading

import numpy as np
import torch.distributed as dist

import isokern as ik

task, backend, folder, rank, count = *sys.argv[1:4], *map(int, sys.argv[4:])
timeout = datetime.timedelta(seconds=60)
named = None if backend == "unnamed" else backend
dist.init_process_group(named, f"file://{folder}/store", timeout, count, rank)
if named is None and len(ik.devices()) > 1:
    backend = "nccl"  # which torch then picks
device = f"cuda:{rank}" if backend == "nccl" else "cpu"
if backend == "nccl":
    import torch

    torch.cuda.set_device(device)
shared = {"process_group": dist.group.WORLD, "devices": [device] * (1 + rank % 2)}
rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (1200, 2))
y = np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=len(x))


def answers(**where):
    product = ik.gp.kernel_matmul(*(a.astype("float32") for a in (x, x, y)), **where)
    values = [
        ik.gp.log_marginal_likelihood(
            x[:rows], y[:rows], lengthscale=scale, solver="cg", **where
        ).value
        for rows, scale in ((2, 1), (400, 1), (1200, 0.03))
    ]
    model = ik.gp.GPRegressor(solver="cg", **where).fit(x[:200], y[:200])
    return product, values, pickle.loads(pickle.dumps(model)).predict(x[200:], return_std=True)


def message_of(**options):
    try:
        ik.gp.GPRegressor(**{**shared, **options}).fit(x[:50], y[:50])
    except (OSError, ValueError) as error:
        return str(error)


if task == "agree":
    last = rank == count - 1
    problems = [
        message_of(**{key: value} if last else {})
        for key, value in (("kernel", "gauss"), ("tol", "x"))
    ]
    results = answers(**shared), answers(devices=[device]) if rank == 0 else None, problems
    with open(f"{folder}/{rank}.pickle", "wb") as file:
        pickle.dump(results, file)
    dist.destroy_process_group()
else:
    if rank == 1:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGKILL)).start()
    while True:
        ik.gp.log_marginal_likelihood(
            np.tile(x, (9, 1)), np.tile(y, 9), lengthscale=0.1, solver="cg", **shared
        )
