"""Runs the gated-delta, KDA and Mamba-2 layers of `transformers` on isokern's kernels.

A model looks its scan up in its own module on every call, so `patch` also reaches models that are
already built. The layers hand all of a model's keywords on to these functions, which take the
ones that concern them.
"""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from . import fla
from .errors import InputError
from .torch import linear_attention, linear_attention_step
from .torch._attention_operators import state_dtype
from .torch._operators import needs_graph

__all__ = ["FAMILIES", "patch", "unpatch"]


def _dense_rows(tensor: Tensor) -> Tensor:
    """A convolution leaves the tokens dense, and a GPU reads dense rows much faster."""
    return tensor.contiguous() if tensor.is_cuda and tensor.stride(-1) != 1 else tensor


def _delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    chunk_size: int = 64,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    **_: Any,
) -> fla.Result:
    q, k, v = (_dense_rows(one) for one in (query, key, value))
    given = (initial_state, output_final_state, use_qk_l2norm_in_kernel)
    return fla.chunk_kda(q, k, v, g, beta, None, *given, cu_seqlens=cu_seqlens)


def _delta_rule_step(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    **_: Any,
) -> fla.Result:
    given = (None, None, None, initial_state, output_final_state, use_qk_l2norm_in_kernel)
    return fla.fused_recurrent_kda(query, key, value, g, beta, *given, cu_seqlens=cu_seqlens)


def _time_step(dt: Tensor, bias: Tensor | None, takes_softplus: bool) -> Tensor:
    dt = dt if bias is None else dt + bias.to(dt.dtype)
    return softplus(dt) if takes_softplus else dt


def _mamba2_scan(
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, float("inf")),
    return_final_states: bool = False,
    z: Tensor | None = None,
    seq_idx: Tensor | None = None,
    **_: Any,
) -> Any:
    """Linear attention with q = C, k = B, v = dt x and the log decay dt A. Its state is V x K."""
    x, wide = hidden_states, state_dtype(hidden_states)
    dt = _time_step(dt, dt_bias, dt_softplus).clamp(*dt_limit).to(wide)
    log_decay = dt * A
    if seq_idx is not None:
        starts = seq_idx.diff(dim=1, prepend=seq_idx[:, :1]) != 0
        log_decay = log_decay.masked_fill(starts.unsqueeze(-1), -torch.inf)
    dtype = x.dtype if x.is_cuda and x.dtype == torch.bfloat16 else wide
    x = x.contiguous()
    q, k, v = (one.to(dtype).contiguous() for one in (C, B, x * dt.unsqueeze(-1)))
    state = None if initial_states is None else initial_states.mT.to(wide)
    out, final = linear_attention(
        q, k, v, 1.0, log_decay, state, return_final_states, validate_args=False
    )
    out = out.to(wide) if D is None else torch.addcmul(out.to(wide), x, D.unsqueeze(-1))
    out = out if z is None else out * silu(z)
    return (out, final.mT.contiguous()) if return_final_states else out


def _mamba2_step(
    state: Tensor,
    hidden_states: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """Updates `state` in place. dt, dt_bias and A come expanded from one number for each head."""
    x, wide = hidden_states, state_dtype(hidden_states)
    bias = None if dt_bias is None else dt_bias[:, 0]
    dt = _time_step(dt[..., 0], bias, dt_softplus).to(wide)
    q, k, v, log_decay = C.to(wide), B.to(wide), x * dt.unsqueeze(-1), dt * A[:, 0, 0]
    if state.dtype == wide and not needs_graph(q, k, v, log_decay, state):
        rows = torch.arange(len(x), device=x.device)
        out, _ = linear_attention_step(
            q, k, v, state.mT, 1.0, log_decay, validate_args=False, state_indices=rows
        )
    else:
        old = state.mT.to(wide, copy=True)
        out, new = linear_attention_step(q, k, v, old, 1.0, log_decay, validate_args=False)
        state.copy_(new.mT)
    out = out if D is None else out + x * D
    return (out if z is None else out * silu(z)).to(x.dtype)


def _decline(*_: Any, **__: Any) -> None:
    """Stands in for a fused layer, so that the model takes its separate steps."""


Replacements = dict[str, Callable[..., Any]]
_GATED_DELTA: Replacements = {
    "torch_chunk_gated_delta_rule": _delta_rule,
    "torch_recurrent_gated_delta_rule": _delta_rule_step,
}
_KDA: Replacements = {
    "chunk_kimi_delta_attention": _delta_rule,
    "recurrent_kimi_delta_attention": _delta_rule_step,
}
_MAMBA2: Replacements = {
    "mamba2_chunk_scan": _mamba2_scan,
    "mamba2_selective_state_update": _mamba2_step,
    "mamba2_split_conv1d_scan_combined": _decline,
}
_REPLACEMENTS = {
    "bailing_hybrid": _KDA,
    "bamba": _MAMBA2,
    "falcon_h1": _MAMBA2,
    "glm5_next": _KDA,
    "granitemoehybrid": _MAMBA2,
    "kimi_linear": _KDA,
    "lara_mini": _GATED_DELTA,
    "mamba2": _MAMBA2,
    "nemotron_h": _MAMBA2,
    "olmo_hybrid": _GATED_DELTA,
    "qwen3_5": _GATED_DELTA,
    "qwen3_5_moe": _GATED_DELTA,
    "qwen3_next": _GATED_DELTA,
    "qwen4": _GATED_DELTA,
    "qwen4_exp": _GATED_DELTA,
    "qwen4_moe": _GATED_DELTA,
    "zamba2": _MAMBA2,
}
FAMILIES = tuple(_REPLACEMENTS)
_originals: dict[tuple[ModuleType, str], Any] = {}


def patch(families: Iterable[str] | None = None) -> list[str]:
    """Routes these families, by default all of FAMILIES, through isokern.

    Returns those that it reached: the installed `transformers` may lack a family, or have it in a
    form that cannot be patched.
    """
    chosen = [families] if isinstance(families, str) else FAMILIES if families is None else families
    chosen = list(chosen)
    for family in chosen:
        if family not in _REPLACEMENTS:
            raise InputError(f"{family!r} is not one of the families: {', '.join(FAMILIES)}")
    reached = []
    for family in chosen:
        package = f"transformers.models.{family}"
        if importlib.util.find_spec(package) is None:
            continue
        module = importlib.import_module(f"{package}.modeling_{family}")
        if all(hasattr(module, name) for name in _REPLACEMENTS[family]):
            for name, function in _REPLACEMENTS[family].items():
                _originals.setdefault((module, name), getattr(module, name))
                setattr(module, name, function)
            reached.append(family)
    return reached


def unpatch() -> None:
    """Puts back what `patch` replaced."""
    while _originals:
        (module, name), function = _originals.popitem()
        setattr(module, name, function)
