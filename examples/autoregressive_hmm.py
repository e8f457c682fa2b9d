"""Fit an autoregressive hidden Markov model to half a million steps, and plot its regimes.

In state k, x[t] ~ N(coefs_[k, 0] x[t-1] + means_[k], covars_[k]).

    python examples/autoregressive_hmm.py [--steps 540000] [--device cuda] [--plot regimes.svg]
"""

from __future__ import annotations

import argparse
import itertools
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from isokern.hmm import GaussianHMM

STATES, D = 3, 3
COLOURS = "#56b4e9", "#e69f00", "#009e73"


def true_model() -> GaussianHMM:
    """Each state turns about its own axis, with its own noise, and lasts some 50 steps."""
    model = GaussianHMM(STATES, "full", lags=1)
    model.startprob_ = np.full(STATES, 1 / STATES)
    model.transmat_ = 0.97 * np.eye(STATES) + 0.01
    model.means_ = np.zeros((STATES, D))
    cos, sin = np.cos(0.5), np.sin(0.5)
    turn = 0.95 * np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    model.coefs_ = np.array([[np.roll(turn, state, (0, 1))] for state in range(STATES)])
    roots = 0.3 * np.eye(D) + 0.05 * np.random.default_rng(0).normal(size=(STATES, D, D))
    model.covars_ = roots @ roots.swapaxes(1, 2)
    return model


def draw(x: np.ndarray, found: np.ndarray, true: np.ndarray) -> str:
    """An SVG of each feature over the regimes that were found, with the true ones below."""
    left, width, lane, top = 50, 800, 70, 30
    scale, bottom = width / len(x), top + D * lane
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for states, y, height in ((found, top, D * lane), (true, bottom + 8, 14)):
        edges = [0, *np.flatnonzero(np.diff(states)) + 1, len(states)]
        parts += [
            f'<rect x="{left + first * scale:.1f}" y="{y}" width="{(end - first) * scale:.1f}" '
            f'height="{height}" fill="{COLOURS[states[first]]}" opacity="0.45"/>'
            for first, end in itertools.pairwise(edges)
        ]
    labels = [(left, 20, f"Regimes found in the first {len(x)} steps"), (12, bottom + 20, "true")]
    for feature, values in enumerate(x.T / np.abs(x).max()):
        middle = top + (feature + 0.5) * lane
        points = (
            f"{left + t * scale:.1f},{middle - v * lane / 2:.1f}" for t, v in enumerate(values)
        )
        parts.append(f'<polyline points="{" ".join(points)}" fill="none" stroke="#222"/>')
        labels.append((12, middle + 4, f"x[{feature}]"))
    parts += [f'<text x="{at}" y="{y}">{text}</text>' for at, y, text in labels]
    size = (
        f'viewBox="0 0 {left + width + 10} {bottom + 32}" font-family="sans-serif" font-size="13"'
    )
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


class Report(NamedTuple):
    seconds: float
    log_likelihood: float  # for each step, as is the next
    true_log_likelihood: float
    dynamics_error: float  # the worst entry of coefs_
    states_found: float  # the share of the steps


def run(steps: int, device: str, plot: Path) -> Report:
    truth = true_model()
    x, states = truth.sample(steps, random_state=0)

    start = time.perf_counter()
    model = GaussianHMM(STATES, "full", lags=1, devices=device, random_state=0).fit(x)
    seconds = time.perf_counter() - start

    # A fit numbers its states in any order, so each gets the number of the nearest true one.
    errors = np.abs(model.coefs_[:, None] - truth.coefs_).max((2, 3, 4))
    found = errors.argmin(1)[model.predict(x)]
    plot.write_text(draw(x[:600], found[:600], states[:600]))
    scores = model.score(x) / steps, truth.score(x) / steps
    return Report(seconds, *scores, errors.min(0).max(), np.mean(found == states))


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit an autoregressive HMM.")
    parser.add_argument("--steps", type=int, default=540_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plot", type=Path, default="regimes.svg")
    options = parser.parse_args()
    report = run(options.steps, options.device, options.plot)
    print(f"fitted {options.steps:,} steps on {options.device} in {report.seconds:.2f} s")
    print(f"log likelihood per step:   {report.log_likelihood:.4f}")
    print(f"under the true model:      {report.true_log_likelihood:.4f}")
    print(f"largest error in coefs_:   {report.dynamics_error:.4f}")
    print(f"steps in their true state: {report.states_found:.1%}")
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
