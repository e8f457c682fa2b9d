"""A model file, as the estimator that suits it."""

from __future__ import annotations

import os
import re
from typing import Any

import numpy as np

from ._classifier import GPClassifier
from ._model import encode_path, load_model
from ._regressor import GPRegressor


def _classes_named(names: list[str]) -> np.ndarray:
    """A file holds text. Names that are all whole numbers, or truth values, become those again."""
    if all(re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", name, re.ASCII) for name in names):
        return np.array([float(name) if "." in name else int(name) for name in names])
    return np.array([False, True] if names == ["False", "True"] else names)


def load(path: str | os.PathLike[str], devices: Any = None) -> Any:
    """A `GPRegressor` or a `GPClassifier`, from the file of its `save` or of `isokern gp fit`."""
    model = load_model(encode_path(path), None, devices)
    summary = model.summary()
    shared = {"kernel": summary.kernel, "normalize": bool(summary.normalized), "tol": summary.tol}
    if summary.outputs == "classes":
        classifier = GPClassifier(devices=devices, **shared)
        classifier._set_model(model)
        classifier.classes_ = _classes_named(summary.output_names)
        return classifier
    regressor = GPRegressor(devices=devices, likelihood=summary.likelihood, **shared)
    regressor._set_model(model)
    if summary.neighbors:
        regressor.set_params(solver=summary.solver, neighbors=summary.neighbors)
    transform = None if summary.transform == "none" else summary.transform
    return regressor.set_params(transform=transform, outputs=summary.outputs or "separate")
