"""How well a model predicts rows that it has not seen."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._tensors import is_torch
from ..errors import InputError, PredictionWarning
from . import _api
from ._frames import DATE, Schema, as_numbers, find_column
from ._rows import Rows


@dataclass(frozen=True)
class CrossValidation:
    """Each row as predicted by a fit without its fold, noise included, and the scores of that.

    `mean` and `std` are NaN for the earliest rows of an ordered split, which are never tested.
    With several targets, each score is an array.
    """

    mean: Any
    std: Any
    rmse: Any
    nll: Any
    coverage95: Any


def scores_of(y: Any, *results: Any) -> dict[str, Any]:
    """From the mean, the deviation, the log density and the least level, each shaped as y."""
    names = "rmse", "nll", "coverage95"
    if y.ndim == 1:
        found = _native.gp_score(y, *results)
        return {name: found[name] for name in names}
    each = [scores_of(*(column[:, j] for column in (y, *results))) for j in range(y.shape[1])]
    return {name: np.array([scores[name] for scores in each]) for name in names}


def _dates_as_order(rows: Rows, schema: Schema) -> Any:
    """A lone date column says what the past is. Beside others, it may be any kind of date."""
    columns = schema.columns()
    for column in (column for column in columns if column.kind == DATE):
        dates = rows.x[:, column.first_input]
        if len(columns) == 1:
            return dates
        if (np.diff(dates) < 0).any():
            name = column.name
            message = (
                f"ordered=True takes the rows in the order given, in which {name!r} does not "
                f"rise: to order them by it, give ordered={name!r}"
            )
            warnings.warn(message, PredictionWarning, stacklevel=4)
    return None


def order_keys(ordered: Any, X: Any, rows: Rows) -> Any:
    """What `ordered` sorts the rows by, on their device. None leaves them as they are."""
    if isinstance(ordered, str):
        keys = find_column(X, ordered)
        if keys is None:
            raise InputError(f"ordered is {ordered!r}, but X has no such column")
    elif np.ndim(ordered):
        keys = ordered
    else:
        return _dates_as_order(rows, rows.schema) if ordered and rows.schema else None
    keys = _api.on_host("ordered", keys if is_torch(keys) else as_numbers("ordered", keys))
    return rows.x.new_empty(0).double().new_tensor(keys) if is_torch(rows.x) else keys
