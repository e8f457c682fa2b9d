"""The C functions of attention.h, and what the NumPy and torch front ends share."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_double, c_int32, c_size_t
from typing import Any

from ._native import check, declare, library
from ._tensors import EXEC, TENSOR
from .errors import InputError


def _tensors(names: str) -> list[tuple[str, Any]]:
    return [(name, TENSOR) for name in names.split()]


# These are filled by position, size first, which is several times faster than by name.
class Inputs(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *_tensors("q k v log_decay cu_seqlens state normalizer"),
        ("scale", c_double),
        ("eps", c_double),
        ("normalize", c_int32),
        ("heads_first", c_int32),
    )


class Outputs(ctypes.Structure):
    _fields_ = (("size", c_size_t), *_tensors("out denominator state normalizer ends"))


class Gradients(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *_tensors("out final_state final_normalizer q k v log_decay state normalizer"),
    )


END_TOKENS = 512  # IK_ATTENTION_END_TOKENS
INPUTS_SIZE, OUTPUTS_SIZE, GRADIENTS_SIZE = map(ctypes.sizeof, (Inputs, Outputs, Gradients))


class Operator:
    """A batch operator with its workspace query."""

    def __init__(self, name: str, *structs: Any, has_workspace: bool = True) -> None:
        pointers = [POINTER(struct) for struct in structs]
        self.run = declare(f"ik_attention_{name}", EXEC, *pointers)
        self.run_unchecked = library[f"ik_attention_{name}"]  # takes only ctypes objects
        self._query = None
        if has_workspace:
            self._query = declare(f"ik_attention_{name}_workspace", *pointers, POINTER(c_size_t))

    def workspace_bytes(self, structs: Sequence[ctypes.Structure]) -> int:
        size = c_size_t()
        if self._query is not None:
            check(self._query(*structs, size))
        return size.value


FORWARD = Operator("forward", Inputs, Outputs)
BACKWARD = Operator("backward", Inputs, Outputs, Gradients)
STEP = Operator("step", Inputs, Outputs, has_workspace=False)


def check_axes(layout: str, ndim: int, q: Any, k: Any, v: Any) -> None:
    """Enough to size the outputs. The library checks the rest."""
    for name, array in (("q", q), ("k", k), ("v", v)):
        if array.ndim != ndim:
            raise InputError(f"{name} has shape {list(array.shape)}, but must be {layout}")


def default_scale(scale: float | None, q: Any) -> float:
    return float(max(q.shape[-1], 1) ** -0.5 if scale is None else scale)


def split_state(state: Any, normalize: bool) -> tuple[Any, Any]:
    """The matrix and the normalizer, each of which may be None."""
    if state is None:
        return None, None
    if not isinstance(state, (tuple, list)):
        if normalize:
            raise InputError("with normalize, initial_state must be the pair (S, z)")
        return state, None
    if not normalize or len(state) != 2:
        raise InputError("initial_state must be S alone, or with normalize the pair (S, z)")
    return state[0], state[1]


def state_shape(q: Any, v: Any, cu_seqlens: Any) -> tuple[int, int, int, int]:
    """For q as [B, T, H, K] or [B, H, K]."""
    packs = cu_seqlens is not None and cu_seqlens.ndim == 1 and cu_seqlens.shape[0] > 0
    return cu_seqlens.shape[0] - 1 if packs else q.shape[0], q.shape[-2], q.shape[-1], v.shape[-1]


def bad_value(bad_index: int, q: Any, log_decay: Any, cu_seqlens: Any) -> InputError:
    """The error for a status word."""
    tokens = q.shape[1] if q.ndim == 4 else 1
    sequences = q.shape[0] if cu_seqlens is None else len(cu_seqlens) - 1
    if bad_index <= sequences:
        return InputError(
            f"cu_seqlens[{bad_index}] is {int(cu_seqlens[bad_index])}, but cu_seqlens must go "
            f"from 0 to the length, {tokens}, and never fall"
        )
    row, token = divmod(bad_index - sequences - 1, tokens)
    place = [] if log_decay.ndim == 1 else [row, token][: log_decay.ndim - 1]
    decays = log_decay[tuple(place)].tolist()
    head = next(head for head, decay in enumerate(decays) if not decay <= 0)
    return InputError(f"log_decay{[*place, head]} is {decays[head]:g}, but must be at most 0")
