"""Devices, threads and what was built."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable
from typing import Any

from . import _native
from .errors import DeviceError, InputError


def devices() -> list[str]:
    """The names of the usable devices, the CPU first."""
    return ["cpu", *(f"cuda:{index}" for index in range(_native.gpu_count()))]


def build_info() -> dict[str, Any]:
    """The version, instruction set, CUDA build (or None), OpenBLAS (or None) and threads."""
    return dict(_native.build_info())


def set_num_threads(n: int) -> None:
    """Set the CPU threads of the whole process; 0 restores the default."""
    if abs(operator.index(n)) >= 2**31:
        raise InputError(f"{n} is not a possible number of threads")
    _native.set_num_threads(n)


def get_num_threads() -> int:
    return int(_native.get_num_threads())


def set_max_isa(name: str | None) -> None:
    """Cap the instruction set at "portable", "avx2" or "avx512"; None restores the default."""
    _native.set_max_isa(name)


def parse_device(device: Any) -> str:
    """A name, a GPU's number or a torch.device, as "cpu" or "cuda:N"."""
    name = f"cuda:{device}" if isinstance(device, numbers.Integral) else str(device)
    return str(_native.device_name("cpu" if name == "cpu:0" else name))


def parse_devices(chosen: Any) -> list[str]:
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
