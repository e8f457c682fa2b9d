"""Devices, threads and what was built."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable
from ctypes import POINTER, c_char_p, c_int
from typing import Any

from ._native import Device, check, declare
from .errors import DeviceError, InputError

_gpu_count = declare("ik_gpu_count")
_device_parse = declare("ik_device_parse", c_char_p, POINTER(Device))
_set_num_threads = declare("ik_set_num_threads", c_int)
_get_num_threads = declare("ik_get_num_threads")
_set_max_isa = declare("ik_set_max_isa", c_char_p)


def _text(function: str) -> str | None:
    value: bytes | None = declare(function, result=c_char_p)()
    return None if value is None else value.decode()


def version() -> str:
    return str(_text("ik_version"))


def gpu_problem() -> str | None:
    """Why a GPU in this machine cannot be used, if there is such a GPU."""
    return _text("ik_gpu_problem")


def devices() -> list[str]:
    """The names of the usable devices, the CPU first."""
    return ["cpu", *(f"cuda:{index}" for index in range(_gpu_count()))]


def build_info() -> dict[str, Any]:
    """The version, instruction set, CUDA build (or None), OpenBLAS (or None) and threads."""
    return {
        "version": version(),
        "isa": _text("ik_get_isa"),
        "cuda": _text("ik_cuda_build"),
        "blas": _text("ik_blas_build"),
        "threads": get_num_threads(),
        "gpu_problem": gpu_problem(),
    }


def set_num_threads(n: int) -> None:
    """Set the CPU threads of the whole process; 0 restores the default."""
    if c_int(operator.index(n)).value != n:
        raise InputError(f"{n} is not a possible number of threads")
    check(_set_num_threads(n))


def get_num_threads() -> int:
    return int(_get_num_threads())


def set_max_isa(name: str | None) -> None:
    """Cap the instruction set at "portable", "avx2" or "avx512"; None restores the default."""
    check(_set_max_isa(None if name is None else name.encode()))


def parse_device(device: Any) -> Device:
    """A name, a GPU's number or a torch.device."""
    name = f"cuda:{device}" if isinstance(device, numbers.Integral) else str(device)
    parsed = Device()
    check(_device_parse(b"cpu" if name == "cpu:0" else name.encode(), parsed))
    return parsed


def parse_devices(chosen: Any) -> list[Device]:
    """None (nothing chosen), "all", one device, a list, or names joined by commas."""
    if chosen is None:
        return []
    if isinstance(chosen, str):
        # With no GPU, asking for the first gives the reason why there is none.
        chosen = (devices()[1:] or ["cuda:0"]) if chosen == "all" else chosen.split(",")
    parsed = [parse_device(one) for one in (chosen if isinstance(chosen, Iterable) else [chosen])]
    if not parsed:
        raise DeviceError("devices is empty: name at least one, or pass None")
    return parsed
