"""The quadratic formula in float64, and a comparison of every result and gradient with it."""

from itertools import pairwise

import torch

import isokern.torch as ikt
from support import TOLERANCE, relative_error

DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def tolerance(dtype):
    return TOLERANCE[str(dtype).removeprefix("torch.")]


def wide(dtype):
    return torch.float64 if dtype == torch.float64 else torch.float32


def _one_sequence(q, k, v, gates, state):
    """All pairs at once. Each decay is summed over its own span, so -inf needs no care."""
    tokens = q.shape[1]
    later = torch.ones(tokens + 1, tokens + 1, dtype=torch.bool, device=q.device).tril(-1)
    padded = torch.nn.functional.pad(gates.mT, (1, 0))[..., None]
    decays = torch.where(later, padded, 0).cumsum(-2).exp().tril()
    scores = torch.einsum("bihk,bjhk->bhij", q, k) * decays[..., 1:, 1:]
    out = torch.einsum("bhij,bjhv->bihv", scores, v)
    out = out + torch.einsum("bihk,bhkv,bhi->bihv", q, state, decays[..., 1:, 0])
    final = torch.einsum("bjhk,bjhv->bhkv", k * decays[..., -1, 1:].mT[..., None], v)
    return out, final + state * decays[..., -1, 0, None, None]


def quadratic(
    q, k, v, scale=None, log_decay=None, initial_state=None, normalize=False, eps=1e-6,
    cu_seqlens=None, output_final_state=True,
):  # fmt: skip
    q, k, v = q.double(), k.double(), v.double()
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    gates = (q.new_zeros(()) if log_decay is None else log_decay.double()).expand(q.shape[:3])
    bounds = [0, q.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    if normalize:
        v = torch.cat([v, torch.ones_like(v[..., :1])], -1)
    if initial_state is None:
        state = q.new_zeros(len(q) * (len(bounds) - 1), *q.shape[2:], v.shape[-1])
    elif normalize:
        state = torch.cat([initial_state[0], initial_state[1][..., None]], -1).double()
    else:
        state = initial_state.double()
    pieces = [
        _one_sequence(q[:, a:b], k[:, a:b], v[:, a:b], gates[:, a:b], own)
        for (a, b), own in zip(pairwise(bounds), state.split(len(q)), strict=True)
    ]
    out = scale * torch.cat([piece[0] for piece in pieces], 1)
    final = torch.cat([piece[1] for piece in pieces])
    if normalize:
        out, final = out[..., :-1] / (out[..., -1:] + eps), (final[..., :-1], final[..., -1])
    return out, final if output_final_state else None


def chained(q, k, v, log_decay=None, initial_state=None, cu_seqlens=None, **options):
    """The same, 256 tokens at a time, for sequences too long for all their pairs."""
    bounds = [0, q.shape[1]] if cu_seqlens is None else cu_seqlens.tolist()
    wants_state = options.pop("output_final_state", True)
    gates = (q.new_zeros(()) if log_decay is None else log_decay).double().expand(q.shape[:3])
    outs, finals = [], []
    for index, (a, b) in enumerate(pairwise(bounds)):
        state = initial_state
        if state is not None and cu_seqlens is not None:
            state = as_state([part[index : index + 1] for part in parts(state)])
        for x, y, z, g in zip(*(one[:, a:b].split(256, 1) for one in (q, k, v, gates))):  # noqa: B905
            out, state = quadratic(x, y, z, log_decay=g, initial_state=state, **options)
            outs.append(out)
        finals.append(parts(state))
    final = as_state([torch.cat(group) for group in zip(*finals, strict=True)])
    return torch.cat(outs, 1), final if wants_state else None


def parts(state):
    return [] if state is None else list(state) if isinstance(state, (tuple, list)) else [state]


def as_state(tensors):
    return None if not tensors else tensors[0] if len(tensors) == 1 else tuple(tensors)


def problem(
    device, dtype, shape, decay=None, normalize=False, state=False, bounds=None, rate=0.1, seed=0
):
    """The arguments of `linear_attention` for shape = (B, T, H, K, V)."""
    batch, tokens, heads, keys, values = shape
    generator = torch.Generator().manual_seed(seed)

    def draw(*size, kind=dtype, positive=False):
        numbers = torch.randn(size, generator=generator, dtype=torch.float64)
        return (numbers.abs() + 0.01 if positive else numbers).to(device, kind)

    arguments = {
        "q": draw(batch, tokens, heads, keys, positive=normalize),
        "k": draw(batch, tokens, heads, keys, positive=normalize),
        "v": draw(batch, tokens, heads, values),
        "normalize": normalize,
        "output_final_state": state,
    }
    if decay:
        size = (heads,) if decay == "head" else (batch, tokens, heads)
        arguments["log_decay"] = -rate * draw(*size, kind=wide(dtype), positive=True)
    if bounds:
        arguments["cu_seqlens"] = torch.tensor(bounds, device=device, dtype=torch.int32)
    if state:
        size = (len(bounds) - 1 if bounds else batch, heads, keys)
        matrix = draw(*size, values, kind=wide(dtype))
        normalizer = draw(*size, kind=wide(dtype), positive=True)
        arguments["initial_state"] = (matrix, normalizer) if normalize else matrix
    return arguments


def everything(function, arguments, convert=lambda tensor: tensor):
    """The results, and the gradients of a fixed function of them, by name."""
    arguments, leaves = dict(arguments), {}
    for name in ("q", "k", "v", "beta", "log_decay", "initial_state"):
        if name not in arguments:
            continue
        own = [convert(part.detach()).requires_grad_() for part in parts(arguments.get(name))]
        leaves.update({f"grad {name} {index}": part for index, part in enumerate(own)})
        arguments[name] = as_state(own)
    out, state = function(**arguments)
    results = [out, *parts(state)]
    generator = torch.Generator().manual_seed(1)
    # Weights that every dtype holds exactly.
    weights = [(torch.randint(-32, 33, r.shape, generator=generator) / 16).to(r) for r in results]
    gradients = torch.autograd.grad(results, list(leaves.values()), weights, materialize_grads=True)
    named = dict(zip(["out", "state", "normalizer"], results, strict=False))
    return {**named, **dict(zip(leaves, gradients, strict=True))}


def assert_agrees(arguments, function=ikt.linear_attention, formula=quadratic):
    found = everything(function, arguments)
    expected = everything(formula, arguments, torch.Tensor.double)
    assert found.keys() == expected.keys()
    dtype = arguments["q"].dtype
    errors = {name: float(relative_error(found[name], expected[name])) for name in expected}
    assert all(error < tolerance(dtype) for error in errors.values()), errors
    assert found["out"].dtype == dtype
    assert "state" not in found or found["state"].dtype == wide(dtype)
    return found
