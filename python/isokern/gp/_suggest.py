"""Between the columns that a caller bounds, and the inputs that ik_gp_suggest moves."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _native
from ..errors import InputError
from . import _api
from ._calls import call_interruptibly
from ._frames import DATE, NUMBER, Schema
from ._model import Model


def _by_column(bounds: Any, names: list[str]) -> list[Any]:
    if bounds is None or isinstance(bounds, Mapping):
        for name in (name for name in bounds or () if name not in names):
            raise InputError(f"bounds names {name!r}, which is none of the model's columns")
        return [(bounds or {}).get(name) for name in names]
    entries = list(bounds) if np.iterable(bounds) else [bounds]
    if len(names) == 1 and len(entries) > 1 and not any(map(np.ndim, entries)):
        return [entries]
    if len(entries) != len(names):
        raise InputError(f"bounds has {len(entries)} entries, and the model {len(names)} columns")
    return entries


def _read_range(schema: Schema, index: int, column: Any, entry: Any) -> list[float]:
    """Low, high and step. A step of dates is in days, and one of times in hours."""
    items = list(entry) if np.ndim(entry) else [entry, entry]
    if len(items) not in (2, 3):
        raise InputError(f"the bounds of {column.name!r} must be (low, high) or (low, high, step)")

    def end(value: Any) -> float:
        if value is None:
            return np.nan
        if column.kind != NUMBER:
            return float(schema.encode({index: np.array([value])})[0, column.first_input])
        if np.isnan(number := _api.as_number(f"a bound of {column.name!r}", value)):
            raise InputError(f"a bound of {column.name!r} is NaN")
        return number

    step = _api.as_number(f"the step of {column.name!r}", items[2]) if items[2:] else 0
    return [end(items[0]), end(items[1]), step]


def _cells(column: Any, points: np.ndarray) -> Any:
    values = points[:, column.first_input :][:, : column.input_count]
    if column.categories:
        return np.array(column.categories, dtype=object)[values.argmax(1)]
    if column.kind == NUMBER:
        return [
            f"{value!r}{column.unit}" if _needs_unit(column) else value
            for value in values[:, 0].tolist()
        ]
    seconds = np.rint(values[:, 0] * (86400 if column.kind == DATE else 3600)).astype(np.int64)
    if column.kind == DATE:
        return np.datetime_as_string(seconds.astype("M8[s]"))
    return [
        f"{'-' * (s < 0)}{abs(s) // 3600}:{abs(s) // 60 % 60:02}:{abs(s) % 60:02}"
        for s in seconds.tolist()
    ]


def _needs_unit(column: Any) -> bool:
    return bool(column.reading & _native.READING_UNIT_NEEDED)


def suggest(model: Model, bounds: Any, n: Any, goal: Any, seed: int, pending: Any) -> np.ndarray:
    if not isinstance(goal, str) or goal not in ("min", "max"):
        raise InputError(f"goal is {goal!r}, but must be 'min' or 'max'")
    schema, inputs = Schema.of_model(model), model.summary().inputs
    columns = schema.columns()
    ranges = np.repeat([[np.nan], [np.nan], [0]], inputs, 1)
    for index, entry in enumerate(_by_column(bounds, schema.names())):
        column = columns[index]
        own = slice(column.first_input, column.first_input + column.input_count)
        if entry is not None and column.categories:
            values = np.array(
                list(entry) if np.iterable(entry) and not isinstance(entry, str) else [entry],
                dtype=object,
            )
            ranges[1, own] = schema.encode({index: values})[:, own].any(0)
        elif entry is not None:
            ranges[:, column.first_input] = _read_range(schema, index, column, entry)
    if not 1 <= (count := _api.as_count("n", n, 63)) <= 1000:
        raise InputError(f"n is {count}, but must be from 1 to 1000")
    points = np.empty((count, inputs))
    request = dict(zip(("lower", "upper", "step"), ranges, strict=True))
    options = {"maximize": goal == "max", "seed": seed, "pending": pending}
    call_interruptibly(_native.gp_suggest, model.handle, points, **request, **options)
    if all(column.kind == NUMBER for column in columns):
        return points
    cells = np.empty((count, len(columns)), dtype=object)
    for index, column in enumerate(columns):
        cells[:, index] = _cells(column, points)
    return cells
