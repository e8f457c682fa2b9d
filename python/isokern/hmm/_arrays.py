"""hmmlearn's shapes of arguments and attributes, as the dense float64 arrays of the C API."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._tensors import is_torch, real_array
from ..errors import InputError

COVARIANCE_TYPES = "diag", "spherical", "full", "tied"  # in the order of ik_hmm_covariance


def one_of(name: str, value: Any, choices: tuple[str, ...]) -> int:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(choices)}")
    return choices.index(value)


def as_rows(X: Any) -> np.ndarray:
    rows = real_array("X", X.detach().cpu() if is_torch(X) else X)
    if rows.ndim != 2:
        cure = ": one feature is X.reshape(-1, 1)" if rows.ndim == 1 else ""
        raise InputError(f"X has shape {list(rows.shape)}, but must be [steps, features]{cure}")
    return rows


def dense(value: Any) -> np.ndarray:
    return np.array(value, np.float64, order="C")


def shaped(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = real_array(name, value)
    if array.shape != shape:
        raise InputError(f"{name} has shape {list(array.shape)}, but must have {list(shape)}")
    return dense(array)


def spread(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A prior, broadcast as NumPy does, or else taken as one number for each state."""
    array = real_array(name, value)
    for form in (array, array.reshape(array.shape + (1,) * (len(shape) - array.ndim))):
        try:
            return dense(np.broadcast_to(form, shape))
        except ValueError:
            continue
    raise InputError(f"{name} has shape {list(array.shape)}, which does not fit {list(shape)}")


def covariance_shape(kind: str, states: int, d: int) -> tuple[int, ...]:
    return (states, d, d) if kind in ("full", "tied") else (states, d)


def checked_covariances(value: Any, kind: str, states: int) -> np.ndarray:
    """A copy of what may be assigned to `covars_`."""
    one_of("covariance_type", kind, COVARIANCE_TYPES)
    array = dense(real_array("covars_", value))
    d = array.shape[-1] if array.ndim else 0
    if kind == "spherical":
        fits, wanted = array.shape[:1] == (states,), "[n_components]"
    elif kind == "tied":
        fits, wanted = array.shape == (d, d), "[features, features]"
    else:
        fits = array.shape == covariance_shape(kind, states, d)
        wanted = f"[n_components, features{', features' * (kind == 'full')}]"
    if not fits or not array.size:
        raise InputError(f"{kind} covars_ must have shape {wanted}, not {list(array.shape)}")
    if not np.isfinite(array).all():
        raise InputError("covars_ must be finite")
    if kind in ("full", "tied"):
        if not np.allclose(array, array.swapaxes(-1, -2)) or np.linalg.eigvalsh(array).min() <= 0:
            raise InputError(f"{kind} covars_ must be symmetric and positive definite")
    elif array.min() <= 0:
        raise InputError(f"{kind} covars_ must be positive")
    return array


def each_states_covariance(stored: np.ndarray, kind: str, states: int, d: int) -> np.ndarray:
    shape = covariance_shape(kind, states, d)
    if kind == "spherical" and stored.size == states:
        stored = np.broadcast_to(stored.reshape(states, 1), shape)
    if kind == "tied":
        stored = np.broadcast_to(shaped("covars_", stored, (d, d)), shape)
    return shaped("covars_", stored, shape)
