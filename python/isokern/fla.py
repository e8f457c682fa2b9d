"""flash-linear-attention's functions, with its arguments and defaults, on CPUs and GPUs.

An argument that is not supported raises `isokern.InputError`. Nothing here waits for a GPU, so
there a gate above 0, a beta outside [0, 2] or a malformed `cu_seqlens` gives NaN.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from .errors import InputError
from .torch._attention_calls import call
from .torch._attention_operators import state_dtype

__all__ = [
    "chunk_delta_rule",
    "chunk_gated_delta_rule",
    "chunk_gla",
    "chunk_kda",
    "chunk_linear_attn",
    "chunk_simple_gla",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
]

Result = tuple[Tensor, Any]


def _refuse(extra: dict[str, Any], **unsupported: Any) -> None:
    """`extra` is what is left of a call's keywords. The others must be None or False."""
    if extra.get("chunk_size", 64) in (64, None):
        extra.pop("chunk_size", None)
    given = [
        name for name, value in unsupported.items() if value is not None and value is not False
    ]
    if given or extra:
        raise InputError(f"isokern.fla does not support {', '.join([*given, *extra])}")


def _checked_bounds(cu_seqlens: Tensor | None, on_host: Tensor | None, q: Tensor) -> Tensor | None:
    """The copy on the host lets the bounds be checked with no wait."""
    if on_host is None or torch.compiler.is_compiling():
        return cu_seqlens
    if cu_seqlens is None or cu_seqlens.shape != on_host.shape:
        raise InputError("cu_seqlens_cpu must be a copy of cu_seqlens")
    bounds = on_host.tolist()
    if bounds[:1] != [0] or bounds[-1] != q.shape[1] or any(a > b for a, b in pairwise(bounds)):
        raise InputError(f"cu_seqlens_cpu must go from 0 to {q.shape[1]}, and never fall")
    return cu_seqlens


def _beta(beta: Tensor, is_logit: bool, allow_neg_eigval: bool) -> Tensor:
    if not isinstance(beta, Tensor):
        raise InputError(f"beta is a {type(beta).__name__}, but must be a torch tensor")
    if not is_logit:
        if allow_neg_eigval:
            raise InputError("allow_neg_eigval needs use_beta_sigmoid_in_kernel")
        return beta
    return beta.to(state_dtype(beta)).sigmoid() * (2 if allow_neg_eigval else 1)


def _log_decay(
    g: Tensor, A_log: Tensor | None, dt_bias: Tensor | None, lower_bound: float | None = None
) -> Tensor:
    """From the raw gate, as [B, T, HV] or [B, T, HV, K]."""
    g = g.to(state_dtype(g))
    if dt_bias is not None:
        g = g + dt_bias.reshape(g.shape[2:])
    rate = 1.0 if A_log is None else A_log.to(g.dtype).exp().reshape(-1, *[1] * (g.ndim - 3))
    return -rate * softplus(g) if lower_bound is None else lower_bound * (rate * g).sigmoid()


def _head_gate(
    g: Tensor | None, is_raw: bool, A_log: Tensor | None, dt_bias: Tensor | None
) -> Tensor | None:
    if not is_raw:
        return g
    if g is None or A_log is None:
        raise InputError("use_gate_in_kernel needs g and A_log")
    return _log_decay(g, A_log, dt_bias)


def _attend(
    qkv: tuple[Tensor, Tensor, Tensor],
    log_decay: Tensor | None,
    scale: float | None,
    state: Tensor | None,
    wants_state: bool,
    cu_seqlens: Tensor | None,
    v_first: bool = False,
    beta: Tensor | None = None,
    normalize_qk: bool = False,
    may_step: bool = False,
) -> Result:
    q = qkv[0]
    if state is not None and (v_first or state.dtype != state_dtype(q)):
        state = (state.mT if v_first else state).to(state_dtype(q))
    out, final = call(
        qkv,
        4,
        scale,
        log_decay,
        state,
        wants_state,
        cu_seqlens=cu_seqlens,
        validate=not q.is_cuda,
        beta=beta,
        normalize_qk=normalize_qk,
        may_step=may_step,
    )
    return out, final.mT.contiguous() if v_first and final is not None else final


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """The delta rule with a gate for each head: Gated DeltaNet."""
    _refuse(
        kwargs,
        chunk_indices=chunk_indices,
        cp_context=cp_context,
        return_intermediate_states=return_intermediate_states,
        disable_recompute=disable_recompute,
        use_graph=use_graph,
        max_num_seqs=max_num_seqs,
    )
    gate = _head_gate(g, use_gate_in_kernel, A_log, dt_bias)
    beta = _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    bounds = _checked_bounds(cu_seqlens, cu_seqlens_cpu, q)
    given = (scale, initial_state, output_final_state, bounds, state_v_first)
    return _attend((q, k, v), gate, *given, beta, use_qk_l2norm_in_kernel)


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """The same, for decoding: one token takes the step's kernel. `gk` gates each key dimension."""
    _refuse(kwargs, gv=gv)
    gate = _head_gate(g, use_gate_in_kernel, A_log, dt_bias)
    if gk is not None:
        gate = gk if gate is None else gk.to(state_dtype(gk)) + gate.unsqueeze(-1)
    beta = v.new_ones(v.shape[:-1]) if beta is None else beta
    beta = _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    given = (scale, initial_state, output_final_state, cu_seqlens, state_v_first)
    return _attend((q, k, v), gate, *given, beta, use_qk_l2norm_in_kernel, may_step=True)


def chunk_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """The delta rule with no gate."""
    _refuse(kwargs)
    bounds = _checked_bounds(cu_seqlens, cu_seqlens_cpu, q)
    given = (scale, initial_state, output_final_state, bounds, False)
    return _attend((q, k, v), None, *given, _beta(beta, False, False), use_qk_l2norm_in_kernel)


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """The delta rule with a gate for each key dimension: Kimi Delta Attention."""
    _refuse(
        kwargs,
        cp_context=cp_context,
        return_intermediate_states=return_intermediate_states,
        disable_recompute=disable_recompute,
        use_graph=use_graph,
        max_num_seqs=max_num_seqs,
    )
    if safe_gate and use_gate_in_kernel and lower_bound is None:
        raise InputError("safe_gate with use_gate_in_kernel needs lower_bound")
    gate = _log_decay(g, A_log, dt_bias, lower_bound) if use_gate_in_kernel else g
    beta = _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    bounds = _checked_bounds(cu_seqlens, cu_seqlens_cpu, q)
    given = (scale, initial_state, output_final_state, bounds, state_v_first)
    return _attend((q, k, v), gate, *given, beta, use_qk_l2norm_in_kernel)


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """The same, for decoding: one token takes the step's kernel."""
    _refuse(kwargs)
    gate = _log_decay(g, A_log, dt_bias, lower_bound) if use_gate_in_kernel else g
    beta = _beta(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    given = (scale, initial_state, output_final_state, cu_seqlens, state_v_first)
    return _attend((q, k, v), gate, *given, beta, use_qk_l2norm_in_kernel, may_step=True)


def chunk_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    return_intermediate_states: bool = False,
) -> Result:
    """Linear attention with a gate for each key dimension."""
    _refuse({}, return_intermediate_states=return_intermediate_states)
    bounds = _checked_bounds(cu_seqlens, cu_seqlens_cpu, q)
    return _attend((q, k, v), g, scale, initial_state, output_final_state, bounds, state_v_first)


def chunk_simple_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    g_gamma: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Result:
    """Linear attention with a gate for each head: `g` for each token, or the constant `g_gamma`."""
    _refuse(kwargs)
    if g is not None and g_gamma is not None:
        raise InputError("give g or g_gamma, not both")
    gate, bounds = g_gamma if g is None else g, _checked_bounds(cu_seqlens, cu_seqlens_cpu, q)
    return _attend((q, k, v), gate, scale, initial_state, output_final_state, bounds, state_v_first)


def chunk_linear_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    initial_state: Any = None,
    output_final_state: bool = False,
    normalize: bool = True,
    cu_seqlens: Tensor | None = None,
) -> Result:
    """Linear attention with no gate. With `normalize`, a state is (S, z) with z as [N, 1, H, K],
    and z is returned even without `output_final_state`."""
    if not normalize:
        return _attend((q, k, v), None, scale, initial_state, output_final_state, cu_seqlens)
    matrix, z = initial_state if isinstance(initial_state, tuple) else (initial_state, None)
    parts = matrix, None if z is None else z.squeeze(1)
    state = [None if part is None else part.to(state_dtype(q)) for part in parts]
    settings = (True, True, 1e-10, cu_seqlens, not q.is_cuda)
    out, (matrix, z) = call((q, k, v), 4, scale, None, state, *settings)
    return out, (matrix if output_final_state else None, z.unsqueeze(1))
