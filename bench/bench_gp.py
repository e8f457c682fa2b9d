"""The Gaussian process beside scikit-learn and GPyTorch.

Usage: python bench/bench_gp.py [row prefix ...].
"""

from __future__ import annotations

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import make_friedman1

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
    peer_time = harness.cpu_seconds(lambda: peer.fit(x, y), repeats=1, warm_up=0)
    values = ours.log_marginal_likelihood_value_, peer.log_marginal_likelihood_value_
    note = "likelihood {:.2f} against {:.2f}".format(*values)
    # One evaluation factors and inverts the matrix, at n^3 / 2 FMAs.
    floor = len(y) ** 3 / 2 / harness.fma_rate("cpu", torch.float64)
    memory = harness.cpu_peak(lambda: ours.fit(x, y))
    work, headline = "Fit concrete, 824 rows", "GP fit, 824 rows"
    harness.report(
        work, our_time, "scikit-learn", peer_time, floor, note, memory=memory, headline=headline
    )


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


def gpytorch_on_protein(data: list[np.ndarray]) -> tuple[float, str]:
    import gpytorch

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
    return time.perf_counter() - start, scores(data[3], *predicted)


def on_gpu(data: list[np.ndarray], **options: object) -> tuple[float, str, int]:
    """Seconds to fit and predict with deviations, the scores, and the most that the card held."""
    x, y, points, actual = data
    for solver in ("auto", "cg"):  # loads the NVIDIA libraries and our kernels
        ik.gp.GPRegressor(solver=solver, devices="cuda:0").fit(x[:2100], y[:2100])
    with harness.card_in_use() as readings:
        start = time.perf_counter()
        model = ik.gp.GPRegressor(devices="cuda:0", **options).fit(x, y)
        predicted = model.predict(points, return_std=True, include_noise=True)
        seconds = time.perf_counter() - start
    assert model.converged_
    return seconds, scores(actual, *predicted), max(readings)


def gpu_protein() -> None:
    data = protein()
    if data is None:
        return
    seconds, note, memory = on_gpu(data, kernel="matern32")
    peer, their_note = gpytorch_on_protein(data)
    harness.report(
        "Fit and predict protein, 36,584 rows",
        seconds,
        "GPyTorch",
        peer,
        note=f"{note}; GPyTorch: {their_note}",
        memory=memory,
        headline="GP fit and predict, 36,584 rows",
    )


def friedman(rows: int, inputs: int) -> list[np.ndarray]:
    x, y = make_friedman1(rows + 10_000, inputs, noise=1, random_state=0)
    return [x[:rows], y[:rows], x[rows:], y[rows:]]


def million(verb: str, data: list[np.ndarray], **options: object) -> None:
    rows, inputs = data[0].shape
    seconds, note, memory = on_gpu(data, **options)
    # One float64 pass over all pairs, with the target and 15 probes.
    floor = rows**2 * (inputs + 16) / harness.fma_rate("cuda", torch.float64)
    work = f"{verb} and predict friedman1, 10⁶ rows of {inputs}"
    harness.report(work, seconds, floor=floor, note=note, memory=memory)


def gpu_million_solve() -> None:
    data = friedman(1_000_000, 5)
    found = ik.gp.GPRegressor(devices="cuda:0").fit(data[0][:5000], data[1][:5000])
    given = {name: getattr(found, name + "_") for name in ("lengthscale", "outputscale", "noise")}
    million("Solve", data, optimize=False, **given)


def gpu_million_fit() -> None:
    million("Fit", friedman(1_000_000, 8))


def bound_cases(device: str) -> Iterator[tuple[str, ik.gp.GPRegressor, np.ndarray]]:
    """Fitted models, with points to predict."""
    rng = np.random.default_rng(0)
    for inputs in (2, 10):
        x = rng.uniform(-1, 1, (30_500, inputs))
        shapes = {
            "smooth": np.sin(3 * x[:, 0]) + x[:, 1:].sum(1) + rng.normal(0, 0.5, len(x)),
            "rough": np.abs(np.sin(60 / inputs**2 * x)).sum(1) + rng.normal(0, 0.1, len(x)),
        }
        for shape, y in shapes.items():
            found = ik.gp.GPRegressor(devices=device).fit(x[:3000], y[:3000])
            given = found.lengthscale_, found.outputscale_, found.noise_, False
            model = ik.gp.GPRegressor("matern52", *given, devices=device).fit(
                x[:30_000], y[:30_000]
            )
            yield f"{shape}, {inputs} inputs", model, x[30_000:]


def bound_study(device: str, compared: int) -> None:
    """How far the bound's deviations lie above the exact ones, and what a point costs."""
    for name, model, points in bound_cases(device):
        for noisy in (True, False):
            seconds = []
            for _ in range(2):
                start = time.perf_counter()
                bound = model.predict(points, True, include_noise=noisy, variance="bound")[1]
                seconds.append(time.perf_counter() - start)
            exact = model.predict(points[:compared], True, include_noise=noisy, variance="exact")[1]
            excess = np.percentile(100 * (bound[:compared] / exact - 1), [0, 50, 100]).round(2)
            print(
                f"{name}, noise included {noisy}: least, median, most % above exact {excess};",
                f"{harness.duration(seconds[1] / len(points))} a point,",
                f"and {harness.duration(max(seconds[0] - seconds[1], 0))} once",
            )


def cpu_bound() -> None:
    bound_study("cpu", 16)


def gpu_bound() -> None:
    bound_study("cuda:0", 500)


if __name__ == "__main__":
    table = [gpu_protein, gpu_million_fit, gpu_million_solve, cpu_concrete]
    studies = [cpu_likelihood_memory, cpu_predict, cpu_bound, gpu_bound]
    harness.main("Gaussian process", harness.by_name(table), harness.by_name(studies))
