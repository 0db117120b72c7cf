"""A shortcut to the torch batches of `token_batches`, for shuffled rows that all fill the pack length.

This is the inner loop of pretraining. Whatever can be is worked out for thousands of rows at once,
which leaves little but the copies for each batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.reading.formats import optional_import
from shardwright.reading.order.base import Ints, edges_of
from shardwright.reading.rows.base import RowLookup, Shortcut
from shardwright.reading.rows.gather import Picked, Ranges
from shardwright.reading.rows.memory import MAX_ITEM_BYTES, copy_items
from shardwright.reading.token_batches import IGNORED, counting


def full_rows_shortcut(rows: RowLookup) -> Shortcut | None:
    width, schema = rows.tokens.pack_length, rows.schema
    if not width or schema is None or schema.names not in (["input_ids"], ["input_ids", "seq_lengths"]):
        return None
    if any(field.type != pa.list_(pa.int32()) for field in schema):
        return None

    def shortcut(picked: Picked, size: int) -> Iterator[Any] | None:
        ids, documents = picked.ranges.get(0), picked.ranges.get(1)
        if len(picked.ranges) < len(schema) or ids is None or (ids.counts != width).any():
            return None
        if width * ids.dtype.itemsize > MAX_ITEM_BYTES:
            return None
        if documents is None:
            return _batches(ids, width, size)
        firsts = edges_of(documents.counts)
        within = np.arange(firsts[-1]) - np.repeat(firsts[:-1], documents.counts)
        sizes = copy_items(np.repeat(documents.starts, documents.counts) + 4 * within, 4).view(np.int32)
        starts = edges_of(sizes.astype(np.int64))
        if sizes.min(initial=1) < 1 or (starts[firsts] != np.arange(len(firsts)) * width).any():
            return None
        return _with_labels(_batches(ids, width, size), starts, firsts, width, size)

    return shortcut


def _batches(ids: Ranges, width: int, size: int) -> Iterator[dict[str, Any]]:
    tensor, row_bytes = optional_import("torch").from_numpy, width * ids.dtype.itemsize
    for start in range(0, len(ids.starts), size):
        rows = copy_items(ids.starts[start : start + size], row_bytes)
        yield {"input_ids": tensor(np.ndarray((len(rows), width), ids.dtype, rows).astype(np.int64))}


def _with_labels(
    batches: Iterator[dict[str, Any]], starts: Ints, firsts: Ints, width: int, size: int
) -> Iterator[dict[str, Any]]:
    """`starts` has each document's first token, and `firsts` each row's first document."""
    tensor = optional_import("torch").from_numpy
    pieces = list(map(counting(width), np.diff(starts).tolist()))
    starts = starts % (size * width)
    bounds = [*firsts[:-1:size].tolist(), len(pieces)]
    for batch, low, high in zip(batches, bounds, bounds[1:], strict=False):
        labels = batch["input_ids"].numpy().copy()
        labels.put(starts[low:high], IGNORED)
        batch["position_ids"] = tensor(np.ndarray(labels.shape, np.int64, bytearray().join(pieces[low:high])))
        batch["labels"] = tensor(labels)
        yield batch
