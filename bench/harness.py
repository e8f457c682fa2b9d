"""Timing and reporting for the benchmarks. A benchmark checks its result before it times it."""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections.abc import Callable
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


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def report(
    work: str,
    ours: float,
    peer_name: str = "",
    peer: float | None = None,
    floor: float | None = None,
    note: str = "",
) -> None:
    """Print one row: our time, the peer's in the same run, and the floor."""
    parts = [f"{work}: {duration(ours)}"]
    if peer is not None:
        parts.append(f"{peer_name} {duration(peer)} ({peer / ours:.1f}x)")
    if floor is not None:
        parts.append(f"floor {duration(floor)}")
    print(" | ".join([*parts, note] if note else parts), flush=True)


def main(rows: dict[str, Callable[[], None]]) -> None:
    """Run the rows whose names start with an argument, or all. "gpu" rows need a GPU."""
    import isokern as ik

    print(ik.build_info(), flush=True)
    has_gpu = "cuda:0" in ik.devices()
    if has_gpu:
        import torch

        print(torch.cuda.get_device_name(), "| torch", torch.__version__, flush=True)
    for name, row in rows.items():
        if not name.startswith(tuple(sys.argv[1:]) or ""):
            continue
        if name.startswith("gpu") and not has_gpu:
            print(f"{name}: skipped, no GPU")
        else:
            row()
