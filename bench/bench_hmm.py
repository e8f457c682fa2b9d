"""Hidden Markov models beside their peers. Usage: bench_hmm.py [ROW_OR_STUDY_PREFIX ...]"""

from __future__ import annotations

import importlib.util
import logging
import os
import sys
import time
from functools import cache, partial
from typing import Any

import numpy as np

import harness  # isort: skip (it puts the checkout's package on the path)
from isokern.hmm import GaussianHMM

STEPS = 540_000
NAMES = "startprob_", "transmat_", "means_", "covars_"

# ---- Inputs and peers ----


def true_model(states: int, d: int, seed: int = 0, apart: float = 1.0) -> GaussianHMM:
    rng = np.random.default_rng(seed)
    model = GaussianHMM(states, "full")
    model.startprob_ = np.full(states, 1 / states)
    model.transmat_ = 0.9 * np.eye(states) + 0.1 * rng.dirichlet(np.ones(states), states)
    model.means_ = apart * rng.normal(size=(states, d))
    roots = rng.normal(size=(states, d, d)) / np.sqrt(2 * d)
    model.covars_ = roots @ roots.swapaxes(1, 2) + 0.5 * np.eye(d)
    return model


@cache
def problem(states: int, d: int) -> tuple[GaussianHMM, np.ndarray]:
    truth = true_model(states, d)
    return truth, truth.sample(STEPS, random_state=0)[0]


def copy_of(model: GaussianHMM, kind: Any = GaussianHMM, **options: Any) -> Any:
    copy = kind(model.n_components, "full", init_params="", **{"n_iter": 1, **options})
    for name in NAMES:
        setattr(copy, name, getattr(model, name).copy())
    return copy


def timed(work: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def check(result: Any, reference: Any, tolerance: float) -> None:
    error = np.linalg.norm(np.subtract(result, reference)) / np.linalg.norm(reference)
    assert error < tolerance, f"relative error {error}"


def dynamax_module(name: str) -> Any:
    """A module of its recursions, without the models, which need TensorFlow Probability."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not harness.optional("dynamax"):
        return None
    package = "dynamax.hidden_markov_model"
    sys.modules.setdefault(
        package, importlib.util.module_from_spec(importlib.util.find_spec(package))
    )
    return harness.optional(f"{package}.{name}")


# ---- CPU ----


def em_pass(states: int, d: int) -> None:
    truth, x = problem(states, d)
    ours, peers = copy_of(truth).fit(x), {}
    work = lambda: copy_of(truth).fit(x)  # noqa: E731
    seconds = harness.cpu_seconds(work)
    hmmlearn, repeats = harness.optional("hmmlearn.hmm"), 3 if states < 10 else 1
    for form in ("scaling", "log") if hmmlearn else ():
        models = [copy_of(truth, hmmlearn.GaussianHMM, implementation=form) for _ in range(repeats)]
        peers[f"hmmlearn, {form}"] = min(timed(partial(model.fit, x))[0] for model in models)
        for name in NAMES:
            check(getattr(ours, name), getattr(models[0], name), 1e-6)
    name = min(peers, key=peers.__getitem__, default="")
    harness.report(
        f"one EM pass, {STEPS:,} steps, {states} states of {d}",
        seconds,
        name,
        peers.get(name),
        memory=harness.cpu_peak(work),
    )


def cpu_em_small() -> None:
    em_pass(3, 3)


def cpu_em_large() -> None:
    em_pass(32, 16)


def cpu_viterbi() -> None:
    truth, x = problem(32, 16)
    work, peer = partial(truth.predict, x), None
    seconds = harness.cpu_seconds(work)
    if hmmlearn := harness.optional("hmmlearn.hmm"):
        runs = [timed(partial(copy_of(truth, hmmlearn.GaussianHMM).predict, x)) for _ in range(2)]
        assert (runs[0][1] == work()).all()
        peer = min(run[0] for run in runs)
    title = f"Viterbi with its emissions, {STEPS:,} steps, 32 states of 16"
    harness.report(title, seconds, "hmmlearn", peer, memory=harness.cpu_peak(work))


def cpu_default_fits() -> None:
    """How often a fit comes within 0.01 a step of the true parameters' likelihood."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    fitters = {"isokern": GaussianHMM}
    if hmmlearn := harness.optional("hmmlearn.hmm"):
        fitters["hmmlearn"] = hmmlearn.GaussianHMM
        fitters["hmmlearn, n_iter=200"] = partial(hmmlearn.GaussianHMM, n_iter=200)
    for name, fitter in fitters.items():
        reached, total = 0, 0.0
        for seed in range(20):
            truth = true_model(3 + seed % 8, 2 + seed % 3, seed, apart=2)
            x, _ = truth.sample(5000, random_state=seed)
            seconds, model = timed(
                partial(fitter(truth.n_components, "full", random_state=0).fit, x)
            )
            reached += model.score(x) > truth.score(x) - 0.01 * len(x)
            total += seconds
        print(f"{name}: {reached} of 20, in {harness.duration(total)}")


# ---- GPU ----


def gpu_logs(states: int = 32) -> list[Any]:
    import torch

    import isokern.torch as ikt

    truth, x = problem(states, 16)
    value, start, matrix, means, covariances = (
        torch.tensor(array, dtype=torch.float32, device="cuda")
        for array in (x, *(getattr(truth, name) for name in NAMES))
    )
    emissions = ikt.MultivariateNormal(means, covariances).log_prob(value[:, None])
    return [emissions, start.log(), matrix.log()]


def value_and_gradient(logs: list[Any], lengths: Any = None) -> list[Any]:
    import torch

    import isokern.torch as ikt

    total = ikt.hmm_log_prob(*(one.requires_grad_() for one in logs), lengths).sum()
    return [total, *torch.autograd.grad(total, logs)]


def dynamax_seconds(form: str, logs: list[Any]) -> float | None:
    """The sequential form launches kernels for every step, so a twentieth tells its time."""
    module = dynamax_module("parallel_inference" if form == "parallel" else "inference")
    if not module:
        return None
    import jax

    def likelihood(emissions: Any, start: Any, matrix: Any) -> Any:
        return module.hmm_filter(jax.numpy.exp(start), jax.numpy.exp(matrix), emissions)[0]

    parts = 20 if form == "sequential" else 1
    logs = [logs[0][: STEPS // parts].detach(), *logs[1:]]
    ours = value_and_gradient(logs)
    arrays = [jax.numpy.asarray(one.detach().cpu().numpy()) for one in logs]
    compiled = jax.jit(jax.value_and_grad(likelihood, (0, 1, 2))).lower(*arrays).compile()
    work = lambda: jax.block_until_ready(compiled(*arrays))  # noqa: E731
    first, (total, gradients) = timed(work)
    check(total, ours[0].item(), 1e-2)  # it sums in float32
    check(gradients[0], ours[1].cpu().numpy(), 1e-2)
    return parts * (first if first > 10 else harness.cpu_seconds(work, 3, warm_up=0))


def gpu_gradient(forms: tuple[str, ...] = ("parallel", "sequential")) -> None:
    logs = gpu_logs()
    work = partial(value_and_gradient, logs)
    ours, seconds, memory = work(), harness.gpu_seconds(work), harness.gpu_peak(work)
    for found, wanted in zip(
        ours, value_and_gradient([x.detach().cpu() for x in logs]), strict=True
    ):
        check(found.detach().cpu().numpy(), wanted.detach().numpy(), 1e-5)
    peers = {form: time for form in forms if (time := dynamax_seconds(form, logs))}
    best = min(peers, key=peers.__getitem__, default="")
    harness.report(
        f"likelihood and gradient, {STEPS:,} steps, 32 states, float32",
        seconds,
        f"dynamax, {best}",
        peers.get(best),
        note=", ".join(f"{form} {harness.duration(peers[form])}" for form in peers if form != best),
        memory=memory,
    )


def gpu_em() -> None:
    truth, x = problem(32, 16)
    fit = lambda n: copy_of(truth, devices="cuda:0", n_iter=n, tol=-np.inf).fit(x)  # noqa: E731
    check(fit(1).covars_, copy_of(truth).fit(x).covars_, 1e-10)
    one, many = (harness.cpu_seconds(partial(fit, n), 3) for n in (1, 21))
    harness.report(
        f"each further EM pass, {STEPS:,} steps, 32 states of 16",
        (many - one) / 20,
        note=f"the first, with copies, {harness.duration(one)}",
    )


def gpu_chains() -> None:
    """Chains that forget slowly or never, other sizes, and packed sequences."""
    import torch

    import isokern.torch as ikt

    for states in (3, 32, 128):
        noise, eye = torch.randn(STEPS, states, device="cuda"), torch.eye(states, device="cuda")
        chains = {
            "mixing": (noise, eye + 1, None),
            "100 steps each": (noise, eye + 1, torch.full((STEPS // 100,), 100, device="cuda")),
            "sticky, weak emissions": (noise / 10, eye + 0.01 / states, None),
            "left to right": (noise, (eye + eye.roll(1, 1)).triu(), None),
        }
        for name, (emissions, matrix, lengths) in chains.items():
            logs = [emissions, eye[0].log(), (matrix / matrix.sum(1, keepdim=True)).log()]
            seconds = harness.gpu_seconds(partial(value_and_gradient, logs, lengths), 1, 1)
            path = harness.gpu_seconds(partial(ikt.hmm_viterbi, *logs, lengths), 1, 1)
            note = f"Viterbi {harness.duration(path)}"
            harness.report(f"gradient, {states} states, {name}", seconds, note=note)


if __name__ == "__main__":
    rows = [cpu_em_small, cpu_em_large, cpu_viterbi, gpu_gradient, gpu_em]
    harness.main(
        "Hidden Markov models",
        harness.by_name(rows),
        harness.by_name([cpu_default_fits, gpu_chains]),
    )
