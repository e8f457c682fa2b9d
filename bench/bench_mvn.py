"""The multivariate normal beside torch. Usage: bench_mvn.py [cpu|gpu|a row's name ...]

"slow" adds torch's own `log_prob` on the GPU, which takes seconds a call.
"""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributions

import harness  # isort: skip (it puts the checkout's package on the path)
import isokern.torch as ikt

Batch = tuple[int, ...]
bandwidth = functools.cache(harness.copy_bandwidth)


def problem(device: str, value: Batch, loc: Batch, matrix: Batch, d: int) -> list[Tensor]:
    torch.manual_seed(0)
    with torch.device(device):
        tril = torch.randn(*matrix, d, d).tril(-1) / (2 * d**0.5)
        tril += (1 + torch.rand(*matrix, d)).diag_embed()
        return [torch.randn(*value, d), torch.randn(*loc, d), tril]


def whitened(value: Tensor, loc: Tensor, inverse: Tensor, normaliser: Tensor) -> Tensor:
    """Whitening by hand, as a matrix product."""
    z = torch.einsum("...ij,...j->...i", inverse, value - loc)
    return normaliser - 0.5 * z.square().sum(-1)


def whitened_pointwise(value: Tensor, loc: Tensor, inverse: Tensor, normaliser: Tensor) -> Tensor:
    """The same in a form that `torch.compile` can fuse whole."""
    z = (inverse * (value - loc).unsqueeze(-2)).sum(-1)
    return normaliser - 0.5 * z.square().sum(-1)


def whitening(tril: Tensor) -> tuple[Tensor, Tensor]:
    d = tril.shape[-1]
    identity = torch.eye(d, dtype=tril.dtype, device=tril.device)
    logs = tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    inverse = torch.linalg.solve_triangular(tril, identity, upper=False)
    return inverse.contiguous(), -logs - 0.5 * d * math.log(2 * math.pi)


def check(result: Tensor, reference: Tensor) -> None:
    error = float((result.double() - reference).norm() / reference.norm())
    assert error < 1e-5, f"relative error {error}"


def check_density(result: Tensor, value: Tensor, loc: Tensor, tril: Tensor) -> None:
    """Against float64 torch on the CPU, for a thousand rows spread over the batch."""
    rows = len(result)
    picked = [
        (one[:: max(1, rows // 1000)] if len(one) == rows else one).cpu().double()
        for one in (result, value, loc, tril)
    ]
    reference = distributions.MultivariateNormal(picked[2], scale_tril=picked[3])
    check(picked[0], reference.log_prob(picked[1]))


def timed(work: Callable[[], Tensor], inputs: list[Tensor], repeats: int = 20) -> float:
    check_density(work(), *inputs)
    timer = harness.gpu_seconds if inputs[0].is_cuda else harness.cpu_seconds
    return timer(work, repeats)


def log_prob_of(kind: Any, value: Tensor, loc: Tensor, tril: Tensor) -> Callable[[], Tensor]:
    return functools.partial(kind(loc, scale_tril=tril, validate_args=False).log_prob, value)


def compiled_seconds(inputs: list[Tensor]) -> float:
    """The faster of the two whitenings, with the inverse made beforehand."""
    torch.compiler.reset()
    arguments = (*inputs[:2], *whitening(inputs[2]))
    return min(
        timed(functools.partial(torch.compile(form, dynamic=False), *arguments), inputs, 5)
        for form in (whitened, whitened_pointwise)
    )


def extra_memory(work: Callable[[], Any]) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before


def gpu_row(work: str, *shapes: Any, by_columns: bool = False) -> None:
    inputs = problem("cuda", *shapes)
    if by_columns:
        inputs[2] = inputs[2].mT.contiguous().mT
    run = log_prob_of(ikt.MultivariateNormal, *inputs)
    ours, out, d = timed(run, inputs), run(), shapes[-1]
    if len(inputs[2]) == len(out):
        peer = "torch", timed(log_prob_of(distributions.MultivariateNormal, *inputs), inputs, 5)
    else:
        peer = "torch.compile", compiled_seconds(inputs)
    copying = sum(tensor.nbytes for tensor in (*inputs, out)) / bandwidth()
    card = torch.cuda.get_device_properties()
    fma_rate = card.multi_processor_count * 128 * card.clock_rate * 1e3
    floor = max(copying, out.numel() * d * (d + 5) / 2 / fma_rate)
    beyond = (extra_memory(run) - out.nbytes) / 2**20
    note = f"{copying / ours:.0%} of copy bandwidth | {beyond:.2f} MiB beyond the output"
    harness.report(f"gpu {work}", ours, *peer, floor, note)


def gpu_from_python(kind: Any = ikt.MultivariateNormal, repeats: int = 50) -> None:
    """Wall time with a covariance and validation on, as a user would write it."""
    value, loc, tril = problem("cuda", (540_000,), (540_000,), (), 3)
    covariance = tril @ tril.T

    def work() -> Tensor:
        out = kind(loc, covariance, validate_args=True).log_prob(value)
        torch.cuda.synchronize()
        return out

    start = time.perf_counter()
    out = work()
    once = time.perf_counter() - start
    check_density(out, value, loc, tril)
    name = f"gpu 540,000 x 3, constructor and log_prob of {kind.__module__}"
    harness.report(name, harness.cpu_seconds(work, repeats) if repeats else once)


def cpu_row(work: str, *shapes: Any) -> None:
    inputs = problem("cpu", *shapes)
    peer = timed(log_prob_of(distributions.MultivariateNormal, *inputs), inputs, 7)
    ours = timed(log_prob_of(ikt.MultivariateNormal, *inputs), inputs, 51)
    harness.report(f"cpu {work}", ours, "torch", peer)


def training(device: str, rows: int) -> None:
    """Forward and backward for 32 states and for their mixture, beside whitening by hand."""
    value, loc, tril = problem(device, (rows,), (32,), (32,), 16)
    leaves = [tensor.requires_grad_() for tensor in (torch.randn_like(loc[:, 0]), loc, tril)]
    logits = leaves[0]
    timer = harness.gpu_seconds if device == "cuda" else harness.cpu_seconds
    torch.compiler.reset()
    by_hand = torch.compile(whitened, dynamic=False) if device == "cuda" else whitened

    def peer_table() -> Tensor:
        return by_hand(value[:, None], loc, *whitening(tril))

    def with_backward(forward: Callable[[], Tensor]) -> Tensor:
        return torch.autograd.grad(forward().sum(), leaves, allow_unused=True)[2]

    pairs = {
        "32 states": (log_prob_of(ikt.MultivariateNormal, value[:, None], loc, tril), peer_table),
        "a mixture of 32": (
            lambda: ikt.mixture_log_prob(value, *leaves, validate_args=False),
            lambda: (peer_table() + logits.log_softmax(0)).logsumexp(1),
        ),
    }
    for name, forwards in pairs.items():
        steps = [functools.partial(with_backward, forward) for forward in forwards]
        for suffix, (ours, peer) in {"": forwards, ", with backward": steps}.items():
            mine, theirs = ours().detach(), peer().detach()
            assert (mine - theirs).norm() < 1e-3 * theirs.norm()  # the peer's long sums are float32
            note = f"{extra_memory(ours) / 2**20:.0f} MiB" if device == "cuda" else ""
            work = f"{device} {rows:,} x 16, {name}{suffix}".replace("cuda", "gpu")
            harness.report(work, timer(ours, 5), "whitening", timer(peer, 3), note=note)


def sampling() -> None:
    _, loc, tril = problem("cuda", (), (200_000, 8), (8,), 4)
    kinds = ikt.MultivariateNormal, distributions.MultivariateNormal
    ours, peer = (kind(loc, scale_tril=tril, validate_args=False).rsample for kind in kinds)
    with torch.random.fork_rng(devices=[0]):
        expected = peer()
    check(ours(), expected)
    work = "gpu rsample, 200,000 x 8 x 4 with 8 matrices"
    harness.report(work, harness.gpu_seconds(ours), "torch", harness.gpu_seconds(peer))


def factoring(batch: Batch, d: int) -> None:
    _, loc, tril = problem("cuda", (), (), batch, d)
    covariance = tril @ tril.mT

    def ours() -> Tensor:
        return ikt.MultivariateNormal(loc, covariance, validate_args=False).scale_tril

    check(ours(), tril.double())
    peer = harness.gpu_seconds(lambda: torch.linalg.cholesky_ex(covariance), 3)
    harness.report(f"gpu Cholesky of {[*batch, d, d]}", harness.gpu_seconds(ours), "torch", peer)


def tiny_call(device: str) -> None:
    inputs = problem(device, (4,), (), (), 3)
    ours, peer = (
        harness.cpu_seconds(log_prob_of(kind, *inputs), 2001, 200)
        for kind in (ikt.MultivariateNormal, distributions.MultivariateNormal)
    )
    harness.report(f"{device} 4 x 3, host time", ours, "torch", peer)


MILLION = 10**6
PER_ROW = [(2 * MILLION,)] * 3
ROWS: dict[str, Callable[[], None]] = {
    "cpu-3": lambda: cpu_row("540,000 x 3", (540_000,), (), (), 3),
    "cpu-3-means": lambda: cpu_row("540,000 x 3, a mean per row", (540_000,), (540_000,), (), 3),
    "cpu-states": lambda: cpu_row("100,000 x 16, 32 states", (100_000, 1), (32,), (32,), 16),
    "cpu-64": lambda: cpu_row("100,000 x 64", (100_000,), (), (), 64),
    "cpu-own": lambda: cpu_row("200,000 x 8, a matrix per row", *[(200_000,)] * 3, 8),
    "cpu-training": lambda: training("cpu", 100_000),
    "cpu-tiny": lambda: tiny_call("cpu"),
    "gpu-python": gpu_from_python,
    "gpu-3": lambda: gpu_row("5e7 x 3, a mean per row", (50 * MILLION,), (50 * MILLION,), (), 3),
    "gpu-64": lambda: gpu_row("4e6 x 64", (4 * MILLION,), (), (), 64),
    "gpu-states": lambda: gpu_row("1e6 x 16, 32 states", (MILLION, 1), (32,), (32,), 16),
    "gpu-own": lambda: gpu_row("2e6 x 8, a matrix per row", *PER_ROW, 8),
    "gpu-own-columns": lambda: gpu_row("the same, column-major", *PER_ROW, 8, by_columns=True),
    "gpu-sampling": sampling,
    "gpu-cholesky-small": lambda: factoring((2 * MILLION,), 8),
    "gpu-cholesky-large": lambda: factoring((), 1024),
    "gpu-tiny": lambda: tiny_call("cuda"),
    "gpu-training": lambda: training("cuda", MILLION),
}

if __name__ == "__main__":
    if "slow" in sys.argv:
        ROWS["slow"] = lambda: gpu_from_python(distributions.MultivariateNormal, 0)
    harness.main("Multivariate normal", ROWS)
