"""A multivariate normal, and a mixture of them, for batches of any size."""

# torch.distributions is only partly annotated.
# mypy: allow-untyped-calls, allow-untyped-decorators

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributions

from .. import _mvn
from .._tensors import can_wait_for
from .._torch_private import distributions_validate, is_transformed, unbroadcast_factor
from ..errors import DeviceError, InputError
from . import _mvn_autograd as autograd
from . import _mvn_composite as composite
from . import _mvn_operators as operators

__all__ = ["MultivariateNormal", "mixture_log_prob"]


def _compact(tensor: Tensor, item_dims: int) -> Tensor:
    """The tensor without its repeats, unless each of them is owed its own gradient."""
    if (tensor.requires_grad and torch.is_grad_enabled()) or is_transformed():
        return tensor
    compact: Tensor = _mvn.distinct(tensor, tensor.stride(), item_dims)
    return compact


def _converted(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    return _compact(tensor, 0).to(dtype).expand(tensor.shape)


def _can_validate(tensor: Tensor) -> bool:
    return not (torch.compiler.is_compiling() or is_transformed() or tensor.is_meta)


def _check_loc(loc: Tensor) -> None:
    loc = _mvn.distinct(loc.detach(), loc.stride(), 1)
    # The sum is one pass that stores nothing, but infinities of both signs also make it NaN.
    if loc.sum().isnan() and loc.isnan().any():
        first = int(loc.isnan().any(-1).flatten().nonzero()[0])
        raise InputError(f"loc has NaN{_mvn.at_index(first, loc.shape[:-1])}")


def _check_scale_tril(scale_tril: Tensor) -> None:
    scale_tril = _mvn.distinct(scale_tril.detach(), scale_tril.stride(), 2)
    if autograd.fits_kernels(scale_tril):
        operators.check_scale_tril(scale_tril)
        return
    is_bad = ~distributions.constraints.lower_cholesky.check(scale_tril).flatten()
    if is_bad.any():
        raise _mvn.bad_matrix("scale_tril", int(is_bad.nonzero()[0]), scale_tril.shape)


def _common_dtype(names: Sequence[str], *tensors: Tensor) -> torch.dtype:
    """The dtype to compute in, after checking that these are real tensors on one device."""
    dtype, device = torch.float32, None
    for i, tensor in enumerate(tensors):
        if not isinstance(tensor, Tensor):
            raise InputError(f"{names[i]} must be a Tensor, not {type(tensor).__name__}")
        if (own := tensor.dtype).is_complex:
            raise InputError(f"{names[i]} is {own}, but must be real")
        if device is None:
            device = tensor.device
        elif tensor.device != device:
            raise DeviceError(
                f"{names[i]} is on {tensor.device} but {names[0]} is on {device}: "
                "move them to one device"
            )
        dtype = own if own is torch.float64 else dtype
    return dtype


def _in_one_dtype(names: Sequence[str], *tensors: Tensor) -> list[Tensor]:
    dtype = _common_dtype(names, *tensors)
    return [one if one.dtype is dtype else _converted(one, dtype) for one in tensors]


class MultivariateNormal(distributions.MultivariateNormal):
    """`torch.distributions.MultivariateNormal`, in one pass over a batch of any size.

    Each distinct matrix is checked and factored once, however it is broadcast. Results are float64
    if any input is, and otherwise float32, under autocast too. Validation raises InputError, a
    ValueError. Without it, and under `torch.compile`, `torch.func` or graph capture, a bad matrix
    or a NaN makes only its own rows NaN.
    """

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = _mvn.given_matrix(covariance_matrix, precision_matrix, scale_tril)
        dtype = _common_dtype(("loc", name), loc, matrix)
        batch_shape = _mvn.check_shapes(("loc", loc.shape, 1), (name, matrix.shape, 2))
        self.loc = loc.expand(*batch_shape, -1)
        setattr(self, name, matrix.expand(*batch_shape, -1, -1))
        if validate_args is None:
            validate_args = self._validate_args
        # Past torch's class, which would check and factor every broadcast copy of the matrix.
        distributions.Distribution.__init__(
            self, torch.Size(batch_shape), loc.shape[-1:], validate_args=False
        )
        self._validate_args = validate_args

        validate = validate_args and _can_validate(loc) and can_wait_for(loc)
        factor = _converted(_compact(matrix, 2), dtype)
        if name != "scale_tril":
            factor = autograd.cholesky(factor, name == "precision_matrix", validate)
        elif validate:
            _check_scale_tril(factor)
        if validate:
            _check_loc(loc)
        self._unbroadcasted_scale_tril = factor

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        new = self._get_checked_instance(MultivariateNormal, _instance)
        return super().expand(batch_shape, new)

    def log_prob(self, value: Tensor) -> Tensor:
        names = "loc", "scale_tril", "value"
        loc, factor, value = _in_one_dtype(names, self.loc, self._unbroadcasted_scale_tril, value)
        validate = self._validate_args and _can_validate(value)
        return autograd.density(False, validate, value, loc, factor)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        factor = self._unbroadcasted_scale_tril
        shape = (*sample_shape, *self.batch_shape, *self.event_shape)
        noise = torch.randn(shape, dtype=factor.dtype, device=factor.device)
        return (self.loc + composite.multiply(factor, noise)).contiguous()


@distributions.register_kl(MultivariateNormal, MultivariateNormal)
@distributions.register_kl(MultivariateNormal, distributions.MultivariateNormal)
@distributions.register_kl(distributions.MultivariateNormal, MultivariateNormal)
def _kl_divergence(
    p: distributions.MultivariateNormal, q: distributions.MultivariateNormal
) -> Tensor:
    """As torch's, less its triangular solve against the whole batch."""
    _mvn.check_shapes(("p.loc", p.loc.shape, 1), ("q.loc", q.loc.shape, 1))
    p_factor, q_factor = _in_one_dtype("pq", unbroadcast_factor(p), unbroadcast_factor(q))
    dtype, inverse = q_factor.dtype, composite.invert(q_factor)
    trace = composite.multiply(inverse.unsqueeze(-3), p_factor.mT).square().sum((-2, -1))
    squares = composite.multiply(inverse, q.loc.to(dtype) - p.loc.to(dtype)).square().sum(-1)
    log_ratio = composite.half_log_det(q_factor) - composite.half_log_det(p_factor)
    return log_ratio + 0.5 * (trace + squares - p.event_shape[0])


def mixture_log_prob(
    value: Tensor,
    logits: Tensor,
    loc: Tensor,
    scale_tril: Tensor,
    validate_args: bool | None = None,
) -> Tensor:
    """The log density of `value[..., d]` under a mixture of K normals, as `[...]`.

    The components have weights `softmax(logits[K])`, means `loc[K, d]` and Cholesky factors
    `scale_tril[K, d, d]`, whose upper triangles are ignored. Neither this nor its gradient stores
    the rows x K table. NaN in a row of `value` makes that row NaN. Bad parameters raise InputError
    if `validate_args`, which defaults to the setting of `torch.distributions`.
    """
    if validate_args is None:
        validate_args = distributions_validate()
    names = "value", "logits", "loc", "scale_tril"
    value, logits, loc, scale_tril = _in_one_dtype(names, value, logits, loc, scale_tril)
    if value.ndim < 1:
        raise InputError("value has shape [], but must be [..., d]")
    if logits.ndim != 1 or (count := logits.shape[0]) == 0:
        raise InputError(f"logits has shape {list(logits.shape)}, but must be [K], with K >= 1")
    d = value.shape[-1]
    factors = (count, d, d)
    for name, tensor, wanted in (("loc", loc, (count, d)), ("scale_tril", scale_tril, factors)):
        if tensor.shape != wanted:
            shape = list(tensor.shape)
            raise InputError(f"{name} has shape {shape}, but logits and value call for {[*wanted]}")
    validate = validate_args and _can_validate(value)
    return autograd.density(True, validate, value, logits, loc, scale_tril)
