"""Differentiable functions that use the kernels where they can, and torch otherwise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import _mvn
from .._tensors import MAX_DIMS
from . import _mvn_composite as composite
from . import _mvn_operators as operators
from ._operators import is_transformed, spread


def fits_kernels(*tensors: Tensor) -> bool:
    """Whether the kernels take these tensors, of which the last is a matrix."""
    for tensor in tensors:
        if tensor.ndim > MAX_DIMS:
            return False
    matrix = tensors[-1]
    return (
        (matrix.is_cuda or matrix.is_cpu)
        and 1 <= matrix.shape[-1] <= _mvn.MAX_DIMENSION
        and not is_transformed()
    )


def _needs_graph(*tensors: Tensor) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return False


def _backward(
    ctx: Any, grad: Tensor, count: int, kernel: Callable[..., Any], formula: Callable[..., Tensor]
) -> list[Tensor | None]:
    """The gradients of the first `count` saved tensors: from `kernel`, unless they are to be
    differentiated again or batched, which takes `formula`, the forward pass in torch's terms."""
    saved, wanted = list(ctx.saved_tensors), list(ctx.needs_input_grad[:count])
    keeps_graph = torch.is_grad_enabled()
    if torch.compiler.is_compiling() or not (
        keeps_graph or is_transformed() or torch._C._functorch.is_legacy_batchedtensor(grad)
    ):
        return spread(kernel(saved, grad, wanted), wanted)
    with torch.enable_grad():
        # Fresh views keep the derivatives partial when one input was computed from another.
        inputs = [tensor.view_as(tensor) for tensor in saved[:count]]
        out = formula(*inputs)
    chosen = [tensor for tensor, wants in zip(inputs, wanted, strict=True) if wants]
    gradients = torch.autograd.grad(out, chosen, grad, create_graph=keeps_graph)
    return spread(gradients, wanted)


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
        def kernel(saved: list[Tensor], grad: Tensor, _: list[bool]) -> list[Tensor]:
            return [operators.cholesky_backward(saved[1], grad, ctx.is_precision)]

        def formula(matrix: Tensor) -> Tensor:
            return composite.cholesky(matrix, ctx.is_precision, ctx.validate)

        return *_backward(ctx, grad, 1, kernel, formula), None, None


class _LogProb(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, loc: Tensor, scale_tril: Tensor, validate: bool) -> Any:
        ctx.save_for_backward(value, loc, scale_tril)
        return operators.log_prob(value, loc, scale_tril, validate)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return *_backward(ctx, grad, 3, operators.log_prob_backward, composite.log_prob), None


class _MixtureLogProb(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, value: Tensor, logits: Tensor, loc: Tensor, scale_tril: Tensor, validate: bool
    ) -> Any:
        ctx.save_for_backward(value, logits, loc, scale_tril)
        return operators.mixture_log_prob(value, logits, loc, scale_tril, validate)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        kernel = operators.mixture_log_prob_backward
        return *_backward(ctx, grad, 4, kernel, composite.mixture_log_prob), None


def cholesky(matrix: Tensor, is_precision: bool, validate: bool) -> Tensor:
    if not fits_kernels(matrix):
        return composite.cholesky(matrix, is_precision, validate)
    run: Callable[..., Tensor] = _Cholesky.apply if _needs_graph(matrix) else _factor_once
    return run(matrix, is_precision, validate)


def log_prob(value: Tensor, loc: Tensor, scale_tril: Tensor, validate: bool) -> Tensor:
    if not fits_kernels(value, loc, scale_tril):
        _mvn.check_shapes(
            ("value", value.shape, 1), ("loc", loc.shape, 1), ("scale_tril", scale_tril.shape, 2)
        )
        return composite.log_prob(value, loc, scale_tril)
    needs_graph = _needs_graph(value, loc, scale_tril)
    run: Callable[..., Tensor] = _LogProb.apply if needs_graph else operators.log_prob
    return run(value, loc, scale_tril, validate)


def mixture_log_prob(
    value: Tensor, logits: Tensor, loc: Tensor, scale_tril: Tensor, validate: bool
) -> Tensor:
    inputs = (value, logits, loc, scale_tril)
    if not fits_kernels(*inputs):
        return composite.mixture_log_prob(*inputs)
    needs_graph = _needs_graph(*inputs)
    run: Callable[..., Tensor] = (
        _MixtureLogProb.apply if needs_graph else operators.mixture_log_prob
    )
    return run(*inputs, validate)
