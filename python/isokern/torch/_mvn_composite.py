"""The multivariate normal in torch's own operations, which any transform can see through.

These serve what the kernels cannot: second derivatives, forward mode and `torch.func`. Like the
kernels, they never copy a matrix along the axes where it is broadcast.
"""

from __future__ import annotations

import contextlib
import math

import torch
from torch import Tensor

from .._mvn import check_shapes


def _full_precision(tensor: Tensor) -> contextlib.AbstractContextManager[object]:
    kind = tensor.device.type
    if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return contextlib.nullcontext()


def multiply(matrix: Tensor, vectors: Tensor) -> Tensor:
    """matrix[..., d, d] times vectors[..., d]. `matmul` would expand the matrices."""
    with _full_precision(matrix):
        return torch.einsum("...ij,...j->...i", matrix, vectors)


def invert(tril: Tensor) -> Tensor:
    identity = torch.eye(tril.shape[-1], dtype=tril.dtype, device=tril.device)
    inverse: Tensor = torch.linalg.solve_triangular(tril, identity, upper=False)
    return inverse


def half_log_det(scale_tril: Tensor) -> Tensor:
    return scale_tril.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def cholesky(matrix: Tensor, is_precision: bool, validate: bool = False) -> Tensor:
    skew = 0.5 * (matrix - matrix.mT)
    # Unvalidated, the value reads one triangle. Derivatives are along symmetric changes either way.
    matrix = matrix - (skew if validate else (skew - skew.detach()).nan_to_num())
    if is_precision:
        matrix = matrix.flip(-2, -1)
    factor, failure = torch.linalg.cholesky_ex(matrix, check_errors=validate)
    checked = torch.where(failure[..., None, None] == 0, factor, math.nan)
    return invert(checked.flip(-2, -1).mT) if is_precision else checked


def log_prob(value: Tensor, loc: Tensor, scale_tril: Tensor) -> Tensor:
    check_shapes(
        ("value", value.shape, 1), ("loc", loc.shape, 1), ("scale_tril", scale_tril.shape, 2)
    )
    difference, inverse = value - loc, invert(scale_tril)
    # Infinite differences are left out of the product, where 0 * infinity would give NaN.
    is_far = difference.isinf()
    squares = multiply(inverse, difference.masked_fill(is_far, 0)).square().sum(-1)
    squares = torch.where(is_far.any(-1), squares + math.inf, squares)
    return -0.5 * (squares + value.shape[-1] * math.log(2 * math.pi)) - half_log_det(scale_tril)


def mixture_log_prob(value: Tensor, logits: Tensor, loc: Tensor, scale_tril: Tensor) -> Tensor:
    return (log_prob(value.unsqueeze(-2), loc, scale_tril) + logits.log_softmax(-1)).logsumexp(-1)
