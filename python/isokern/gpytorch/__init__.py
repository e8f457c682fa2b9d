"""GPyTorch kernels that never store their matrix, on any list of devices."""

from ._kernels import MaternKernel, MultiDeviceKernel, RBFKernel

__all__ = ["MaternKernel", "MultiDeviceKernel", "RBFKernel"]
