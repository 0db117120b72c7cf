"""Copy scattered rows out of many blocks into one column.

Joining memoryview slices is several times as fast as Arrow's `take` or `concat`, so numbers,
strings and lists of numbers go that way wherever they have no nulls.
"""

from __future__ import annotations

from itertools import accumulate

import numpy as np
import pyarrow as pa

# By the width of a value. The bytes are only moved, so the kind of number does not matter.
_CODES = {8: "B", 16: "H", 32: "I", 64: "Q"}

# The values, and where each row's start (None for one value a row).
_View = tuple[memoryview, memoryview | None]


class Block:
    __slots__ = ("_views", "batch")

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch
        self._views: list[_View | None] | None = None

    def views(self) -> list[_View | None]:
        if self._views is None:
            self._views = [_view(column) for column in self.batch.columns]
        return self._views


def _is_fixed(arrow: pa.DataType) -> bool:
    return pa.types.is_primitive(arrow) and not pa.types.is_null(arrow) and arrow.bit_width in _CODES


def _values(buffer: pa.Buffer | None, bits: int, start: int, count: int) -> memoryview:
    data = memoryview(buffer or b"").cast("B")[start * bits // 8 : (start + count) * bits // 8]
    return data.cast(_CODES[bits])  # type: ignore[call-overload, no-any-return]


def _view(array: pa.Array) -> _View | None:
    arrow = array.type
    if array.null_count:
        return None
    buffers = array.buffers()
    if _is_fixed(arrow):
        return _values(buffers[1], arrow.bit_width, array.offset, len(array)), None
    if pa.types.is_string(arrow) or pa.types.is_binary(arrow):
        data = memoryview(buffers[2] or b"")
    elif pa.types.is_list(arrow) and _is_fixed(arrow.value_type) and not (items := array.values).null_count:
        data = _values(buffers[3], arrow.value_type.bit_width, items.offset, len(items))
    else:
        return None
    return data, _values(buffers[1], 32, array.offset, len(array) + 1)


def gather(blocks: list[Block], rows: list[int], types: list[pa.DataType]) -> list[pa.Array]:
    """Row `rows[i]` of `blocks[i]`, for each column. The result must fit 32-bit offsets."""
    columns = []
    for index, views in enumerate(zip(*[block.views() for block in blocks], strict=True)):
        arrow = types[index]
        if None in views:
            arrays = {block: block.batch.column(index) for block in set(blocks)}
            slices = [arrays[block].slice(row, 1) for block, row in zip(blocks, rows, strict=True)]
            columns.append(pa.concat_arrays(slices))
        elif views[0][1] is None:
            values = np.array(
                [data[row] for (data, _), row in zip(views, rows, strict=True)], views[0][0].format
            )
            columns.append(pa.Array.from_buffers(arrow, len(rows), [None, pa.py_buffer(values)]))
        else:
            pieces = [data[ends[row] : ends[row + 1]] for (data, ends), row in zip(views, rows, strict=True)]
            columns.append(_joined(pieces, arrow))
    return columns


def _joined(pieces: list[memoryview], arrow: pa.DataType) -> pa.Array:
    ends = list(accumulate(map(len, pieces), initial=0))
    offsets, data = pa.py_buffer(np.array(ends, np.int32)), pa.py_buffer(b"".join(pieces))
    if not isinstance(arrow, pa.ListType):
        return pa.Array.from_buffers(arrow, len(pieces), [None, offsets, data])
    items = pa.Array.from_buffers(arrow.value_type, ends[-1], [None, data])
    return pa.Array.from_buffers(arrow, len(pieces), [None, offsets], children=[items])
