"""What scikit-learn expects of any estimator, without needing scikit-learn."""

from __future__ import annotations

import inspect
import operator
import sys
from typing import Any, TypeVar

import numpy as np

from .errors import InputError

_Self = TypeVar("_Self", bound="Estimator")


class Estimator:
    """Parameters are the arguments of `__init__`, kept under the same names."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {
            name: getattr(self, name, None) for name in inspect.signature(type(self)).parameters
        }

    def set_params(self: _Self, **params: Any) -> _Self:
        for name in params.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no parameter {name!r}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"


def not_fitted(estimator: Estimator) -> InputError:
    """Also a NotFittedError, where scikit-learn is in use."""
    message = f"this {type(estimator).__name__} is not fitted yet: call fit first"
    if sys.modules.get("sklearn") is None:
        return InputError(message)
    from ._not_fitted import NotFittedError

    return NotFittedError(message)


def as_count(name: str, value: Any, bits: int) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**bits:
        raise InputError(f"{name} is {value!r}, but must be a whole number from 0 to 2**{bits} - 1")
    return operator.index(value)


def as_seed(seed: Any) -> int:
    """A number, or a draw from a NumPy generator, as scikit-learn's users pass."""
    if isinstance(seed, np.random.RandomState | np.random.Generator):
        return int.from_bytes(seed.bytes(8), "little")
    return as_count("the seed", seed, 64)
