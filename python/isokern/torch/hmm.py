"""The recursions of a hidden Markov model, on tensors of any one device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .. import _native
from ..errors import InputError
from ..hmm._recursions import NAMES, as_lengths, check_table
from ._operators import define, needs_graph

_INPUTS = "Tensor log_emissions, Tensor log_start, Tensor log_transition, Tensor? lengths"


def _new_totals(emissions: Tensor, _: Tensor, __: Tensor, lengths: Tensor | None, *___: Any) -> Any:
    return emissions.new_empty(1 if lengths is None else lengths.shape[0])


def _new_posteriors(emissions: Tensor, *_: Any) -> Tensor:
    return emissions.new_empty(emissions.shape)


def _new_path(*arguments: Any) -> tuple[Tensor, Tensor]:
    emissions = arguments[0]
    return _new_totals(*arguments), emissions.new_empty(emissions.shape[0], dtype=torch.int64)


def _new_gradients(*arguments: Any) -> list[Tensor]:
    return [one.new_empty(one.shape) for one in arguments[: 3 if arguments[-1] else 2]]


def _launch(function: Callable[..., Any], arguments: tuple[Any, ...], *outputs: Any) -> None:
    """The last argument is whether the lengths are still to be checked, which waits for a GPU."""
    *inputs, checks = arguments
    if function(*inputs, *outputs, checks) is not None and checks:
        as_lengths(inputs[3].cpu().numpy(), len(inputs[0]))


@define(f"hmm_log_prob({_INPUTS}, bool checks) -> Tensor", _new_totals)
def _log_prob(*arguments: Any) -> Any:
    _launch(_native.hmm_log_prob, arguments, out := _new_totals(*arguments))
    return out


@define(f"hmm_posteriors({_INPUTS}, bool checks) -> Tensor", _new_posteriors)
def _posteriors(*arguments: Any) -> Tensor:
    out = _new_posteriors(*arguments)
    _launch(_native.hmm_forward_backward, arguments, _new_totals(*arguments), out, None)
    return out


@define(f"hmm_viterbi({_INPUTS}, bool checks) -> (Tensor, Tensor)", _new_path)
def _viterbi(*arguments: Any) -> tuple[Tensor, Tensor]:
    _launch(_native.hmm_viterbi, arguments, *(outputs := _new_path(*arguments)))
    return outputs


@define(f"hmm_log_prob_backward({_INPUTS}, Tensor grad, bool counts) -> Tensor[]", _new_gradients)
def _backward(*arguments: Any) -> list[Tensor]:
    gradients = _new_gradients(*arguments)
    _native.hmm_log_prob_backward(*arguments[:-1], *[*gradients, None][:3])
    return gradients


class _Gradients(torch.autograd.Function):
    """Stands in the graph of a gradient, so that a second derivative is an error, never zeros."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        return tuple(_backward(*arguments))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise NotImplementedError("hmm_log_prob has no second derivatives")


class _LogProb(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, emissions: Tensor, start: Tensor, matrix: Tensor, lengths: Any, checks: bool
    ) -> Any:
        ctx.save_for_backward(emissions, start, matrix, lengths)
        return _log_prob(emissions, start, matrix, lengths, checks)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        run: Callable[..., Any] = _Gradients.apply if torch.is_grad_enabled() else _backward
        gradients = run(*ctx.saved_tensors, grad, ctx.needs_input_grad[2])
        return (*gradients, None, None, None)[:5]


def _arguments(logs: tuple[Tensor, ...], lengths: Any) -> list[Any]:
    for name, tensor in zip(NAMES, logs, strict=True):
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            raise InputError(f"{name} must be a tensor of floating-point numbers")
    emissions = logs[0]
    check_table(emissions.shape)
    dtype = torch.float64 if any(one.dtype == torch.float64 for one in logs) else torch.float32
    checks = lengths is not None and (is_compiling() or getattr(lengths, "is_cuda", False))
    if checks:
        lengths = torch.as_tensor(lengths)
    elif lengths is not None:
        lengths = torch.tensor(as_lengths(lengths, len(emissions)), device="cpu")
    if lengths is not None and lengths.is_cpu:
        lengths = lengths.to(emissions.device)
    return [*(one.to(dtype) for one in logs), lengths, checks]


def hmm_log_prob(
    log_emissions: Tensor, log_start: Tensor, log_transition: Tensor, lengths: Any = None
) -> Tensor:
    """Each sequence's log likelihood, differentiable once in the three tensors.

    The shapes are [T, K], [K] and [K, K], from row to column; `lengths` packs sequences along T.
    Any log may be -inf. An impossible sequence gives -inf, and adds nothing to the gradients. NaN
    or +inf gives NaN. The result is float64 if any input is, else float32.
    """
    arguments = _arguments((log_emissions, log_start, log_transition), lengths)
    run: Callable[..., Tensor] = _LogProb.apply if needs_graph(*arguments[:3]) else _log_prob
    return run(*arguments)


@torch.no_grad()
def hmm_posteriors(
    log_emissions: Tensor, log_start: Tensor, log_transition: Tensor, lengths: Any = None
) -> Tensor:
    """Each step's probabilities of the states given its whole sequence, as [T, K]. No gradient."""
    out: Tensor = _posteriors(*_arguments((log_emissions, log_start, log_transition), lengths))
    return out


@torch.no_grad()
def hmm_viterbi(
    log_emissions: Tensor, log_start: Tensor, log_transition: Tensor, lengths: Any = None
) -> tuple[Tensor, Tensor]:
    """The log probability of each sequence's most likely path, and the paths as int64 [T].

    Ties go to the lower state. Neither has a gradient.
    """
    out, path = _viterbi(*_arguments((log_emissions, log_start, log_transition), lengths))
    return out, path
