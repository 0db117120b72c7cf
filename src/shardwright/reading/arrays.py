"""Columns as numpy arrays that the caller may write to."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import Column
from shardwright.errors import ShardwrightError
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.batch import OutputBatch

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def to_array(batch: OutputBatch, name: str, dates: bool = True) -> NDArray[Any]:
    """Numbers get their own dtype, and lists of one length another axis. All else is objects.

    So is a column with a null, which would otherwise turn into NaN and its integers into floats.
    """
    column = batch.column(name)
    if isinstance(column, list):
        if column and all(isinstance(value, np.ndarray | np.generic) for value in column):
            alike = len({(value.shape, value.dtype) for value in column}) == 1
            return np.stack(column) if alike else _objects(column)
        if not _starts_with_number(column):
            return _objects(column)
        try:
            column = batch.arrow(name)
        except ShardwrightError:
            return _objects(column)
    array = _numeric(column, dates)
    return _objects(batch.values(name)) if array is None else array


def _starts_with_number(values: Any) -> bool:
    while isinstance(values, list | tuple):
        if not values:
            return True
        values = values[0]
    return isinstance(values, int | float | np.number | np.ndarray)


def _numeric(column: Column, dates: bool) -> NDArray[Any] | None:
    arrow = column.type
    if column.null_count:
        return None
    if isinstance(arrow, _LISTS):
        chunks = _chunks(column)
        items = _numeric(pa.chunked_array([chunk.flatten() for chunk in chunks], arrow.value_type), dates)
        if items is None:
            return None
        lengths = np.concatenate([np.empty(0, np.int64), *map(_lengths, chunks)])
        if (lengths == lengths[:1]).all():
            return items.reshape(len(lengths), lengths.max(initial=0), *items.shape[1:])
        return _objects(np.split(items, np.cumsum(lengths)[:-1]))
    naive = pa.types.is_duration(arrow) or (pa.types.is_timestamp(arrow) and arrow.tz is None)
    if pa.types.is_integer(arrow) or pa.types.is_floating(arrow) or arrow == pa.bool_() or (dates and naive):
        return np.array(column.to_numpy(zero_copy_only=False))
    return None


def _chunks(column: Column) -> list[pa.Array]:
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def _lengths(lists: pa.Array) -> Ints:
    if isinstance(lists, pa.FixedSizeListArray):
        return np.full(len(lists), lists.type.list_size)
    return np.diff(lists.offsets.to_numpy()) if len(lists) else np.empty(0, np.int64)


def _objects(values: Iterable[Any]) -> NDArray[Any]:
    return np.fromiter(values, object)


def is_integer_lists(arrow: pa.DataType) -> bool:
    return isinstance(arrow, _LISTS) and (
        pa.types.is_integer(arrow.value_type) or arrow.value_type == pa.null()
    )


def flat_lists(column: Column) -> tuple[NDArray[Any], list[int]]:
    """Lists of integers end to end, perhaps read-only, and the length of each: 0 for a null."""
    if isinstance(column, pa.ListArray) and len(column) and not column.null_count:
        ends = column.offsets.to_numpy().tolist()
        if not (items := column.values).null_count and len(items):
            return items.to_numpy()[ends[0] : ends[-1]], [high - low for low, high in pairwise(ends)]
    values, lengths = [np.empty(0, np.int32)], []
    for chunk in _chunks(column):
        if (items := chunk.flatten()).null_count:
            raise ValueError("a list has a null in it")
        values += [items.to_numpy()] if len(items) else []
        lengths += chunk.value_lengths().fill_null(0).to_pylist()
    return np.concatenate(values), lengths
