"""Timing and reporting for the benchmarks. A benchmark checks its result before it times it."""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "python"))
SHARED = Path(os.environ.get("ISOKERN_SHARED", ROOT.parent / "shared"))


def cpu_seconds(work: Callable[[], Any], repeats: int = 5, warm_up: int = 1) -> float:
    """The median wall time."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def in_turns(works: list[Callable[[], Any]], repeats: list[int], rounds: int = 3) -> list[float]:
    """Each one's median. Taking turns spreads a busy machine's slow spells over all of them."""
    times = [list(map(cpu_seconds, works, repeats)) for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def gpu_seconds(work: Callable[[], Any], repeats: int = 10, warm_up: int = 2) -> float:
    """The median time between CUDA events around each call, with the calls queued back to back."""
    import torch

    for _ in range(warm_up):
        work()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(repeats + 1)]
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(events[i].elapsed_time(events[i + 1]) for i in range(repeats)) / 1e3


def copy_bandwidth() -> float:
    """Bytes read and written per second by a large copy on the GPU."""
    import torch

    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / gpu_seconds(lambda: target.copy_(source))


@functools.cache
def fma_rate(device: str, dtype: Any) -> float:
    """Fused multiply-adds per second: a CPU's peak, or a GPU's in a large matrix product."""
    import torch

    import isokern as ik

    if device != "cpu":
        matrix = torch.rand(4096, 4096, device=device, dtype=dtype)
        return 4096**3 / gpu_seconds(lambda: matrix @ matrix)
    with tempfile.TemporaryDirectory() as folder:
        program, flags = Path(folder, "peak"), "-O2 -march=native -ffp-contract=fast -fopenmp"
        subprocess.check_call(["cc", *flags.split(), ROOT / "bench/fma_peak.c", "-o", program])
        rate = float(subprocess.check_output([program, str(ik.build_info()["threads"])]))
    return rate * 4 / dtype.itemsize


def optional(module: str) -> Any:
    """A peer's module, or None with a message."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        print(f"{module} is left out: {error}")
        return None


def gpu_peak(work: Callable[[], Any]) -> int:
    """The most bytes that a call takes from torch's allocator, results included."""
    import torch

    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


@contextmanager
def card_in_use() -> Iterator[list[int]]:
    """For work that allocates by itself: polls the card's bytes in use, with the context."""
    import torch

    gc.collect()  # a peer may have left tensors in reference cycles
    torch.cuda.empty_cache()
    readings, done = [0], threading.Event()

    def poll() -> None:
        while not done.wait(0.02):
            free, total = torch.cuda.mem_get_info()
            readings.append(total - free)

    threading.Thread(target=poll, daemon=True).start()
    try:
        yield readings
    finally:
        done.set()


def cpu_peak(work: Callable[[], Any]) -> int:
    """The most that the resident set grows during a call, results included."""

    def resident(field: str) -> int:
        found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
        return 1024 * int(found[1]) if found else 0

    ctypes.CDLL(None).malloc_trim(0)  # or reused pages would not count
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    work()
    return max(resident("VmHWM") - before, 0)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def size(count: float) -> str:
    power = 3 if count >= 2**30 else 2 if count >= 2**20 else 1
    return f"{figure(count / 1024**power)} {' KMG'[power]}iB"


def figure(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}"


@dataclass
class Row:
    work: str
    ours: float
    peer_name: str
    peer: float | None
    floor: float | None
    note: str
    memory: int | None
    headline: str
    family: str
    device: str
    hardware: str


_running = {"family": "", "device": "", "hardware": ""}


def report(
    work: str,
    ours: float,
    peer_name: str = "",
    peer: float | None = None,
    floor: float | None = None,
    note: str = "",
    *,
    memory: int | None = None,
    headline: str = "",
) -> None:
    """Print one row, in seconds and bytes. With a `headline` it enters the README by that name."""
    parts = [f"{work}: {duration(ours)}"]
    if peer is not None:
        parts.append(f"{peer_name} {duration(peer)} ({peer / ours:.2f}x)")
    if floor is not None:
        parts.append(f"floor {duration(floor)}")
    if memory is not None:
        parts.append(f"peak {size(memory)}")
    print(" | ".join([*parts, note] if note else parts), flush=True)
    if path := os.environ.get("ISOKERN_BENCH_ROWS"):
        row = Row(work, ours, peer_name, peer, floor, note, memory, headline, **_running)
        with open(path, "a") as file:
            print(json.dumps(asdict(row), default=float), file=file)


def hardware(device: str) -> str:
    import isokern as ik

    if device == "gpu":
        import torch

        return torch.cuda.get_device_name()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    info = ik.build_info()
    return f"{model[1] if model else os.uname().machine}, {info['threads']} threads, {info['isa']}"


Rows = dict[str, Callable[[], None]]


def by_name(rows: list[Callable[[], None]]) -> Rows:
    return {row.__name__: row for row in rows}


def main(family: str, table: Rows, studies: Rows | None = None) -> None:
    """Run the rows of the table, or those whose names start with an argument.

    Names start with "cpu" or "gpu". Studies, such as sweeps, run only if an argument says more
    than that.
    """
    import isokern as ik

    asked = tuple(sys.argv[1:]) or ("",)
    specific = tuple(prefix for prefix in asked if len(prefix) > len("cpu_"))
    chosen = {name: row for name, row in table.items() if name.startswith(asked)}
    chosen |= {name: row for name, row in (studies or {}).items() if name.startswith(specific)}
    for name, row in chosen.items():
        device = name[:3]
        if device == "gpu" and "cuda:0" not in ik.devices():
            print(f"{name}: skipped, no GPU")
            continue
        _running.update(family=family, device=device, hardware=hardware(device))
        row()
