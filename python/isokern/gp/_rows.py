"""What a caller passes as X, turned into a model's inputs and known noise."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._estimator import Estimator
from ..errors import InputError, PredictionWarning
from . import _api
from ._estimator import as_inputs
from ._frames import (
    Schema,
    column_names,
    far_value,
    find_column,
    frame_columns,
    temporal_columns,
)

_VALUES_TO_NAME = 5


@dataclass
class Rows:
    """`cells` has the raw columns behind `x` by their place in the schema, if there were any."""

    x: Any
    schema: Schema | None = None
    cells: dict[int, np.ndarray] = field(default_factory=dict)


def training_rows(estimator: Estimator, X: Any, target: Any) -> Rows:
    """A frame is refused where the command would stop and ask, or would leave a column out."""
    names, keeps_far = column_names(X), _keeps_far_values(estimator)
    columns = frame_columns(X) if names else temporal_columns(X)
    if not columns:
        return Rows(as_inputs(estimator, X))
    for name in names or ():
        if not name.strip() or name.startswith("Unnamed: "):
            raise InputError(
                f"X's column {name!r} has no name, as a saved index has none: drop it, or name it "
                "to make it an input"
            )
    schema = Schema.infer(columns, names or [f"x{k}" for k in range(len(columns))])
    cells = dict(enumerate(map(np.asarray, columns)))
    x = schema.encode(cells)
    if names and not keeps_far:
        targets = np.atleast_2d(_api.on_host("y", target).T)
        for far in filter(None, [*schema.far_values(x), *(far_value("y", y) for y in targets)]):
            raise InputError(far)
    for merged in schema.merged_spellings(cells, x):
        message = f"{merged}; if they differ, give the column a categorical dtype"
        warnings.warn(message, PredictionWarning, stacklevel=3)
    return Rows(as_inputs(estimator, x), schema, cells)


def new_rows(estimator: Estimator, model: Any, X: Any, allow_unseen: bool) -> Rows:
    """X needs only the columns that the kernel uses. A frame's are found by name."""
    schema, summary = Schema.of_model(model), model.summary()
    input_used = summary.input_used
    used = [i for i, column in enumerate(schema.columns()) if input_used[column.first_input]]
    if column_names(X) and hasattr(estimator, "feature_names_in_"):
        cells = schema.cells_by_name(X, used)
    else:
        cells = schema.cells_by_place(X, used)
    encoded = schema.encode(cells, allow_unseen) if cells else X
    if cells and column_names(X) and not _keeps_far_values(estimator):
        for far in schema.far_values(encoded):
            warnings.warn(far, PredictionWarning, stacklevel=4)
    return Rows(as_inputs(estimator, encoded, (summary.inputs, sum(input_used))), schema, cells)


def _keeps_far_values(estimator: Any) -> bool:
    choice = estimator.far_values
    if not isinstance(choice, str) or choice not in ("error", "keep"):
        raise InputError(f"far_values is {choice!r}, but must be 'error' or 'keep'")
    return choice == "keep"


def allows_unseen(unknown: Any) -> bool:
    if not isinstance(unknown, str) or unknown not in ("average", "error"):
        raise InputError(f"unknown is {unknown!r}, but must be 'average' or 'error'")
    return unknown == "average"


def report_unseen(rows: Rows, unseen: np.ndarray, allowed: bool, stacklevel: int) -> None:
    """`unseen` has, for each row, the column of a category that the fit did not see, or -1."""
    affected = np.flatnonzero(unseen >= 0)
    if not affected.size or rows.schema is None:
        return
    names = rows.schema.names()
    labels = dict.fromkeys(
        repr(f"{names[column]}={rows.cells[column][row]}" if rows.cells else names[column])
        for row, column in zip(affected, unseen[affected], strict=True)
    )
    shown = list(labels)[:_VALUES_TO_NAME] + ["..."] * (len(labels) > _VALUES_TO_NAME)
    if not allowed:
        raise InputError(f"X, row {affected[0]}: the category {shown[0]} was not seen in the fit")
    message = (
        f"{affected.size} of {unseen.size} rows had a category that the fit did not see "
        f"({', '.join(shown)}), and got the average over the known ones, with a wider deviation"
    )
    warnings.warn(message, PredictionWarning, stacklevel=stacklevel + 1)


def known_noise(noise_variance: Any, x: Any) -> Any:
    if noise_variance is None:
        return None
    known = _api.as_column("noise_variance", noise_variance)
    if known.ndim == 0:
        known = _api.empty_like(x, x.shape[:1], "float64")
        known[...] = _api.as_number("noise_variance", noise_variance)
    return known


def noise_name(noise_variance: Any, X: Any, y: Any) -> bytes | None:
    """A Series' name, unless arithmetic has carried that over from the target or an input."""
    name = getattr(noise_variance, "name", None)
    if not isinstance(name, str) or not name or name == getattr(y, "name", None):
        return None
    namesake = find_column(X, name)
    if namesake is not None and not np.array_equal(namesake, noise_variance):
        return None
    return _api.as_name("the name of noise_variance", name)


def remembered_noise(summary: Any, X: Any, stacklevel: int) -> Any:
    """X's column of known variances. Without one, it says what the deviations hold instead."""
    name = summary.noise_name
    column = find_column(X, name) if name else None
    if column is not None:
        known = _api.on_host(f"the noise column {name!r}", column)
        for row in np.flatnonzero(~(known >= 0))[:1]:
            raise InputError(f"X, row {row}, column {name!r}: {known[row]} is not a variance")
        return known
    if summary.mean_known_noise > 0:
        instead = (
            f"X has no noise column {name!r}, so each row gets the training rows' mean known "
            f"variance, {summary.mean_known_noise:.3g}"
            if name
            else "the fit had a known variance for each row, and the deviations leave that out"
        )
        message = f"{instead}: give noise_variance for these rows, or 0 for none"
        warnings.warn(message, PredictionWarning, stacklevel=stacklevel + 1)
    return None
