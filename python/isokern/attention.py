"""Causal linear attention on NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _attention, _native
from ._tensors import real_array
from .errors import InputError

__all__ = ["causal_dot_product", "delta_attention", "linear_attention"]


def _operands(layout: str, *given: Any) -> list[np.ndarray]:
    """q, k and v in one dtype: float16 or float32 if that holds them all, else float64."""
    arrays = [
        np.require(one, requirements="A")
        if isinstance(one, np.ndarray) and one.dtype == np.float16 and not np.ma.is_masked(one)
        else real_array(name, one)
        for name, one in zip("qkv", given, strict=True)
    ]
    _attention.check_axes(layout, 4, *arrays)
    dtype = np.result_type(*arrays)
    return [array.astype(dtype, copy=False) for array in arrays]


def _bounds(cu_seqlens: Any) -> np.ndarray:
    bounds = np.asarray(cu_seqlens)
    if bounds.dtype.kind not in "iu":
        raise InputError(f"cu_seqlens is {bounds.dtype}, but must hold integers")
    return bounds.astype(np.int64)


def _attend(
    given: Sequence[Any], scale: float | None, wants_state: bool, **options: Any
) -> tuple[np.ndarray, Any]:
    q, k, v = _operands("[B, T, H, size]", *given[:3])
    log_decay, cu_seqlens, *parts, beta = given[3:]
    wide = np.promote_types(q.dtype, np.float32)
    initial = [
        None if part is None else real_array("initial_state", part).astype(wide, copy=False)
        for part in parts
    ]
    decay = None if log_decay is None else real_array("log_decay", log_decay)
    bounds = None if cu_seqlens is None else _bounds(cu_seqlens)
    out, shape = np.empty(v.shape, v.dtype), _attention.state_shape(q, v, bounds)
    state = np.empty(shape, wide) if wants_state else None
    normalizer = np.empty(shape[:3], wide) if wants_state and options.get("normalize") else None
    tensors = (q, k, v, decay, bounds, *initial, beta)
    options.update(out=out, final_state=state, final_normalizer=normalizer)
    bad_index = _native.attention_forward(
        *tensors, True, scale=_attention.default_scale(scale, q), **options
    )
    if bad_index is not None:
        raise _attention.bad_value(bad_index, tensors)
    return out, state if normalizer is None else (state, normalizer)


def causal_dot_product(Q: Any, K: Any, V: Any) -> np.ndarray:
    """out[i] = sum over j <= i of (Q[i] . K[j]) V[j], for Q and K as [N, H, L, E] and V as
    [N, H, L, M]."""
    q, k, v = _operands("[N, H, L, size]", Q, K, V)
    out = np.empty(v.shape, v.dtype)
    _native.attention_forward(q, k, v, *[None] * 5, False, out=out, scale=1.0, heads_first=True)
    return out


def linear_attention(
    q: Any,
    k: Any,
    v: Any,
    scale: float | None = None,
    log_decay: Any = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    normalize: bool = False,
    eps: float = 1e-6,
    cu_seqlens: Any = None,
) -> tuple[np.ndarray, Any]:
    """The output and the final state, with the arguments of `isokern.torch.linear_attention`."""
    given = (q, k, v, log_decay, cu_seqlens, *_attention.split_state(initial_state, normalize))
    return _attend((*given, None), scale, output_final_state, normalize=bool(normalize), eps=eps)


def delta_attention(
    q: Any,
    k: Any,
    v: Any,
    beta: Any,
    scale: float | None = None,
    log_decay: Any = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    normalize_qk: bool = False,
    cu_seqlens: Any = None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The output and the final state, with the arguments of `isokern.torch.delta_attention`."""
    given = (q, k, v, log_decay, cu_seqlens, initial_state, None, real_array("beta", beta))
    return _attend(given, scale, output_final_state, normalize_qk=bool(normalize_qk))
