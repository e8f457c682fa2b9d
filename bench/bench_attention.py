"""Causal linear attention beside its peers. Usage: bench_attention.py [cpu|gpu|a row's name ...]

The peers are pytorch-fast-transformers and fla-core. A row without its peer says so. The second
tunes itself for minutes on each new shape, so keep Triton's cache between runs.
"""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import harness  # isort: skip (it puts the checkout's package on the path)
import isokern.torch as ikt

Shape = tuple[int, int, int, int]  # B, H, T, D
Product = Callable[..., Tensor]
Peers = dict[str, list[Product]]
SHAPES = {"first": (8, 16, 4096, 64), "long": (1, 8, 65536, 64), "wide": (4, 16, 8192, 128)}
HEADLINES = {
    ("bfloat16", "long"): "Linear attention, bfloat16, 65,536 tokens",
    ("float32", "first"): "Linear attention, float32, 4,096 tokens",
}
CPU_SHAPE = (4, 8, 2048, 64)
TINY_CALLS = 300  # few enough that none waits for room in the GPU's queue


def chunked(q: Tensor, k: Tensor, v: Tensor, chunk: int = 64) -> Tensor:
    """The chunked form in torch, on [B, H, T, D], with every chunk in one batched product."""
    q, k, v = (x.unflatten(2, (-1, chunk)) for x in (q, k, v))
    sums = k.mT @ v
    return (q @ (sums.cumsum(2) - sums) + (q @ k.mT).tril() @ v).flatten(2, 3)


def token_major(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    return ikt.linear_attention(q, k, v, scale=1.0, validate_args=False, **options)[0]


@functools.cache
def problem(device: str, dtype: torch.dtype, shape: Shape, heads_first: bool) -> list[Tensor]:
    """q, k, v and the output's gradient."""
    torch.manual_seed(0)
    batch, heads, tokens, size = shape
    layout = shape if heads_first else (batch, tokens, heads, size)
    return [torch.randn(layout, device=device, dtype=dtype).requires_grad_(i < 3) for i in range(4)]


def with_backward(product: Product, tensors: list[Tensor]) -> list[Tensor]:
    out = product(*tensors[:3])
    return [out.detach(), *torch.autograd.grad(out, tensors[:3], tensors[3])]


def check(product: Product, tensors: list[Tensor], heads_first: bool, slack: int = 1) -> None:
    """The last head's output and gradients, against float64."""

    def last_head(x: Tensor) -> Tensor:
        return (x if heads_first else x.transpose(1, 2))[-1:, -1:].detach().double()

    def padded(*inputs: Tensor) -> Tensor:
        tokens = inputs[0].shape[2]
        whole = [torch.nn.functional.pad(x, (0, 0, 0, -tokens % 64)) for x in inputs]
        return chunked(whole[0], whole[1], whole[2])[:, :, :tokens]

    expected = with_backward(padded, [last_head(x).requires_grad_() for x in tensors])
    limit = 1e-5 if tensors[0].dtype == torch.float32 else 1e-2
    for found, reference in zip(with_backward(product, tensors), expected, strict=True):
        error = float((last_head(found) - reference).norm() / reference.norm())
        assert error < slack * limit, f"relative error {error}"


def kernel_seconds(work: Callable[[], Any], repeats: int = 10) -> float:
    """The GPU's own time for a call, without the gaps in which it waits for the host."""
    work()
    torch.cuda.synchronize()
    kinds = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=kinds, acc_events=True) as profile:
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
    return sum(event.self_device_time_total for event in profile.key_averages()) / repeats / 1e6


def seconds(work: Callable[[], Any], like: Tensor) -> float:
    return kernel_seconds(work) if like.is_cuda else harness.cpu_seconds(work, repeats=3)


@functools.cache
def ceilings(device: str) -> tuple[float, float]:
    """Bytes and multiply-adds a second. Tensor cores outrun memory here, so they do not count."""
    if device == "cuda":
        return harness.copy_bandwidth(), math.inf
    source, target = torch.rand(2, 2**25)
    copying = min(harness.cpu_seconds(lambda: target.copy_(source), 1, 0) for _ in range(40))
    return 2 * source.nbytes / copying, harness.fma_rate("cpu", torch.float32)


def floor(q: Tensor) -> float:
    """The two passes move 11 tensors, and take 7 products of a token with a state."""
    bandwidth, rate = ceilings(q.device.type)
    return max(11 * q.nbytes / bandwidth, 7 * q.numel() * q.shape[-1] / rate)


def fast_transformers(device: str) -> Peers:
    module = harness.optional("fast_transformers.causal_product")
    if module is None or module.CausalDotProduct.dot[device] is None:
        return {}
    return {"fast-transformers": [module.causal_dot_product]}


@functools.cache
def flash_linear_attention() -> Peers:
    module = harness.optional("fla.ops.linear_attn")
    if module is None:
        return {}
    # These two would keep the tuning of the first shape that they meet.
    states = harness.optional("fla.ops.common.chunk_h")
    for kernel in (states.chunk_fwd_kernel_h, states.chunk_bwd_kernel_dh):
        kernel.fn.keys = list(dict.fromkeys([*kernel.fn.keys, "H", "K"]))

    def form(function: Any) -> Product:
        return lambda q, k, v: function(q, k, v, scale=1.0, normalize=False)[0]

    forms = [form(module.chunk_linear_attn), form(module.fused_chunk_linear_attn)]
    return {"flash-linear-attention": forms}


def compare(device: str, kind: str, shape: Shape, peers: Peers, headline: str = "") -> None:
    """Forward with backward. Each peer counts at the fastest of its forms."""
    heads_first = kind == "float32"
    tensors = problem(device, getattr(torch, kind), shape, heads_first)
    own = ikt.causal_dot_product if heads_first else token_major
    products = [own, *(form for forms in peers.values() for form in forms)]
    for product in products:
        check(product, tensors, heads_first, slack=1 if product is own else 10)
    works = [functools.partial(with_backward, product, tensors) for product in products]
    on_gpu = device == "cuda"
    medians = map(kernel_seconds, works) if on_gpu else harness.in_turns(works, [3] * len(works))
    times = dict(zip(products, medians, strict=True))
    ranked = sorted((min(times[form] for form in forms), name) for name, forms in peers.items())
    best, peer = ranked[0] if ranked else (None, "")
    with torch.no_grad():
        forward = seconds(lambda: own(*tensors[:3]), tensors[0])
    notes = [f"forward alone {harness.duration(forward)}"]
    notes += [f"{name} {harness.duration(t)} ({t / times[own]:.1f}x)" for t, name in ranked[1:]]
    harness.report(
        f"{kind}, (B, H, T, D) = {shape}, with backward",
        times[own],
        peer,
        best,
        floor(tensors[0]),
        "; ".join(notes),
        memory=(harness.gpu_peak if device == "cuda" else harness.cpu_peak)(works[0]),
        headline=headline,
    )


def cpu() -> None:
    forms: list[Product] = [functools.partial(chunked, chunk=size) for size in (32, 64, 128)]
    compare("cpu", "float32", CPU_SHAPE, {**fast_transformers("cpu"), "chunked torch": forms})


def gpu(kind: str, name: str) -> None:
    peers = fast_transformers("cuda") if kind == "float32" else flash_linear_attention()
    compare("cuda", kind, SHAPES[name], peers, HEADLINES.get((kind, name), ""))


def tiny_calls(device: str) -> None:
    """The host's time. The row holds the slowest operator."""
    q, state = torch.ones(1, 4, 1, 8, device=device), torch.zeros(1, 1, 8, 8, device=device)
    token = q[:, 0]
    works = {
        "causal_dot_product": lambda: ikt.causal_dot_product(q, q, q),
        "linear_attention": lambda: ikt.linear_attention(q, q, q, scale=1.0)[0],
        "the step": lambda: ikt.linear_attention_step(token, token, token, state, 1.0)[0],
    }
    times = {}
    for name, work in works.items():
        assert work().flatten()[0] == 8
        times[name] = statistics.median(harness.cpu_seconds(work, TINY_CALLS) for _ in range(5))
    note = "; ".join(f"{name} {harness.duration(time)}" for name, time in times.items())
    harness.report("a tiny call from torch, on the host", max(times.values()), note=note)


def options(device: str, dtype: torch.dtype, shape: Shape) -> None:
    """What each option costs. The tests check these results."""
    tensors = problem(device, dtype, shape, False)
    gates = -0.1 * torch.rand(tensors[0].shape[:3], device=device)
    learned = gates.clone().requires_grad_()
    tensors[:2] = [x.detach().abs().requires_grad_() for x in tensors[:2]]
    for name, chosen in {
        "plain": {},
        "normalised": {"normalize": True},
        "fixed decay": {"log_decay": gates},
        "learned decay": {"log_decay": learned},
    }.items():
        leaves = [*tensors[:3], learned] if name == "learned decay" else tensors[:3]

        def work(chosen: Any = chosen, leaves: list[Tensor] = leaves) -> None:
            torch.autograd.grad(token_major(*tensors[:3], **chosen), leaves, tensors[3])

        harness.report(f"{dtype} {shape}, {name}, with backward", seconds(work, gates))


def lengths() -> None:
    """Where a peer comes closest."""
    compare("cuda", "bfloat16", (8, 16, 16384, 64), flash_linear_attention())
    for tokens in (16, 33, 65):
        shape = (32768 // tokens, 16, tokens, 64)
        compare("cuda", "bfloat16", shape, flash_linear_attention())
        compare("cuda", "float32", shape, fast_transformers("cuda"))


def neighbours(shape: Shape) -> list[Shape]:
    """Other sizes, odd and short lengths, and small batches."""
    batch, heads, tokens, size = shape
    sizes = (1, 2, 3, 4, 8, 16, 17, 32, 48, 63, 65, 96, 100, 128, 129, 256)
    return [
        *((batch, heads, tokens, other) for other in sizes),
        *(
            (batch, heads, other, size)
            for other in (tokens - 1, tokens + 1, 2 * tokens, 4 * tokens)
        ),
        *((batch * tokens // other, heads, other, size) for other in (4, 16, 33, 65, 256, 1024)),
        *((other, heads, tokens, size) for other in (1, batch // 2, batch + 1)),
        (1, 1, tokens, size),
    ]


def sweep(device: str, kind: str, shape: Shape) -> None:
    for other in neighbours(shape):
        if kind == "float32":
            compare(device, kind, other, fast_transformers(device))
        else:  # the peer would tune itself for minutes on each new H and D
            has_peer = (
                other[1::2] == shape[1::2] and other[0] * other[1] < 2**16
            )  # its grid's limit
            compare(device, kind, other, flash_linear_attention() if has_peer else {})


if __name__ == "__main__":
    KINDS = ("bfloat16", "float32")
    harness.main(
        "Attention",
        {
            **{
                f"gpu-{k}-{name}": functools.partial(gpu, k, name) for k in KINDS for name in SHAPES
            },
            "gpu-tiny": functools.partial(tiny_calls, "cuda"),
            "cpu-float32": cpu,
            "cpu-tiny": functools.partial(tiny_calls, "cpu"),
        },
        {
            **{
                f"gpu-options-{k}": functools.partial(
                    options, "cuda", getattr(torch, k), SHAPES["first"]
                )
                for k in (*KINDS, "float16")
            },
            **{
                f"gpu-sweep-{k}": functools.partial(sweep, "cuda", k, SHAPES["first"])
                for k in KINDS
            },
            "gpu-lengths": lengths,
            "cpu-options": functools.partial(options, "cpu", torch.float32, CPU_SHAPE),
            "cpu-sweep": functools.partial(sweep, "cpu", "float32", (2, 4, 1024, 64)),
        },
    )
