"""The log marginal likelihood. Pickles of its result name this module."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _native
from ..errors import ConvergenceWarning
from . import _api
from ._ranks import SharedCall


@dataclass(frozen=True)
class LogMarginalLikelihood:
    """`grad` holds derivatives by the logarithms of "lengthscale", "outputscale" and "noise"."""

    value: float
    stderr: float
    converged: bool
    residual: float
    iterations: int
    solver: str
    grad: dict[str, Any]


def log_marginal_likelihood(
    x: Any,
    y: Any,
    kernel: str = "matern52",
    lengthscale: Any = 1.0,
    outputscale: Any = 1.0,
    noise: Any = 0.1,
    mean: Any = 0.0,
    solver: str = "auto",
    tol: float | None = None,
    seed: int = 0,
    devices: Any = None,
    process_group: Any = None,
    neighbors: int = 30,
) -> LogMarginalLikelihood:
    """The log marginal likelihood of y at x, with its gradient, in the data's own units.

    grad["lengthscale"] is a float for one shared length scale, and else an array. A solve that
    falls short gives a ConvergenceWarning and `converged=False`.
    """
    with SharedCall(process_group) as call:
        x, y = _api.as_points("X", x), _api.as_column("y", y)
        scales = _api.on_host("lengthscale", lengthscale)
        options = _api.device_options(call.devices(devices, x), x)
        options |= _api.kernel_options(kernel, scales, outputscale, noise)
        options |= _api.solver_options(solver, tol, seed, neighbors)
        options["mean"], gradient = _api.as_number("mean", mean), np.empty(scales.size + 2)
    found = SimpleNamespace(**call.run(_native.gp_likelihood, x, y, gradient, None, **options))
    if not found.converged:
        message = (
            f"conjugate gradients did not converge: the relative residual is {found.residual:.2g}"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return LogMarginalLikelihood(
        value=found.value,
        stderr=found.standard_error,
        converged=bool(found.converged),
        residual=found.residual,
        iterations=found.iterations,
        solver=found.solver,
        grad={
            "lengthscale": gradient[:-2].reshape(scales.shape)
            if scales.ndim
            else float(gradient[0]),
            "outputscale": float(gradient[-2]),
            "noise": float(gradient[-1]),
        },
    )
