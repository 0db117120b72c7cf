"""The columns that `tokenize` and `chat` write in the place of the one that they read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import pyarrow as pa
from pydantic import Field

from shardwright.errors import StepError
from shardwright.steps.base import Batch, StepContext
from shardwright.steps.tokens.ragged import Ragged

IDS, MASKS = "input_ids", "assistant_masks"
# Columns that other tools store beside `input_ids`, with a value for each token.
KEEP_MASK, LABELS, LOSS_MASKS = "attention_mask", "labels", ("completion_mask", "loss_mask")

ColumnName = Annotated[str, Field(min_length=1)]


@dataclass(frozen=True, slots=True)
class TokenColumns:
    source: str
    into: str
    with_mask: bool

    @property
    def names(self) -> list[str]:
        return [self.into, MASKS if self.into == IDS else f"{self.into}_mask"][: 1 + self.with_mask]

    def details(self) -> dict[str, str]:
        return {} if self.into == IDS else {"into": self.into}

    def schema(self, given: pa.Schema, dtype: str) -> pa.Schema:
        taken = self._taken(given)
        if taken and self.into != IDS:
            raise StepError(f"there is a column {taken[0]!r} already. Remove it, or choose another `into`.")
        types = (pa.list_(pa.type_for_alias(dtype)), pa.list_(pa.int8()))
        new = [pa.field(name, arrow) for name, arrow in zip(self.names, types, strict=False)]
        places = (new if field.name == self.source else [field] for field in given if field.name not in taken)
        return pa.schema([field for place in places for field in place])

    def written(self, batch: Batch, dtype: str, columns: list[Ragged], context: StepContext) -> Batch:
        """`batch` with `columns`, which are the ids and any mask."""
        table = batch.table
        schema = self.schema(table.schema, dtype)
        if taken := self._taken(table.schema):
            stale = {MASKS, KEEP_MASK, LABELS, *LOSS_MASKS}.intersection(schema.names).difference(self.names)
            context.note(
                f"it replaced the column {taken[0]!r}, which the rows had already. To keep both, set `into`; "
                f"if not, list {', '.join(map(repr, [*taken, *sorted(stale)]))} in remove_columns before it."
            )
        new = {name: column.to_arrow() for name, column in zip(self.names, columns, strict=True)}
        arrays = [new[name] if name in new else table[name] for name in schema.names]
        return batch.holding(pa.Table.from_arrays(arrays, schema=schema))

    def _taken(self, given: pa.Schema) -> list[str]:
        return [name for name in self.names if name in given.names and name != self.source]
