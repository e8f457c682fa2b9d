"""Differentiable functions that use the kernels where they can, and torch otherwise."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import _mvn, _native
from .._torch_private import is_transformed
from . import _mvn_composite as composite
from . import _mvn_operators as operators
from ._operators import composite_gradients, needs_composite, needs_graph, spread


def fits_kernels(*tensors: Tensor) -> bool:
    """Whether the kernels take these tensors, of which the last is a matrix."""
    for tensor in tensors:
        if tensor.ndim > _native.MAX_DIMS:
            return False
    matrix = tensors[-1]
    return (
        (matrix.is_cuda or matrix.is_cpu)
        and 1 <= matrix.shape[-1] <= _native.MVN_MAX_DIMENSION
        and not is_transformed()
    )


def _factor_once(matrix: Tensor, is_precision: bool, validate: bool) -> Tensor:
    compact = _mvn.distinct(matrix, matrix.stride(), 2)
    factor: Tensor = operators.cholesky(compact, is_precision, validate)
    return factor if compact is matrix else factor.expand(matrix.shape)


class _Cholesky(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, is_precision: bool, validate: bool) -> Tensor:
        factor = _factor_once(matrix, is_precision, validate)
        ctx.save_for_backward(matrix, factor)
        ctx.is_precision, ctx.validate = is_precision, validate
        return factor

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        matrix, factor = ctx.saved_tensors
        if not needs_composite([grad]):
            return operators.cholesky_backward(factor, grad, ctx.is_precision), None, None
        formula = partial(composite.cholesky, is_precision=ctx.is_precision, validate=ctx.validate)
        return *composite_gradients(formula, [matrix], [grad], [True]), None, None


class _Density(torch.autograd.Function):
    """Of a normal, from (value, loc, scale_tril), or of a mixture, with logits after the value."""

    @staticmethod
    def forward(ctx: Any, is_mixture: bool, validate: bool, *inputs: Tensor) -> Any:
        ctx.save_for_backward(*inputs)
        ctx.is_mixture = is_mixture
        return (operators.mixture_log_prob if is_mixture else operators.log_prob)(*inputs, validate)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        inputs, wanted = list(ctx.saved_tensors), list(ctx.needs_input_grad[2:])
        if needs_composite([grad]):
            formula = composite.mixture_log_prob if ctx.is_mixture else composite.log_prob
            return None, None, *spread(composite_gradients(formula, inputs, [grad], wanted), wanted)
        kernel = operators.mixture_backward if ctx.is_mixture else operators.log_prob_backward
        return None, None, *spread(kernel(inputs, grad, wanted), wanted)


def cholesky(matrix: Tensor, is_precision: bool, validate: bool) -> Tensor:
    if not fits_kernels(matrix):
        return composite.cholesky(matrix, is_precision, validate)
    run: Callable[..., Tensor] = _Cholesky.apply if needs_graph(matrix) else _factor_once
    return run(matrix, is_precision, validate)


def density(is_mixture: bool, validate: bool, *inputs: Tensor) -> Tensor:
    if not fits_kernels(*inputs):
        return (composite.mixture_log_prob if is_mixture else composite.log_prob)(*inputs)
    run: Callable[..., Tensor] = operators.mixture_log_prob if is_mixture else operators.log_prob
    apply: Callable[..., Tensor] = _Density.apply
    return apply(is_mixture, validate, *inputs) if needs_graph(*inputs) else run(*inputs, validate)
