"""Train an autoregressive hidden Markov model on one sequence of half a million steps.

In state k, x[t] ~ N(A[k] x[t-1] + b[k], L[k] L[k]^T). Each pass scores every step against every
state in one `log_prob` call, with no minibatches.

    python examples/autoregressive_hmm.py [--steps 500000] [--device cuda]
"""

from __future__ import annotations

import argparse
import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from isokern.torch import MultivariateNormal  # was: from torch.distributions import ...

STATES, D = 3, 3


class AutoregressiveHMM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.transition_logits = nn.Parameter(3 * torch.eye(STATES))
        self.dynamics = nn.Parameter(0.3 * torch.randn(STATES, D, D))
        self.offset = nn.Parameter(torch.zeros(STATES, D))
        self.raw_scale = nn.Parameter(torch.zeros(STATES, D, D))

    def scale_tril(self) -> Tensor:
        return self.raw_scale.tril(-1) + self.raw_scale.diagonal(dim1=1, dim2=2).exp().diag_embed()

    def emissions(self, x: Tensor) -> Tensor:
        """log p(x[t] | x[t-1], state), as [steps - 1, STATES]."""
        means = nn.functional.linear(x[:-1], self.dynamics.flatten(0, 1), self.offset.flatten())
        normal = MultivariateNormal(means.view(-1, STATES, D), scale_tril=self.scale_tril())
        return normal.log_prob(x[1:, None])

    def log_likelihood(self, x: Tensor) -> Tensor:
        """Per step, by the forward algorithm. Its product of matrices is taken as a tree, so it
        has log2(steps) stages, and each matrix is rescaled so that nothing underflows."""
        emissions = self.emissions(x)
        shift = emissions.detach().amax(1, keepdim=True)
        factors = self.transition_logits.softmax(1) * (emissions - shift).exp()[:, None]
        total = shift.sum()
        while len(factors) > 1:
            paired = len(factors) // 2 * 2
            left, right = factors[:paired].unflatten(0, (-1, 2)).unbind(1)
            factors = torch.cat([left @ right, factors[paired:]])
            scale = factors.detach().sum((1, 2), keepdim=True)
            factors, total = factors / scale, total + scale.log().sum()
        return (total + factors[0].mean(0).sum().log()) / len(emissions)


@torch.no_grad()
def true_model() -> AutoregressiveHMM:
    """Each state turns about its own axis, with its own noise, and lasts some 50 steps."""
    model = AutoregressiveHMM()
    model.transition_logits.copy_(4.6 * torch.eye(STATES))
    for state in range(STATES):
        turn = torch.zeros(D, D)
        turn[state, (state + 1) % D] = 0.8
        model.dynamics[state] = 0.9 * torch.linalg.matrix_exp(turn - turn.T)
    model.raw_scale.copy_(0.2 * torch.randn(STATES, D, D) - torch.eye(D))
    return model


@torch.no_grad()
def simulate(model: AutoregressiveHMM, steps: int) -> Tensor:
    thresholds = model.transition_logits.softmax(1).cumsum(1)[:, :-1].numpy()
    dynamics = model.dynamics.numpy()
    shocks = MultivariateNormal(model.offset, scale_tril=model.scale_tril()).sample([steps]).numpy()
    x, state = np.zeros((steps, D), np.float32), 0
    for t, chance in enumerate(torch.rand(steps - 1).tolist(), 1):
        state = thresholds[state].searchsorted(chance)
        x[t] = dynamics[state] @ x[t - 1] + shocks[t, state]
    return torch.from_numpy(x)


class Report(NamedTuple):
    log_likelihood: float
    true_log_likelihood: float
    dynamics_error: float  # the worst entry, with each true state matched to its nearest


def train(steps: int, device: str, iterations: int = 120) -> Report:
    torch.manual_seed(0)
    truth = true_model()
    x = simulate(truth, steps).to(device)
    truth, model = truth.to(device), AutoregressiveHMM().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1, betas=(0.8, 0.9))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, iterations)
    for _ in range(iterations):
        optimizer.zero_grad()
        torch.autograd.backward(-model.log_likelihood(x))
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        fitted, true = (float(one.log_likelihood(x)) for one in (model, truth))
        errors = (truth.dynamics[:, None] - model.dynamics).abs().amax((2, 3))
    return Report(fitted, true, float(errors.amin(1).max()))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train an autoregressive HMM.")
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    start = time.perf_counter()
    report = train(options.steps, options.device)
    print(f"{options.steps:,} steps on {options.device} in {time.perf_counter() - start:.1f} s")
    print(f"log likelihood per step: {report.log_likelihood:.4f}")
    print(f"under the true model:    {report.true_log_likelihood:.4f}")
    print(f"largest error in A:      {report.dynamics_error:.4f}")


if __name__ == "__main__":
    main()
