"""Rows whose column types are not final yet: what a source reads, and what a map returns."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import Column, conform, from_values, make_table, to_values
from shardwright.columns.observe import MixedValues, UnstorableValue, observe_array, observe_values
from shardwright.columns.shape import Shape

Lines = NDArray[np.int64]


class Block(ABC):
    """Some megabytes of rows. `observe` infers their types, and `to_table` then converts them to Arrow."""

    # The line on which each row starts, in rising order.
    lines: Lines

    @abstractmethod
    def observe(self, table: Shape) -> None:
        """Add the kinds of value in these rows to `table`, the shape of all rows so far."""

    @abstractmethod
    def to_table(self, schema: pa.Schema) -> pa.Table:
        """The rows in `schema`, which is at least as wide as they need."""

    @abstractmethod
    def raw(self, index: int) -> str:
        """One row as its file has it, or else as JSON."""

    def line_of(self, index: int) -> int:
        return int(self.lines[index]) if len(self.lines) else 0


class ColumnBlock(Block):
    """Columns as Python lists, Arrow arrays or a mix."""

    def __init__(self, columns: Mapping[str, list[Any] | Column], lines: Lines) -> None:
        self.columns = columns
        self.lines = lines

    def observe(self, table: Shape) -> None:
        for name, column in self.columns.items():
            shape = table.field(name, self.line_of(0))
            try:
                if isinstance(column, list):
                    observe_values(shape, column, self.line_of)
                else:
                    observe_array(shape, column, self.line_of)
            except (UnstorableValue, MixedValues) as error:
                raise type(error)(f"column {name!r}: {error}") from None
            shape.collapse()

    def to_table(self, schema: pa.Schema) -> pa.Table:
        return make_table([self._typed(field) for field in schema], schema, len(self.lines))

    def _typed(self, field: pa.Field) -> Column:
        column = self.columns.get(field.name)
        try:
            if column is None:
                return pa.nulls(len(self.lines), field.type)
            return (
                from_values(column, field.type) if isinstance(column, list) else conform(column, field.type)
            )
        except (UnstorableValue, MixedValues) as error:
            raise type(error)(f"column {field.name!r}: {error}") from None

    def raw(self, index: int) -> str:
        row = {
            name: column[index] if isinstance(column, list) else to_values(column.slice(index, 1))[0]
            for name, column in self.columns.items()
        }
        return json.dumps(row, ensure_ascii=False, default=str)


def table_block(table: pa.Table | pa.RecordBatch, lines: Lines) -> ColumnBlock:
    return ColumnBlock(dict(zip(table.schema.names, table.columns, strict=True)), lines)
