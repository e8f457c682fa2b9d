"""What attention's NumPy and torch front ends share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .errors import InputError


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
    """For q and v with or without the axis of tokens, which comes before the heads."""
    packs = cu_seqlens is not None and cu_seqlens.ndim == 1 and cu_seqlens.shape[0] > 0
    return cu_seqlens.shape[0] - 1 if packs else q.shape[0], v.shape[-2], q.shape[-1], v.shape[-1]


def _first_outside(name: str, values: Any, place: list[int], low: float, high: float) -> str | None:
    """The first element at or under `place` that is out of range, with its value."""
    own = np.array(values[tuple(place)].tolist())
    for rest in np.argwhere(~((own >= low) & (own <= high))).tolist():
        return f"{name}{place + rest} is {own[tuple(rest)]:g}"
    return None


def bad_value(bad_index: int, tensors: Sequence[Any], state_indices: Any = None) -> InputError:
    """The error for a status word, given the tensors that the library took by position."""
    q, _, _, log_decay, cu_seqlens, state, _, beta = tensors
    tokens = q.shape[1] if q.ndim == 4 else 1
    sequences = q.shape[0] if cu_seqlens is None else len(cu_seqlens) - 1
    if bad_index <= sequences and state_indices is not None:
        return InputError(
            f"state_indices[{bad_index}] is {int(state_indices[bad_index])}, but each row needs a "
            f"state of its own, from 0 to {len(state) - 1}, or -1 for none"
        )
    if bad_index <= sequences:
        return InputError(
            f"cu_seqlens[{bad_index}] is {int(cu_seqlens[bad_index])}, but cu_seqlens must go "
            f"from 0 to the length, {tokens}, and never fall"
        )
    place = list(divmod(bad_index - sequences - 1, tokens))[: q.ndim - 2]
    if beta is not None and (found := _first_outside("beta", beta, place, 0, 2)):
        return InputError(f"{found}, but must be from 0 to 2")
    found = _first_outside("log_decay", log_decay, place if log_decay.ndim > 1 else [], -np.inf, 0)
    return InputError(f"{found}, but must be at most 0")
