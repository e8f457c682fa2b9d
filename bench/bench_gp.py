"""The Gaussian process beside scikit-learn, torch, KeOps and GPyTorch.

Usage: python bench/bench_gp.py [row prefix ...]. The GPU rows need pykeops and gpytorch.
"""

from __future__ import annotations

import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik
from isokern._paths import native_file

PROTEIN_OPTIMUM = {
    "lengthscale": [0.267, 3.02, 0.858, 0.186, 0.276, 0.286, 0.107, 0.302, 0.336],
    "outputscale": 0.809,
    "noise": 0.0201,
}


def read_table(name: str, separator: str = ",") -> np.ndarray | None:
    path = harness.SHARED / "data" / name
    if not path.exists():
        print(f"skipped: {name} is absent; set ISOKERN_SHARED")
        return None
    return np.loadtxt(path, delimiter=separator, skiprows=1)


def protein() -> list[np.ndarray] | None:
    """x and y of the first 80% of rows and of the rest, z-scored by the former."""
    table = read_table("protein.csv")
    if table is None:
        return None
    train = len(table) * 4 // 5
    table = (table - table[:train].mean(0)) / table[:train].std(0)
    return [table[:train, :-1], table[:train, -1], table[train:, :-1], table[train:, -1]]


def scores(actual: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> str:
    z = (actual - mean) / deviation
    rmse = np.sqrt(np.mean((actual - mean) ** 2))
    nll = np.mean((z**2 + math.log(2 * math.pi)) / 2 + np.log(deviation))
    return f"RMSE {rmse:.4f}, NLL {nll:.4f}, coverage {np.mean(np.abs(z) < 1.96):.3f}"


def product_inputs(n: int, d: int, columns: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    return torch.randn(n, d, device=device) / math.sqrt(d), torch.randn(n, columns, device=device)


def blocked_product(
    x1: torch.Tensor, x2: torch.Tensor, v: torch.Tensor, block: int
) -> torch.Tensor:
    parts = []
    for rows in (math.sqrt(3) * x1).split(block):
        r = torch.cdist(rows, math.sqrt(3) * x2)
        parts.append(r.neg().exp_().mul_(r.add_(1)) @ v)
    return torch.cat(parts)


def checked_error(out: torch.Tensor, x: torch.Tensor, v: torch.Tensor) -> float:
    reference = blocked_product(x[::97].double(), x.double(), v.double(), 256)
    error = float((out[::97] - reference).norm() / reference.norm())
    assert error < 1e-3, error
    return error


def run_for_peak(*command: str) -> tuple[float, float]:
    """Seconds and peak MiB of a command, from a small launcher so that our own pages stay out."""
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    seconds, peak = subprocess.check_output([sys.executable, "-c", launcher, *command]).split()
    return float(seconds), int(peak) / 1024


def cpu_concrete() -> None:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    table = read_table("concrete.csv", ";")
    if table is None:
        return
    train = table[np.arange(len(table)) % 5 != 4]
    x, y = (train[:, :-1] - train[:, :-1].mean(0)) / train[:, :-1].std(0), train[:, -1]
    ours = ik.gp.GPRegressor(devices=["cpu"])
    kernel = ConstantKernel() * Matern(np.ones(8), nu=2.5) + WhiteKernel(0.1)
    peer = GaussianProcessRegressor(kernel, normalize_y=True)
    our_time = harness.cpu_seconds(lambda: ours.fit(x, y))
    peer_time = harness.cpu_seconds(lambda: peer.fit(x, y), repeats=3, warm_up=0)
    values = ours.log_marginal_likelihood_value_, peer.log_marginal_likelihood_value_
    note = "likelihood {:.2f} against {:.2f}".format(*values)
    harness.report("concrete fit", our_time, "scikit-learn", peer_time, note=note)


def cpu_product() -> None:
    x, v = product_inputs(20_000, 9, 16, "cpu")
    ours = partial(ik.gp.kernel_matmul, x, x, v, "matern32")
    note = f"error {checked_error(ours(), x, v):.1e}"
    peer = min(
        harness.cpu_seconds(partial(blocked_product, x, x, v, block), repeats=2, warm_up=0)
        for block in (16, 64, 256, 1024)
    )
    harness.report("product, n = 20,000", harness.cpu_seconds(ours), "torch", peer, note=note)


def cpu_likelihood_memory() -> None:
    for lengthscale in (1.0, 4.0):
        code = f"""import sys; sys.path.insert(0, {str(harness.ROOT / "python")!r})
import numpy as np, isokern as ik
rng = np.random.default_rng(0); x = rng.normal(size=(50_000, 9))
y = np.sin(x.sum(1)) + 0.3 * rng.normal(size=50_000)
r = ik.gp.log_marginal_likelihood(x, y, lengthscale={lengthscale}, solver="cg", devices=["cpu"])
assert r.converged"""
        seconds, peak = run_for_peak(sys.executable, "-c", code)
        work = f"CG likelihood and gradient, n = 50,000, length scale {lengthscale}"
        harness.report(work, seconds, note=f"peak {peak:.0f} MiB")


def cpu_predict() -> None:
    data = protein()
    if data is None:
        return
    model = ik.gp.GPRegressor("matern32", optimize=False, devices=["cpu"], **PROTEIN_OPTIMUM)
    with tempfile.TemporaryDirectory() as folder:
        saved, query = Path(folder, "protein.model"), Path(folder, "row.csv")
        model.fit(*data[:2]).save(saved)
        header = ",".join(f"x{k}" for k in range(9))
        np.savetxt(query, data[2][:1], delimiter=",", header=header, comments="")
        command = native_file("isokern"), "gp", "predict", str(saved), str(query), "--devices=cpu"
        seconds, peak = run_for_peak(*command)
    harness.report("gp predict, one protein row", seconds, note=f"peak {peak:.0f} MiB")


def gpu_product() -> None:
    from pykeops.torch import LazyTensor

    def keops(x: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scaled = math.sqrt(3) * x
        r = ((LazyTensor(scaled[:, None]) - LazyTensor(scaled[None])) ** 2).sum(-1).sqrt()
        return ((1 + r) * (-r).exp()) @ v

    for d, columns in [(9, 16), (3, 1), (32, 16)]:
        x, v = product_inputs(100_000, d, columns, "cuda")
        ours, peer = partial(ik.gp.kernel_matmul, x, x, v, "matern32"), partial(keops, x, v)
        errors = checked_error(ours(), x, v), checked_error(peer(), x, v)
        note = "error {:.1e} against {:.1e}".format(*errors)
        times = harness.gpu_seconds(ours), harness.gpu_seconds(peer)
        harness.report(
            f"product, d = {d}, {columns} columns", times[0], "KeOps", times[1], note=note
        )


def gpu_protein() -> None:
    data = protein()
    if data is None:
        return
    x, y, points, actual = data
    ik.gp.GPRegressor("matern32").fit(x[:300], y[:300])  # loads the NVIDIA libraries
    for solver in ("auto", "cg"):
        start = time.perf_counter()
        model = ik.gp.GPRegressor("matern32", solver=solver).fit(x, y)
        predicted = model.predict(points, return_std=True, include_noise=True)
        seconds = time.perf_counter() - start
        per_row = model.log_marginal_likelihood_value_ / len(y)
        note = f"{scores(actual, *predicted)}, likelihood {per_row:.4f} a row"
        harness.report(f"protein fit and predict, {model.solver_}", seconds, note=note)


def gpu_gpytorch() -> None:
    import gpytorch

    data = protein()
    if data is None:
        return
    x, y, points = (torch.tensor(array, dtype=torch.float32, device="cuda") for array in data[:3])

    class Model(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(
                gpytorch.kernels.MaternKernel(1.5, ard_num_dims=9)
            )

        def forward(self, rows: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
            return gpytorch.distributions.MultivariateNormal(self.mean(rows), self.kernel(rows))

    model = Model().cuda()
    adam = torch.optim.Adam(model.parameters(), lr=0.1)
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    with gpytorch.settings.max_preconditioner_size(100):
        objective(model(x), y).backward()  # a warm-up
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            adam.zero_grad()
            (-objective(model(x), y)).backward()
            adam.step()
        with torch.no_grad(), gpytorch.settings.fast_pred_var():
            posterior = model.eval().likelihood(model(points))
            predicted = posterior.mean.cpu().numpy(), posterior.stddev.cpu().numpy()
    seconds = time.perf_counter() - start
    note = (
        f"{scores(data[3], *predicted)}, peak {torch.cuda.max_memory_allocated() / 2**30:.0f} GiB"
    )
    harness.report("protein fit and predict, GPyTorch", seconds, note=note)


def gpu_bound() -> None:
    """How far the bound's deviations lie above the exact ones, on public data."""
    data, bike = protein(), harness.SHARED / "data" / "bike.csv"
    if data is None or not bike.exists():
        return
    rides = np.loadtxt(bike, delimiter=",", skiprows=1, usecols=[*range(2, 14), 16])
    held = np.arange(len(rides)) % 5 == 4
    cases = {
        "protein": (ik.gp.GPRegressor("matern32", optimize=False, **PROTEIN_OPTIMUM), *data[:3]),
        "bike": (ik.gp.GPRegressor(), rides[~held, :-1], rides[~held, -1], rides[held, :-1]),
    }
    for name, (model, x, y, points) in cases.items():
        model.fit(x, y)
        for noisy in (True, False):
            bound, exact = (
                model.predict(points, return_std=True, include_noise=noisy, variance=kind)[1]
                for kind in ("bound", "exact")
            )
            excess = np.percentile(100 * (bound / exact - 1), [0, 50, 99, 100])
            print(
                f"{name}, noise included {noisy}: least, median, 99th, most % above exact",
                excess.round(3),
            )


if __name__ == "__main__":
    rows = [cpu_concrete, cpu_product, cpu_likelihood_memory, cpu_predict]
    rows += [gpu_product, gpu_protein, gpu_bound, gpu_gpytorch]
    harness.main("Gaussian process", {row.__name__: row for row in rows})
