"""A fit's progress."""

from __future__ import annotations

import sys
from collections import deque


class ConvergenceMonitor:
    """Keeps the log likelihood before each update of EM, and says when to stop."""

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self.history: deque[float] = deque()
        self.iter = 0

    def __repr__(self) -> str:
        fields = {**vars(self), "history": list(self.history)}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in fields.items())})"

    def _reset(self) -> None:
        self.history.clear()
        self.iter = 0

    def report(self, log_prob: float) -> None:
        gain = log_prob - self.history[-1] if self.history else float("nan")
        self.history.append(log_prob)
        self.iter += 1
        if self.verbose:
            print(f"{self.iter:10d} {log_prob:16.8f} {gain:+16.8f}", file=sys.stderr)

    @property
    def converged(self) -> bool:
        """Whether the last update gained less than `tol`, or was the last allowed."""
        has_stalled = len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol
        return has_stalled or self.iter == self.n_iter


class Listener:
    """Passes the library's progress to a monitor, and shows each trial of the search as it ends."""

    def __init__(self, monitor: ConvergenceMonitor, verbose: bool) -> None:
        self.monitor, self.verbose = monitor, verbose
        self.trial, self.log_likelihood = "", 0.0

    def __call__(self, stage: str, number: int, log_likelihood: float) -> bool:
        trial = "" if stage == "fit" else stage if stage == "best" else f"{stage} {number}"
        if self.verbose and self.trial not in ("", trial):
            print(f"{self.trial:>10} {self.log_likelihood:16.8f}", file=sys.stderr)
        self.trial, self.log_likelihood = trial, log_likelihood
        if trial:
            return False
        self.monitor.report(log_likelihood)
        return bool(self.monitor.converged)
