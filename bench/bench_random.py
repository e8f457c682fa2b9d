"""The random family beside torch and NumPy. Usage: bench_random.py [ROW_PREFIX ...]"""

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
from harness import cpu_seconds, gpu_seconds, report

SEED = 1


def check_permutation(order: torch.Tensor) -> None:
    n = len(order)
    seen = torch.zeros(n, dtype=torch.bool, device=order.device)
    seen[order] = True
    assert seen.all()
    step = n // 1000 + 1
    assert np.array_equal(order[::step].cpu(), ik.random.Permutation(n, SEED)[::step])


def gpu_peak_bytes(work: Callable[[], Any]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def gpu_fill_seconds(elements: int, dtype: torch.dtype) -> float:
    """The floor of anything that only writes its output."""
    return gpu_seconds(partial(torch.empty(elements, dtype=dtype, device="cuda").fill_, 3))


def gpu_randperm(n: int) -> None:
    ours = partial(ikt.randperm, n, ikt.Generator(SEED), "cuda")
    peer = partial(torch.randperm, n, device="cuda")
    check_permutation(ours())
    torch.cuda.empty_cache()
    memory = f"peak {gpu_peak_bytes(ours) / 2**30:.2f} GiB for an output of {8 * n / 2**30:.2f}"
    seconds, floor = gpu_seconds(ours), gpu_fill_seconds(n, torch.int64)
    try:
        memory += f"; torch {gpu_peak_bytes(peer) / 2**30:.1f}"
        peer_seconds = gpu_seconds(peer, repeats=5)
    except torch.OutOfMemoryError:
        memory, peer_seconds = memory + "; torch does not fit", None
    report(f"GPU randperm, n = {n:.0e}", seconds, "torch", peer_seconds, floor, memory)
    torch.cuda.empty_cache()


def seconds_per_call(
    work: Callable[[], Any], finish: Callable[[], None], calls: int = 500
) -> float:
    def burst() -> None:
        for _ in range(calls):
            work()
        finish()

    return cpu_seconds(burst, repeats=9) / calls


def small_calls(device: str, n: int) -> None:
    """Wall time for each of many calls from Python, the device's work included."""
    finish = torch.cuda.synchronize if device == "cuda" else lambda: None
    check_permutation(ikt.randperm(n, ikt.Generator(SEED), device))
    for name, arguments in {"randperm": (n,), "randn": (n,), "randint": (10, (n,))}.items():
        ours, theirs = (
            partial(getattr(module, name), *arguments, device=device) for module in (ikt, torch)
        )
        peer = seconds_per_call(theirs, finish)
        for label, generator in {"torch's default": None, "our": ikt.Generator(SEED)}.items():
            seconds = seconds_per_call(partial(ours, generator=generator), finish)
            report(f"{device} {name}, n = {n}, {label} generator", seconds, "torch", peer)


def gpu_draws(n: int = 2**28) -> None:
    for name, bounds, dtype, on_cpu in [
        ("randn", (), torch.float32, partial(ik.random.normal, dtype="float32")),
        ("randn", (), torch.float64, partial(ik.random.normal, dtype="float64")),
        ("rand", (), torch.float32, ik.random.uniform),
        ("randint", (1000,), torch.int64, partial(ik.random.integers, 0, 1000)),
    ]:
        ours, peer = (
            partial(getattr(module, name), *bounds, (n,), dtype=dtype, device="cuda")
            for module in (ikt, torch)
        )
        tail = ours(generator=ikt.Generator(SEED))[-(2**20) :].cpu()
        assert np.array_equal(tail, on_cpu(2**20, SEED, offset=n - 2**20))
        work = f"GPU {name}, 2^{n.bit_length() - 1} of {dtype}"
        report(work, gpu_seconds(ours), "torch", gpu_seconds(peer), gpu_fill_seconds(n, dtype))


def gpu_sweep() -> None:
    """Sizes on both sides of each change of algorithm, and the other ways to ask."""
    for n in (3, 256, 257, 4097, 30000, 2**16 + 1, 2**22, 2**22 + 1, 2**26 + 1):
        ours = partial(ikt.randperm, n, ikt.Generator(SEED), "cuda")
        check_permutation(ours())
        seconds, peer = (
            gpu_seconds(ours, 50),
            gpu_seconds(partial(torch.randperm, n, device="cuda"), 50),
        )
        report(f"GPU randperm, n = {n}", seconds, "torch", peer)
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
        report(f"GPU {count:.0e} elements, {name}, n = {n:.0e}", gpu_seconds(work))


def cpu_fill_seconds(nbytes: int) -> float:
    """The floor: all threads write fresh memory from NumPy, page faults included."""
    return cpu_seconds(lambda: torch.from_numpy(np.empty(nbytes // 4, np.int32)).fill_(3))


def cpu_permutation(n: int = 50_000_000) -> None:
    check_permutation(torch.from_numpy(ik.random.permutation(n, SEED)))
    check_permutation(ikt.randperm(n, ikt.Generator(SEED)))
    peers = {
        "torch": cpu_seconds(partial(torch.randperm, n), repeats=3),
        "NumPy": cpu_seconds(partial(np.random.default_rng(SEED).permutation, n), repeats=3),
    }
    floor = cpu_fill_seconds(8 * n)
    for name, ours in {
        "ik.random.permutation": partial(ik.random.permutation, n, SEED),
        "ikt.randperm": partial(ikt.randperm, n),
    }.items():
        seconds = cpu_seconds(ours)
        for peer_name, peer in peers.items():
            report(f"CPU {name}, n = {n:.0e}", seconds, peer_name, peer, floor)


def cpu_normal(n: int = 2**26) -> None:
    values = ikt.randn(n, generator=ikt.Generator(SEED))
    assert abs(values.mean()) < 1e-3 and abs(values.std() - 1) < 1e-3
    seconds, peer = (cpu_seconds(partial(module.randn, n)) for module in (ikt, torch))
    report(
        f"CPU randn, 2^{n.bit_length() - 1} values", seconds, "torch", peer, cpu_fill_seconds(4 * n)
    )


def cpu_first_batch(n: int = 10**10) -> None:
    """torch's sampler would need 80 GB for its tensor alone, so there is no peer."""

    def first_batch() -> list[int]:
        sampler = ikt.RandomSampler(range(n), ikt.Generator(SEED))
        return next(iter(torch.utils.data.BatchSampler(sampler, 256, drop_last=False)))

    start = time.perf_counter()
    batch = first_batch()
    seconds = time.perf_counter() - start  # a first batch has no warm-up
    assert batch == ik.random.Permutation(n, SEED)[:256].tolist()
    tracemalloc.start()
    first_batch()
    note = f"peak {tracemalloc.get_traced_memory()[1] / 2**20:.2f} MiB"
    tracemalloc.stop()
    report(f"First batch of a sampler over {n:.0e} items", seconds, note=note)


ROWS = {
    "cpu-first-batch": cpu_first_batch,
    "cpu-permutation": cpu_permutation,
    "cpu-normal": cpu_normal,
    "cpu-small": partial(small_calls, "cpu", 10),
    "gpu-randperm-1e8": partial(gpu_randperm, 10**8),
    "gpu-randperm-1e9": partial(gpu_randperm, 10**9),
    "gpu-draws": gpu_draws,
    "gpu-sweep": gpu_sweep,
    "gpu-small": partial(small_calls, "cuda", 1000),
}

if __name__ == "__main__":
    harness.main("Random", ROWS)
