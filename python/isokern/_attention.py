"""What attention's NumPy and torch front ends share."""

from __future__ import annotations

from typing import Any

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
