"""Give the rows of a named source its name, and the columns and types that it shares with the others."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from shardwright.columns.joining import in_joined_schema
from shardwright.columns.observe import MixedValues, UnstorableValue
from shardwright.columns.type_names import decode_schema
from shardwright.errors import DataError
from shardwright.job.source import SOURCE_COLUMN
from shardwright.steps.base import Batch


@dataclass(frozen=True)
class Join:
    # Encoded.
    schema: str
    # The value of `_source`, if the rows do not have it yet.
    source: str = ""

    @cached_property
    def _schema(self) -> pa.Schema:
        return decode_schema(self.schema)

    def apply(self, batch: Batch) -> Batch:
        table = batch.table
        if self.source:
            table = table.append_column(SOURCE_COLUMN, pa.repeat(pa.scalar(self.source), len(batch)))
        try:
            return batch.holding(in_joined_schema(table, self._schema))
        except (MixedValues, UnstorableValue) as error:
            raise DataError(
                f"its rows cannot share their columns with those of the other sources: {error}",
                advice="Give the column one type under each source's `types`, or rename or remove it in one.",
            ) from None
