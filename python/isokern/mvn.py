"""The multivariate normal density on NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _mvn, _native
from ._tensors import real_array

__all__ = ["log_prob"]


def _converted(array: np.ndarray, dtype: np.dtype[Any], item_dims: int) -> np.ndarray:
    """The array in `dtype`, without its repeats."""
    compact: np.ndarray = _mvn.distinct(array, array.strides, item_dims)
    return compact.astype(dtype, copy=False)


def _factor(name: str, matrix: np.ndarray) -> np.ndarray:
    if name == "scale_tril":
        factor, bad_index = matrix, _native.mvn_check_scale_tril(matrix)
    else:
        factor = np.empty(matrix.shape, matrix.dtype)
        bad_index = _native.mvn_cholesky(_mvn.FORMS[name], matrix, factor, True)
    if bad_index is not None:
        raise _mvn.bad_matrix(name, bad_index, matrix.shape)
    return factor


def log_prob(
    value: Any,
    loc: Any,
    covariance_matrix: Any = None,
    precision_matrix: Any = None,
    scale_tril: Any = None,
) -> np.ndarray:
    """The log density of `value[..., d]` under normals with mean `loc[..., d]`.

    Give exactly one of the three matrices, as `[..., d, d]`. The batches broadcast, and each
    distinct matrix is factored once. The result is float32 if all the inputs are, else float64.
    A row with NaN gives NaN, and one that is infinitely far away gives -inf. Raises InputError
    for shapes that do not fit, and for the first matrix that is not valid.
    """
    name, matrix = _mvn.given_matrix(covariance_matrix, precision_matrix, scale_tril)
    value, loc = real_array("value", value), real_array("loc", loc)
    matrix = real_array(name, matrix)
    shape = _mvn.check_shapes(
        ("value", value.shape, 1), ("loc", loc.shape, 1), (name, matrix.shape, 2)
    )
    dtype = np.result_type(value, loc, matrix)
    factor = _factor(name, _converted(matrix, dtype, 2))
    value = np.broadcast_to(_converted(value, dtype, 1), (*shape, value.shape[-1]))
    out = np.empty(shape, dtype)
    _native.mvn_log_prob(value, _converted(loc, dtype, 1), factor, out, False)
    return out
