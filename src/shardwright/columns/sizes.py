"""Cut tables by bytes as well as by rows, so that memory is bounded and no offset overflows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Sizes = NDArray[np.int64]

_OFFSET_TYPES = {pa.string(): "i4", pa.binary(): "i4", pa.large_string(): "i8", pa.large_binary(): "i8"}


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
    if arrow in _OFFSET_TYPES:
        return np.diff(_offsets(array, _OFFSET_TYPES[arrow])) + 4
    if pa.types.is_struct(arrow):
        return sum((_value_bytes(array.field(index)) for index in range(arrow.num_fields)), 0)
    if isinstance(arrow, pa.ListType | pa.LargeListType):
        offsets = _offsets(array, "i8" if pa.types.is_large_list(arrow) else "i4")
        items = _value_bytes(array.values.slice(offsets[0], offsets[-1] - offsets[0]))
        starts = offsets - offsets[0]
        before = starts * items if isinstance(items, int) else np.concatenate([[0], np.cumsum(items)])[starts]
        sizes: Sizes = np.diff(before) + 4
        return sizes
    return int(array.nbytes // len(array))


def _offsets(array: pa.Array, dtype: str) -> Sizes:
    every = np.frombuffer(array.buffers()[1], dtype, count=array.offset + len(array) + 1)
    return every[array.offset :].astype(np.int64)


def spans(sizes: Sizes, max_bytes: int, max_rows: int | None = None) -> Iterator[tuple[int, int]]:
    """(start, stop) of runs of rows within both limits. A larger row is a run of its own."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + max_bytes, side="right"))
        stop = max(start + 1, fitting if max_rows is None else min(fitting, start + max_rows))
        yield start, stop
        start = stop
