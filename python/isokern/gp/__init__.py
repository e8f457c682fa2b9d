"""Exact Gaussian-process regression, on NumPy arrays or on torch tensors of any device."""

from ._functions import LogMarginalLikelihood, kernel_matmul, log_marginal_likelihood
from ._regressor import GPRegressor, load

__all__ = [
    "GPRegressor",
    "LogMarginalLikelihood",
    "kernel_matmul",
    "load",
    "log_marginal_likelihood",
]
