"""Data frames as inputs, through the schema of schema.h: dates, times and categories."""

from __future__ import annotations

import datetime
import numbers
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _native
from .._tensors import is_torch
from ..errors import InputError

NUMBER, DATE, TIME = _native.CELL_NUMBER, _native.CELL_DATE, _native.CELL_TIME
_POINT, _UNKNOWN_MARK = _native.DECIMAL_POINT, _native.DECIMAL_UNKNOWN
_FIRST_AND_LAST_DAY = -719162, 2932896  # of the years 1 to 9999
_CURES = {
    "' is ambiguous: ": "convert it to datetimes",
    "too many values": "drop it, or insist with a categorical dtype",
    "has no values": "drop it",
}

_Column = SimpleNamespace  # the fields of an ik_column


def column_names(table: Any) -> list[str] | None:
    """None for an array, and for a frame whose columns are only numbered."""
    names = list(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _cell(value: Any) -> bytes:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # so that 3.0 is the category 3
    return b"" if value is None else str(value).replace("\0", " ").encode(errors="replace")


def _representative_cells(values: np.ndarray) -> list[bytes]:
    """A few cells that show all that a column remembers of these numbers, dates or times."""
    if values.dtype.kind == "m":
        hours = np.nan_to_num(np.abs(_count_units(values))).max(initial=0)
        return [b"%d:00:00" % min(hours, 9999)]
    if values.dtype.kind == "M":
        days = _count_units(values[~np.isnat(values)])
        dates = np.clip([days.min(), days.max()] if days.size else [0], *_FIRST_AND_LAST_DAY)
        return [str(np.datetime64(int(np.floor(day)), "D")).encode() for day in dates]
    known = values[np.isfinite(values)].astype(np.float64)
    fractions = known[known != np.floor(known)][:1]
    ends = [known.min(), known.max()] if known.size else [0]
    return [b"%.17e" % value for value in fractions] + [b"%d" % end for end in ends]


def far_value(label: str, values: Any) -> str | None:
    """Describes a value such as -9999 that may mark missing cells, if there is one."""
    column = np.ascontiguousarray(values, dtype=np.float64).reshape(-1)
    if not (marker := _native.find_missing_marker(column)):
        return None
    return (
        f"{label}, row {np.argmax(column == marker)}: {marker:.10g} stands far from the other "
        "values; if it marks a missing cell, leave such rows out or fill them in, and if not, set "
        "far_values='keep'"
    )


def _series(frame: Any, place: int) -> Any:
    return frame.iloc[:, place] if hasattr(frame, "iloc") else frame[list(frame.columns)[place]]


def frame_columns(frame: Any) -> list[Any]:
    return [_series(frame, place) for place in range(len(frame.columns))]


def _places(names: list[str], given: list[str]) -> list[int]:
    """Where each name is among those given, or a negative number."""
    places = np.arange(len(names), dtype=np.int64)
    if given != names:
        _native.names_match(names, given, places)
    for name, place in zip(names, places, strict=True):
        if place == _native.NAME_AMBIGUOUS:
            raise InputError(f"X has more than one column {name!r}")
    return list(places.tolist())


def find_column(table: Any, name: str) -> Any:
    """None if the table has no such column, or no names."""
    given = column_names(table)
    place = _places([name], given)[0] if given else -1
    return _series(table, place) if place >= 0 else None


def temporal_columns(table: Any) -> list[np.ndarray] | None:
    """The columns of a vector or matrix of datetimes or timedeltas. None for anything else."""
    if is_torch(table) or hasattr(table, "filled"):  # a masked array would lose its mask
        return None
    try:
        values = np.asarray(table)
    except (TypeError, ValueError):
        return None
    dated = values.dtype.kind == "O" and isinstance(next(values.flat, None), datetime.date)
    if values.ndim not in (1, 2) or not (dated or values.dtype.kind in "mM"):
        return None
    return list(np.atleast_2d(values.T))


def _count_units(values: np.ndarray) -> np.ndarray:
    """Days since 1970, or hours. By way of seconds, so that every unit gives the same bits."""
    kind = values.dtype.kind
    if np.datetime_data(values.dtype)[0] in ("fs", "as"):  # whose ratio to a second overflows
        values = values.astype(f"{kind}8[ns]")
    whole = values.astype(f"{kind}8[s]")
    seconds = whole.astype(np.int64).astype(np.float64)
    if np.datetime_data(values.dtype)[0] not in ("Y", "M"):
        seconds += (values - whole) / np.timedelta64(1, "s")
    return np.where(np.isnat(values), np.nan, seconds / (86400 if kind == "M" else 3600))


def as_numbers(name: str, column: Any) -> np.ndarray:
    """One column of numbers, dates or times, which may be text."""
    values = np.asarray(column)
    if values.ndim != 1:
        raise InputError(f"{name} must be one column, but has shape {values.shape}")
    schema = Schema.infer([values], [name])
    if schema.columns()[0].category_count:
        raise InputError(f"{name} must hold numbers, dates or times")
    return schema.encode({0: values})[:, 0]


def _is_categorical(series: Any) -> bool:
    return str(getattr(series, "dtype", "")).lower().startswith(("categor", "enum"))


def _kind_of(values: np.ndarray) -> int | None:
    """The kind that the dtype settles; None where the cells must be read as text."""
    return {**dict.fromkeys("biuf", NUMBER), "M": DATE, "m": TIME}.get(values.dtype.kind)


def _reads_as_text(column: _Column) -> bool:
    """As in a file, a bare 0.3 is refused in a column of 30%, and a marker is a missing cell."""
    return bool(column.reading & _native.READING_UNIT_NEEDED or column.missing)


class Schema:
    """An ik_schema. `owner` is whatever keeps it alive."""

    def __init__(self, handle: Any, owner: Any = None) -> None:
        self.handle, self._owner = handle, owner

    @classmethod
    def of_model(cls, model: Any) -> Schema:
        return cls(_native.gp_schema(model.handle), model)

    @classmethod
    def infer(cls, columns: Sequence[Any], names: list[str]) -> Schema:
        schema = cls(_native.schema_new())
        read = []
        for series in columns:
            values, categorical = np.asarray(series), _is_categorical(series)
            typed = _kind_of(values) is not None and not categorical
            cells = _representative_cells(values) if typed else list(map(_cell, values.tolist()))
            read.append((cells, typed, categorical, _native.notation_infer(cells)))
        marks = {
            notation["decimal_mark"] for _, _, categorical, notation in read if not categorical
        }
        marks.discard(_UNKNOWN_MARK)
        others = marks.pop() if len(marks) == 1 else _UNKNOWN_MARK
        for (cells, typed, categorical, notation), name in zip(read, names, strict=True):
            settled = _native.notation_settle(
                cells, None, 0, _POINT if typed else others, **notation
            )
            how = _native.INFER_CATEGORY if categorical else _native.INFER_MERGE_CASE
            try:
                _native.schema_infer(schema.handle, name, cells, how, **settled)
            except InputError as error:
                cures = [cure for cause, cure in _CURES.items() if cause in str(error)]
                raise InputError("; ".join([str(error), *cures])) from None
        return schema

    def columns(self) -> list[_Column]:
        return [_Column(**fields) for fields in _native.schema_columns(self.handle)]

    def names(self) -> list[str]:
        return [column.name for column in self.columns()]

    def cells_by_name(self, frame: Any, used: list[int]) -> dict[int, np.ndarray]:
        """The frame's columns for those of ours that are used."""
        every = self.names()
        names = [every[index] for index in used]
        places = _places(names, list(frame.columns))
        for name, place in zip(names, places, strict=True):
            if place < 0:
                raise InputError(f"X has no column {name!r}, which the model was fitted on")
        return {i: np.asarray(_series(frame, at)) for i, at in zip(used, places, strict=True)}

    def cells_by_place(self, rows: Any, used: list[int]) -> dict[int, np.ndarray]:
        """The same for raw cells of all columns, or of the used ones. Numbers that are inputs
        already give none."""
        columns = self.columns()
        if all(column.kind == NUMBER and not column.unit for column in columns):
            return {}
        given = temporal_columns(rows)
        textual = isinstance(rows, np.ndarray) and rows.dtype.kind in "OU"
        if given is None and (textual or isinstance(rows, list | tuple)):
            cells = np.array(rows, dtype=object)
            given = list(np.atleast_2d(cells.T)) if cells.ndim in (1, 2) else None
            widths = _input_count(columns), sum(columns[i].input_count for i in used)
            numeric = all(isinstance(cell, numbers.Real) for cell in cells.flat)
            if numeric and len(given or ()) in widths:
                return {}
        if given is not None and len(given) == len(columns):
            return {index: given[index] for index in used}
        return dict(zip(used, given, strict=True)) if given and len(given) == len(used) else {}

    def encode(self, cells: dict[int, np.ndarray], allow_unseen: bool = False) -> np.ndarray:
        """The inputs of a column that `cells` lacks are 0."""
        columns = self.columns()
        x = np.zeros((len(next(iter(cells.values()))), _input_count(columns)))
        for index, values in cells.items():
            column, kind = columns[index], _kind_of(values)
            inputs = slice(column.first_input, column.first_input + column.input_count)
            if kind == column.kind and not (kind == NUMBER and _reads_as_text(column)):
                x[:, column.first_input] = values if kind == NUMBER else _count_units(values)
            elif kind in (DATE, TIME) and not column.category_count:
                raise InputError(f"X has {values.dtype} in {_label(column)}, unlike the fit")
            else:
                x[:, inputs] = self._encode_text(index, column, values, inputs, allow_unseen)
            for row in np.flatnonzero(np.isnan(x[:, column.first_input]))[:1]:
                raise InputError(f"X has NaN or a missing cell in row {row}, {_label(column)}")
        return x

    def far_values(self, x: np.ndarray) -> Iterator[str]:
        """`far_value` of each column of numbers that has one."""
        for column in (column for column in self.columns() if column.kind == NUMBER):
            if found := far_value(f"X, {_label(column)}", x[:, column.first_input]):
                yield found

    def merged_spellings(self, cells: dict[int, np.ndarray], x: np.ndarray) -> Iterator[str]:
        """For each column, two cells that differ and became one category, if there are any."""
        for index, column in enumerate(self.columns()):
            if not column.category_count:
                continue
            codes = x[:, column.first_input :][:, : column.input_count].argmax(1).tolist()
            firsts: dict[int, str] = {}
            for value, code in dict.fromkeys(
                zip(map(_cell, cells[index].tolist()), codes, strict=True)
            ):
                text = value.decode().strip()
                if (first := firsts.setdefault(code, text)) != text:
                    yield f"in X's {_label(column)}, {first!r} and {text!r} are taken as one"
                    break

    def _encode_text(
        self, index: int, column: _Column, values: np.ndarray, inputs: slice, allow_unseen: bool
    ) -> np.ndarray:
        """Reads each distinct cell once."""
        distinct: dict[bytes, int] = {}
        codes = [distinct.setdefault(_cell(value), len(distinct)) for value in values.tolist()]
        notation = _native.notation_infer(distinct)
        if _kind_of(values) == NUMBER:
            notation["decimal_mark"] = _POINT
        notation = _native.notation_settle(distinct, self.handle, index, _POINT, **notation)
        notation["allow_unseen"] = allow_unseen
        encoded = np.empty((len(distinct), column.input_count))
        row = np.zeros(inputs.stop)
        for cell, code in distinct.items():
            try:
                _native.schema_encode_cell(self.handle, index, cell, row, **notation)
            except InputError as error:
                dtype = {NUMBER: "numbers", DATE: "datetimes", TIME: "timedeltas"}.get(column.kind)
                curable = column.kind == DATE or "' is ambiguous: " in str(error)
                cure = f"; convert the column to {dtype}" if dtype and curable else ""
                place = f"X, row {codes.index(code)}, {_label(column)}"
                raise InputError(f"{place}: {error}{cure}") from None
            encoded[code] = row[inputs]
        return encoded[np.array(codes, dtype=np.intp)]


def _input_count(columns: list[_Column]) -> int:
    return sum(column.input_count for column in columns)


def _label(column: _Column) -> str:
    return f"column {column.name!r}"
