"""Batches of a set number of rows, whatever the blocks that the rows were read in."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardwright.columns.sizes import Sizes, row_bytes, spans
from shardwright.steps.base import Batch

# As Python objects, going in and coming out, a batch takes several times this.
MAX_BATCH_BYTES = 32 << 20


class Rebatcher:
    """With `rows` of None, it only cuts what is too large and holds nothing back."""

    def __init__(self, rows: int | None) -> None:
        self._rows = rows
        self._held: dict[str, tuple[Batch, Sizes]] = {}

    def add(self, batch: Batch) -> Iterator[Batch]:
        if self._rows is None and batch.table.get_total_buffer_size() <= MAX_BATCH_BYTES:
            yield batch
            return
        sizes = row_bytes(batch.table)
        if batch.split in self._held:
            before, before_sizes = self._held.pop(batch.split)
            table = pa.concat_tables([before.table, batch.table])
            batch = Batch(table, np.concatenate([before.lines, batch.lines]), batch.split)
            sizes = np.concatenate([before_sizes, sizes])
        for start, stop in spans(sizes, MAX_BATCH_BYTES, self._rows):
            piece = batch.slice(start, stop)
            if self._rows and stop == len(batch) and len(piece) < self._rows:
                self._held[batch.split] = _compacted(piece), sizes[start:]
            else:
                yield piece

    def rest(self) -> Iterator[Batch]:
        for split in list(self._held):
            yield self._held.pop(split)[0]


def _compacted(batch: Batch) -> Batch:
    """A few rows must not keep alive the many blocks that they are slices of."""
    if batch.table.get_total_buffer_size() <= 2 * MAX_BATCH_BYTES:
        return batch
    return batch.holding(batch.table.take(np.arange(len(batch))))
