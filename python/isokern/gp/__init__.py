"""Gaussian processes, on NumPy arrays or on torch tensors of any device."""

from ._checks import CrossValidation
from ._classifier import GPClassifier
from ._functions import LogMarginalLikelihood, log_marginal_likelihood
from ._load import load
from ._product import kernel_matmul, kernel_matmul_backward
from ._regressor import GPRegressor, LeaveOneOut

__all__ = [
    "CrossValidation",
    "GPClassifier",
    "GPRegressor",
    "LeaveOneOut",
    "LogMarginalLikelihood",
    "kernel_matmul",
    "kernel_matmul_backward",
    "load",
    "log_marginal_likelihood",
]
