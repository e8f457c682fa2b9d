"""Causal linear attention for torch, with stand-ins for fast-transformers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import _attention
from .._torch_private import is_transformed
from ..errors import InputError
from ._attention_autograd import attend
from ._attention_operators import Options, run, state_dtype
from ._operators import is_direct, needs_graph

State = Tensor | Sequence[Tensor] | None
_LAYOUTS = {3: "[B, H, size]", 4: "[B, T, H, size]"}
_DOT_PRODUCT = Options(scale=1.0, heads_first=True)


def _operands(layout: str, ndim: int, lowers: bool, *given: Tensor) -> Sequence[Tensor]:
    """q, k and v. Under autocast they take its dtype if `lowers`, and else their widest."""
    for tensor in given:
        if not isinstance(tensor, Tensor) or tensor.ndim != ndim:
            _check_tensors("qkv", given, are_optional=False)
            _attention.check_axes(layout, ndim, *given)
    kind = "cuda" if given[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(kind) or not all(one.is_floating_point() for one in given):
        return given
    dtype = _widest(given)
    if lowers and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(kind)
    return [tensor.to(dtype) for tensor in given]


def _widest(tensors: Sequence[Tensor]) -> torch.dtype:
    q, k, v = tensors
    return torch.promote_types(torch.promote_types(q.dtype, k.dtype), v.dtype)


def _check_tensors(names: Sequence[str], values: Sequence[Any], are_optional: bool) -> None:
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, Tensor) and not (value is None and are_optional):
            raise InputError(f"{name} is a {type(value).__name__}, but must be a torch tensor")


def _results(given: Sequence[Any], options: Options, ndim: int, lowers: bool) -> Sequence[Tensor]:
    q, k, v = given[:3]
    if is_direct(given) and k is not None and v is not None and q.ndim == k.ndim == v.ndim == ndim:
        return run(given, options)
    layout = "[N, H, L, size]" if options.heads_first else _LAYOUTS[ndim]
    tensors = [*_operands(layout, ndim, lowers, q, k, v), *given[3:]]
    names = ("log_decay", "cu_seqlens", "initial_state", "initial_state")
    _check_tensors(names, given[3:], are_optional=True)
    if ndim == 4 or not (needs_graph(*tensors) or is_transformed()):
        return attend(tensors, options)
    # The step's kernel has no gradients, so training takes a sequence of one token.
    tensors[:4] = [one if one is None or one.ndim < 2 else one[:, None] for one in tensors[:4]]
    out, *rest = attend(tensors, options)
    return [out[:, 0], *rest]


def _attend(
    operands: Sequence[Tensor],
    ndim: int,
    scale: float | None,
    log_decay: Tensor | None,
    initial_state: State,
    wants_state: bool,
    normalize: bool,
    eps: float,
    cu_seqlens: Tensor | None = None,
    validate: bool = False,
    lowers: bool = False,
) -> tuple[Tensor, Any]:
    """A whole sequence, or one step if the operands have no axis of tokens."""
    q, k, v = operands
    state, normalizer = _attention.split_state(initial_state, normalize)
    has_values_to_check = log_decay is not None or cu_seqlens is not None
    validate = has_values_to_check and bool(validate) and not torch.compiler.is_compiling()
    if type(scale) is not float:
        if not isinstance(q, Tensor) or q.ndim != ndim:
            _operands(_LAYOUTS[ndim], ndim, lowers, q, k, v)  # which raises
        scale = _attention.default_scale(scale, q)
    options = Options(scale, float(eps), bool(normalize), False, bool(wants_state), validate)
    results = _results((q, k, v, log_decay, cu_seqlens, state, normalizer), options, ndim, lowers)
    if not wants_state:
        return results[0], None
    return results[0], (results[-2], results[-1]) if normalize else results[-1]


def causal_dot_product(Q: Tensor, K: Tensor, V: Tensor) -> Tensor:
    """out[i] = sum over j <= i of (Q[i] . K[j]) V[j], as in fast-transformers.

    Q and K are [N, H, L, E] and V is [N, H, L, M], with any strides. Under autocast, float32
    stays float32.
    """
    return _results((Q, K, V, None, None, None, None), _DOT_PRODUCT, 4, False)[0]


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

    q and k are [B, T, H, K], v is [B, T, H, V], and `scale` defaults to K^-0.5. `log_decay` is g,
    as [H] or [B, T, H], at most 0. A state is [sequences, H, K, V] in float32, or float64 for
    float64. With `normalize`, z_t = exp(g_t) z_(t-1) + k_t, o_t is divided by scale q_t.z_t + eps,
    and a state is the pair (S, z). `cu_seqlens` holds the bounds of sequences packed along T, with
    B = 1. Under autocast, q, k and v take its dtype.

    Checking the values of `log_decay` and `cu_seqlens` waits for a GPU. With `validate_args=False`,
    and under `torch.compile` or graph capture, nothing waits and a bad value gives NaN.
    """
    settings = (output_final_state, normalize, eps, cu_seqlens, validate_args)
    return _attend((q, k, v), 4, scale, log_decay, initial_state, *settings, True)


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
) -> tuple[Tensor, Any]:
    """One token of `linear_attention`, for decoding. Returns (o, new state).

    q and k are [B, H, K], v is [B, H, V], and `log_decay` is [H] or [B, H]. `state` is left as
    it was.
    """
    return _attend(
        (q, k, v), 3, scale, log_decay, state, True, normalize, eps, None, validate_args, True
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
        dtype = _widest(_operands(layout, ndim, False, *mapped))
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
        out = _attend((q, k, v), 4, 1.0, None, None, False, True, self.eps)[0]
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
        operands = self._features("[N, H, size]", 3, query, key, value)
        if state is not None:
            state = [part.to(state_dtype(operands[0])) for part in state]
        out, pair = _attend(operands, 3, 1.0, None, state, True, True, self.eps)
        return _narrowed(out, query, key, value), list(pair)
