"""Causal linear attention beside its peers. Usage: bench_attention.py [cpu|gpu|a row's name ...]

The peers are pytorch-fast-transformers and fla-core. A row without its peer says so. The second
tunes itself for minutes on each new shape, so keep Triton's cache between runs.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

import harness  # isort: skip (it puts the checkout's package on the path)
import isokern.torch as ikt

Shape = tuple[int, int, int, int]  # B, H, T, D
Product = Callable[..., Tensor]
SHAPES = {"first": (8, 16, 4096, 64), "long": (1, 8, 65536, 64), "wide": (4, 16, 8192, 128)}
CPU_SHAPE = (4, 8, 2048, 64)
ROUNDS = 5
bandwidth = functools.cache(harness.copy_bandwidth)


def chunked(q: Tensor, k: Tensor, v: Tensor, chunk: int = 64) -> Tensor:
    """The chunked form in torch, on [B, H, T, D], with every chunk in one batched product."""
    q, k, v = (x.unflatten(2, (-1, chunk)) for x in (q, k, v))
    sums = k.mT @ v
    return (q @ (sums.cumsum(2) - sums) + (q @ k.mT).tril() @ v).flatten(2, 3)


def token_major(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    return ikt.linear_attention(q, k, v, scale=1.0, validate_args=False, **options)[0]


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        print(f"{module} is left out: {error}")
        return None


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

    expected = with_backward(chunked, [last_head(x).requires_grad_() for x in tensors])
    limit = 1e-5 if tensors[0].dtype == torch.float32 else 1e-2
    for found, reference in zip(with_backward(product, tensors), expected, strict=True):
        error = float((last_head(found) - reference).norm() / reference.norm())
        assert error < slack * limit, f"relative error {error}"


def kernel_seconds(work: Callable[[], Any], repeats: int = 10) -> float:
    """The GPU's own time for a call, without the gaps in which it waits for the host."""
    work()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(repeats):
            work()
        torch.cuda.synchronize()
    return sum(event.self_device_time_total for event in profile.key_averages()) / repeats / 1e6


def timed(product: Product, tensors: list[Tensor]) -> tuple[float, float]:
    """Forward, and forward with backward."""
    timer = kernel_seconds if tensors[0].is_cuda else harness.cpu_seconds
    with torch.no_grad():
        forward = timer(lambda: product(*tensors[:3]))
    return forward, timer(lambda: with_backward(product, tensors))


def compare(
    name: str, tensors: list[Tensor], heads_first: bool, peers: dict[str, list[Product]]
) -> None:
    """Each peer counts at the fastest of its forms."""
    own = ikt.causal_dot_product if heads_first else token_major
    products = [own, *(form for forms in peers.values() for form in forms)]
    for product in products:
        check(product, tensors, heads_first, slack=1 if product is own else 10)
    # Taking turns spreads a busy machine's slow spells over all of them.
    rounds = [[timed(product, tensors) for product in products] for _ in range(ROUNDS)]
    medians = dict(zip(products, np.median(rounds, axis=0), strict=True))
    ours = medians[own]
    for peer, forms in (peers or {"": []}).items():
        theirs = [medians[form] for form in forms]
        # The floor reads or writes each tensor once in each pass that uses it.
        for index, (passes, moved) in enumerate([("forward", 4), ("with backward", 11)]):
            floor = moved * tensors[0].nbytes / bandwidth() if tensors[0].is_cuda else None
            best = min((times[index] for times in theirs), default=None)
            harness.report(f"{name}, {passes}", ours[index], peer, best, floor)


def fast_transformers(device: str) -> dict[str, list[Product]]:
    module = optional("fast_transformers.causal_product")
    if module is None or module.CausalDotProduct.dot[device] is None:
        return {}
    return {"fast-transformers": [module.causal_dot_product]}


def flash_linear_attention() -> dict[str, list[Product]]:
    module = optional("fla.ops.linear_attn")
    if module is None:
        return {}

    def form(function: Any) -> Product:
        return lambda q, k, v: function(q, k, v, scale=1.0, normalize=False)[0]

    forms = [form(module.chunk_linear_attn), form(module.fused_chunk_linear_attn)]
    return {"flash-linear-attention": forms}


def cpu() -> None:
    peers = fast_transformers("cpu")
    peers["chunked torch"] = [functools.partial(chunked, chunk=size) for size in (32, 64, 128)]
    compare(f"float32 {CPU_SHAPE}", problem("cpu", torch.float32, CPU_SHAPE, True), True, peers)


def gpu(dtype: torch.dtype, shape: Shape) -> None:
    heads_first = dtype == torch.float32
    peers = fast_transformers("cuda") if heads_first else flash_linear_attention()
    compare(f"{dtype} {shape}", problem("cuda", dtype, shape, heads_first), heads_first, peers)


def options(device: str, dtype: torch.dtype, shape: Shape) -> None:
    """What each option costs. The tests check these results."""
    tensors = problem(device, dtype, shape, False)
    gates = -0.1 * torch.rand(tensors[0].shape[:3], device=device)
    learned = gates.clone().requires_grad_()
    tensors[:2] = [x.detach().abs().requires_grad_() for x in tensors[:2]]
    timer = kernel_seconds if device == "cuda" else harness.cpu_seconds
    for name, chosen in {
        "plain": {},
        "normalised": {"normalize": True},
        "fixed decay": {"log_decay": gates},
        "learned decay": {"log_decay": learned},
    }.items():
        leaves = [*tensors[:3], learned] if name == "learned decay" else tensors[:3]

        def work(chosen: Any = chosen, leaves: list[Tensor] = leaves) -> None:
            torch.autograd.grad(token_major(*tensors[:3], **chosen), leaves, tensors[3])

        harness.report(f"{dtype} {shape}, {name}, with backward", timer(work))


def tiny_calls() -> None:
    q, state = torch.ones(1, 4, 1, 8), torch.zeros(1, 1, 8, 8)
    token = q[:, 0]
    for name, work in {
        "causal_dot_product": lambda: ikt.causal_dot_product(q, q, q),
        "linear_attention": lambda: ikt.linear_attention(q, q, q),
        "linear_attention_step": lambda: ikt.linear_attention_step(token, token, token, state),
    }.items():
        print(f"a tiny {name}: {harness.cpu_seconds(work, 2000, 100) * 1e6:.1f} us", flush=True)


if __name__ == "__main__":
    harness.main(
        "Attention",
        {
            "cpu-peers": cpu,
            "cpu-options": functools.partial(options, "cpu", torch.float32, CPU_SHAPE),
            "cpu-tiny": tiny_calls,
            **{
                f"gpu-{kind}-{name}": functools.partial(gpu, getattr(torch, kind), shape)
                for kind in ("bfloat16", "float32")
                for name, shape in SHAPES.items()
            },
            "gpu-options": functools.partial(options, "cuda", torch.bfloat16, SHAPES["first"]),
        },
    )
