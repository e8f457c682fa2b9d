"""The Gaussian process over several devices and ranks, and inside GPyTorch.

Usage: python bench/bench_gp_devices.py [row prefix ...]. One row needs MPI, and one pykeops.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik
from bench_gp_product import pair_floor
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
        # Taking turns spreads a busy machine's slow spells over both.
        for ranks in ("1", "2") * 3:
            fits.append(
                json.loads(subprocess.check_output([*launcher, ranks, *command], env=environment))
            )
    values = [fit["log_marginal_likelihood"] for fit in fits]
    assert all(fit["converged"] for fit in fits) and abs(values[1] / values[0] - 1) < 1e-3
    work = "Likelihood by CG, n = 30,000, two MPI ranks"
    rounds = np.reshape([fit["seconds"] for fit in fits], (-1, 2))
    one, two = np.median(rounds, axis=0)
    note = "by round: " + ", ".join(f"{alone / paired:.2f}×" for alone, paired in rounds)
    harness.report(work, two, "one rank", one, one / 2, note)


def gpu_named_four_times() -> None:
    likelihood = partial(
        ik.gp.log_marginal_likelihood, *gaussian_rows(200_000), lengthscale=4.0, solver="cg"
    )
    ik.gp.log_marginal_likelihood(*gaussian_rows(2000), solver="cg", devices=["cuda:0"])
    seconds, results = {1: [], 4: []}, {}
    with harness.card_in_use() as readings:
        for count in (1, 4, 1, 4):
            start = time.perf_counter()
            results[count] = likelihood(devices=["cuda:0"] * count)
            seconds[count].append(time.perf_counter() - start)
    assert results[4].converged and abs(results[4].value / results[1].value - 1) < 1e-3
    note = f"{results[4].iterations} iterations"
    work = "Likelihood and gradient by CG, n = 200,000, the card named four times"
    floor = results[4].iterations * pair_floor(200_000**2)
    harness.report(
        work, min(seconds[4]), "named once", min(seconds[1]), floor, note, memory=max(readings)
    )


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


def gpu_inside_gpytorch(rows: int = 200_000) -> None:
    import gpytorch
    import torch

    import isokern.gpytorch as ikg

    if not harness.optional("pykeops"):
        return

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
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()
    times = [harness.cpu_seconds(partial(step, model), repeats=2, warm_up=0) for model in models]
    work = f"GPyTorch's likelihood and gradient, n = {rows:,}"
    memory = harness.gpu_peak(partial(step, models[0]))
    floor = 20 * pair_floor(rows**2)  # GPyTorch's CG takes at least 20 products
    harness.report(work, times[0], "with KeOps", times[1], floor, memory=memory)


if __name__ == "__main__":
    table = [gpu_inside_gpytorch, gpu_named_four_times, cpu_ranks]
    studies = [cpu_cost_terms, gpu_cost_terms]
    harness.main("Gaussian process", harness.by_name(table), harness.by_name(studies))
