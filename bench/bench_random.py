"""The random family beside torch and NumPy. Usage: bench_random.py [ROW_OR_STUDY_PREFIX ...]"""

from __future__ import annotations

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import harness
import isokern as ik
import isokern.torch as ikt
from harness import cpu_peak, cpu_seconds, gpu_peak, gpu_seconds, report, size

SEED = 1
FROM_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    "randperm": ik.random.permutation,
    "rand": ik.random.uniform,
    "randn": ik.random.normal,
    "randint": partial(ik.random.integers, 0, 10),
}


def check_permutation(order: torch.Tensor) -> None:
    n = len(order)
    seen = torch.zeros(n, dtype=torch.bool, device=order.device)
    seen[order] = True
    assert seen.all()
    step = n // 1000 + 1
    assert np.array_equal(order[::step].cpu(), ik.random.Permutation(n, SEED)[::step])


def gpu_fill_seconds(elements: int, dtype: torch.dtype) -> float:
    """The floor of anything that only writes its output."""
    return gpu_seconds(partial(torch.empty(elements, dtype=dtype, device="cuda").fill_, 3))


def gpu_randperm(work: str, n: int, headline: str = "") -> None:
    ours = partial(ikt.randperm, n, ikt.Generator(SEED), "cuda")
    peer = partial(torch.randperm, n, device="cuda")
    check_permutation(ours())
    torch.cuda.empty_cache()
    memory, seconds, floor = gpu_peak(ours), gpu_seconds(ours), gpu_fill_seconds(n, torch.int64)
    try:
        note, theirs = f"torch peaks at {size(gpu_peak(peer))}", gpu_seconds(peer, 3, 0)
    except torch.OutOfMemoryError:
        note, theirs = "torch does not fit", None
    report(work, seconds, "torch", theirs, floor, note, memory=memory, headline=headline)
    torch.cuda.empty_cache()


def seconds_per_call(
    work: Callable[[], Any], finish: Callable[[], None], calls: int = 500
) -> float:
    def burst() -> None:
        for _ in range(calls):
            work()
        finish()

    return cpu_seconds(burst, repeats=9) / calls


def tiny_calls(device: str, n: int, names: tuple[str, ...] = ("randperm", "randn")) -> None:
    """Wall time for each of many calls with torch's default generator, with the device's work."""
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    peak = gpu_peak if device == "cuda" else cpu_peak
    for name in names:
        arguments = (10, (n,)) if name == "randint" else (n,)
        ours, peer = (
            partial(getattr(module, name), *arguments, device=device) for module in (ikt, torch)
        )
        torch.manual_seed(SEED)
        assert np.array_equal(ours().cpu(), FROM_NUMPY[name](n, SEED))
        seconds, theirs = seconds_per_call(ours, finish), seconds_per_call(peer, finish)
        report(f"`{name}` of {n:,}, host time", seconds, "torch", theirs, memory=peak(ours))


def gpu_draw(name: str, dtype: torch.dtype) -> None:
    n = 2**28
    bounds = (10,) if name == "randint" else ()
    ours, peer = (
        partial(getattr(module, name), *bounds, (n,), dtype=dtype, device="cuda")
        for module in (ikt, torch)
    )
    dtype_name = str(dtype).removeprefix("torch.")
    tail = ours(generator=ikt.Generator(SEED))[-(2**20) :].cpu()
    assert np.array_equal(tail, FROM_NUMPY[name](2**20, SEED, offset=n - 2**20, dtype=dtype_name))
    work, floor = f"`{name}`, 2²⁸ of {dtype_name}", gpu_fill_seconds(n, dtype)
    report(work, gpu_seconds(ours), "torch", gpu_seconds(peer), floor, memory=gpu_peak(ours))


def gpu_other_draws() -> None:
    gpu_draw("randn", torch.float64)
    gpu_draw("rand", torch.float32)
    gpu_draw("randint", torch.int64)


def gpu_sweep() -> None:
    """Sizes on both sides of each change of algorithm, and the other ways to ask."""
    for n in (3, 256, 257, 4097, 30000, 2**16 + 1, 2**22, 2**22 + 1, 2**26 + 1):
        ours = partial(ikt.randperm, n, ikt.Generator(SEED), "cuda")
        check_permutation(ours())
        seconds, peer = (
            gpu_seconds(ours, 50),
            gpu_seconds(partial(torch.randperm, n, device="cuda"), 50),
        )
        report(f"randperm, n = {n}", seconds, "torch", peer)
    count = 10**8
    out = torch.empty(2 * count, dtype=torch.int64, device="cuda")
    for name, n, step, target in [
        ("every 8th element", 10**9, 8, out[:count]),
        ("a slice", 10**10, 1, out[:count]),
        ("a slice", 2**62, 1, out[:count]),
        ("a slice into every other place", 10**9, 1, out[::2]),
    ]:
        p = ik.random.Permutation(n, SEED)
        work = partial(p.slice, 0, count * step, step, out=target)
        assert np.array_equal(work()[-999:].cpu(), p[(count - 999) * step : count * step : step])
        report(f"{count:.0e} elements, {name}, n = {n:.0e}", gpu_seconds(work))


def cpu_fill_seconds(nbytes: int) -> float:
    """The floor: all threads write fresh memory from NumPy, page faults included."""
    return cpu_seconds(lambda: torch.from_numpy(np.empty(nbytes // 4, np.int32)).fill_(3))


def cpu_permutation() -> None:
    n = 50_000_000
    ours = partial(ikt.randperm, n, ikt.Generator(SEED))
    check_permutation(ours())
    peer, name = min(
        (cpu_seconds(partial(torch.randperm, n), 1, 0), "torch"),
        (cpu_seconds(partial(np.random.default_rng(SEED).permutation, n), 1, 0), "NumPy"),
    )
    seconds, floor = cpu_seconds(ours), cpu_fill_seconds(8 * n)
    report("`randperm`, n = 5·10⁷", seconds, name, peer, floor, memory=cpu_peak(ours))


def cpu_normal() -> None:
    n = 2**26
    ours = partial(ikt.randn, n, generator=ikt.Generator(SEED))
    values = ours()
    assert abs(values.mean()) < 1e-3 and abs(values.std() - 1) < 1e-3
    seconds, peer = cpu_seconds(ours), cpu_seconds(partial(torch.randn, n))
    floor, memory = cpu_fill_seconds(4 * n), cpu_peak(ours)
    report("`randn`, 2²⁶ of float32", seconds, "torch", peer, floor, memory=memory)


def cpu_sweep() -> None:
    for n in (3, 100, 256, 257, 1001, 4097, 30_000, 2**16 + 1, 2**20, 2**22 + 1):
        check_permutation(ikt.randperm(n, ikt.Generator(SEED)))
        for name in ("randperm", "randn"):
            seconds, peer = (
                cpu_seconds(partial(getattr(module, name), n), 21 if n > 2**16 else 301)
                for module in (ikt, torch)
            )
            report(f"{name}, n = {n}", seconds, "torch", peer)


def cpu_first_batch() -> None:
    """torch's sampler would need 80 GB for its tensor alone, so there is no peer."""
    n = 10**10

    def first_batch() -> list[int]:
        sampler = ikt.RandomSampler(range(n), ikt.Generator(SEED))
        return next(iter(torch.utils.data.BatchSampler(sampler, 256, drop_last=False)))

    start = time.perf_counter()
    batch = first_batch()
    seconds = time.perf_counter() - start  # a first batch has no warm-up
    assert batch == ik.random.Permutation(n, SEED)[:256].tolist()
    tracemalloc.start()
    first_batch()
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    report("First batch of a sampler over 10¹⁰ items", seconds, memory=memory)


TABLE: harness.Rows = {
    "cpu_first_batch": cpu_first_batch,
    "cpu_permutation": cpu_permutation,
    "cpu_normal": cpu_normal,
    "cpu_tiny": partial(tiny_calls, "cpu", 1000),
    "gpu_randperm_1e8": partial(gpu_randperm, "`randperm`, n = 10⁸", 10**8),
    "gpu_randperm_1e9": partial(gpu_randperm, "`randperm`, n = 10⁹", 10**9, "Shuffle, 10⁹ items"),
    "gpu_normal": partial(gpu_draw, "randn", torch.float32),
    "gpu_tiny": partial(tiny_calls, "cuda", 1000),
}
STUDIES: harness.Rows = {
    "cpu_sweep": cpu_sweep,
    "cpu_other_tiny": partial(tiny_calls, "cpu", 1000, ("rand", "randint")),
    "gpu_sweep": gpu_sweep,
    "gpu_other_draws": gpu_other_draws,
    "gpu_other_tiny": partial(tiny_calls, "cuda", 1000, ("rand", "randint")),
}

if __name__ == "__main__":
    harness.main("Random", TABLE, STUDIES)
