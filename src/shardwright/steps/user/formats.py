"""A batch as the user's function gets it, and its columns on the way back.

No format holds every Arrow value exactly, so a column that comes back as it was given is
taken from the original table and never converted.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import Column, from_values, to_columns, to_values
from shardwright.columns.observe import UnstorableValue
from shardwright.columns.shape import JSON
from shardwright.steps.user.call import WrongReturn

Values: TypeAlias = list[Any] | Column


def _library(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def named_columns(batch: Any) -> dict[Any, Any]:
    """The columns of a mapping, or of any library's table."""
    if isinstance(batch, Mapping):
        return dict(batch)
    if isinstance(batch, pa.Table | pa.RecordBatch):
        return dict(zip(batch.schema.names, batch.columns, strict=True))
    if _library(batch) == "polars" and hasattr(batch, "collect"):
        batch = batch.collect()
    if _library(batch) in ("polars", "pandas") and hasattr(batch, "columns"):
        return {name: batch[name] for name in batch.columns}
    raise WrongReturn(
        f"it returned a {type(batch).__name__}, where a dict of columns, a table or None is needed"
    )


def as_column(values: Any) -> Values:
    if isinstance(values, list | pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, tuple | range | Iterator):
        return list(values)
    if _library(values) == "polars":
        return values.to_arrow()
    if _library(values) == "pandas":
        if values.dtype != object:
            return pa.array(values, from_pandas=True)
        return list(values.where(values.notna(), None))
    if hasattr(values, "__array__") and (array := np.asarray(values)).ndim:
        return pa.array(array) if array.ndim == 1 and array.dtype.kind in "biufMm" else list(array)
    raise WrongReturn(f"a batch's column must be a list, not a {type(values).__name__}")


class PythonBatch:
    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self._given = to_columns(table)
        self.argument: Any = {name: list(values) for name, values in self._given.items()}

    def narrow(self, kept: NDArray[np.int64]) -> None:
        """Expect only these rows back."""
        self._table = self._table.take(kept)
        self._given = {name: [values[index] for index in kept] for name, values in self._given.items()}

    def column(self, name: str, returned: Any) -> Values:
        """What to store for a column that the function returned or left."""
        values = as_column(returned)
        if name not in self._given or not isinstance(values, list):
            return values
        original = self._table[name]
        if original.type == JSON:
            return _from_json(values, original)
        if len(values) != len(original):
            return values
        if pa.types.is_nested(original.type):
            # It may have been changed in place, which only a fresh copy shows.
            return original if self._same(name, values) and values == to_values(original) else values
        return original if self._same(name, values) else values

    def _same(self, name: str, values: list[Any]) -> bool:
        # By identity, since 1, 1.0 and True are all equal.
        return all(map(operator.is_, values, self._given[name]))


def _from_json(values: list[Any], original: Column) -> Values:
    """A JSON column stays JSON unless the function has made plain values of it."""
    classes = set(map(type, values)) - {type(None)}
    if classes <= {str}:
        return values
    try:
        encoded = from_values(values, JSON)
    except UnstorableValue:
        return values
    if not classes.isdisjoint({dict, list}) or encoded.to_pylist() == original.to_pylist():
        return encoded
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


class ArrowBatch:
    def __init__(self, table: pa.Table) -> None:
        self.argument: Any = table

    def column(self, name: str, returned: Any) -> Values:
        return as_column(returned)


class PolarsBatch:
    def __init__(self, table: pa.Table) -> None:
        import polars as pl

        self._table = table
        self._given = pl.DataFrame(table)
        self.argument: Any = self._given.clone()

    def column(self, name: str, returned: Any) -> Values:
        if name in self._given.columns and _library(returned) == "polars":
            given = self._given[name]
            if returned.dtype == given.dtype and returned.equals(given):
                return self._table[name]
        return as_column(returned)


class PandasBatch:
    """Lists, objects, JSON and integers with nulls are columns of Python values."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        self.argument: Any = self._convert(table)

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
        if name not in self._table.schema.names or _library(returned) != "pandas":
            return as_column(returned)
        original = self._table.select([name])
        rows = returned.index.to_numpy()
        # The index tells which rows a function kept, so that these too are taken unconverted.
        if rows.dtype.kind == "i" and len(rows) and 0 <= rows.min() <= rows.max() < original.num_rows:
            kept = original.take(rows)
            if self._convert(kept)[name].equals(returned.reset_index(drop=True)):
                return kept[name]
        values = as_column(returned)
        is_json = original[name].type == JSON and isinstance(values, list)
        return _from_json(values, original[name]) if is_json else values


FORMATS: dict[str, type[PythonBatch | ArrowBatch | PolarsBatch | PandasBatch]] = {
    "python": PythonBatch,
    "numpy": NumpyBatch,
    "arrow": ArrowBatch,
    "polars": PolarsBatch,
    "pandas": PandasBatch,
}
