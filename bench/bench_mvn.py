"""The multivariate normal beside torch. Usage: bench_mvn.py [ROW_OR_STUDY_PREFIX ...]"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, distributions

import harness  # isort: skip (it puts the checkout's package on the path)
import isokern.torch as ikt

Batch = tuple[int, ...]
Work = Callable[[], Tensor]
MILLION = 10**6

# ---- Inputs, peers and checks ----


def problem(device: str, value: Batch, loc: Batch, matrix: Batch, d: int) -> list[Tensor]:
    torch.manual_seed(0)
    with torch.device(device):
        tril = torch.randn(*matrix, d, d).tril(-1) / (2 * d**0.5)
        tril += (1 + torch.rand(*matrix, d)).diag_embed()
        return [torch.randn(*value, d), torch.randn(*loc, d), tril]


def log_prob_of(kind: Any, value: Tensor, loc: Tensor, tril: Tensor) -> Work:
    return partial(kind(loc, scale_tril=tril, validate_args=False).log_prob, value)


def whitening(tril: Tensor) -> tuple[Tensor, Tensor]:
    d = tril.shape[-1]
    identity = torch.eye(d, dtype=tril.dtype, device=tril.device)
    logs = tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)
    inverse = torch.linalg.solve_triangular(tril, identity, upper=False)
    return inverse.contiguous(), -logs - 0.5 * d * math.log(2 * math.pi)


def whitened(value: Tensor, loc: Tensor, inverse: Tensor, normaliser: Tensor) -> Tensor:
    """Whitening by hand, as a matrix product."""
    z = torch.einsum("...ij,...j->...i", inverse, value - loc)
    return normaliser - 0.5 * z.square().sum(-1)


def whitened_pointwise(value: Tensor, loc: Tensor, inverse: Tensor, normaliser: Tensor) -> Tensor:
    """The same in a form that `torch.compile` can fuse whole."""
    z = (inverse * (value - loc).unsqueeze(-2)).sum(-1)
    return normaliser - 0.5 * z.square().sum(-1)


def whitened_mixture(value: Tensor, logits: Tensor, loc: Tensor, *prepared: Tensor) -> Tensor:
    return (whitened(value[:, None], loc, *prepared) + logits.log_softmax(0)).logsumexp(1)


@cache
def compiled(form: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(form, dynamic=False)


def check(result: Tensor, reference: Tensor, tolerance: float = 1e-5) -> None:
    error = float((result.detach().double() - reference).norm() / reference.norm())
    assert error < tolerance, f"relative error {error}"


def check_density(result: Tensor, value: Tensor, loc: Tensor, tril: Tensor) -> None:
    """Against float64 torch on the CPU, for some hundred rows spread over the batch."""
    rows = len(result)
    picked = [
        (one[:: max(1, rows // 200)] if len(one) == rows else one).cpu().double()
        for one in (result, value, loc, tril)
    ]
    reference = distributions.MultivariateNormal(picked[2], scale_tril=picked[3])
    check(picked[0], reference.log_prob(picked[1]))


# ---- Times and floors ----


def seconds(device: str, work: Work, repeats: int) -> float:
    return (harness.gpu_seconds if device == "cuda" else harness.cpu_seconds)(work, repeats)


def peak(device: str, work: Work) -> int:
    return (harness.gpu_peak if device == "cuda" else harness.cpu_peak)(work)


gpu_bandwidth = cache(harness.copy_bandwidth)


def copy_seconds(device: str, nbytes: int) -> float:
    if device == "cuda":
        return nbytes / gpu_bandwidth()
    source = torch.rand(nbytes // 8)  # of the work's own size, which may fit in cache
    return harness.cpu_seconds(partial(torch.empty_like(source).copy_, source), 21)


def solve_seconds(device: str, items: int, d: int) -> float:
    return items * d * (d + 3) / 2 / harness.fma_rate(device, torch.float32)


# ---- Rows ----


def density(device: str, work: str, *shapes: Any, headline: str = "") -> None:
    """On a GPU, rows that share a matrix face the faster of the two compiled whitenings."""
    inputs = problem(device, *shapes)
    ours = log_prob_of(ikt.MultivariateNormal, *inputs)
    out = ours()
    check_density(out, *inputs)
    name, peers = "torch", [log_prob_of(distributions.MultivariateNormal, *inputs)]
    if device == "cuda" and len(inputs[2]) != len(out):
        name, arguments = "torch.compile", (*inputs[:2], *whitening(inputs[2]))
        peers = [partial(compiled(form), *arguments) for form in (whitened, whitened_pointwise)]
    for peer in peers:
        check_density(peer(), *inputs)
    taken = seconds(device, ours, 51)
    theirs = min(seconds(device, peer, 5) for peer in peers)
    copying = copy_seconds(device, sum(tensor.nbytes for tensor in (*inputs, out)))
    solving = solve_seconds(device, out.numel(), shapes[-1])
    note = f"{copying / taken:.0%} of copy bandwidth" if copying > solving else ""
    floor, memory = max(copying, solving), peak(device, ours)
    harness.report(work, taken, name, theirs, floor, note, memory=memory, headline=headline)


def training(device: str, work: str, rows: int, is_mixture: bool) -> None:
    """Forward, and backward to the parameters, beside whitening by hand."""
    value, loc, tril = problem(device, (rows,), (32,), (32,), 16)
    logits = torch.randn_like(loc[:, 0])
    leaves = [tensor.requires_grad_() for tensor in (tril, loc, logits)][: 2 + is_mixture]
    by_hand: Callable[..., Tensor] = whitened_mixture if is_mixture else whitened
    by_hand = compiled(by_hand) if device == "cuda" else by_hand
    arguments = (value, logits, loc) if is_mixture else (value[:, None], loc)
    forward = (
        partial(ikt.mixture_log_prob, *arguments, tril, validate_args=False)
        if is_mixture
        else log_prob_of(ikt.MultivariateNormal, *arguments, tril)
    )

    def step(forward: Work) -> Tensor:
        return torch.autograd.grad(forward().sum(), leaves)[0]

    ours, peer = (
        partial(step, forward),
        partial(step, lambda: by_hand(*arguments, *whitening(tril))),
    )
    check(ours(), peer().tril(), 1e-3)  # the peer's long sums are float32
    name = "torch.compile" if device == "cuda" else "torch, whitening by hand"
    floor = 2 * solve_seconds(device, 32 * rows, 16)  # one solve, and the moments of z
    taken, theirs = seconds(device, ours, 9), seconds(device, peer, 3)
    harness.report(work, taken, name, theirs, floor, memory=peak(device, ours))


def factoring(device: str, work: str, batch: Batch, d: int) -> None:
    _, loc, tril = problem(device, (), (), batch, d)
    covariance = tril @ tril.mT

    def ours() -> Tensor:
        return ikt.MultivariateNormal(loc, covariance, validate_args=False).scale_tril

    check(ours(), tril.double())
    peer = seconds(device, lambda: torch.linalg.cholesky_ex(covariance).L, 5)
    arithmetic = tril.numel() * d / 6 / harness.fma_rate(device, torch.float32)
    floor = max(copy_seconds(device, 2 * tril.nbytes), arithmetic)
    taken, memory = seconds(device, ours, 10), peak(device, ours)
    harness.report(work, taken, "torch", peer, floor, memory=memory)


def tiny_calls(device: str) -> None:
    value, loc, tril = problem(device, (4,), (2,), (2,), 3)
    logits, plain = torch.randn_like(loc[:, 0]), (value, loc[0], tril[0])
    mixture = distributions.MixtureSameFamily(
        distributions.Categorical(logits=logits, validate_args=False),
        distributions.MultivariateNormal(loc, scale_tril=tril, validate_args=False),
        validate_args=False,
    )
    calls = {
        "`log_prob`": (
            log_prob_of(ikt.MultivariateNormal, *plain),
            log_prob_of(distributions.MultivariateNormal, *plain),
        ),
        "`mixture_log_prob`": (
            partial(ikt.mixture_log_prob, value, logits, loc, tril, validate_args=False),
            partial(mixture.log_prob, value),
        ),
    }
    for name, (ours, peer) in calls.items():
        check(ours(), peer())
        taken, theirs = harness.cpu_seconds(ours, 2001, 200), harness.cpu_seconds(peer, 301, 30)
        work = f"{name} of 4 × 3, unvalidated, host time"
        harness.report(work, taken, "torch", theirs, memory=peak(device, ours))


# ---- Studies ----


def from_covariance() -> None:
    """Wall time with validation on, as a user would write it. torch takes seconds, so runs once."""
    value, loc, tril = problem("cuda", (540_000,), (540_000,), (), 3)
    covariance = tril @ tril.T

    def work(kind: Any) -> Tensor:
        out: Tensor = kind(loc, covariance, validate_args=True).log_prob(value)
        torch.cuda.synchronize()
        return out

    ours = partial(work, ikt.MultivariateNormal)
    check_density(ours(), value, loc, tril)
    start = time.perf_counter()
    work(distributions.MultivariateNormal)
    peer = time.perf_counter() - start
    name = "540,000 × 3, constructor and `log_prob`"
    harness.report(name, harness.cpu_seconds(ours, 50), "torch", peer)


def sampling() -> None:
    _, loc, tril = problem("cuda", (), (200_000, 8), (8,), 4)
    kinds = ikt.MultivariateNormal, distributions.MultivariateNormal
    ours, peer = (kind(loc, scale_tril=tril, validate_args=False).rsample for kind in kinds)
    with torch.random.fork_rng(devices=[0]):
        expected = peer()
    check(ours(), expected)
    work = "`rsample`, 200,000 × 8 × 4 with 8 matrices"
    harness.report(work, harness.gpu_seconds(ours), "torch", harness.gpu_seconds(peer))


def sweep_point(device: str, *shapes: Any) -> None:
    """Shared matrices face eager whitening by hand, since compiling each shape takes too long."""
    inputs = problem(device, *shapes)
    ours = log_prob_of(ikt.MultivariateNormal, *inputs)
    peer = log_prob_of(distributions.MultivariateNormal, *inputs)
    if shapes[0] != shapes[2]:
        peer = partial(whitened, *inputs[:2], *whitening(inputs[2]))
    out, d = ours(), shapes[-1]
    check(out, peer())
    nbytes = (
        inputs[0].nbytes + inputs[1].nbytes + inputs[2].nbytes * (d + 1) // (2 * d) + out.nbytes
    )
    floor = max(copy_seconds(device, nbytes), solve_seconds(device, out.numel(), d))
    taken, theirs = seconds(device, ours, 7), seconds(device, peer, 3)
    harness.report(f"value, loc, matrix, d = {shapes}", taken, "torch", theirs, floor)


def sweep(device: str, entries: int) -> None:
    """Each regime on both sides of each change of kernel, at odd lengths of about equal work."""
    dimensions = (1, 2, 3, 4, 5, 8, 9, 12, 13, 16, 17, 20, 24, 31, 32, 33, 48, 63, 64, 65, 100)
    for d in dimensions:
        sweep_point(device, (entries // d | 1,), (), (), d)
    for d in dimensions:
        sweep_point(device, (entries // (16 * (d + 4)) | 1, 1), (32,), (32,), d)
    for d in dimensions:
        sweep_point(device, *[(entries // (d * (d + 2)) | 1,)] * 3, d)
    for states in (2, 3, 5, 8, 17, 33, 65, 100, 129, 1000):
        sweep_point(device, (entries // (8 * states) | 1, 1), (states,), (states,), 16)
    for rows in (1, 7, 63, 1001, 30_001):
        sweep_point(device, (rows,), (), (), 64)
        sweep_point(device, (rows, 1), (32,), (32,), 16)


def factoring_sweep(device: str, entries: int) -> None:
    for d in (2, 3, 8, 9, 16, 17, 32, 33, 64, 65, 100, 256):
        factoring(device, f"Cholesky, {entries // d**2:,} of d = {d}", (entries // d**2,), d)
    for d in (32, 100, 256, 512, 1024, 2048):
        factoring(device, f"Cholesky, one of d = {d}", (), d)


cpu_density, gpu_density = partial(density, "cpu"), partial(density, "cuda")
STATES = (32,), (32,), 16
TABLE: harness.Rows = {
    "cpu_3": partial(cpu_density, "540,000 × 3", (540_000,), (), (), 3),
    "cpu_64": partial(cpu_density, "10⁵ × 64", (100_000,), (), (), 64),
    "cpu_states": partial(cpu_density, "10⁵ × 16 against 32 states", (100_000, 1), *STATES),
    "cpu_own": partial(cpu_density, "2·10⁵ × 8, a matrix per row", *[(200_000,)] * 3, 8),
    "cpu_training": partial(training, "cpu", "10⁵ × 16, 32 states, with backward", 100_000, False),
    "cpu_tiny": partial(tiny_calls, "cpu"),
    "gpu_3": partial(gpu_density, "5·10⁷ × 3, a mean per row", *[(50 * MILLION,)] * 2, (), 3),
    "gpu_64": partial(gpu_density, "4·10⁶ × 64", (4 * MILLION,), (), (), 64),
    "gpu_states": partial(
        gpu_density,
        "10⁶ × 16 against 32 states",
        (MILLION, 1),
        *STATES,
        headline="Normal densities, 10⁶ rows against 32 states",
    ),
    "gpu_own": partial(gpu_density, "2·10⁶ × 8, a matrix per row", *[(2 * MILLION,)] * 3, 8),
    "gpu_training": partial(training, "cuda", "10⁶ × 16, 32 states, with backward", MILLION, False),
    "gpu_mixture": partial(
        training, "cuda", "10⁶ × 16, a mixture of 32, with backward", MILLION, True
    ),
    "gpu_cholesky_small": partial(
        factoring, "cuda", "2·10⁶ Cholesky factors, d = 8", (2 * MILLION,), 8
    ),
    "gpu_cholesky_large": partial(factoring, "cuda", "One Cholesky factor, d = 1,024", (), 1024),
    "gpu_tiny": partial(tiny_calls, "cuda"),
}
STUDIES: harness.Rows = {
    "cpu_sweep": partial(sweep, "cpu", 2**22),
    "gpu_sweep": partial(sweep, "cuda", 2**27),
    "cpu_factoring_sweep": partial(factoring_sweep, "cpu", 2**22),
    "gpu_factoring_sweep": partial(factoring_sweep, "cuda", 2**25),
    "gpu_from_covariance": from_covariance,
    "gpu_sampling": sampling,
}

if __name__ == "__main__":
    harness.main("Multivariate normal", TABLE, STUDIES)
