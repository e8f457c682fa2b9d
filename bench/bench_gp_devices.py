"""The Gaussian process over several devices and ranks, and inside GPyTorch.

Usage: python bench/bench_gp_devices.py [row prefix ...]. One row needs MPI, and one pykeops.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik
from bench_gp import scores
from isokern._paths import native_file


def gaussian_rows(n: int, d: int = 9) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, d))
    return x, np.sin(x.sum(1) / 2) + 0.3 * rng.normal(size=n)


def cpu_ranks() -> None:
    if not shutil.which("mpirun"):
        print("skipped: mpirun is absent")
        return
    environment = {**os.environ, "ISOKERN_NUM_THREADS": "1"}
    launcher = ["mpirun", "--allow-run-as-root", "--mca", "btl", "self,vader", "-n"]
    fits = []
    with tempfile.TemporaryDirectory() as folder:
        table, header = Path(folder, "rows.csv"), ",".join("abcdefghiy")
        np.savetxt(
            table, np.column_stack(gaussian_rows(30_000)), "%.6f", ",", header=header, comments=""
        )
        command = [native_file("isokern"), "gp", "fit", table, "--devices=cpu", "--solver=cg"]
        command += ["--no-optimize", "--lengthscale=4", "--json"]
        for ranks in ("1", "2"):
            fits.append(
                json.loads(subprocess.check_output([*launcher, ranks, *command], env=environment))
            )
    values = [fit["log_marginal_likelihood"] for fit in fits]
    assert all(fit["converged"] for fit in fits) and abs(values[1] / values[0] - 1) < 1e-3
    work = "CG likelihood, n = 30,000, two ranks"
    harness.report(work, fits[1]["seconds"], "one rank", fits[0]["seconds"], fits[0]["seconds"] / 2)


def gpu_named_four_times() -> None:
    likelihood = partial(
        ik.gp.log_marginal_likelihood, *gaussian_rows(200_000), lengthscale=4.0, solver="cg"
    )
    ik.gp.log_marginal_likelihood(*gaussian_rows(2000), solver="cg", devices=["cuda:0"])
    seconds, results = {1: [], 4: []}, {}
    for count in (1, 4, 1, 4):
        start = time.perf_counter()
        results[count] = likelihood(devices=["cuda:0"] * count)
        seconds[count].append(time.perf_counter() - start)
    assert results[4].converged and abs(results[4].value / results[1].value - 1) < 1e-3
    note = f"{results[4].iterations} iterations"
    work = "CG likelihood and gradient, n = 200,000, one card four times"
    harness.report(work, min(seconds[4]), "once", min(seconds[1]), note=note)


def cost_terms(device: str, rows: int) -> None:
    """The terms of the cost model. An iteration is timed by the difference of two tolerances."""
    x, y = gaussian_rows(rows)
    v, where = np.ones((rows, 16)), {"lengthscale": 4.0, "devices": [device]}
    passes = {
        "float32 product": partial(ik.gp.kernel_matmul, *(a.astype("float32") for a in (x, x, v))),
        "float64 product": partial(ik.gp.kernel_matmul, x, x, v),
        "derivative": partial(ik.gp.kernel_matmul_backward, x, x, v, v),
    }
    for name, work in passes.items():
        seconds = harness.cpu_seconds(partial(work, **where), 1, warm_up=device != "cpu")
        harness.report(
            f"{name}, n = {rows:,}", seconds, note=f"{rows**2 / seconds:.3g} pairs a second"
        )
    runs = []
    for tol in (0.05, 1e-3):
        start = time.perf_counter()
        result = ik.gp.log_marginal_likelihood(x, y, solver="cg", tol=tol, **where)
        runs.append((time.perf_counter() - start, result.iterations))
        harness.report(
            f"likelihood and gradient, tol {tol}", runs[-1][0], note=f"{runs[-1][1]} iterations"
        )
    harness.report("one iteration", (runs[1][0] - runs[0][0]) / (runs[1][1] - runs[0][1]))


def cpu_cost_terms() -> None:
    cost_terms("cpu", 30_000)


def gpu_cost_terms() -> None:
    cost_terms("cuda:0", 200_000)


class PeakMemory(threading.Thread):
    """The most of the card's memory in use, context included, polled every 20 ms."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.gib, self.done = 0.0, threading.Event()
        self.start()

    def run(self) -> None:
        import torch

        while not self.done.wait(0.02):
            free, total = torch.cuda.mem_get_info()
            self.gib = max(self.gib, (total - free) / 2**30)


def friedman(inputs: int, subset: int | None) -> None:
    x, y = make_friedman1(1_010_000, inputs, noise=1, random_state=0)
    (x, points), (y, actual) = (np.split(array, [1_000_000]) for array in (x, y))
    model = ik.gp.GPRegressor().fit(x[: subset or 300], y[: subset or 300])
    given = model.lengthscale_, model.outputscale_, model.noise_, False
    model = ik.gp.GPRegressor("matern52", *(given if subset else ()))
    memory, start = PeakMemory(), time.perf_counter()
    predicted = model.fit(x, y).predict(points, return_std=True, include_noise=True)
    seconds = time.perf_counter() - start
    memory.done.set()
    note = f"converged {model.converged_}, {scores(actual, *predicted)}, peak {memory.gib:.1f} GiB"
    work = f"friedman1, a million rows of {inputs}, {'solve' if subset else 'fit'} and predict"
    harness.report(work, seconds, note=note)


def gpu_million_solve() -> None:
    friedman(5, 5000)


def gpu_million_fit() -> None:
    friedman(8, None)


def gpu_inside_gpytorch(rows: int = 200_000) -> None:
    import gpytorch
    import torch

    import isokern.gpytorch as ikg

    x, y = (
        torch.tensor(array, dtype=torch.float32, device="cuda") for array in gaussian_rows(rows)
    )

    class Model(gpytorch.models.ExactGP):
        def __init__(self, kernel: gpytorch.kernels.Kernel) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            kernel.lengthscale = 4.0
            self.kernel = gpytorch.kernels.ScaleKernel(kernel)

        def forward(self, rows: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
            return gpytorch.distributions.MultivariateNormal(0 * rows[:, 0], self.kernel(rows))

    def step(model: Model) -> torch.Tensor:
        torch.manual_seed(0)
        with gpytorch.settings.max_preconditioner_size(100):
            value = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(x), y)
            gradients = torch.autograd.grad(value, list(model.parameters()))
        return torch.cat([part.detach().flatten() for part in (value, *gradients)]).cpu()

    models = [
        Model(m.MaternKernel(2.5, ard_num_dims=9)).cuda() for m in (ikg, gpytorch.kernels.keops)
    ]
    ours, theirs = map(step, models)
    note = f"value and gradient differ by {(ours - theirs).norm() / theirs.norm():.1e}"
    times = [harness.cpu_seconds(partial(step, model), repeats=1, warm_up=0) for model in models]
    work = f"GPyTorch's likelihood and gradient, n = {rows:,}"
    harness.report(work, times[0], "with KeOps", times[1], note=note)


ROWS = [cpu_ranks, cpu_cost_terms, gpu_named_four_times, gpu_cost_terms, gpu_inside_gpytorch]
ROWS += [gpu_million_solve, gpu_million_fit]

if __name__ == "__main__":
    harness.main("Gaussian process", {row.__name__: row for row in ROWS})
