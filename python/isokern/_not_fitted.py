"""Imported only where scikit-learn is in use. A class needs a module of its own to be pickled."""

from sklearn import exceptions

from .errors import InputError


class NotFittedError(InputError, exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator was used before its fit."""
