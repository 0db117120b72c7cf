"""Give untyped rows their Arrow types. That happens after the source, and after each map.

A shard cannot know what the others hold, so it assumes the types that it was told of, widened by
its own. It records what it saw and what it assumed, and `coordinator.settling` checks that.
"""

from __future__ import annotations

import copy
from collections.abc import Callable

import pyarrow as pa

from shardwright.cache.layout import digest
from shardwright.columns.block import Block
from shardwright.columns.shape import Shape
from shardwright.columns.type_names import encode_schema
from shardwright.shard.records import Typing

SchemaOf = Callable[[Shape], pa.Schema]


def schema_digest(schema: pa.Schema) -> str:
    return digest(encode_schema(schema))


class SchemaInference:
    def __init__(self, assumed: Shape, schema_of: SchemaOf) -> None:
        self._schema_of = schema_of
        self._seen = Shape()
        self.assumed = copy.deepcopy(assumed)
        self.schema: pa.Schema | None = None
        # Rows have passed in types that later rows did not fit.
        self.drifted = False

    def observe(self, block: Block) -> None:
        """Take note of rows that go no further."""
        block.observe(self._seen)
        self.assumed.widen(self._seen)
        self._adopt(self._schema_of(self.assumed))

    def admit(self, block: Block) -> pa.Table:
        self.observe(block)
        return block.to_table(self.schema)

    def admit_or_forget(self, block: Block) -> pa.Table:
        """`admit` for rows that may prove unstorable, which must then leave no trace."""
        seen, assumed = Shape(), Shape()
        block.observe(seen)
        assumed.widen(self.assumed)
        assumed.widen(seen)
        schema = self._schema_of(assumed)
        table = block.to_table(schema)
        self._seen.widen(seen)
        self.assumed = assumed
        self._adopt(schema)
        return table

    def _adopt(self, schema: pa.Schema) -> None:
        self.drifted |= self.schema is not None and not schema.equals(self.schema)
        self.schema = schema

    def typing(self) -> Typing:
        return Typing(self._seen, "" if self.schema is None else schema_digest(self.schema))
