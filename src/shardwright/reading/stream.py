"""Read batches in order: work out thousands of positions at a time, and look one stretch ahead."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright.reading.order.base import Ints, Order
from shardwright.reading.rows.base import Rows, Shortcut
from shardwright.reading.rows.batch import Batch
from shardwright.reading.rows.shelf import Shelf

_STRETCH_ROWS = 8192
_ROW_BATCH_BYTES = 1 << 20
_ROW_BATCH_ROWS = 1024


def read_batches(
    order: Order,
    rows: Rows,
    positions: range,
    size: int,
    epoch: int = 0,
    every: range | None = None,
    shortcut: Shortcut | None = None,
) -> Iterator[Batch]:
    """The rows at `positions`, `size` to a batch. `every` picks some of those batches by number."""
    size = max(1, min(size, len(positions)))
    numbers = range(-(-len(positions) // size)) if every is None else every
    count = max(1, _STRETCH_ROWS // size)
    shelf = Shelf(order.memory)

    def stretch(first: int) -> Ints:
        some = numbers[first : first + count]
        places = (np.arange(some.start, some.stop, some.step)[:, None] * size + np.arange(size)).ravel()
        ids = order.ids(positions.start + places[places < len(positions)] * positions.step, epoch)
        rows.expect(ids, shelf)
        return ids

    try:
        coming = stretch(0)
        for first in range(0, len(numbers), count):
            ids, coming = coming, stretch(first + count)
            yield from rows.batches(ids, size, shelf, shortcut)
    finally:
        shelf.clear()


def rows_per_batch(rows: Rows) -> int:
    """For a caller who wants single rows."""
    return max(1, min(_ROW_BATCH_ROWS, _ROW_BATCH_BYTES // rows.row_bytes))


def read_rows(order: Order, rows: Rows, positions: range, epoch: int = 0) -> Iterator[dict[str, Any]]:
    for batch in read_batches(order, rows, positions, rows_per_batch(rows), epoch):
        yield from batch.to_rows()


def read_blocks(order: Order, rows: Rows) -> Iterator[Batch]:
    """A whole split block by block, which bounds the bytes of a batch however uneven its rows are.

    An empty split gives one empty batch, which still has the columns.
    """
    edges, shelf = order.edges(), Shelf(0)
    rows.expect(order.ids(edges[:-1], 0), shelf)
    try:
        for start, stop in pairwise(edges) if order.length else [(0, 0)]:
            yield rows.fetch(order.ids(np.arange(start, stop), 0), shelf)
    finally:
        shelf.clear()
