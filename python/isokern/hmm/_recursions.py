"""Forward-backward and Viterbi on NumPy arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._tensors import real_array
from ..errors import InputError

NAMES = "log_emissions", "log_start", "log_transition"


class ForwardBackward(NamedTuple):
    log_likelihood: np.ndarray  # [sequences]
    posteriors: np.ndarray  # [T, K]
    transitions: np.ndarray  # [K, K]: the expected counts, summed over the sequences


def as_lengths(lengths: Any, steps: int) -> np.ndarray:
    """Contiguous int64 lengths that sum to `steps`. None is one sequence."""
    try:
        given = np.atleast_1d(steps if lengths is None else lengths)
    except (TypeError, ValueError) as error:
        raise InputError(f"lengths must be a list of whole numbers: {error}") from None
    if given.ndim != 1 or given.dtype.kind not in "iuf" or (given != np.floor(given)).any():
        raise InputError(f"lengths must be a list of whole numbers, not {lengths!r:.60}")
    if (given < 0).any():
        raise InputError(f"lengths[{np.argmax(given < 0)}] is negative")
    if (total := given.sum(dtype=np.float64)) != steps:
        raise InputError(f"lengths sum to {total:.0f}, but there are {steps} steps")
    return np.ascontiguousarray(given, np.int64)


def check_table(shape: Any) -> None:
    if len(shape) != 2:
        raise InputError(f"log_emissions has shape {list(shape)}, but must be [steps, states]")


def _inputs(logs: tuple[Any, ...], lengths: Any) -> list[np.ndarray]:
    arrays = [real_array(name, value) for name, value in zip(NAMES, logs, strict=True)]
    check_table(arrays[0].shape)
    for name, array in zip(NAMES[1:], arrays[1:], strict=True):
        if not (array < np.inf).all():
            raise InputError(f"{name} has NaN or +infinity")
    dtype = np.result_type(*arrays)
    return [*(one.astype(dtype, copy=False) for one in arrays), as_lengths(lengths, len(arrays[0]))]


def forward_backward(
    log_emissions: Any, log_start: Any, log_transition: Any, lengths: Any = None
) -> ForwardBackward:
    """Each sequence's log likelihood, each step's posteriors, and the expected transitions.

    The shapes are [T, K], [K] and [K, K], from row to column; `lengths` packs sequences along T.
    Any log may be -inf. An impossible sequence has a log likelihood of -inf, and posteriors of 0.
    NaN or +inf among a sequence's emissions makes its results and the transitions NaN. The results
    are float32 if all the inputs are, else float64.
    """
    inputs = _inputs((log_emissions, log_start, log_transition), lengths)
    shapes = inputs[3].shape, inputs[0].shape, inputs[2].shape
    result = ForwardBackward(*(np.empty(shape, inputs[0].dtype) for shape in shapes))
    _native.hmm_forward_backward(*inputs, *result, False)
    return result


def log_prob(
    log_emissions: Any, log_start: Any, log_transition: Any, lengths: Any = None
) -> np.ndarray:
    """The log likelihoods of `forward_backward` alone, with no memory for each step."""
    inputs = _inputs((log_emissions, log_start, log_transition), lengths)
    out = np.empty(inputs[3].shape, inputs[0].dtype)
    _native.hmm_log_prob(*inputs, out, False)
    return out


def viterbi(
    log_emissions: Any, log_start: Any, log_transition: Any, lengths: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The log probability of each sequence's most likely path, and the paths as int64 [T].

    The arguments are those of `forward_backward`. Ties go to the lower state, so an impossible
    sequence has -inf and a path of zeros. One with NaN has NaN and a path of -1.
    """
    inputs = _inputs((log_emissions, log_start, log_transition), lengths)
    out, path = np.empty(inputs[3].shape, inputs[0].dtype), np.empty(len(inputs[0]), np.int64)
    _native.hmm_viterbi(*inputs, out, path, False)
    return out, path
