"""Operators that give the same answer on any device, any number of devices and any batch size."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _native
from ._settings import build_info, devices, get_num_threads, set_max_isa, set_num_threads
from .errors import ConvergenceWarning, DeviceError, InputError, PredictionWarning

if TYPE_CHECKING:
    from . import attention, gp, hmm, mvn, quantum, random

__version__: str = _native.VERSION
__all__ = [
    "ConvergenceWarning",
    "DeviceError",
    "InputError",
    "PredictionWarning",
    "attention",
    "build_info",
    "devices",
    "get_num_threads",
    "gp",
    "hmm",
    "mvn",
    "quantum",
    "random",
    "set_max_isa",
    "set_num_threads",
]


def __getattr__(name: str) -> ModuleType:
    # The families load on first use, so that the command starts without NumPy.
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
