"""The kernel product, Matern 3/2, beside torch on the CPU and KeOps on the GPU.

Usage: python bench/bench_gp_product.py [row prefix ...].
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

import harness  # puts the checkout's package on the path

# isort: split
import isokern as ik


def inputs(
    n: int, d: int, columns: int, device: str, dtype: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    x, v = (torch.randn(n, width, device=device, dtype=dtype) for width in (d, columns))
    return x / math.sqrt(d), v


def ours(x: Tensor, v: Tensor) -> Tensor:
    """No peer looks for NaN either."""
    return ik.gp.kernel_matmul(x, x, v, "matern32", validate_args=False)


def blocked(x1: Tensor, x2: Tensor, v: Tensor, block: int) -> Tensor:
    parts, scaled = [], math.sqrt(3) * x2
    for rows in (math.sqrt(3) * x1).split(block):
        r = torch.cdist(rows, scaled)
        parts.append(r.neg().exp_().mul_(r.add_(1)) @ v)
    return torch.cat(parts)


def keops(x: Tensor, v: Tensor) -> Tensor:
    from pykeops.torch import LazyTensor

    scaled = math.sqrt(3) * x
    r = ((LazyTensor(scaled[:, None]) - LazyTensor(scaled[None])) ** 2).sum(-1).sqrt()
    return ((1 + r) * (-r).exp()) @ v


def check(out: Tensor, x: Tensor, v: Tensor, limit: float = 1e-5) -> None:
    step = max(len(x) // 200, 1)
    reference = blocked(x[::step].double(), x.double(), v.double(), 256)
    error = float((out[::step] - reference).norm() / reference.norm())
    assert error < limit, error


def pair_floor(pairs: int) -> float:
    """A root and a power for each, of which a multiprocessor makes 16 a cycle."""
    card = torch.cuda.get_device_properties(0)
    return 2 * pairs / (card.multi_processor_count * 16 * card.clock_rate * 1e3)


def cpu_product() -> None:
    n, d, columns = 20_000, 9, 16
    x, v = inputs(n, d, columns, "cpu")
    check(ours(x, v), x, v)
    check(blocked(x, x, v, 64), x, v, 1e-3)
    forms = [partial(blocked, x, x, v, block) for block in (16, 64, 256)]
    peer = min(forms, key=lambda form: harness.cpu_seconds(form, 1, 0))
    # Taking turns spreads a busy machine's slow spells over both.
    rounds = [
        (harness.cpu_seconds(partial(ours, x, v)), harness.cpu_seconds(peer, 1, 0))
        for _ in range(5)
    ]
    seconds, theirs = np.median(rounds, axis=0)
    floor = n * n * (d + columns) / harness.fma_rate("cpu", torch.float32)
    work = f"Kernel product, n = {n:,}, d = {d}, {columns} columns"
    harness.report(
        work, seconds, "torch", theirs, floor, memory=harness.cpu_peak(partial(ours, x, v))
    )


def gpu_row(n: int, d: int, columns: int, headline: str = "") -> None:
    x, v = inputs(n, d, columns, "cuda")
    check(ours(x, v), x, v)
    theirs = None
    if harness.optional("pykeops"):
        check(keops(x, v), x, v, 1e-3)
        theirs = harness.gpu_seconds(partial(keops, x, v))
    harness.report(
        f"Kernel product, n = {n:,}, d = {d}, {columns} column{'s' * (columns > 1)}",
        harness.gpu_seconds(partial(ours, x, v)),
        "KeOps",
        theirs,
        pair_floor(n * n),
        memory=harness.gpu_peak(partial(ours, x, v)),
        headline=headline,
    )


def gpu_product() -> None:
    gpu_row(100_000, 9, 16, "Kernel product, 100,000 rows")
    gpu_row(100_000, 32, 16)
    gpu_row(100_000, 3, 1)


def tiny(device: str) -> None:
    x, v = inputs(4, 3, 1, device)
    call = partial(ik.gp.kernel_matmul, x, x, v, "matern32", x.new_ones(1), validate_args=False)
    check(call(), x, v)
    harness.report("A tiny kernel product, host time", harness.cpu_seconds(call, 2001, 200))


def sweep(device: str, n: int) -> None:
    """Sizes around the table's, beside torch. A spread of 100 is too wide for tensor cores."""
    timer = partial(
        harness.gpu_seconds if device == "cuda" else harness.cpu_seconds, repeats=3, warm_up=1
    )
    shapes = [
        (n, d, c) for d in (1, 2, 3, 4, 5, 8, 12, 13, 28, 29, 45, 64, 100, 200) for c in (1, 16)
    ]
    shapes += [(n, 9, columns) for columns in (2, 4, 8, 9, 17, 32, 33, 64, 100)]
    shapes += [(rows, 9, 16) for rows in (10, 64, 65, 300, 1000, 3001, n // 3, n + 1)]
    cases = [(shape, torch.float32, 1) for shape in shapes]
    cases += [((n, d, 16), torch.float32, 100) for d in (3, 9, 32, 100)]
    cases += [((n, d, 16), torch.float64, spread) for d in (3, 9, 32, 100) for spread in (1, 100)]
    for (rows, d, columns), dtype, spread in cases:
        x, v = inputs(rows, d, columns, device, dtype)
        x *= spread
        check(ours(x, v), x, v)
        peer = timer(partial(blocked, x, x, v, 4096 if device == "cuda" else 64))
        work = f"{dtype}, n = {rows}, d = {d}, {columns} columns, spread {spread}"
        harness.report(work, timer(partial(ours, x, v)), "torch", peer)


if __name__ == "__main__":
    harness.main(
        "Gaussian process",
        {
            **harness.by_name([gpu_product, cpu_product]),
            "gpu_tiny": partial(tiny, "cuda"),
            "cpu_tiny": partial(tiny, "cpu"),
        },
        {"gpu_sweep": partial(sweep, "cuda", 30_000), "cpu_sweep": partial(sweep, "cpu", 4000)},
    )
