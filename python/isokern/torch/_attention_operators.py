"""The C functions of attention.h as torch operators, without gradients."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from .. import _attention, _native
from ._operators import define

Tensors = Sequence[Any]  # the eight of _TENSORS, each a Tensor or None
_TENSORS = (
    "Tensor q, Tensor k, Tensor v, Tensor? log_decay, Tensor? cu_seqlens, Tensor? state, "
    "Tensor? normalizer, Tensor? beta"
)
_OPTIONS = (
    "float scale, float eps, bool normalize, bool heads_first, bool wants_state, bool validate, "
    "bool normalize_qk, bool wants_ends"
)
_GRADIENTS = [f"grad_{declaration.split()[1]}" for declaration in _TENSORS.split(",")]


class Options(NamedTuple):
    scale: float
    eps: float = 0.0
    normalize: bool = False
    heads_first: bool = False
    wants_state: bool = False
    validate: bool = False
    normalize_qk: bool = False
    wants_ends: bool = False


def state_dtype(q: Tensor) -> torch.dtype:
    return torch.float64 if q.dtype == torch.float64 else torch.float32


def profits_from_ends(tensors: Tensors, options: Options) -> bool:
    """Whether the backward pass may use `ends`, as attention.h says."""
    q, _, v, log_decay = tensors[:4]
    is_plain = log_decay is None and tensors[7] is None and not options.normalize
    if not (q.is_cuda and q.requires_grad and is_plain):
        return False
    is_long = q.shape[2 if options.heads_first else 1] >= _native.ATTENTION_END_TOKENS
    return bool(q.dtype == torch.bfloat16 and is_long and max(q.shape[3], v.shape[3]) <= 128)


def _new_results(tensors: Tensors, options: Options) -> dict[str, Tensor]:
    q, _, v, _, cu_seqlens, state = tensors[:6]
    results = {"out": torch.empty_like(v) if v.is_contiguous() else v.new_empty(v.shape)}
    if options.normalize and q.ndim == 4:
        results["denominator"] = q.new_empty(v.shape[:-1], dtype=state_dtype(q))
    if options.wants_ends:
        by_token = v.transpose(1, 2) if options.heads_first else v
        sequences, *each = _attention.state_shape(q, by_token, cu_seqlens)
        places = by_token.shape[0] * by_token.shape[1] // _native.ATTENTION_END_TOKENS
        results["ends"] = q.new_empty((min(sequences, places), *each), dtype=state_dtype(q))
    if options.wants_state:
        if state is not None and state.ndim == 4 and state.is_contiguous():
            final = torch.empty_like(state)  # the library checks the state's shape and dtype
        else:
            final = q.new_empty(_attention.state_shape(q, v, cu_seqlens), dtype=state_dtype(q))
        results["final_state"] = final
        if options.normalize:
            results["final_normalizer"] = final.new_empty(size=tuple(final.shape)[:3])
    return results


def run(tensors: Tensors, options: Options, is_step: bool = False) -> list[Tensor]:
    """The output, then those there are of the denominators or ends, the state and its normalizer.
    Without an axis of tokens it is one step, which has no denominators."""
    results = _new_results(tensors, options)
    scale, eps, normalize, heads_first, _, validate, normalize_qk, _ = options
    bad_index = _native.attention_forward(
        *tensors,
        validate,
        scale=scale,
        eps=eps,
        normalize=normalize,
        heads_first=heads_first,
        normalize_qk=normalize_qk,
        is_step=is_step,
        **results,
    )
    if bad_index is not None:
        raise _attention.bad_value(bad_index, tensors)
    return list(results.values())


@define(
    f"attention({_TENSORS}, {_OPTIONS}) -> Tensor[]",
    lambda *flat: list(_new_results(flat[:8], Options(*flat[8:])).values()),
)
def forward(*flat: Any) -> list[Tensor]:
    return run(flat[:8], Options(*flat[8:]))


@define(
    "attention_pool_step(Tensor q, Tensor k, Tensor v, Tensor? log_decay, Tensor? beta, "
    "Tensor(a!) pool, Tensor indices, float scale, bool normalize_qk, bool validate) -> Tensor",
    lambda q, k, v, *_: v.new_empty(v.shape),
)
def pool_step(*flat: Any) -> Tensor:
    """One step that updates the chosen states of a pool in place."""
    q, k, v, log_decay, beta, pool, indices, scale, normalize_qk, validate = flat
    tensors, out = (q, k, v, log_decay, None, pool, None, beta), v.new_empty(v.shape)
    named = {"scale": scale, "normalize_qk": normalize_qk, "state_indices": indices}
    bad_index = _native.attention_forward(*tensors, validate, out=out, final_state=pool, **named)
    torch.autograd.graph.increment_version(pool)
    if bad_index is not None:
        raise _attention.bad_value(bad_index, tensors, indices)
    return cast(Tensor, out)


def _new_gradients(*flat: Any) -> list[Tensor]:
    return [torch.empty_like(one) for one, wants in zip(flat, flat[-1], strict=False) if wants]


@define(
    f"attention_backward({_TENSORS}, Tensor? out, Tensor? kept, Tensor grad_out, "
    f"Tensor? grad_final_state, Tensor? grad_final_normalizer, {_OPTIONS}, bool[] wanted) "
    "-> Tensor[]",
    _new_gradients,
)
def backward(*flat: Any) -> list[Tensor]:
    """The wanted gradients of the eight tensors. `kept` is the denominators or the ends."""
    options, gradients = Options(*flat[13:-1]), _new_gradients(*flat)
    named = {"out": flat[8], "denominator": flat[9]} if options.normalize else {"ends": flat[9]}
    named["grad_out"], named["grad_final_state"], named["grad_final_normalizer"] = flat[10:13]
    named.update(zip(itertools.compress(_GRADIENTS, flat[-1]), gradients, strict=True))
    named.update(zip(("scale", "eps", "normalize", "heads_first"), options, strict=False))
    _native.attention_backward(*flat[:8], normalize_qk=options.normalize_qk, **named)
    return gradients
