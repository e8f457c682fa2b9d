"""The C functions of mvn.h as torch operators, without gradients. See `_mvn_autograd`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import _mvn, _native
from ..errors import InputError
from ._operators import define, spread


def check_scale_tril(scale_tril: Tensor) -> None:
    bad_index = _native.mvn_check_scale_tril(scale_tril)
    if bad_index is not None:
        raise _mvn.bad_matrix("scale_tril", bad_index, scale_tril.shape)


def _new_matrix(matrix: Tensor, *_: Any) -> Tensor:
    return matrix.new_empty(matrix.shape)


@define("mvn_cholesky(Tensor matrix, bool is_precision, bool validate) -> Tensor", _new_matrix)
def cholesky(matrix: Tensor, is_precision: bool, validate: bool) -> Tensor:
    name = "precision_matrix" if is_precision else "covariance_matrix"
    factor = _new_matrix(matrix)
    as_torch_reads = _native.MVN_PRECISION_UPPER if is_precision else _native.MVN_COVARIANCE_LOWER
    form = _mvn.FORMS[name] if validate else as_torch_reads
    bad_index = _native.mvn_cholesky(form, matrix, factor, validate)
    if bad_index is not None:
        raise _mvn.bad_matrix(name, bad_index, matrix.shape)
    return factor


@define(
    "mvn_cholesky_backward(Tensor scale_tril, Tensor grad, bool is_precision) -> Tensor",
    _new_matrix,
)
def cholesky_backward(scale_tril: Tensor, grad: Tensor, is_precision: bool) -> Tensor:
    result = _new_matrix(scale_tril)
    form = _native.MVN_PRECISION if is_precision else _native.MVN_COVARIANCE
    _native.mvn_cholesky_backward(form, scale_tril, grad, result)
    return result


def _new_density(value: Tensor, loc: Tensor, scale_tril: Tensor, *_: Any) -> Tensor:
    # Slices of a tuple are several times faster than those of a torch.Size.
    batches = tuple(value.shape)[:-1], tuple(loc.shape)[:-1], tuple(scale_tril.shape)[:-2]
    return value.new_empty(size=_mvn.broadcast_shape(*batches))


@define(
    "mvn_log_prob(Tensor value, Tensor loc, Tensor scale_tril, bool validate) -> Tensor",
    _new_density,
)
def log_prob(value: Tensor, loc: Tensor, scale_tril: Tensor, validate: bool) -> Tensor:
    out = _new_density(value, loc, scale_tril)
    bad_index = _native.mvn_log_prob(value, loc, scale_tril, out, validate)
    if bad_index is not None:
        check_scale_tril(scale_tril.tril())
        cause = "value" if value.isnan().any() else "value - loc"
        raise InputError(f"{cause} has NaN in the row{_mvn.at_index(bad_index, out.shape)}")
    return out


def _new_mixture_density(value: Tensor, *_: Any) -> Tensor:
    return value.new_empty(size=tuple(value.shape)[:-1])


@define(
    "mvn_mixture_log_prob(Tensor value, Tensor logits, Tensor loc, Tensor scale_tril, "
    "bool validate) -> Tensor",
    _new_mixture_density,
)
def mixture_log_prob(
    value: Tensor, logits: Tensor, loc: Tensor, scale_tril: Tensor, validate: bool
) -> Tensor:
    out = _new_mixture_density(value)
    if _native.mvn_mixture_log_prob(value, logits, loc, scale_tril, out, validate) is not None:
        # Bad parameters are errors. NaN in a row of `value` only makes that row NaN.
        check_scale_tril(scale_tril.tril())
        if not logits.max().isfinite():
            raise InputError("logits must have a finite entry, and no NaN or +infinity")
        if loc.isnan().any():
            raise InputError(f"loc has NaN at index {int(loc.isnan().nonzero()[0, 0])}")
    return out


def _new_gradients(inputs: list[Tensor], _: Tensor, wanted: list[bool]) -> list[Tensor]:
    return [one.new_empty(one.shape) for one, wants in zip(inputs, wanted, strict=True) if wants]


def _define_backward(name: str) -> Any:
    """An operator that returns only the gradients that are wanted."""
    function: Callable[..., None] = getattr(_native, name)

    @define(f"{name}(Tensor[] inputs, Tensor grad, bool[] wanted) -> Tensor[]", _new_gradients)
    def backward(inputs: list[Tensor], grad: Tensor, wanted: list[bool]) -> list[Tensor]:
        gradients = _new_gradients(inputs, grad, wanted)
        function(*inputs, grad, *spread(gradients, wanted))
        return gradients

    return backward


log_prob_backward = _define_backward("mvn_log_prob_backward")
mixture_backward = _define_backward("mvn_mixture_log_prob_backward")
