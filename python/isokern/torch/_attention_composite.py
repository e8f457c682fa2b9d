"""Attention in torch's own operations, for `torch.func`, forward mode and second derivatives."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor

from ..errors import InputError
from ._attention_operators import Options, Tensors, state_dtype

CHUNK = 64


def _scan(q: Tensor, k: Tensor, v: Tensor, gates: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Everything is [B, H, T, ...], and the gates are float64."""
    outs = []
    for x, y, z, gate in zip(
        *(torch.split(one, CHUNK, 2) for one in (q, k, v, gates)), strict=True
    ):
        level, total = gate.cumsum(-1).unsqueeze(-1), gate.sum(-1)[..., None, None]
        decays = (level - level.mT).tril().exp().to(q.dtype)
        outs.append((x @ y.mT * decays).tril() @ z + x @ state * level.exp().to(q.dtype))
        state = state * total.exp().to(q.dtype) + (y * (total - level).exp().to(q.dtype)).mT @ z
    return torch.cat(outs, 2), state


def forward(tensors: Tensors, options: Options) -> list[Tensor]:
    """The results of the operator of the same name."""
    q, k, v, log_decay, cu_seqlens, state, normalizer = tensors
    dtype, wide = v.dtype, state_dtype(q)
    gates = q.new_zeros(()) if log_decay is None else log_decay
    gates = gates.where(gates <= 0, torch.nan).double().clamp(min=-750).expand(q.shape[:-1])
    q, k, v = q.to(wide), k.to(wide), v.to(wide)
    if not options.heads_first:
        q, k, v, gates = (one.transpose(1, 2) for one in (q, k, v, gates))
    bounds = [0, q.shape[2]] if cu_seqlens is None else cu_seqlens.tolist()
    if bounds[0] != 0 or bounds[-1] != q.shape[2] or bounds != sorted(bounds):
        raise InputError("cu_seqlens must go from 0 to the length, and never fall")
    shape = (len(q) * (len(bounds) - 1), q.shape[1], q.shape[3])
    state = q.new_zeros((*shape, v.shape[3])) if state is None else state
    if options.normalize:
        normalizer = q.new_zeros(shape) if normalizer is None else normalizer
        state = torch.cat([state, normalizer.unsqueeze(-1)], -1)
        v = torch.nn.functional.pad(v, (0, 1), value=1.0)
    with torch.autocast(q.device.type, enabled=False):
        pieces = [
            _scan(q[:, :, a:b], k[:, :, a:b], v[:, :, a:b], gates[:, :, a:b], initial)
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
