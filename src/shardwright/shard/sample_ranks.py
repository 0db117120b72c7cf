"""The order in which rows enter a sample: those of lowest rank are taken.

A rank is a hash of the row's values, so the sample does not depend on how files are cut into shards. It
takes in only a few bytes of a long value, since hashing all that a filter drops would double its cost.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.sampled_rows import SAMPLE_ROWS, SampledRow
from shardwright.columns.sizes import has_offsets, offsets_of
from shardwright.steps.hashing import mix

Ranks = NDArray[np.uint64]
_Rows = NDArray[np.int64]

_SEED = np.uint64(0x9E3779B97F4A7C15)
_MOST_COLUMNS = 8


def rank_rows(table: pa.Table, rows: _Rows) -> Ranks:
    """`rows` are indices in rising order."""
    ranks = np.full(len(rows), _SEED)
    for column in table.columns[:_MOST_COLUMNS]:
        start = 0
        for chunk in column.chunks:
            first, stop = np.searchsorted(rows, [start, start + len(chunk)])
            ranks[first:stop] += _words(chunk, rows[first:stop] - start)
            start += len(chunk)
        ranks *= _SEED
        ranks ^= ranks >> np.uint64(32)
    return mix(ranks)


def lowest(ranks: Ranks, places: _Rows) -> list[int]:
    """The indices of the rows that make the sample, in its order.

    Equal rows have one rank. The earliest of each goes before any second one, so that a page with a
    thousand copies cannot fill the sample. The sample of several samples is then that of all their rows.
    """
    order = np.lexsort([places, ranks])
    repeats = np.arange(len(order)) - ranks[order].searchsorted(ranks[order])
    taken: list[int] = order[repeats.argsort(kind="stable")[:SAMPLE_ROWS]].tolist()
    return taken


def highest_admitted(sample: Sequence[SampledRow]) -> int:
    """No row of a higher rank can enter this sample."""
    ranks = {row.rank for row in sample}
    return max(ranks) if len(ranks) == SAMPLE_ROWS else 2**64 - 1


def _words(array: pa.Array, rows: _Rows) -> Ranks:
    """64 bits of each of these values; zero for null and for types with no plain layout."""
    arrow, words = array.type, np.zeros(len(rows), np.uint64)
    if not len(rows) or array.null_count == len(array):
        return words
    if isinstance(arrow, pa.BaseExtensionType):
        return _words(array.storage, rows)
    if pa.types.is_struct(arrow):
        for index in range(min(arrow.num_fields, _MOST_COLUMNS)):
            words = mix(words + _words(array.field(index), rows))
    elif has_offsets(arrow):
        offsets = offsets_of(array)
        starts, stops = offsets[rows].astype(np.int64), offsets[rows + 1].astype(np.int64)
        words, middles = (stops - starts).view(np.uint64), (starts + stops) >> 1
        if pa.types.is_nested(arrow):
            filled = stops > starts
            words[filled] += mix(_words(array.values, middles[filled]))
        else:
            data = array.buffers()[2]
            words = (words * _SEED + _last_bytes(data, starts, middles)) * _SEED
            words += _last_bytes(data, middles, stops)
    elif pa.types.is_primitive(arrow) and arrow.bit_width in (8, 16, 32, 64):
        values = np.frombuffer(array.buffers()[1], f"<u{arrow.bit_width // 8}", array.offset + len(array))
        words = values[array.offset :][rows].astype(np.uint64, copy=False)
    if array.null_count:
        words[array.is_null().to_numpy(zero_copy_only=False)[rows]] = 0
    return words


def _last_bytes(data: pa.Buffer | None, starts: _Rows, stops: _Rows) -> Ranks:
    """The last 8 bytes of each range, or all of a shorter one."""
    padded = data if data is not None and data.size >= 8 else bytes(data or b"").ljust(8, b"\0")
    # As raw items, since numpy gathers unaligned numbers more slowly.
    at_each_byte = np.ndarray(len(padded) - 7, "V8", padded, strides=(1,))
    if (stops - starts).min() >= 8:
        return at_each_byte[stops - 8].view("<u8")
    places = np.maximum(stops - 8, 0)
    # The shifts push out the bytes of the values after and before.
    words: Ranks = at_each_byte[places].view("<u8") << ((places + 8 - stops) << 3).view(np.uint64)
    words >>= (np.maximum(8 - (stops - starts), 0) << 3).view(np.uint64)
    return words
