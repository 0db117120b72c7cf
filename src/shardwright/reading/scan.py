"""Read all of a dataset once, in the order of epoch 0."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import Column
from shardwright.reading.order.base import RowOrder
from shardwright.reading.rows.base import RowLookup
from shardwright.reading.rows.batch import OutputBatch, Values
from shardwright.reading.rows.block_pool import BlockPool
from shardwright.reading.stream import read_batches, rows_per_batch

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 16_384


def scan(order: RowOrder, rows: RowLookup) -> Iterator[OutputBatch]:
    """A map gets the batches that iterating would give it. Stored rows come in larger ones, for speed."""
    stored = max(1, min(_BATCH_ROWS, _BATCH_BYTES // rows.row_bytes))
    size = rows_per_batch(rows) if rows.schema is None else stored
    return read_batches(order, rows, range(order.finite_length()), size)


def read_all(order: RowOrder, rows: RowLookup) -> OutputBatch:
    """One batch, so that a column from a map gets a type that fits all of its values."""
    batches = list(scan(order, rows)) or [rows.fetch(np.empty(0, np.int64), BlockPool(0))]
    columns: dict[str, Values] = {}
    for name in dict.fromkeys(name for batch in batches for name in batch.columns):
        if rows.schema is None and order.length:
            columns[name] = [value for batch in batches for value in batch.values_or_nulls(name)]
        else:
            columns[name] = _joined([batch.arrow(name) for batch in batches])
    stored = {name: _joined([batch.stored[name] for batch in batches]) for name in batches[0].stored}
    return OutputBatch(columns, order.end, stored)


def _joined(columns: list[Column]) -> Column:
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array(chunks, columns[0].type)
