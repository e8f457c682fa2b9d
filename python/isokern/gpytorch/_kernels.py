"""The kernel modules. They keep GPyTorch's parameters, so checkpoints pass both ways."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from gpytorch import kernels
from linear_operator import to_dense, to_linear_operator

from .._settings import parse_devices
from ._operator import KernelOperator


def _device_names(devices: Any) -> tuple[str, ...] | None:
    return tuple(map(str, parse_devices(devices))) or None


def _fused(kernel: Any, x1: torch.Tensor, x2: torch.Tensor, devices: Any) -> KernelOperator:
    kind = f"matern{round(2 * kernel.nu)}2" if hasattr(kernel, "nu") else "rbf"
    return KernelOperator.between(x1, x2, kernel.lengthscale.to(x1.device), kind, devices)


class _Fused:
    devices: tuple[str, ...] | None

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, **params: Any) -> Any:
        if params.get("last_dim_is_batch"):
            return super().forward(x1, x2, diag=diag, **params)  # type: ignore[misc]
        matrix = _fused(self, x1, x2, self.devices)
        return matrix._diagonal() if diag else matrix


class RBFKernel(_Fused, kernels.RBFKernel):  # type: ignore[misc]
    """GPyTorch's, with `devices` to share the rows between. By default it runs where x is."""

    def __init__(
        self,
        ard_num_dims: int | None = None,
        batch_shape: torch.Size | None = None,
        active_dims: Sequence[int] | None = None,
        lengthscale_prior: Any = None,
        lengthscale_constraint: Any = None,
        *,
        devices: Any = None,
        **kwargs: Any,
    ) -> None:
        lengthscale = lengthscale_prior, lengthscale_constraint
        super().__init__(ard_num_dims, batch_shape, active_dims, *lengthscale, **kwargs)
        self.devices = _device_names(devices)


class MaternKernel(_Fused, kernels.MaternKernel):  # type: ignore[misc]
    """GPyTorch's, with `devices` to share the rows between. By default it runs where x is."""

    def __init__(self, nu: float | None = 2.5, *, devices: Any = None, **kwargs: Any) -> None:
        super().__init__(nu, **kwargs)
        self.devices = _device_names(devices)


# Exact types, since a subclass may mean another function.
_FUSABLE = (kernels.RBFKernel, kernels.MaternKernel, RBFKernel, MaternKernel)


def _active(kernel: Any, x: torch.Tensor) -> torch.Tensor:
    dims = kernel.active_dims
    return x if dims is None else x.index_select(-1, dims.to(x.device))


def _translate(kernel: Any, x1: torch.Tensor, x2: torch.Tensor, devices: Any) -> Any:
    """What `kernel.forward` gives, with its RBF and Matern parts fused."""
    if type(kernel) in _FUSABLE:
        return _fused(kernel, x1, x2, devices)
    if type(kernel) is kernels.ScaleKernel:
        scale = kernel.outputscale.to(x1.device)[..., None, None]
        return _translate(kernel.base_kernel, x1, x2, devices).mul(scale)
    if type(kernel) is kernels.AdditiveKernel:
        parts = (_translate(k, _active(k, x1), _active(k, x2), devices) for k in kernel.kernels)
        return functools.reduce(operator.add, parts)
    matrix = kernel.forward(x1, x2)
    if isinstance(matrix, torch.Tensor):
        message = (
            f"{type(kernel).__name__} has no fused form, so it stores its matrix on one device"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return to_linear_operator(matrix)


class MultiDeviceKernel(kernels.Kernel):  # type: ignore[misc]
    """Shares the rows of `base_kernel` between devices, which may be unlike, repeated or the CPU.

    RBF and Matern kernels, scaled or summed, take linear memory. Only vectors travel: the matrix
    appears to be on `output_device`, or else where the inputs are. `create_cuda_context` is unused.
    """

    def __init__(
        self,
        base_kernel: Any,
        device_ids: Sequence[Any],
        output_device: Any = None,
        create_cuda_context: bool | None = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.module = base_kernel
        self.device_ids = list(device_ids)
        self.output_device = output_device
        self.devices = _device_names(self.device_ids)

    @property
    def base_kernel(self) -> Any:
        return self.module

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, **kwargs: Any) -> Any:
        home = x1.device if self.output_device is None else self.output_device
        x1, x2 = _active(self.module, x1), _active(self.module, x2)
        if diag or kwargs.get("last_dim_is_batch"):
            return to_dense(self.module.forward(x1, x2, diag=diag, **kwargs)).to(home)
        return _translate(self.module, x1.to(home), x2.to(home), self.devices)

    def num_outputs_per_input(self, x1: torch.Tensor, x2: torch.Tensor) -> Any:
        return self.module.num_outputs_per_input(x1, x2)
