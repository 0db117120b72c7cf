"""The rows of one split, as the cache holds them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import Column
from shardwright.columns.sizes import spans
from shardwright.reading.arguments import one_of
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.base import Rows, Tokens
from shardwright.reading.rows.batch import Batch, Values
from shardwright.reading.rows.gather import gather
from shardwright.reading.rows.shelf import Section, Shelf
from shardwright.reading.storage.blocks import Blocks

# No row is larger than its block, so a chunk gathered from this much cannot overflow an offset.
_CHUNK_BYTES = 256 << 20
# From this many rising rows to a block on, Arrow picks them faster than `gather`.
_DENSE_ROWS = 16
_NARROW_IDS = pa.list_(pa.uint16())
_WIDE_IDS = pa.list_(pa.int32())


class StoredRows(Rows):
    def __init__(
        self, blocks: Blocks, path: str, tokens: Tokens | None, names: list[str] | None = None
    ) -> None:
        self._blocks, self._tokens = blocks, tokens
        self._names = blocks.schema.names if names is None else names
        self._columns = [blocks.schema.get_field_index(name) for name in self._names]
        self._types = [blocks.schema.field(index).type for index in self._columns]
        self._ends = blocks.edges[1:]
        self._safe_rows = _CHUNK_BYTES // int(blocks.sizes.max(initial=1))
        # Ids are stored in 16 bits where they fit, and would wrap round at the first -100.
        self._narrow = [
            name
            for name, arrow in zip(self._names, self._types, strict=True)
            if arrow == _NARROW_IDS and (tokens is not None or name == "input_ids")
        ]
        self.count, self.bytes = int(blocks.edges[-1]), int(blocks.sizes.sum())
        self.path, self.tokens = path, tokens or Tokens()
        self.schema = pa.schema(
            (name, _WIDE_IDS if name in self._narrow else arrow)
            for name, arrow in zip(self._names, self._types, strict=True)
        )

    def identity(self) -> list[str]:
        return [self._blocks.identity()]

    def with_columns(self, names: list[str]) -> Rows:
        names = [one_of("column", name, self._names) for name in names]
        return StoredRows(self._blocks, self.path or "", self._tokens, names)

    def expect(self, ids: Ints, shelf: Shelf) -> None:
        section = shelf.section(self, self._blocks, self._columns)
        indices = dict.fromkeys(self._ends.searchsorted(ids, "right").tolist())
        if shelf.mapped and (held := [index for index in indices if index in section]):
            self._blocks.check(np.array(held))
        section.ahead.expect([index for index in indices if index not in section])

    def fetch(self, ids: Ints, shelf: Shelf) -> Batch:
        chunks = list(self._chunks(ids, shelf.section(self, self._blocks, self._columns), shelf.mapped))
        columns: dict[str, Values]
        if len(chunks) == 1:
            columns = dict(zip(self._names, chunks[0], strict=True))
        else:
            columns = {
                name: pa.chunked_array([chunk[index] for chunk in chunks], self._types[index])
                for index, name in enumerate(self._names)
            }
        for name in self._narrow:
            columns[name] = _widened(columns[name])
        return Batch(columns, len(ids))

    def _chunks(self, ids: Ints, section: Section, mapped: bool) -> Iterator[list[pa.Array]]:
        if not len(ids):
            return
        indices = self._ends.searchsorted(ids, "right")
        rows = ids - self._blocks.edges[indices]
        dense = not mapped or 0 <= (indices[-1] - indices[0] + 1) * _DENSE_ROWS <= len(ids)
        if dense and (ids[1:] > ids[:-1]).all():
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(indices)) + 1), len(ids)]):
                batch = section[int(indices[start])].batch
                # What the caller gets never points into a mapped file.
                if not mapped and rows[stop - 1] - rows[start] == stop - start - 1:
                    yield batch.slice(rows[start], stop - start).columns
                else:
                    yield [take(column, rows[start:stop]) for column in batch.columns]
            return
        small = len(ids) <= self._safe_rows
        for start, stop in [(0, len(ids))] if small else spans(self._blocks.sizes[indices], _CHUNK_BYTES):
            blocks = [section[index] for index in indices[start:stop].tolist()]
            yield gather(blocks, rows[start:stop].tolist(), self._types)


def take(column: Column, indices: Ints) -> Column:
    try:
        return column.take(indices)
    except pa.ArrowNotImplementedError:  # String views and run ends have no kernel.
        whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return pa.concat_arrays([whole.slice(index, 1) for index in indices.tolist()])


def _widened(column: Column) -> Column:
    return column.cast(_WIDE_IDS)
