"""Data frames as inputs, through the schema of schema.h: dates, times and categories."""

from __future__ import annotations

import ctypes
import numbers
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_void_p
from typing import Any

import numpy as np

from .._native import Sized, check, declare
from ..errors import InputError

_NUMBER, _DATE, _TIME, _CATEGORY = range(4)
_INFER_KIND, _INFER_CATEGORY = 0, 2
_AMBIGUOUS = -2
_TEXTS = POINTER(c_char_p)


class _Notation(Sized):
    _fields_ = (("decimal_mark", c_int32), ("date_order", c_int32))


class _Column(Sized):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int32),
        ("date_order", c_int32),
        ("unit", c_char_p),
        ("categories", _TEXTS),
        ("category_count", c_int64),
        ("first_input", c_int64),
        ("input_count", c_int64),
    )


_NOTATION = POINTER(_Notation)
_infer_notation = declare("ik_notation_infer", _TEXTS, c_int64, _NOTATION)
_match = declare("ik_names_match", _TEXTS, c_int64, _TEXTS, c_int64, POINTER(c_int64))
_new = declare("ik_schema_new", POINTER(c_void_p))
_free = declare("ik_schema_free", c_void_p, result=None)
_add = declare("ik_schema_add", c_void_p, POINTER(_Column))
_infer = declare("ik_schema_infer", c_void_p, c_char_p, _TEXTS, c_int64, _NOTATION, c_int)
_count_columns = declare("ik_schema_columns", c_void_p, result=c_int64)
_count_inputs = declare("ik_schema_inputs", c_void_p, result=c_int64)
_column = declare("ik_schema_column", c_void_p, c_int64, POINTER(_Column))
_encode_cell = declare("ik_schema_encode_cell", c_void_p, c_int64, _NOTATION, c_char_p, c_void_p)
_model_schema = declare("ik_gp_schema", c_void_p, result=c_void_p)


def column_names(table: Any) -> list[str] | None:
    """None for an array, and for a frame whose columns are only numbered."""
    names = list(getattr(table, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _texts(values: Sequence[bytes]) -> Any:
    return (c_char_p * len(values))(*values)


def _cell(value: Any) -> bytes:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # so that 3.0 is the category 3
    return b"" if value is None else str(value).replace("\0", " ").encode(errors="replace")


def _notation(cells: Sequence[bytes]) -> _Notation:
    notation = _Notation()
    check(_infer_notation(_texts(cells), len(cells), notation))
    return notation


def _series(frame: Any, place: int) -> Any:
    return frame.iloc[:, place] if hasattr(frame, "iloc") else frame[list(frame.columns)[place]]


def _is_categorical(series: Any) -> bool:
    return str(getattr(series, "dtype", "")).lower().startswith(("categor", "enum"))


def _kind_of(values: np.ndarray) -> int | None:
    """The kind that the dtype settles; None where the cells must be read as text."""
    return {**dict.fromkeys("biuf", _NUMBER), "M": _DATE, "m": _TIME}.get(values.dtype.kind)


class Schema:
    """An ik_schema. `owner` is whatever keeps it alive."""

    def __init__(self, handle: Any, owner: Any = None) -> None:
        self.handle, self._owner = handle, owner

    @classmethod
    def of_model(cls, model: Any) -> Schema:
        return cls(_model_schema(model.handle), model)

    @classmethod
    def infer(cls, frame: Any, names: list[str]) -> Schema:
        schema = cls(c_void_p())
        check(_new(schema.handle))
        weakref.finalize(schema, _free, schema.handle).atexit = False
        for place, name in enumerate(names):
            series = _series(frame, place)
            values = np.asarray(series)
            categorical, kind = _is_categorical(series), _kind_of(values)
            if kind is not None and not categorical:
                check(_add(schema.handle, _Column(name=name.encode(), kind=kind)))
                continue
            cells = [_cell(value) for value in values.tolist()]
            how = _INFER_CATEGORY if categorical else _INFER_KIND
            texts, notation = _texts(cells), _notation(cells)
            check(_infer(schema.handle, name.encode(), texts, len(cells), notation, how))
        return schema

    def _columns(self) -> list[_Column]:
        columns = [_Column() for _ in range(_count_columns(self.handle))]
        for index, column in enumerate(columns):
            check(_column(self.handle, index, column))
        return columns

    def names(self) -> list[str]:
        return [column.name.decode() for column in self._columns()]

    def encode_by_name(self, frame: Any, given: list[str]) -> np.ndarray:
        names = self.names()
        places = (c_int64 * len(names))(*range(len(names)))
        if given != names:
            wanted, header = ([name.encode() for name in side] for side in (names, given))
            check(_match(_texts(wanted), len(wanted), _texts(header), len(header), places))
        for name, place in zip(names, places, strict=True):
            if place < 0:
                count = "more than one" if place == _AMBIGUOUS else "no"
                raise InputError(f"X has {count} column {name!r}, which the model was fitted on")
        return self._encode([np.asarray(_series(frame, place)) for place in places])

    def encode_raw_rows(self, rows: Any) -> Any:
        """Encodes lists of raw cells, in the columns' order. Numeric arrays are inputs already."""
        textual = isinstance(rows, np.ndarray) and rows.dtype.kind in "OU"
        if not textual and not isinstance(rows, list | tuple):
            return rows
        columns = self._columns()
        if all(column.kind == _NUMBER and not column.unit for column in columns):
            return rows
        cells = np.array(rows, dtype=object)
        numeric = all(isinstance(cell, numbers.Real) for cell in cells.flat)
        if cells.shape[1:] != (len(columns),) or (
            numeric and len(columns) == _count_inputs(self.handle)
        ):
            return rows
        return self._encode(list(cells.T))

    def _encode(self, sources: list[np.ndarray]) -> np.ndarray:
        x = np.empty((len(sources[0]), _count_inputs(self.handle)))
        for index, (column, values) in enumerate(zip(self._columns(), sources, strict=True)):
            inputs = slice(column.first_input, column.first_input + column.input_count)
            if _kind_of(values) != column.kind:
                x[:, inputs] = self._encode_text(index, column, values, inputs)
            elif column.kind == _NUMBER:
                x[:, column.first_input] = values
            elif column.kind == _DATE:
                x[:, column.first_input] = (values - np.datetime64(0, "s")) / np.timedelta64(1, "D")
            else:
                x[:, column.first_input] = values / np.timedelta64(1, "h")
            for row in np.flatnonzero(np.isnan(x[:, column.first_input]))[:1]:
                raise InputError(f"X has NaN or a missing cell in row {row}, {_label(column)}")
        return x

    def _encode_text(
        self, index: int, column: _Column, values: np.ndarray, inputs: slice
    ) -> np.ndarray:
        """Reads each distinct cell once."""
        distinct: dict[bytes, int] = {}
        codes = [distinct.setdefault(_cell(value), len(distinct)) for value in values.tolist()]
        notation = _notation(list(distinct))
        encoded = np.empty((len(distinct), column.input_count))
        row = (ctypes.c_double * inputs.stop)()
        for cell, code in distinct.items():
            try:
                check(_encode_cell(self.handle, index, notation, cell, row))
            except InputError as error:
                cure = "; convert the column to datetimes" if column.kind == _DATE else ""
                place = f"X, row {codes.index(code)}, {_label(column)}"
                raise InputError(f"{place}: {error}{cure}") from None
            encoded[code] = row[inputs]
        return encoded[np.array(codes, dtype=np.intp)]


def _label(column: _Column) -> str:
    return f"column {column.name.decode()!r}"
