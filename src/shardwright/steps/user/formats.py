"""A batch as the user's function gets it, and its columns on the way back.

No format holds every Arrow value exactly, so a column that comes back as it was given is
taken from the original table and never converted.
"""

from __future__ import annotations

import marshal
import operator
from collections.abc import Callable, Container, Iterator, Mapping
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import Column, from_values, to_values
from shardwright.columns.observe import MixedValues, UnstorableValue, observe_values
from shardwright.columns.shape import JSON, Shape
from shardwright.columns.tensors import as_numpy, library_of, without_tensors
from shardwright.steps.user.call import WrongReturn
from shardwright.steps.user.named_keys import named_keys

Values: TypeAlias = list[Any] | Column
# Stands for each value of a column that the function cannot see.
_UNSEEN = object()


def named_columns(batch: Any) -> dict[Any, Any]:
    """The columns of a mapping, or of any library's table."""
    if isinstance(batch, Mapping):
        return dict(batch)
    if isinstance(batch, pa.Table | pa.RecordBatch):
        return dict(zip(batch.schema.names, batch.columns, strict=True))
    if library_of(batch) == "polars" and hasattr(batch, "collect"):
        batch = batch.collect()
    if library_of(batch) in ("polars", "pandas") and hasattr(batch, "columns"):
        return {name: batch[name] for name in batch.columns}
    raise WrongReturn(
        f"it returned a {type(batch).__name__}, where a dict of columns, a table or None is needed"
    )


def as_column(values: Any) -> Values:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, list | tuple | range | Iterator):
        return without_tensors(values if isinstance(values, list) else list(values))
    if library_of(values) == "polars":
        return values.to_arrow()
    if library_of(values) == "pandas":
        if values.dtype != object:
            return pa.array(values, from_pandas=True)
        return as_column(list(values.where(values.notna(), None)))
    if hasattr(values, "__array__") and (array := as_numpy(values)).ndim:
        return pa.array(array) if array.ndim == 1 and array.dtype.kind in "biufMm" else as_column(list(array))
    raise WrongReturn(f"a batch's column must be a list, not a {type(values).__name__}")


def _identical(values: list[Any], others: list[Any]) -> bool:
    """Unlike ==, tells 1 from 1.0 and True, and takes NaN for itself."""
    try:
        return marshal.dumps(values, 2) == marshal.dumps(others, 2)
    except ValueError:
        return repr(values) == repr(others)


class GivenBatch:
    """A batch as the `argument` of the user's function. This class gives Arrow; subclasses convert."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.argument: Any = table

    def trace(self, returned: Mapping[str, Any]) -> NDArray[np.int64] | None:
        """The input row of each returned row. None if they are all there in order, or it is unknown."""
        return None

    def column(self, name: str, returned: Any) -> Values:
        """What to store for a column that the function returned or left."""
        return as_column(returned)


class PythonBatch(GivenBatch):
    def __init__(self, table: pa.Table, seen: Container[str] | None = None) -> None:
        """Only the columns in `seen` are converted, and JSON ones, which a map may give another type."""
        super().__init__(table)
        self._unseen = {
            field.name: table[field.name]
            for field in table.schema
            if seen is not None and field.name not in seen and field.type != JSON
        }
        self._given = {
            name: [_UNSEEN] * table.num_rows if name in self._unseen else to_values(table[name])
            for name in table.schema.names
        }
        self.argument = {name: list(values) for name, values in self._given.items()}

    def narrow(self, kept: NDArray[np.int64]) -> None:
        """Expect only these rows back."""
        self._narrow_given(kept)
        self._unseen = {name: self._table[name] for name in self._unseen}

    def _narrow_given(self, kept: NDArray[np.int64]) -> None:
        self._table = self._table.take(kept)
        self._given = {name: [values[index] for index in kept] for name, values in self._given.items()}

    def trace(self, returned: Mapping[str, Any]) -> NDArray[np.int64] | None:
        """Matches values by identity, except those that Python shares between rows, such as 1 or "a"."""
        for name, given in self._given.items():
            if not isinstance(values := returned.get(name), list) or not values:
                continue
            if len(values) == len(given) and self._same(name, values):
                return None
            rows = {id(value): row for row, value in enumerate(given) if not _is_shared(value)}
            if rows.keys() >= set(map(id, values)):
                self._narrow_given(found := np.array([rows[id(value)] for value in values], np.int64))
                return found
        return None

    def column(self, name: str, returned: Any) -> Values:
        values = as_column(returned)
        if name not in self._given or not isinstance(values, list):
            return values
        original = self._table[name]
        if name in self._unseen:
            left = sum(map(operator.is_, values, repeat(_UNSEEN)))
            if left == len(self._unseen[name]) == len(values):
                return self._unseen[name]
            given = self._given[name] = to_values(original)
            if left:
                values = [old if new is _UNSEEN else new for old, new in zip(given, values, strict=True)]
        if original.type == JSON:
            return _from_json(values)
        if len(values) != len(original) or not self._same(name, values):
            return values
        # A list or an object may have been changed in place, which only a fresh copy shows.
        changed = pa.types.is_nested(original.type) and not _identical(values, to_values(original))
        return values if changed else original

    def _same(self, name: str, values: list[Any]) -> bool:
        return all(map(operator.is_, values, self._given[name]))


def _is_shared(value: object) -> bool:
    if isinstance(value, str | bytes):
        return len(value) < 2
    return value is None or (isinstance(value, int) and abs(value) < 2048)


def _from_json(values: list[Any]) -> Values:
    """A JSON column stays JSON as long as it holds lists or objects. Plain values are typed afresh."""
    if set(map(type, values)).isdisjoint({dict, list}):
        return values
    try:
        observe_values(Shape(), values, int)  # Refuses keys that JSON would turn into strings.
        return from_values(values, JSON)
    except (UnstorableValue, MixedValues):
        return values


class NumpyBatch(PythonBatch):
    """Numbers without nulls are typed arrays. All else is an array of Python values."""

    def __init__(self, table: pa.Table) -> None:
        typed = [field.name for field in table.schema if _is_numeric(table[field.name])]
        super().__init__(table.drop_columns(typed))
        self.argument = {
            name: np.array(table[name]) if name in typed else np.fromiter(self._given[name], object)
            for name in table.schema.names
        }


def _is_numeric(column: Column) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return not column.null_count and any(test(column.type) for test in tests)


class PolarsBatch(GivenBatch):
    def __init__(self, table: pa.Table) -> None:
        import polars as pl

        super().__init__(table)
        self._given = pl.DataFrame(table)
        self.argument = self._given.clone()

    def column(self, name: str, returned: Any) -> Values:
        if name in self._given.columns and library_of(returned) == "polars":
            given = self._given[name]
            if returned.dtype == given.dtype and returned.equals(given):
                return self._table[name]
        return as_column(returned)


class PandasBatch(GivenBatch):
    """Lists, objects, JSON and integers with nulls are columns of Python values."""

    def __init__(self, table: pa.Table) -> None:
        super().__init__(table)
        self.argument = self._convert(table)

    @staticmethod
    def _convert(table: pa.Table) -> Any:
        import pandas as pd

        return pd.DataFrame(
            {
                name: pd.Series(to_values(column), dtype=object)
                if pa.types.is_nested(column.type) or column.type == JSON
                else column.to_pandas(integer_object_nulls=True)
                for name, column in zip(table.schema.names, table.columns, strict=True)
            },
            copy=True,
        )

    def column(self, name: str, returned: Any) -> Values:
        if name not in self._table.schema.names or library_of(returned) != "pandas":
            return as_column(returned)
        original = self._table.select([name])
        rows = returned.index.to_numpy()
        # The index tells which rows a function kept, so that these too are taken unconverted.
        if rows.dtype.kind == "i" and len(rows) and 0 <= rows.min() <= rows.max() < original.num_rows:
            kept = original.take(rows)
            given = self._convert(kept)[name]
            if given.dtype == returned.dtype and (
                _identical(list(given), list(returned))
                if given.dtype == object
                else given.equals(returned.reset_index(drop=True))
            ):
                return kept[name]
        values = as_column(returned)
        return _from_json(values) if original[name].type == JSON and isinstance(values, list) else values


_FORMATS: dict[str, type[GivenBatch]] = {
    "numpy": NumpyBatch,
    "arrow": GivenBatch,
    "polars": PolarsBatch,
    "pandas": PandasBatch,
}


def batch_for(function: Callable[[Any], Any], table: pa.Table, format_name: str) -> GivenBatch:
    if format_name == "python":
        return PythonBatch(table, named_keys(function))
    return _FORMATS[format_name](table)
