"""A stand-in for scikit-learn's Gaussian-process regressor."""

from ._regressor import GaussianProcessRegressor

__all__ = ["GaussianProcessRegressor"]
