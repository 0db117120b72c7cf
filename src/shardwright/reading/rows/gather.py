"""Copy scattered rows out of many blocks.

Numbers, strings and lists of numbers are copied by address, wherever they have no nulls: Arrow's
`take` and `concat` cost several times as much for each row. All other columns go through those.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardwright.reading.order.base import Ints, edges_of
from shardwright.reading.rows.batch import Lists, dtype_of
from shardwright.reading.rows.memory import MAX_ITEM_BYTES, copy_items, copy_ranges, place_of

_NO_PLACE = (-1, -1)
_OFFSET_BYTES = 4

# Gives the rows from `start` to `stop` of those that were picked. They must fit 32-bit offsets.
Copier = Callable[[int, int], "pa.Array | Lists"]


class Ranges(NamedTuple):
    """Where each row's values lie, and how many it has."""

    starts: Ints
    counts: Ints
    dtype: np.dtype[Any]


class LoadedBlock:
    """A record batch that has been validated."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch

    @cached_property
    def places(self) -> list[int]:
        """For each column, where its values start and where its offsets do."""
        return [place for column in self.batch.columns for place in _places(column)]


def _is_number(arrow: pa.DataType) -> bool:
    return bool(pa.types.is_integer(arrow) or pa.types.is_floating(arrow))


def _places(array: pa.Array) -> tuple[int, int]:
    arrow = array.type
    if array.null_count or array.offset:
        return _NO_PLACE
    buffers = array.buffers()
    if _is_number(arrow) or pa.types.is_timestamp(arrow):
        return place_of(buffers[1]), 0
    if pa.types.is_string(arrow) or pa.types.is_binary(arrow):
        return place_of(buffers[2]), place_of(buffers[1])
    if pa.types.is_list(arrow) and _is_number(arrow.value_type):
        items = array.values
        return _NO_PLACE if items.null_count or items.offset else (place_of(buffers[3]), place_of(buffers[1]))
    return _NO_PLACE


class Picked:
    """Row `rows[i]` of `blocks[which[i]]`, for each `i`. Keeps the blocks alive for its addresses."""

    def __init__(self, blocks: list[LoadedBlock], which: Ints, rows: Ints, types: list[pa.DataType]) -> None:
        self._blocks = blocks
        places = np.array([block.places for block in blocks], np.int64).reshape(len(blocks), len(types), 2)
        self._copiers = []
        # By column, for those of strings or lists that can be copied by address.
        self.ranges: dict[int, Ranges] = {}
        for index, arrow in enumerate(types):
            values, offsets = places[:, index, 0], places[:, index, 1]
            if values.min() < 0:
                copier = _by_arrow([block.batch.column(index) for block in blocks], which, rows)
            elif pa.types.is_primitive(arrow):
                copier = _fixed(values[which] + rows * arrow.byte_width, arrow)
            else:
                self.ranges[index] = _ranges(values[which], offsets[which] + rows * _OFFSET_BYTES, arrow)
                copier = _variable(self.ranges[index], arrow)
            self._copiers.append(copier)

    def columns(self, start: int, stop: int) -> list[pa.Array | Lists]:
        return [copy(start, stop) for copy in self._copiers]


def _by_arrow(arrays: list[pa.Array], which: Ints, rows: Ints) -> Copier:
    pairs = list(zip(which.tolist(), rows.tolist(), strict=True))
    return lambda start, stop: pa.concat_arrays([arrays[i].slice(row, 1) for i, row in pairs[start:stop]])


def _fixed(places: Ints, arrow: pa.DataType) -> Copier:
    values = pa.py_buffer(copy_items(places, arrow.byte_width).view(np.uint8))
    whole = pa.Array.from_buffers(arrow, len(places), [None, values])
    return lambda start, stop: whole.slice(start, stop - start)


def _ranges(values: Ints, offsets: Ints, arrow: pa.DataType) -> Ranges:
    dtype = dtype_of(arrow.value_type if pa.types.is_list(arrow) else pa.uint8())
    bounds = copy_items(offsets, 2 * _OFFSET_BYTES).view(np.int32).astype(np.int64)
    return Ranges(values + bounds[::2] * dtype.itemsize, bounds[1::2] - bounds[::2], dtype)


def _variable(ranges: Ranges, arrow: pa.DataType) -> Copier:
    starts, counts, dtype = ranges
    is_list = pa.types.is_list(arrow)
    stops = starts + counts * dtype.itemsize

    def copy(start: int, stop: int) -> pa.Array | Lists:
        lengths = counts[start:stop].tolist()
        size = lengths[0] * dtype.itemsize
        if 0 < size <= MAX_ITEM_BYTES and lengths.count(lengths[0]) == len(lengths):
            data = copy_items(starts[start:stop], size).view(dtype)
        else:
            data = np.frombuffer(copy_ranges(starts[start:stop].tolist(), stops[start:stop].tolist()), dtype)
        if is_list:
            return Lists(data, lengths, arrow)
        ends = edges_of(lengths).astype(np.int32)
        return pa.Array.from_buffers(arrow, len(lengths), [None, pa.py_buffer(ends), pa.py_buffer(data)])

    return copy
