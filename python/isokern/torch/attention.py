"""Causal linear attention for torch, with stand-ins for fast-transformers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ._attention_calls import call, operands, results_of, widest
from ._attention_operators import Options, state_dtype

State = Tensor | Sequence[Tensor] | None
_DOT_PRODUCT = Options(scale=1.0, heads_first=True)


def causal_dot_product(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    """out[i] = sum over j <= i of (Q[i] . K[j]) V[j], as in fast-transformers.

    Q and K are [N, H, L, E] and V is [N, H, L, M], with any strides. Under autocast, float32
    stays float32.
    """
    return results_of((Q, K, V, None, None, None, None, None), _DOT_PRODUCT, 4, False)[0]


class CausalDotProduct:
    """For code that calls fast-transformers' `CausalDotProduct.apply`."""

    apply = staticmethod(causal_dot_product)


def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    log_decay: Tensor | None = None,
    initial_state: State = None,
    output_final_state: bool = False,
    normalize: bool = False,
    eps: float = 1e-6,
    cu_seqlens: Tensor | None = None,
    validate_args: bool = True,
) -> tuple[Tensor, Any]:
    """o_t = scale q_t^T S_t, where S_t = exp(g_t) S_(t-1) + k_t v_t^T. Returns (o, final state).

    q and k are [B, T, H, K] and v is [B, T, HV, V], where value head j reads key head
    j // (HV / H). `scale` defaults to K^-0.5. `log_decay` is g, as [HV], [B, T, HV] or
    [B, T, HV, K], at most 0. A state is [sequences, HV, K, V] in float32, or float64 for
    float64. With `normalize`, z_t = exp(g_t) z_(t-1) + k_t, o_t is divided by scale q_t.z_t + eps,
    and a state is the pair (S, z). `cu_seqlens` holds the bounds of sequences packed along T, with
    B = 1. Under autocast, q, k and v take its dtype.

    Checking the values of `log_decay` and `cu_seqlens` waits for a GPU. With `validate_args=False`,
    and under `torch.compile` or graph capture, nothing waits and a bad value gives NaN.
    """
    settings = (output_final_state, normalize, eps, cu_seqlens, validate_args)
    return call((q, k, v), 4, scale, log_decay, initial_state, *settings)


def linear_attention_step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    state: State = None,
    scale: float | None = None,
    log_decay: Tensor | None = None,
    normalize: bool = False,
    eps: float = 1e-6,
    validate_args: bool = True,
    state_indices: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """One token of `linear_attention`, for decoding. Returns (o, new state).

    The tensors have no axis of tokens. `state` is left as it was, unless `state_indices` is given:
    then it is a pool of states, and row b updates entry `state_indices[b]` in place. -1 is none.
    """
    settings = (normalize, eps, None, validate_args)
    return call((q, k, v), 3, scale, log_decay, state, True, *settings, state_indices=state_indices)


def _required(beta: Tensor | None) -> Tensor:
    if beta is None:
        raise InputError("beta is None, but must be a torch tensor")
    return beta


def delta_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    scale: float | None = None,
    log_decay: Tensor | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    normalize_qk: bool = False,
    cu_seqlens: Tensor | None = None,
    validate_args: bool = True,
) -> tuple[Tensor, Any]:
    """The delta rule: S' = diag(exp g_t) S_(t-1), S_t = S' + beta_t k_t (v_t - S'^T k_t)^T, and
    o_t = scale S_t^T q_t. Returns (o, final state).

    `beta` is [B, T, HV], from 0 to 2. `normalize_qk` first divides each q and k by
    sqrt(|x|^2 + 1e-6); without it, keep beta |k|^2 at most 2, or the state grows without bound.
    The other arguments are those of `linear_attention`.
    """
    given = (scale, log_decay, initial_state, output_final_state)
    return call(
        (q, k, v),
        4,
        *given,
        beta=_required(beta),
        cu_seqlens=cu_seqlens,
        validate=validate_args,
        normalize_qk=normalize_qk,
    )


def delta_attention_step(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
    log_decay: Tensor | None = None,
    normalize_qk: bool = False,
    validate_args: bool = True,
    state_indices: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """One token of `delta_attention`, for decoding. Returns (o, new state).

    The tensors have no axis of tokens, and the state is treated as by `linear_attention_step`.
    """
    given = (scale, log_decay, state, True)
    return call(
        (q, k, v),
        3,
        *given,
        beta=_required(beta),
        validate=validate_args,
        normalize_qk=normalize_qk,
        state_indices=state_indices,
    )


class _EluFeatures(nn.Module):
    """elu(x) + 1, with the methods of fast-transformers' feature maps."""

    def new_feature_map(self, device: torch.device) -> None:
        """There is nothing to draw afresh."""

    def forward(self, x: Tensor) -> Tensor:
        # Adding 1 to exp(x) - 1 would cancel its digits. Autocast leaves exp_ in x's dtype.
        below = x.clamp(max=0)
        return (below.float() if x.dtype is torch.float16 else below).exp_() + x.relu()

    forward_queries = forward_keys = forward


class _FeatureAttention(nn.Module):
    def __init__(
        self,
        query_dimensions: int,
        feature_map: Callable[[int], Any] | None = None,
        eps: float = 1e-6,
        event_dispatcher: Any = "",
    ) -> None:
        super().__init__()
        self.feature_map: Any = feature_map(query_dimensions) if feature_map else _EluFeatures()
        self.eps = eps
        self.event_dispatcher = event_dispatcher  # as in fast-transformers, nothing is sent to it

    def _features(self, layout: str, ndim: int, *given: Tensor) -> list[Tensor]:
        q, k, v = given
        mapped = self.feature_map.forward_queries(q), self.feature_map.forward_keys(k), v
        dtype = widest(operands(layout, ndim, False, *mapped))
        return [tensor.to(dtype) for tensor in mapped]


def _narrowed(out: Tensor, *given: Tensor) -> Tensor:
    """float16 cannot hold a product of small features, so they were widened."""
    return out.half() if all(one.dtype is torch.float16 for one in given) else out


def _without_padding(keys: Tensor, key_lengths: Any) -> Tensor:
    if isinstance(key_lengths, Tensor):
        if key_lengths.shape != keys.shape[:1]:
            raise InputError(
                f"key_lengths has shape {list(key_lengths.shape)}, but must be [{len(keys)}]"
            )
        kept = torch.arange(keys.shape[1], device=keys.device) < key_lengths[:, None]
        return keys * kept[:, :, None, None]
    return keys * key_lengths.float_matrix.to(keys.dtype)[:, :, None, None]  # type: ignore[no-any-return]


class CausalLinearAttention(_FeatureAttention):
    """Stands in for fast-transformers' module, on [N, L, H, size] tensors.

    `feature_map` takes `query_dimensions` and returns an object with `new_feature_map`,
    `forward_queries` and `forward_keys`; the default is elu(x) + 1. The masks may be None, and
    `key_lengths` may be a tensor of N lengths.
    """

    def forward(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        attn_mask: Any = None,
        query_lengths: Any = None,
        key_lengths: Any = None,
    ) -> Tensor:
        if attn_mask is not None and not attn_mask.lower_triangular:
            raise RuntimeError("attn_mask must be a full lower triangle: this attention is causal")
        self.feature_map.new_feature_map(queries.device)
        q, k, v = self._features("[N, L, H, size]", 4, queries, keys, values)
        if key_lengths is not None:
            k = _without_padding(k, key_lengths)
        if k.shape[1] != q.shape[1]:
            # Queries past the last key see every key, and keys past the last query go unseen.
            more = (0, 0, 0, 0, 0, q.shape[1] - k.shape[1])
            k, v = nn.functional.pad(k, more), nn.functional.pad(v, more)
        out = call((q, k, v), 4, 1.0, None, None, False, True, self.eps, lowers=False)[0]
        return _narrowed(out, queries, keys, values)


class RecurrentLinearAttention(_FeatureAttention):
    """Stands in for fast-transformers' module: one token of `CausalLinearAttention`, on
    [N, H, size] tensors. Returns the output and the new state [S, z]."""

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, state: State = None, memory: State = None
    ) -> tuple[Tensor, list[Tensor]]:
        state = memory if state is None else state
        if state is None:
            self.feature_map.new_feature_map(query.device)
        features = self._features("[N, H, size]", 3, query, key, value)
        if state is not None:
            state = [part.to(state_dtype(features[0])) for part in state]
        out, pair = call(features, 3, 1.0, None, state, True, True, self.eps, lowers=False)
        return _narrowed(out, query, key, value), list(pair)
