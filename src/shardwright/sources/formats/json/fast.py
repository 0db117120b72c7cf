"""Arrow's JSON parser, used only where its answer is provably that of Python's.

It is told the types that earlier rows had. So it guesses no dates, and refuses a new key, another
type, a repeated key, NaN, a lone surrogate and invalid UTF-8. What is left to check is done here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from shardwright.columns.convert import make_table
from shardwright.columns.shape import JSON
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.io.encoding import as_raw
from shardwright.sources.io.lines import LineChunk

_FLOAT_EXACT = 2.0**53
_NEGATIVE_ZERO = np.float64(-0.0).view(np.int64)
# Arrow refuses longer lines, but only after reading up to them.
_MAX_LINE_BYTES = 1_000_000


def parse_fast(lines: LineChunk, schema: pa.Schema) -> pa.Table | None:
    """One row for each line, or None if the result might differ from the exact parser's."""
    if not len(schema) or JSON in schema.types or not _is_an_object_a_line(lines):
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(lines.data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(lines.data) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    if table.num_rows != len(lines.ends) or not table.schema.equals(schema):
        return None
    return table if all(_is_exact(chunk) for column in table.columns for chunk in column.chunks) else None


def _is_an_object_a_line(lines: LineChunk) -> bool:
    """No JSON value holds `}`, a line end and `{` in a row. So if the counts agree, each line is one row."""
    octets = np.frombuffer(lines.data, np.uint8)
    starts = np.concatenate([[0], lines.ends[:-1] + 1])
    if (octets[starts] != ord("{")).any() or (lines.ends - starts).max() >= _MAX_LINE_BYTES:
        return False
    last = lines.ends - 1
    return bool((octets[last - (octets[last] == ord("\r"))] == ord("}")).all())


def _is_exact(array: pa.Array) -> bool:
    """False if a float may have been written as an integer that it does not equal, or as -0."""
    if pa.types.is_struct(array.type):
        return all(_is_exact(array.field(index)) for index in range(array.type.num_fields))
    if pa.types.is_list(array.type):
        return _is_exact(array.values)
    if not pa.types.is_floating(array.type) or not len(array):
        return True
    # Nulls count too, whatever their slots hold: at worst, that costs the exact parser's time.
    numbers = np.frombuffer(array.buffers()[1], np.float64, count=array.offset + len(array))
    return bool(np.abs(numbers).max() < _FLOAT_EXACT and not (numbers.view(np.int64) == _NEGATIVE_ZERO).any())


class FastBlock(SourceBlock):
    """Arrow's table, and the means to parse the lines again for a column that is to be JSON."""

    def __init__(
        self, table: pa.Table, lines: LineChunk, wanted: list[str] | None, parse: Callable[[], SourceBlock]
    ) -> None:
        columns = dict(zip(table.schema.names, table.columns, strict=True))
        if wanted is not None:
            columns = {name: columns[name] for name in wanted if name in columns}
        super().__init__(columns, lines.numbers(), lambda index: as_raw(lines.line(index)))
        self._parse = parse

    @cached_property
    def _exact(self) -> SourceBlock:
        return self._parse()

    def exact(self) -> SourceBlock:
        return self._exact

    def take(self, indices: Sequence[int]) -> SourceBlock:
        return self._exact.take(indices)

    def to_table(self, schema: pa.Schema) -> pa.Table:
        # A struct has lost which keys were absent, and a float that it was written as an integer.
        arrays = [(self._exact if field.type == JSON else self)._typed(field) for field in schema]
        return make_table(arrays, schema, len(self.lines))
