"""What the multivariate normal's NumPy and torch front ends share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _native
from .errors import InputError

FORMS = {"covariance_matrix": _native.MVN_COVARIANCE, "precision_matrix": _native.MVN_PRECISION}


def given_matrix(covariance_matrix: Any, precision_matrix: Any, scale_tril: Any) -> tuple[str, Any]:
    """The name and value of the one matrix that the caller gave."""
    if (covariance_matrix is None) + (precision_matrix is None) + (scale_tril is None) != 2:
        raise InputError(
            "Exactly one of covariance_matrix or precision_matrix or scale_tril may be specified."
        )
    if covariance_matrix is not None:
        return "covariance_matrix", covariance_matrix
    if precision_matrix is not None:
        return "precision_matrix", precision_matrix
    return "scale_tril", scale_tril


def check_shapes(*arguments: tuple[str, Sequence[int], int]) -> list[int]:
    """The batch shape of (name, shape, 1 for vectors or 2 for matrices), with the caller's names
    in any error."""
    for index, (name, shape, item_dims) in enumerate(arguments):
        if len(shape) < item_dims or shape[-1] != shape[-item_dims]:
            wanted = "[..., d]" if item_dims == 1 else "[..., d, d]"
            raise InputError(f"{name} has shape {list(shape)}, but must be {wanted}")
        for other, other_shape, other_dims in arguments[:index]:
            shared = min(len(shape) - item_dims, len(other_shape) - other_dims)
            pairs = [
                (shape[-item_dims - i], other_shape[-other_dims - i]) for i in range(1, shared + 1)
            ]
            if shape[-1] != other_shape[-1]:
                cause = "their last sizes differ"
            elif any(a != b and a != 1 and b != 1 for a, b in pairs):
                cause = "their batches do not broadcast"
            else:
                continue
            raise InputError(
                f"{name} has shape {list(shape)} and {other} has shape {list(other_shape)}: {cause}"
            )
    return broadcast_shape(*[shape[:-item_dims] for _, shape, item_dims in arguments])


def broadcast_shape(*shapes: Sequence[int]) -> list[int]:
    """What the shapes broadcast to, if they do. Faster than NumPy's or torch's, which check."""
    result: list[int] = []
    for shape in filter(len, shapes):
        if len(shape) > len(result):
            result = [*shape[: len(shape) - len(result)], *result]
        for axis in range(-len(shape), 0):
            if shape[axis] != 1:
                result[axis] = shape[axis]
    return result


def distinct(array: Any, strides: Sequence[int], item_dims: int) -> Any:
    """A view of an array or tensor with length one along each batch axis that only repeats."""
    batch = strides[: len(strides) - item_dims]
    if all(stride != 0 for stride in batch):
        return array
    return array[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in batch)]


def at_index(flat_index: int, batch_shape: Sequence[int]) -> str:
    """ " at index 7" or " at index (1, 3)", for messages; nothing for an empty shape."""
    if not batch_shape:
        return ""
    index = tuple(int(i) for i in np.unravel_index(flat_index, tuple(batch_shape)))
    return f" at index {index[0] if len(index) == 1 else index}"


def bad_matrix(name: str, flat_index: int, shape: Sequence[int]) -> InputError:
    wanted = "symmetric positive definite"
    if name == "scale_tril":
        wanted = "finite and lower triangular with a positive diagonal"
    return InputError(f"{name}{at_index(flat_index, shape[:-2])} is not {wanted}")
