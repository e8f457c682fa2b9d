"""A kernel matrix as a LinearOperator. Products and their gradients run in C."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from linear_operator import LinearOperator
from torch import Tensor

from ..gp import kernel_matmul, kernel_matmul_backward

_broadcast: Any = torch.broadcast_shapes
_SERIES = {1: (0, 0), 3: (-3 / 2, 0), 5: (-5 / 6, 25 / 24)}  # of each Matern kernel, in r^2


def _batch_indices(batch: torch.Size) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, batch))


def _with_batch(batch: Any, *matrices: Tensor) -> list[Tensor]:
    return [matrix.expand(*batch, *matrix.shape[-2:]) for matrix in matrices]


def _at_squared_distance(kind: str, squares: Tensor) -> Tensor:
    """For the entries that GPyTorch reads, which autograd may differentiate to any order."""
    if kind == "rbf":
        return torch.exp(-squares / 2)
    order = int(kind[-2])
    # sqrt has no derivative at 0, so at distance 0 the kernel is its Taylor series in r^2.
    is_zero = squares < 1e-20
    a = (order * squares.masked_fill(is_zero, 1)).sqrt()
    away = torch.exp(-a) * (1 if order == 1 else 1 + a if order == 3 else 1 + a + a.square() / 3)
    linear, quadratic = _SERIES[order]
    return torch.where(is_zero, 1 + squares * (linear + quadratic * squares), away)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: KernelOperator, v: Tensor, *arguments: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(v)
        batch = _broadcast(matrix.batch_shape, v.shape[:-2])
        x1, x2, lengthscale, v = _with_batch(batch, *arguments, v)
        out = v.new_empty(*batch, x1.shape[-2], v.shape[-1])
        for i in _batch_indices(batch):
            out[i] = kernel_matmul(
                x1[i], x2[i], v[i], matrix.kind, lengthscale[i], devices=matrix.other_devices()
            )
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (v,) = ctx.saved_tensors
        by_v = ctx.matrix.mT._matmul(grad).sum_to_size(v.shape) if ctx.needs_input_grad[1] else None
        return None, by_v, *ctx.matrix._bilinear_derivative(grad, v)


class KernelOperator(LinearOperator):  # type: ignore[misc]
    """K(x1, x2) for x1 [..., m, d], x2 [..., n, d] and lengthscale [..., 1, d], of one batch shape.

    GPyTorch's preconditioner asks for gradients by every argument. `learned_inputs` remembers
    whether anyone wants those by x1 and x2, which cost the most.
    """

    def __init__(
        self,
        x1: Tensor,
        x2: Tensor,
        lengthscale: Tensor,
        kind: str,
        device_names: tuple[str, ...] | None,
        learned_inputs: bool,
    ) -> None:
        settings = {"kind": kind, "device_names": device_names, "learned_inputs": learned_inputs}
        super().__init__(x1, x2, lengthscale, **settings)
        self.x1, self.x2 = (x if learned_inputs else x.detach() for x in (x1, x2))
        self.lengthscale = lengthscale
        self.kind = kind
        self.device_names = device_names

    @classmethod
    def between(
        cls, x1: Tensor, x2: Tensor, lengthscale: Tensor, kind: str, devices: Any
    ) -> KernelOperator:
        if not torch.is_grad_enabled():  # the entries are computed later, perhaps with it on
            x1, x2, lengthscale = x1.detach(), x2.detach(), lengthscale.detach()
        lengthscale = lengthscale.to(x1.dtype).expand(*lengthscale.shape[:-1], x1.shape[-1])
        batch = _broadcast(x1.shape[:-2], x2.shape[:-2], lengthscale.shape[:-2])
        x1, x2, lengthscale = _with_batch(batch, x1, x2, lengthscale)
        return cls(x1, x2, lengthscale, kind, devices, x1.requires_grad or x2.requires_grad)

    def other_devices(self) -> tuple[str, ...] | None:
        """The devices to run on, or None if that is just the tensors' own, which avoids a copy."""
        return None if self.device_names == (str(self.x1.device),) else self.device_names

    def _like(self, *arguments: Any) -> KernelOperator:
        return type(self)(*arguments, **self._kwargs)

    def _size(self) -> torch.Size:
        return torch.Size((*self.x1.shape[:-1], self.x2.shape[-2]))

    def _transpose_nonbatch(self) -> KernelOperator:
        return self._like(self.x2, self.x1, self.lengthscale)

    def _expand_batch(self, batch_shape: Any) -> KernelOperator:
        return self._like(*_with_batch(batch_shape, *self._args))

    def _getitem(self, row_index: Any, col_index: Any, *batch: Any) -> KernelOperator:
        x1, x2, lengthscale = (argument[batch] for argument in self._args)
        return self._like(x1[..., row_index, :], x2[..., col_index, :], lengthscale)

    def _entries(self, differences: Tensor) -> Tensor:
        return _at_squared_distance(self.kind, differences.square().sum(-1))

    def _get_indices(self, row_index: Any, col_index: Any, *batch: Any) -> Tensor:
        differences = self.x1[(*batch, row_index)] - self.x2[(*batch, col_index)]
        return self._entries(differences / self.lengthscale[(*batch, 0)])

    def _diagonal(self) -> Tensor:
        return self._entries((self.x1 - self.x2) / self.lengthscale)

    def to_dense(self) -> Tensor:
        squares = self.x1.new_zeros(self.shape)
        for k in range(self.x1.shape[-1]):
            differences = self.x1[..., k, None] - self.x2[..., None, :, k]
            squares = squares + (differences / self.lengthscale[..., k, None]).square()
        return _at_squared_distance(self.kind, squares)

    def _matmul(self, rhs: Tensor) -> Tensor:
        columns = rhs[:, None] if rhs.ndim == 1 else rhs
        out: Tensor = _Product.apply(self, columns, self.x1, self.x2, self.lengthscale)  # type: ignore[no-untyped-call]
        return out[..., 0] if rhs.ndim == 1 else out

    def _bilinear_derivative(self, left: Tensor, right: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients of the sum of left * (K right) by x1, x2 and the length scales."""
        if left.ndim == 1:
            left, right = left[:, None], right[:, None]
        batch = _broadcast(self.batch_shape, left.shape[:-2], right.shape[:-2])
        arguments = self.x1, self.x2, self.lengthscale
        if torch.is_grad_enabled() and any(argument.requires_grad for argument in arguments):
            return self._differentiable_derivative(left, right)
        x1, x2, lengthscale, u, v = _with_batch(batch, *arguments, left, right)
        by_x1, by_x2, by_lengthscale = (
            expanded.new_empty(expanded.shape) if argument.requires_grad else None
            for argument, expanded in zip(arguments, (x1, x2, lengthscale), strict=True)
        )
        for i in _batch_indices(batch):
            kernel = self.kind, lengthscale[i], 1.0, self.other_devices()
            forwards = x1[i], x2[i], v[i], u[i], *kernel
            if by_lengthscale is not None:
                by_lengthscale[i] = kernel_matmul_backward(*forwards) / lengthscale[i].detach()
            if by_x1 is not None:
                by_x1[i] = kernel_matmul_backward(*forwards, by="x1")
            if by_x2 is not None:
                by_x2[i] = kernel_matmul_backward(x2[i], x1[i], u[i], v[i], *kernel, by="x1")
        return tuple(
            None if gradient is None else gradient.sum_to_size(argument.shape)
            for gradient, argument in zip((by_x1, by_x2, by_lengthscale), arguments, strict=True)
        )

    def _differentiable_derivative(self, left: Tensor, right: Tensor) -> tuple[Tensor | None, ...]:
        """For `create_graph=True`. Autograd stores the matrix, as it does for GPyTorch's own."""
        arguments = [
            one.view_as(one) for one in (self.x1, self.x2, self.lengthscale)
        ]  # x1 may be x2
        total = (left * (self._like(*arguments).to_dense() @ right)).sum()
        wanted = [one for one in arguments if one.requires_grad]
        gradients = iter(torch.autograd.grad(total, wanted, create_graph=True))
        return tuple(next(gradients) if one.requires_grad else None for one in arguments)
