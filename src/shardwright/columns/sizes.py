"""Cut tables by bytes as well as by rows, so that memory is bounded and no offset overflows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Sizes = NDArray[np.int64]

_OFFSET_TYPES = {
    pa.string().id: "i4",
    pa.binary().id: "i4",
    pa.large_string().id: "i8",
    pa.large_binary().id: "i8",
}


def row_bytes(table: pa.Table | pa.RecordBatch) -> Sizes:
    """About how many bytes each row takes; at least one."""
    sizes = np.ones(table.num_rows, np.int64)
    for column in table.columns:
        start = 0
        for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
            sizes[start : start + len(chunk)] += _value_bytes(chunk)
            start += len(chunk)
    return sizes


def _value_bytes(array: pa.Array) -> Sizes | int:
    arrow = array.type
    if not len(array) or pa.types.is_null(arrow):
        return 0
    if isinstance(arrow, pa.BaseExtensionType):
        return _value_bytes(array.storage)
    if arrow.id in _OFFSET_TYPES:
        return np.diff(offsets_of(array)).astype(np.int64) + np.int64(4)
    if pa.types.is_struct(arrow):
        return sum((_value_bytes(array.field(index)) for index in range(arrow.num_fields)), 0)
    if isinstance(arrow, pa.ListType | pa.LargeListType):
        offsets = offsets_of(array).astype(np.int64)
        items = _value_bytes(array.values.slice(offsets[0], offsets[-1] - offsets[0]))
        starts = offsets - offsets[0]
        before = starts * items if isinstance(items, int) else np.concatenate([[0], np.cumsum(items)])[starts]
        sizes: Sizes = np.diff(before) + 4
        return sizes
    return int(array.nbytes // len(array))


def value_bytes(table: pa.Table) -> int:
    """The bytes of its values alone, so the sum is the same however the rows are cut. Reads no row."""
    return sum(_total_bytes(chunk) for column in table.columns for chunk in column.chunks)


def _total_bytes(array: pa.Array) -> int:
    arrow = array.type
    if not len(array) or pa.types.is_null(arrow):
        return 0
    if has_offsets(arrow):
        offsets = offsets_of(array)
        start, count = int(offsets[0]), int(offsets[-1] - offsets[0])
        return _total_bytes(array.values.slice(start, count)) if arrow.num_fields else count
    if isinstance(arrow, pa.BaseExtensionType):
        return _total_bytes(array.storage)
    if pa.types.is_struct(arrow):
        return sum(_total_bytes(array.field(index)) for index in range(arrow.num_fields))
    if pa.types.is_fixed_size_list(arrow):
        return _total_bytes(array.values.slice(array.offset * arrow.list_size, len(array) * arrow.list_size))
    if pa.types.is_primitive(arrow) or isinstance(arrow, pa.FixedSizeBinaryType):
        return len(array) * max(1, int(arrow.bit_width) // 8)
    return int(array.nbytes)


def has_offsets(arrow: pa.DataType) -> bool:
    return isinstance(arrow, pa.ListType | pa.LargeListType) or arrow.id in _OFFSET_TYPES


def offsets_of(array: pa.Array) -> NDArray[np.int32 | np.int64]:
    """Where each text or list starts, and where the last one ends."""
    dtype = _OFFSET_TYPES.get(array.type.id, "i8" if pa.types.is_large_list(array.type) else "i4")
    return np.frombuffer(array.buffers()[1], dtype, count=array.offset + len(array) + 1)[array.offset :]


def spans(sizes: Sizes, max_bytes: int, max_rows: int | None = None) -> Iterator[tuple[int, int]]:
    """(start, stop) of runs of rows within both limits. A larger row is a run of its own."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + max_bytes, side="right"))
        stop = max(start + 1, fitting if max_rows is None else min(fitting, start + max_rows))
        yield start, stop
        start = stop
