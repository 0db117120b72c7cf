"""The rows of one split, as the cache holds them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import Column
from shardwright.columns.labels import LabelNames, of_integer_columns
from shardwright.columns.media_features import MediaFeatures
from shardwright.columns.sizes import spans
from shardwright.reading.arguments import one_of
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.base import RowLookup, Shortcut, Tokens
from shardwright.reading.rows.batch import Lists, OutputBatch
from shardwright.reading.rows.block_pool import BlockPool, Projection
from shardwright.reading.rows.gather import Picked
from shardwright.reading.storage.blocks import Blocks

# No row is larger than its block, so a chunk gathered from this much cannot overflow an offset.
_OFFSET_LIMIT = (1 << 31) - 1
# Bounds the blocks that one chunk holds on to.
_CHUNK_BYTES = 256 << 20
# From this many rising rows to a block on, Arrow picks them faster than `Picked`.
_DENSE_ROWS = 16
_NARROW_IDS = pa.list_(pa.uint16())
_WIDE_IDS = pa.list_(pa.int32())


class StoredRows(RowLookup):
    def __init__(
        self,
        blocks: Blocks,
        path: str,
        tokens: Tokens | None,
        names: list[str] | None = None,
        label_names: LabelNames | None = None,
        media_features: MediaFeatures | None = None,
    ) -> None:
        self._blocks, self._tokens = blocks, tokens
        self._names = blocks.schema.names if names is None else names
        self._columns = [blocks.schema.get_field_index(name) for name in self._names]
        self._types = [blocks.schema.field(index).type for index in self._columns]
        self._table = blocks.table
        # Ids are stored in 16 bits where they fit, and would wrap round at the first -100.
        self._narrow = [
            index
            for index, name in enumerate(self._names)
            if self._types[index] == _NARROW_IDS and (tokens is not None or name == "input_ids")
        ]
        self.count, self.bytes = int(self._table.edges[-1]), self._table.bytes
        self.path, self.tokens = path, tokens or Tokens()
        types = [_WIDE_IDS if index in self._narrow else arrow for index, arrow in enumerate(self._types)]
        self.schema = pa.schema(zip(self._names, types, strict=True))
        self.label_names = of_integer_columns(label_names or {}, self.schema)
        self.media_features = media_features or {}

    def identity(self) -> list[str]:
        return [self._blocks.identity()]

    def with_columns(self, names: list[str]) -> RowLookup:
        names = [one_of("column", name, self._names) for name in names]
        return StoredRows(
            self._blocks, self.path or "", self._tokens, names, self.label_names, self.media_features
        )

    def expect(self, ids: Ints, pool: BlockPool) -> None:
        projection = self._projection(pool)
        indices, _ = _distinct(self._table.locate(ids)[0])
        if pool.mapped and (held := [index for index in indices if pool.holds(projection, index)]):
            self._blocks.check(np.array(held))
        projection.ahead.expect([index for index in indices if not pool.holds(projection, index)])

    def batches(self, ids: Ints, size: int, pool: BlockPool, shortcut: Shortcut | None) -> Iterator[Any]:
        """Scattered rows are looked up for many batches at once, as far as the pool holds their blocks."""
        if len(ids) <= size or _rising(ids):
            yield from super().batches(ids, size, pool, shortcut)
            return
        indices, rows = self._table.locate(ids)
        distinct, which = _distinct(indices)
        sizes = self._table.sizes(np.array(distinct))
        if sizes.sum() > pool.capacity or sizes.max() * size > _OFFSET_LIMIT:
            middle = size * max(1, len(ids) // size // 2)
            yield from self.batches(ids[:middle], size, pool, shortcut)
            yield from self.batches(ids[middle:], size, pool, shortcut)
            return
        picked = self._pick(distinct, which, rows, pool)
        if shortcut and (finished := shortcut(picked, size)):
            yield from finished
            return
        for start in range(0, len(ids), size):
            stop = min(start + size, len(ids))
            yield self._batch(picked.columns(start, stop), stop - start)

    def fetch(self, ids: Ints, pool: BlockPool) -> OutputBatch:
        chunks = list(self._chunks(ids, pool)) if len(ids) else []
        if len(chunks) == 1:
            return self._batch(chunks[0], len(ids))
        arrays = [[c.to_arrow() if isinstance(c, Lists) else c for c in chunk] for chunk in chunks]
        columns = [pa.chunked_array([a[i] for a in arrays], arrow) for i, arrow in enumerate(self._types)]
        return self._batch(columns, len(ids))

    def _projection(self, pool: BlockPool) -> Projection:
        return pool.projection(self, self._blocks, self._columns)

    def _batch(self, columns: list[Column | Lists], rows: int) -> OutputBatch:
        for index in self._narrow:
            if isinstance(column := columns[index], Lists):
                column.type = _WIDE_IDS
            else:
                columns[index] = column.cast(_WIDE_IDS)
        return OutputBatch(dict(zip(self._names, columns, strict=True)), rows)

    def _pick(self, distinct: list[int], which: Ints, rows: Ints, pool: BlockPool) -> Picked:
        return Picked(pool.blocks(self._projection(pool), distinct), which, rows, self._types)

    def _chunks(self, ids: Ints, pool: BlockPool) -> Iterator[list[Column | Lists]]:
        indices, rows = self._table.locate(ids)
        dense = not pool.mapped or len(ids) == 1 or (indices[-1] - indices[0] + 1) * _DENSE_ROWS <= len(ids)
        if not (dense and _rising(ids)):
            for start, stop in spans(self._table.sizes(indices), _CHUNK_BYTES):
                picked = self._pick(*_distinct(indices[start:stop]), rows[start:stop], pool)
                yield picked.columns(0, stop - start)
            return
        projection = self._projection(pool)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(indices)) + 1), len(ids)]):
            batch = pool.blocks(projection, [int(indices[start])])[0].batch
            if rows[stop - 1] - rows[start] != stop - start - 1:
                yield [take(column, rows[start:stop]) for column in batch.columns]
                continue
            columns = batch.slice(rows[start], stop - start).columns
            # Copied, so that what the caller gets never points into a mapped block.
            yield [pa.concat_arrays([column]) for column in columns] if pool.mapped else columns


def _rising(ids: Ints) -> bool:
    return bool((ids[1:] > ids[:-1]).all())


def _distinct(indices: Ints) -> tuple[list[int], Ints]:
    """The distinct indices in the order of their first use, and the place of each index among those."""
    if len(indices) < 2:
        return indices.tolist(), np.zeros_like(indices)
    # A table with a slot for each index is several times as fast as sorting, if it is not huge.
    if indices.max() < 64 * len(indices):
        known, slots = np.arange(indices.max() + 1), indices
    else:
        known, slots = np.unique(indices, return_inverse=True)
    table = np.full(len(known), len(indices))
    np.minimum.at(table, slots, places := np.arange(len(indices)))
    first_uses = slots[table[slots] == places]
    table[first_uses] = np.arange(len(first_uses))
    return known[first_uses].tolist(), table[slots]


def take(column: Column, indices: Ints) -> Column:
    try:
        return column.take(indices)
    except pa.ArrowNotImplementedError:  # String views and run ends have no kernel.
        whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        return pa.concat_arrays([whole.slice(index, 1) for index in indices.tolist()])
