"""Checks of X and y as scikit-learn expects them, without needing scikit-learn.

Its tests look for certain words in messages, which is why some here follow its wording.
"""

from __future__ import annotations

import sys
import warnings
from typing import Any

import numpy as np

from .._estimator import Estimator
from .._tensors import is_torch
from ..errors import InputError
from . import _api


class InputTypeError(InputError, TypeError):
    """An array holds something that is neither a number nor text."""


def _dense_reals(name: str, value: Any) -> Any:
    if is_torch(value):
        return _api.as_real(name, value)
    if hasattr(value, "toarray"):
        raise InputError(f"{name} is sparse, and a dense array is needed: use {name}.toarray()")
    try:
        return _api.as_real(name, value)
    except InputError as error:
        if "it is complex" in str(error):
            raise InputError(f"Complex data not supported: {error}") from None
        raise InputTypeError(str(error)) from None


def as_inputs(estimator: Estimator, X: Any, widths: tuple[int, ...] = ()) -> Any:
    """A matrix of reals; once fitted, with one of the `widths`, of which the first is usual."""
    given = _dense_reals("X", X)
    x = _api.as_points("X", given)
    if x.ndim == 2 and x.shape[1] == 0:
        raise InputError(
            f"X has 0 feature(s) (shape={tuple(x.shape)}) while a minimum of 1 is required."
        )
    if x.ndim == 2 and widths and x.shape[1] not in widths:
        cure = ". Reshape your data: one row is X.reshape(1, -1)" if given.ndim == 1 else ""
        raise InputError(
            f"X has {x.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{widths[0]} features as input{cure}"
        )
    return x


def require_target(y: Any) -> None:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None")


def warn_of_column_vector() -> None:
    if exceptions := sys.modules.get("sklearn.exceptions"):
        message = "A column-vector y was passed when a 1d array was expected: use y.ravel()"
        warnings.warn(message, exceptions.DataConversionWarning, stacklevel=4)


def as_target(y: Any) -> Any:
    """A vector, or a matrix of several targets."""
    require_target(y)
    given = _dense_reals("y", y)
    target = _api.as_column("y", given)
    if target.ndim < given.ndim and isinstance(given, np.ndarray):
        warn_of_column_vector()
    return target
