"""A layer's results with shots. Statistics come from the outcomes' frequencies, so they have
gradients, and agree with any samples of the same group."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.measurements import ExpectationMP, ProbabilityMP, SampleMP, VarianceMP
from torch import Tensor

from ..errors import InputError
from ..torch._quantum_autograd import evaluate
from ..torch._quantum_shots import Draw, frequencies, outcomes
from ._decompositions import is_constant
from ._program import Labels, recording_lock
from ._sampling import Sampling, Term, add_terms, bits_of, from_samples


def _marginal(shares: Tensor, wires: Labels, kept: Any) -> Tensor:
    """[rows, outcomes of `kept`]."""
    axes = [1 + wires.index(wire) for wire in kept]
    grid = shares.reshape(-1, *[2] * len(wires)).movedim(axes, list(range(1, len(axes) + 1)))
    return grid.reshape(len(shares), 2 ** len(axes), -1).sum(2)


def _eigenvalues(measurement: Any, like: Tensor) -> Tensor:
    observable = measurement.obs
    while isinstance(observable, qml.ops.SProd):
        observable = observable.base
    if observable is not None and not all(map(is_constant, observable.data)):
        raise InputError(f"with shots, only the coefficients of {observable.name} can be trained")
    with recording_lock, qml.QueuingManager.stop_recording():
        values = measurement.eigvals()
    return torch.as_tensor(qml.math.real(values)).to(like)


def _statistic(measurement: Any, shares: Tensor, wires: Labels) -> Tensor:
    if type(measurement) is ProbabilityMP:
        return _marginal(shares, wires, measurement.wires or wires)
    shares, values = _marginal(shares, wires, measurement.wires), _eigenvalues(measurement, shares)
    mean = (shares * values).sum(1)
    if type(measurement) is ExpectationMP:
        return mean
    return (shares * (values - mean[:, None]) ** 2).sum(1)


def _samples(term: Term, drawn: Tensor, wires: Labels, like: Tensor, has_rows: bool) -> Any:
    measurement = term.measurement
    if type(measurement) is not SampleMP or measurement.mv is not None:
        if (drawn < 0).any():
            raise InputError(f"{measurement} cannot be taken on a row that is not a valid state")
        found = from_samples(
            term, bits_of(drawn.cpu().numpy(), wires)[... if has_rows else 0], wires
        )
        return torch.as_tensor(found).to(like) if isinstance(found, np.ndarray) else found
    places = [len(wires) - 1 - wires.index(wire) for wire in measurement.wires or wires]
    bits = [drawn >> place & 1 for place in places]
    if measurement.obs is None:
        found = torch.stack(bits, 2).to(like)
    else:
        index = functools.reduce(lambda high, low: 2 * high + low, bits)
        found = _eigenvalues(measurement, like).detach()[index]
    found[drawn < 0] = torch.nan
    return found if has_rows else found[0]


def estimate(
    sampling: Sampling, inputs: Tensor, weights: Tensor, draw: Draw, has_rows: bool
) -> list[Any]:
    """Each measurement's result, for one entry of a shot vector."""
    if inputs.is_cuda and torch.cuda.is_current_stream_capturing():
        raise InputError("a CUDA graph would repeat one draw of the shots on every replay")
    streams = [next(draw.streams) for _ in sampling.programs]

    @functools.cache
    def shares(group: int) -> Tensor:
        return frequencies(sampling.programs[group].plan, inputs, weights, draw, streams[group])

    @functools.cache
    def drawn(group: int) -> Tensor:
        plan = sampling.programs[group].plan
        exact = evaluate(plan, inputs.detach(), weights.detach(), draw.validate)
        return outcomes(exact, draw.shots, draw.seed, streams[group])

    def value(term: Term) -> Any:
        wires = sampling.wires[term.group]
        if type(term.measurement) not in (ExpectationMP, VarianceMP, ProbabilityMP):
            return _samples(term, drawn(term.group), wires, inputs, has_rows)
        found = _statistic(term.measurement, shares(term.group), wires)
        return found if has_rows else found[0]

    return [add_terms(terms, [value(term) for term in terms]) for terms in sampling.terms]
