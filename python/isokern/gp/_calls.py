"""Long calls of the library, which allocate and which Ctrl-C can stop."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import DeviceError


def free_torch_cache() -> bool:
    """Hand back the GPU memory that torch keeps but is not using. Returns whether it had any."""
    cuda: Any = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return False
    gpus = range(cuda.device_count())
    before = sum(map(cuda.memory_reserved, gpus))
    cuda.empty_cache()
    return bool(sum(map(cuda.memory_reserved, gpus)) < before)


def call_allocating(
    function: Callable[..., Any], *arguments: Any, retry: bool = True, **options: Any
) -> Any:
    """Call a C function that allocates, once more if torch's cache held the memory.

    cuBLAS and cuSOLVER report a lack of memory as a failure to start, too.
    """
    try:
        return function(*arguments, **options)
    except (MemoryError, DeviceError):
        if not (retry and free_torch_cache()):
            raise
        return function(*arguments, **options)


def call_interruptibly(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """`call_allocating`, so that Ctrl-C stops it through the option `cancel`.

    Python handles signals on the main thread alone, and not while that is inside C. So the call
    runs on another thread, and the main one waits and sets the flag. torch's current stream
    belongs to the thread, so `options` must name it.
    """
    if threading.current_thread() is not threading.main_thread():
        return call_allocating(function, *arguments, **options)
    flag, finished = np.zeros(1, np.intc), threading.Event()
    results: list[Any] = []
    failures: list[BaseException] = []

    def work() -> None:
        try:
            results.append(call_allocating(function, *arguments, cancel=flag, **options))
        except BaseException as failure:
            failures.append(failure)
        finally:
            finished.set()

    try:
        threading.Thread(target=work, name="isokern").start()
    except RuntimeError as error:
        raise MemoryError(f"out of memory or of threads: {error}") from None
    # The call uses the caller's buffers, so even a second Ctrl-C must wait for it to end.
    while not finished.is_set():
        try:
            finished.wait(0.1)
        except BaseException as interruption:
            failures.insert(0, interruption)
            flag[0] = 1
    if failures:
        raise failures[0]
    return results[0]
