"""Read batches in order. Row ids are worked out thousands at a time, and their blocks read ahead."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright.reading.order.base import Ints, RowOrder
from shardwright.reading.rows.base import RowLookup, Shortcut
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.rows.block_pool import BlockPool

_STRETCH_ROWS = 8192
_ROW_BATCH_BYTES = 1 << 20
_ROW_BATCH_ROWS = 1024
_BLOCKS_AHEAD = 16


def read_batches(
    order: RowOrder,
    rows: RowLookup,
    positions: range,
    size: int,
    epoch: int = 0,
    every: range | None = None,
    shortcut: Shortcut | None = None,
) -> Iterator[OutputBatch]:
    """The rows at `positions`, `size` to a batch. `every` picks some of those batches by number."""
    size = max(1, min(size, len(positions)))
    numbers = range(-(-len(positions) // size)) if every is None else every
    count = max(1, _STRETCH_ROWS // size)
    pool = BlockPool(order.memory)

    def stretch(first: int, stop: int) -> Ints:
        some = numbers[first:stop]
        places = (np.arange(some.start, some.stop, some.step)[:, None] * size + np.arange(size)).ravel()
        ids = order.ids(positions.start + places[places < len(positions)] * positions.step, epoch)
        rows.expect(ids, pool)
        return ids

    try:
        # The first batch comes alone, so that it does not wait for the blocks of a whole shuffle buffer.
        coming = stretch(0, 1)
        for first in range(1, len(numbers) + count, count):
            ids, coming = coming, stretch(first, first + count)
            yield from rows.batches(ids, size, pool, shortcut)
    finally:
        pool.clear()


def rows_per_batch(rows: RowLookup) -> int:
    """How many rows to read at a time for a caller who takes them one by one."""
    return max(1, min(_ROW_BATCH_ROWS, _ROW_BATCH_BYTES // rows.row_bytes))


def read_rows(order: RowOrder, rows: RowLookup, positions: range, epoch: int = 0) -> Iterator[dict[str, Any]]:
    for batch in read_batches(order, rows, positions, rows_per_batch(rows), epoch):
        yield from batch.to_rows()


def read_blocks(order: RowOrder, rows: RowLookup) -> Iterator[OutputBatch]:
    """A whole split by blocks or runs, which bounds the bytes of a batch however uneven its rows are.

    An empty split gives one empty batch, which still has the columns.
    """
    edges, pool = order.edges(), BlockPool(0)
    coming: deque[Ints] = deque()
    try:
        for start, stop in pairwise(edges) if order.length else [(0, 0)]:
            coming.append(order.ids(np.arange(start, stop), 0))
            rows.expect(coming[-1], pool)
            if len(coming) > _BLOCKS_AHEAD:
                yield rows.fetch(coming.popleft(), pool)
        for ids in coming:
            yield rows.fetch(ids, pool)
    finally:
        pool.clear()
