"""The delta rule and gates per key beside their peers. Usage: bench_delta.py [cpu|gpu|a row ...]

The peers are the torch code in `transformers`, and fla-core. A row without its peer says so. The
second tunes itself for minutes on each new shape, so keep Triton's cache between runs.
"""

from __future__ import annotations

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import harness  # isort: skip (it puts the checkout's package on the path)
import isokern as ik
import isokern.torch as ikt
import isokern.transformers
from bench_attention import kernel_seconds
from isokern import fla

SIZE = 128
# flash-linear-attention's module and function, and the key heads for 32 value heads. Its GLA has
# no groups.
VARIANTS = {
    "gated": ("gated_delta_rule", "chunk_gated_delta_rule", 16),
    "kda": ("kda", "chunk_kda", 16),
    "gla": ("gla", "chunk_gla", 32),
}
TITLES = {"gated": "Gated delta rule", "kda": "KDA", "gla": "GLA"}
QWEN = "transformers.models.qwen3_5.modeling_qwen3_5"


def problem(
    variant: str, device: str, dtype: torch.dtype, batch: int, tokens: int, heads: tuple[int, int]
) -> list[Tensor]:
    """q, k, v, the gates and perhaps beta."""
    torch.manual_seed(0)
    q, k, v = (
        torch.randn(batch, tokens, count, SIZE, device=device, dtype=dtype)
        for count in (heads[0], *heads)
    )
    g = -0.1 * torch.rand(v.shape[: 3 if variant == "gated" else 4], device=device)
    beta = torch.rand(v.shape[:3], device=device, dtype=dtype)
    return [q, k, v, g] if variant == "gla" else [q, k, v, g, beta]


def attend(function: Any, tensors: list[Tensor]) -> Tensor:
    options = {"use_qk_l2norm_in_kernel": True} if len(tensors) == 5 else {}
    return function(*tensors, **options)[0]


def with_backward(function: Any, tensors: list[Tensor], grad_out: Tensor) -> list[Tensor]:
    leaves = [one.detach().requires_grad_() for one in tensors]
    out = attend(function, leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, grad_out)]


def assert_close(found: Tensor, expected: Tensor, limit: float) -> None:
    error = float((found.double() - expected).norm() / expected.norm())
    assert error < limit, f"relative error {error}"


def check(function: Any, own: Any, tensors: list[Tensor], limit: float) -> None:
    """The last key head of the last row against float64, which the tests hold to the recurrence."""

    def last(x: Tensor) -> Tensor:
        return x[-1:, :, -x.shape[2] // tensors[0].shape[2] :].double()

    expected = with_backward(own, [last(x) for x in tensors], last(tensors[2]))
    for found, reference in zip(
        with_backward(function, tensors, tensors[2]), expected, strict=True
    ):
        assert_close(last(found), reference, limit)


def torch_code(name: str) -> Any:
    """A function of `transformers`, without the wrapper that would prefer fla-core."""
    module = harness.optional(QWEN)
    return module and inspect.unwrap(getattr(module, name))


def cpu_prefill() -> None:
    tensors = problem("gated", "cpu", torch.float32, 1, 2048, (16, 16))
    own, peer = fla.chunk_gated_delta_rule, torch_code("torch_chunk_gated_delta_rule")
    functions = [own, peer] if peer else [own]
    for function in functions:
        check(function, own, tensors, 1e-5 if function is own else 1e-4)
    product = tensors[2].numel() * SIZE / harness.fma_rate("cpu", torch.float32)
    for title, products, work, repeats in (
        ("", 3, lambda function: attend(function, tensors), 3),
        (", with backward", 9, lambda function: with_backward(function, tensors, tensors[2]), 1),
    ):
        works = [functools.partial(work, function) for function in functions]
        times = harness.in_turns(works, [repeats] * 2)
        name = f"Gated delta rule, float32, 2,048 tokens of 16 heads{title}"
        harness.report(
            name, times[0], "transformers", times[1] if peer else None, products * product
        )


def cpu_step() -> None:
    tensors = problem("gated", "cpu", torch.float32, 1, 1, (16, 16))
    given = {"initial_state": torch.randn(1, 16, SIZE, SIZE), "output_final_state": True}
    peer = torch_code("torch_recurrent_gated_delta_rule")
    works = [
        functools.partial(
            function, *tensors[:4], beta=tensors[4], use_qk_l2norm_in_kernel=True, **given
        )
        for function in (fla.fused_recurrent_gated_delta_rule, peer or fla.chunk_gated_delta_rule)
    ]
    for found, expected in zip(works[0](), works[1](), strict=True):
        assert_close(found, expected, 1e-5)
    q, k, v, g, beta = (one[:, 0] for one in tensors)
    pool, index = given["initial_state"].clone(), torch.zeros(1, dtype=torch.int32)
    works.append(lambda: ikt.delta_attention_step(q, k, v, beta, pool, None, g, True, True, index))
    ours, theirs, in_place = harness.in_turns(works, [300] * 3)
    name, note = (
        "Gated delta rule, float32, a step of 16 heads",
        f"in a pool {harness.duration(in_place)}",
    )
    harness.report(name, ours, "transformers", theirs if peer else None, note=note)


def seconds_in_library(work: Callable[[], Any]) -> tuple[float, float]:
    """The whole call's time, and that of its calls into the library."""
    forward, inside = ik._native.attention_forward, []

    def timed(*given: Any, **named: Any) -> Any:
        start = time.perf_counter()
        result = forward(*given, **named)
        inside.append(time.perf_counter() - start)
        return result

    ik._native.attention_forward = timed
    try:
        return harness.cpu_seconds(work, 1, 0), sum(inside)
    finally:
        ik._native.attention_forward = forward


@torch.no_grad()
def cpu_model() -> None:
    """Four layers, of which three have the delta rule, as in every Qwen3.5."""
    module = harness.optional(QWEN)
    if module is None:
        return
    torch.manual_seed(0)
    sizes = {"hidden_size": 1024, "intermediate_size": 3584, "linear_num_value_heads": 16}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    config = module.Qwen3_5TextConfig(vocab_size=4096, num_hidden_layers=4, **sizes, **heads)
    model, prompt = module.Qwen3_5ForCausalLM(config).eval(), torch.randint(4096, (1, 2048))
    last: list[Any] = [None]

    def prefill() -> None:
        last[0] = model(prompt, use_cache=True, logits_to_keep=1)

    def decode() -> None:
        for token in prompt[0, :32]:
            last[0] = model(token.view(1, 1), past_key_values=last[0].past_key_values)

    rounds, logits = [], []
    for index in range(4):
        if index % 2:
            isokern.transformers.patch("qwen3_5")
        rounds.append([seconds_in_library(work) for work in (prefill, decode)])
        logits.append(last[0].logits)
        isokern.transformers.unpatch()
    assert_close(logits[1], logits[0], 1e-4)
    for index, (title, count) in enumerate((("a prefill of 2,048 tokens", 1), ("a token", 32))):
        theirs, (ours, inside) = (min(one[index] for one in rounds[first::2]) for first in (0, 1))
        note = f"{inside / ours:.0%} of it in isokern"
        if count > 1:
            note += f"; {count / ours:.0f} tokens a second, and {count / theirs[0]:.0f} unpatched"
        name = f"Qwen3.5, 4 layers of width 1,024, float32, {title}"
        harness.report(name, ours / count, "unpatched", theirs[0] / count, note=note)


def gpu_prefill(variant: str, batch: int, tokens: int) -> None:
    module_name, name, key_heads = VARIANTS[variant]
    tensors = problem(variant, "cuda", torch.bfloat16, batch, tokens, (key_heads, 32))
    module, own = harness.optional(f"fla.ops.{module_name}"), getattr(fla, name)
    functions = [own, getattr(module, name)] if module else [own]
    for function in functions:
        check(function, own, tensors, 1e-2 if function is own else 1e-1)
    inputs, out = sum(one.nbytes for one in tensors), tensors[2].nbytes
    for title, traffic, work in (
        ("", inputs + out, lambda function: attend(function, tensors)),
        (", with backward", 3 * inputs + 2 * out, lambda f: with_backward(f, tensors, tensors[2])),
    ):
        times = [kernel_seconds(functools.partial(work, function)) for function in functions]
        is_headline = variant == "gated" and batch == 1 and title
        harness.report(
            f"{TITLES[variant]}, bfloat16, {batch} × {tokens:,} tokens{title}",
            times[0],
            "flash-linear-attention",
            times[1] if module else None,
            traffic / harness.copy_bandwidth(),
            memory=harness.gpu_peak(functools.partial(work, own)),
            headline=f"Gated delta rule, {tokens:,} tokens" if is_headline else "",
        )


def gpu_step() -> None:
    tensors = problem("gated", "cuda", torch.bfloat16, 256, 1, (16, 32))
    pool, indices = (
        torch.randn(300, 32, SIZE, SIZE, device="cuda"),
        torch.randperm(300)[:256].cuda(),
    )
    expected = fla.chunk_gated_delta_rule(
        *(x.double() for x in tensors), None, pool[indices], True, True
    )
    q, k, v, g, beta = (one[:, 0] for one in tensors)

    def work() -> Tensor:
        return ikt.delta_attention_step(q, k, v, beta, pool, None, g, True, False, indices)[0]

    assert_close(work(), expected[0][:, 0], 1e-2)
    assert_close(pool[indices], expected[1], 1e-5)
    ours, floor = kernel_seconds(work), 2 * pool[:256].nbytes / harness.copy_bandwidth()
    note = f"{floor / ours:.0%} of copy bandwidth"
    harness.report(
        "Gated delta rule, a step of 256 sequences in a pool", ours, floor=floor, note=note
    )


if __name__ == "__main__":
    harness.main(
        "Attention",
        {
            **{
                f"gpu-{variant}-{batch}": functools.partial(gpu_prefill, variant, batch, tokens)
                for variant in VARIANTS
                for batch, tokens in ((1, 32768), (8, 4096))
            },
            "gpu-step": gpu_step,
            "cpu-prefill": cpu_prefill,
            "cpu-step": cpu_step,
            "cpu-model": cpu_model,
        },
        {"gpu-short": functools.partial(gpu_prefill, "gated", 256, 128)},
    )
