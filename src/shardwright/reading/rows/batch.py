"""A batch that has been read, before it is converted to the format that the caller asked for."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import Column, from_values, make_table, to_values, transposed
from shardwright.columns.observe import MixedValues, UnstorableValue, observe_values
from shardwright.columns.shape import Shape, column_type
from shardwright.columns.tensors import without_tensors
from shardwright.errors import ShardwrightError
from shardwright.reading.order.base import edges_of


@cache
def dtype_of(number: pa.DataType) -> np.dtype[Any]:
    """Not `to_pandas_dtype`, which imports pandas."""
    kind = "f" if pa.types.is_floating(number) else "i" if pa.types.is_signed_integer(number) else "u"
    return np.dtype(f"{kind}{number.byte_width}")


@dataclass(slots=True)
class Lists:
    """Lists of numbers, end to end. Tensors are made from this without the cost of an Arrow array."""

    values: NDArray[Any]
    lengths: list[int]
    # It may be wider than the values.
    type: pa.DataType

    def to_arrow(self) -> pa.Array:
        items = self.values.astype(dtype_of(self.type.value_type), copy=False)
        child = pa.Array.from_buffers(self.type.value_type, len(items), [None, pa.py_buffer(items)])
        ends = pa.py_buffer(edges_of(self.lengths).astype(np.int32))
        return pa.Array.from_buffers(self.type, len(self.lengths), [None, ends], children=[child])


# What a map returns stays a list, since it may hold any object.
Values: TypeAlias = Column | Lists | list[Any]


@dataclass(slots=True)
class OutputBatch:
    columns: dict[str, Values]
    rows: int
    # The columns as they were before a map, whose types hold for as long as their values do.
    stored: dict[str, Column] = field(default_factory=dict)

    def column(self, name: str) -> Column | list[Any]:
        column = self.columns[name]
        return column.to_arrow() if isinstance(column, Lists) else column

    def values(self, name: str) -> list[Any]:
        column = self.column(name)
        if isinstance(column, list):
            return column
        try:
            values = to_values(column)
            if len(values) != self.rows:
                raise ValueError("a JSON text holds more or less than one value")
        except (ValueError, OverflowError, RecursionError) as error:
            raise ShardwrightError(
                f"column {name!r} has a value that Python cannot hold: {error}. Read it with "
                'format="arrow", and check the cache with `shardwright verify`.'
            ) from None
        return values

    def values_or_nulls(self, name: str) -> list[Any]:
        """For a column that a map gives only to some rows, and so to some batches."""
        return self.values(name) if name in self.columns else [None] * self.rows

    def to_columns(self) -> dict[str, list[Any]]:
        return {name: self.values(name) for name in self.columns}

    def to_rows(self) -> list[dict[str, Any]]:
        return transposed(self.to_columns(), self.rows)

    def arrow(self, name: str) -> Column:
        column = self.column(name)
        if not isinstance(column, list):
            return column
        if name in self.stored and _same(column, to_values(self.stored[name])):
            return self.stored[name]
        values = [value.tolist() if hasattr(value, "detach") else value for value in column]
        try:
            with suppress(UnstorableValue, MixedValues):
                return _inferred(values)
            return _inferred(without_tensors(values, nested=True))
        except (UnstorableValue, MixedValues) as error:
            raise ShardwrightError(
                f'column {name!r}, as the map returned it, has no Arrow type: {error}. Use format="python".'
            ) from None

    def emptied(self) -> OutputBatch:
        """The same columns and types with no rows."""
        columns: dict[str, Values] = {}
        for name in self.columns:
            try:
                columns[name] = self.arrow(name)[:0]
            except ShardwrightError:
                columns[name] = []
        return OutputBatch(columns, 0)

    def to_table(self) -> pa.Table:
        columns = [self.arrow(name) for name in self.columns]
        schema = pa.schema([(name, column.type) for name, column in zip(self.columns, columns, strict=True)])
        return make_table(columns, schema, self.rows)


def _same(values: list[Any], stored: list[Any]) -> bool:
    try:
        return list(map(type, values)) == list(map(type, stored)) and values == stored
    except (ValueError, RuntimeError):  # An array within has no truth value.
        return False


def _inferred(values: list[Any]) -> Column:
    shape = Shape()
    observe_values(shape, values, lambda index: 0)
    shape.collapse()
    return from_values(values, column_type(shape))
