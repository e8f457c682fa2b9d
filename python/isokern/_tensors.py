"""NumPy arrays and torch tensors as the extension takes them, without importing torch."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .errors import InputError


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def can_wait_for(array: Any) -> bool:
    """Whether a value on this array's device may be read now: not while a graph is captured."""
    is_cuda = getattr(array, "is_cuda", False)
    return not (is_cuda and sys.modules["torch"].cuda.is_current_stream_capturing())


def gpu_scratch(like: Any, size: int, checks_values: bool) -> tuple[Any, Any]:
    """The extension calls this for a batch operator's workspace and status word, each optional."""
    torch = sys.modules["torch"]
    workspace = like.new_empty(size, dtype=torch.uint8) if size else None
    has_word = checks_values and can_wait_for(like)
    return workspace, like.new_empty((), dtype=torch.int64) if has_word else None


def real_array(name: str, value: Any) -> np.ndarray:
    """`value` as a float32 or float64 array that C can read, copied only if need be."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it is {array.dtype}")
        if np.ma.is_masked(value) if "numpy.ma" in sys.modules else False:
            raise TypeError("it has masked entries")
        narrow = array.dtype.kind == "f" and array.itemsize <= 4
        return np.require(array, np.float32 if narrow else np.float64, "A")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}") from None
