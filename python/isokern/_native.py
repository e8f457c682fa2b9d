"""The C library and the types of core.h. ctypes releases the GIL around every call."""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_int32, c_size_t
from typing import Any, ClassVar

from ._paths import native_file
from .errors import DeviceError, InputError

library = ctypes.CDLL(native_file("libisokern.so"))

CPU, CUDA = 0, 1
NO_BAD_INDEX = 2**63 - 1

_EXCEPTIONS: dict[int, type[BaseException]] = {
    **dict.fromkeys(range(1, 6), InputError),
    6: DeviceError,
    7: MemoryError,
    8: OSError,
    9: InputError,
    10: KeyboardInterrupt,
}


class Device(ctypes.Structure):
    _fields_ = (("type", c_int32), ("index", c_int32))

    def __str__(self) -> str:
        return "cpu" if self.type == CPU else f"cuda:{self.index}"


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Sequence[Any]] = (("size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


def declare(name: str, *arguments: Any, result: Any = c_int) -> Any:
    """A C function with its signature."""
    function = getattr(library, name)
    function.argtypes = arguments
    function.restype = result
    return function


_last_error = declare("ik_last_error", result=c_char_p)


def check(status: int) -> None:
    """Raise the exception for a failed call, on the thread that made it."""
    if status:
        raise _EXCEPTIONS[status](_last_error().decode(errors="replace"))


def free_torch_cache() -> bool:
    """Hand back the GPU memory that torch keeps but is not using. Returns whether it had any."""
    cuda: Any = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return False
    gpus = range(cuda.device_count())
    before = sum(map(cuda.memory_reserved, gpus))
    cuda.empty_cache()
    return bool(sum(map(cuda.memory_reserved, gpus)) < before)


def call_allocating(function: Callable[..., int], *arguments: Any, retry: bool = True) -> None:
    """Call a C function that allocates, once more if torch was sitting on the memory.

    cuBLAS and cuSOLVER report a lack of memory as a failure to start, too.
    """
    try:
        check(function(*arguments))
    except (MemoryError, DeviceError):
        if not (retry and free_torch_cache()):
            raise
        check(function(*arguments))


def call_interruptibly(
    request: Sized, function: Callable[..., int], *arguments: Any, retry: bool = True
) -> None:
    """Call a C function so that Ctrl-C stops it, through the `cancel` field of `request`.

    Python handles signals on the main thread alone, and not while that is inside C. So the call
    runs on another thread, and the main one waits and raises the flag.
    """
    flag = c_int(0)
    request.cancel = ctypes.addressof(flag)
    call = functools.partial(call_allocating, function, *arguments, retry=retry)
    if threading.current_thread() is not threading.main_thread():
        call()
        return
    failures: list[BaseException] = []
    finished = threading.Event()

    def work() -> None:
        try:
            call()
        except BaseException as failure:
            failures.append(failure)
        finally:
            finished.set()

    try:
        threading.Thread(target=work, name="isokern").start()
    except RuntimeError as error:
        raise MemoryError(f"out of memory or of threads: {error}") from None
    interruption: BaseException | None = None
    # The call uses the caller's buffers, so even a second Ctrl-C must wait for it to end.
    while not finished.is_set():
        try:
            finished.wait(0.1)
        except BaseException as raised:
            interruption = raised
            flag.value = 1
    if interruption is not None:
        raise interruption
    if failures:
        raise failures[0]
