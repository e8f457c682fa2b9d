"""The delta rule and gated linear attention, a token at a time in float64."""

from itertools import pairwise

import torch

import attention_support
import isokern.torch as ikt

# The gate, and whether there is a beta
VARIANTS = {
    "delta": (None, True),
    "constant": ("head", True),
    "gated": ("token", True),
    "kda": ("key", True),
    "gla": ("key", False),
}


def attend(**arguments):
    return (ikt.delta_attention if "beta" in arguments else ikt.linear_attention)(**arguments)


def step(**arguments):
    has_beta = "beta" in arguments
    return (ikt.delta_attention_step if has_beta else ikt.linear_attention_step)(**arguments)


def recurrence(
    q, k, v, beta=None, scale=None, log_decay=None, initial_state=None, output_final_state=False,
    normalize_qk=False, cu_seqlens=None,
):  # fmt: skip
    q, k, v = q.double(), k.double(), v.double()
    if normalize_qk:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    q = q * (q.shape[-1] ** -0.5 if scale is None else scale)
    decay = (q.new_zeros(()) if log_decay is None else log_decay.double()).exp()
    decay = decay if decay.ndim == 4 else decay.expand(v.shape[:3])[..., None]
    bounds = [0, q.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    if initial_state is None:
        initial_state = q.new_zeros(len(q) * (len(bounds) - 1), *q.shape[2:], v.shape[-1])
    qs, ks, decays = (x[..., None].unbind(1) for x in (q, k, decay))
    vs = v[..., None, :].unbind(1)
    betas = None if beta is None else beta.double()[..., None, None].unbind(1)
    outs, finals = [], []
    for (a, b), state in zip(pairwise(bounds), initial_state.double().split(len(q)), strict=True):
        for t in range(a, b):
            state = decays[t] * state
            update = vs[t] if betas is None else betas[t] * (vs[t] - ks[t].mT @ state)
            state = torch.addcmul(state, ks[t], update)
            outs.append(qs[t].mT @ state)
        finals.append(state)
    out = torch.cat(outs, -2).transpose(1, 2) if outs else v * 0
    return out, torch.cat(finals) if output_final_state else None


def problem(device, dtype, shape, variant, state=True, bounds=None, rate=0.1, normalize_qk=True):
    """The arguments of `attend` for shape = (B, T, H, HV, K, V)."""
    batch, tokens, key_heads, heads, keys, values = shape
    gate, has_beta = VARIANTS[variant]
    arguments = attention_support.problem(
        device, dtype, (batch, tokens, heads, keys, values), gate, False, state, bounds, rate
    )
    del arguments["normalize"]
    arguments.update({name: arguments[name][:, :, :key_heads].contiguous() for name in "qk"})
    generator = torch.Generator().manual_seed(2)
    if gate == "key":
        spread = 2 * torch.rand(batch, tokens, heads, keys, generator=generator).to(device)
        arguments["log_decay"] = arguments["log_decay"][..., None] * spread
    if has_beta:
        arguments["beta"] = (2 * torch.rand(batch, tokens, heads, generator=generator)).to(
            device, dtype
        )
        arguments["normalize_qk"] = normalize_qk
        if not normalize_qk:
            arguments["k"] = torch.nn.functional.normalize(arguments["k"].double(), dim=-1).to(
                dtype
            )
    return arguments


def assert_agrees(arguments):
    return attention_support.assert_agrees(arguments, attend, recurrence)


def has_tokens(name, value):
    return name in ("q", "k", "v", "beta", "log_decay") and value.ndim > 1


def tokens_of(arguments, index):
    """The arguments for a slice of the tokens, or without that axis for one of them."""
    return {
        name: value[:, index] if has_tokens(name, value) else value
        for name, value in arguments.items()
    }


def step_arguments(arguments, token):
    own = tokens_of(arguments, token)
    own["state"] = own.pop("initial_state")
    return {name: x for name, x in own.items() if name not in ("output_final_state", "cu_seqlens")}
