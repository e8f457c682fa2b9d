"""Attention in torch's own operations, for `torch.func`, forward mode and second derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ..errors import InputError
from ._attention_operators import Options, Tensors, state_dtype

CHUNK, KEY_GATED_CHUNK = 64, 16


def _scores(x: Tensor, y: Tensor, decays: Tensor) -> Tensor:
    """x_i . (decays_ij y_j), where `decays` ends in an axis of 1 or of the keys."""
    if decays.shape[-1] == 1:
        return x @ y.mT * decays[..., 0]
    return (x.unsqueeze(-2) * decays * y.unsqueeze(-3)).sum(-1)


def _scan(rows: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    """`rows` is q, k, v, the float64 gates and perhaps beta, each as [B, H, T, width]."""
    outs, size = [], CHUNK if rows[3].shape[-1] == 1 else KEY_GATED_CHUNK
    for q, k, v, gate, *beta in zip(*(torch.split(one, size, 2) for one in rows), strict=True):
        level, total = gate.cumsum(-2), gate.sum(-2, keepdim=True)
        is_causal = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool, device=q.device).tril()
        spans = (level.unsqueeze(-2) - level.unsqueeze(-3)).where(is_causal.unsqueeze(-1), 0)
        decays, entering = spans.exp().to(q.dtype), level.exp().to(q.dtype)
        if beta:
            system = (beta[0] * _scores(k, k, decays)).tril(-1)
            v = beta[0] * (v - (k * entering) @ state)
            v = torch.linalg.solve_triangular(system, v, upper=False, unitriangular=True)
        outs.append(_scores(q, k, decays).tril() @ v + (q * entering) @ state)
        state = state * total.exp().to(q.dtype).mT + (k * (total - level).exp().to(q.dtype)).mT @ v
    return torch.cat(outs, 2), state


def _rows(tensors: Tensors, options: Options) -> list[Tensor]:
    """The rows of `_scan`."""
    q, k, v, log_decay, *_, beta = tensors
    wide, heads = state_dtype(q), 1 if options.heads_first else 2
    q, k, v = q.to(wide), k.to(wide), v.to(wide)
    if options.normalize_qk:
        q, k = (x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    if q.shape[heads] != v.shape[heads]:
        q, k = (x.repeat_interleave(v.shape[heads] // q.shape[heads], heads) for x in (q, k))
    gates = q.new_zeros(()) if log_decay is None else log_decay
    gates = gates.where(gates <= 0, torch.nan).double().clamp(min=-750)
    rows = [q, k, v, gates if gates.ndim == 4 else gates.expand(v.shape[:-1]).unsqueeze(-1)]
    if beta is not None:
        rows.append(beta.where((beta >= 0) & (beta <= 2), torch.nan).to(wide).unsqueeze(-1))
    return rows if options.heads_first else [one.transpose(1, 2) for one in rows]


def forward(tensors: Tensors, options: Options) -> list[Tensor]:
    """The results of the operator of the same name."""
    cu_seqlens, state, normalizer = tensors[4:7]
    dtype, rows = tensors[2].dtype, _rows(tensors, options)
    q, v = rows[0], rows[2]
    bounds = [0, q.shape[2]] if cu_seqlens is None else cu_seqlens.tolist()
    if bounds[0] != 0 or bounds[-1] != q.shape[2] or bounds != sorted(bounds):
        raise InputError("cu_seqlens must go from 0 to the length, and never fall")
    shape = (len(q) * (len(bounds) - 1), q.shape[1], q.shape[3])
    state = q.new_zeros((*shape, v.shape[3])) if state is None else state
    if options.normalize:
        normalizer = q.new_zeros(shape) if normalizer is None else normalizer
        state = torch.cat([state, normalizer.unsqueeze(-1)], -1)
        rows[2] = torch.nn.functional.pad(v, (0, 1), value=1.0)
    with torch.autocast(q.device.type, enabled=False):
        pieces = [
            _scan([one[:, :, a:b] for one in rows], initial)
            for (a, b), initial in zip(pairwise(bounds), state.split(len(q)), strict=True)
        ]
    out = options.scale * torch.cat([piece[0] for piece in pieces], 2)
    out = out if options.heads_first else out.transpose(1, 2)
    state = torch.cat([piece[1] for piece in pieces])
    if not options.normalize:
        return [out.to(dtype), state][: 1 + options.wants_state]
    denominator = out[..., -1] + options.eps
    out = (out[..., :-1] / denominator.unsqueeze(-1)).to(dtype)
    return [out, denominator, state[..., :-1], state[..., -1]][: 2 + 2 * options.wants_state]
