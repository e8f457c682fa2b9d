"""The classifier."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._tensors import is_torch
from ..errors import InputError
from . import _api
from ._estimator import require_target, warn_of_column_vector
from ._model import GPEstimator
from ._ranks import SharedCall
from ._rows import training_rows


def _as_labels(y: Any) -> np.ndarray:
    """Some messages have the words that scikit-learn's checks look for."""
    require_target(y)
    labels = np.asarray(y.detach().cpu() if is_torch(y) else y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        warn_of_column_vector()
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"y must be one column of classes, but has shape {labels.shape}")
    if labels.dtype.kind == "c":
        raise InputError("Complex data not supported: y must hold classes")
    if labels.dtype.kind == "O" and not all(isinstance(label, str) for label in labels):
        for place, label in enumerate(labels):
            if label is None or str(label) in ("nan", "<NA>", "NaT"):
                raise InputError(f"y has NaN or a missing class in row {place}")
        if any(isinstance(label, str) for label in labels):
            raise InputError("Unknown label type: y mixes text with other values")
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(labels)):
            raise InputError(f"y has NaN or infinity in row {row}")
        for row in np.flatnonzero(labels != np.floor(labels)):
            raise InputError(
                f"Unknown label type: y is {labels[row]} in row {row}, which is continuous and "
                "names no class; use GPRegressor"
            )
    return labels


def _beside(x: Any, values: np.ndarray) -> Any:
    """On x's device."""
    return x.new_empty(0).double().new_tensor(values) if is_torch(x) else values.astype(np.float64)


class GPClassifier(GPEstimator):
    """Gaussian-process classification, by Laplace's approximation with the logistic link.

    With more than two classes, each is fitted against the rest and the probabilities are scaled to
    add up to 1. The arguments are `GPRegressor`'s, and so are the attributes that a fit sets, with
    an entry for each class where there are more than two. It also sets `classes_`.
    """

    _estimator_type = "classifier"

    def __init__(
        self,
        kernel: str = "matern52",
        lengthscale: Any = None,
        outputscale: Any = None,
        optimize: bool = True,
        normalize: bool = True,
        solver: str = "auto",
        tol: float | None = None,
        devices: Any = None,
        random_state: int | None = 0,
        bounds: Any = None,
        fixed: Any = None,
        restarts: int | None = None,
        priors: bool | str = "auto",
        unknown: str = "average",
        far_values: str = "error",
    ) -> None:
        self.kernel = kernel
        self.lengthscale = lengthscale
        self.outputscale = outputscale
        self.optimize = optimize
        self.normalize = normalize
        self.solver = solver
        self.tol = tol
        self.devices = devices
        self.random_state = random_state
        self.bounds = bounds
        self.fixed = fixed
        self.restarts = restarts
        self.priors = priors
        self.unknown = unknown
        self.far_values = far_values

    def fit(self, X: Any, y: Any) -> GPClassifier:
        classes, codes = np.unique(_as_labels(y), return_inverse=True)
        rows, call = training_rows(self, X, np.zeros(1)), SharedCall(None)
        names = [_api.as_name("a class", str(label)) for label in classes]
        options = self._fit_options(call, rows) | {
            "likelihood": "categorical",
            "output_names": names,
        }
        self._run_fit(call, y, rows.x, _beside(rows.x, codes), None, **options)
        self.classes_: np.ndarray = classes
        return self

    def update(self, X: Any, y: Any) -> GPClassifier:
        """Add rows of known classes, and keep the hyperparameters and the scaling."""
        self._fitted()
        places = {label: place for place, label in enumerate(self.classes_.tolist())}
        labels = _as_labels([y] if np.ndim(y) == 0 else y).tolist()
        for label in (label for label in labels if label not in places):
            raise InputError(f"the class {label!r} was not in the fit: fit again to add one")
        self._run_update(X, _beside(X, np.array([places[label] for label in labels])))
        return self

    def predict_proba(self, X: Any) -> Any:
        """[rows, classes], in the order of `classes_`: float64, of X's kind."""
        return self._predict(X, ["mean"], False)

    def predict_log_proba(self, X: Any) -> Any:
        shares = self._predict(X, ["mean"], False)
        return shares.log() if is_torch(shares) else np.log(shares)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row, as a NumPy array."""
        shares = _api.on_host("X", self._predict(X, ["mean"], False))
        return np.asarray(self.classes_[shares.argmax(1)])

    def score(self, X: Any, y: Any) -> float:
        """The share of rows whose class is the likeliest."""
        predicted, actual = self.predict(X), _as_labels(y)
        if actual.shape != predicted.shape or not actual.size:
            raise InputError(f"X has {len(predicted)} rows but y has shape {actual.shape}")
        return float(np.mean(predicted == actual))
