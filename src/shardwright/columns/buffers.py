"""Conversions to and from Arrow. pyarrow's own for numpy import pandas, which is slow."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.nanoseconds import as_counts, holds_nanoseconds

_IGNORE_ZONES = "PYARROW_IGNORE_TIMEZONE"


def from_python(values: Sequence[Any], arrow: pa.DataType | None = None) -> pa.Array | pa.ChunkedArray:
    """`pa.array`, without the environment variable, set by pandera, that makes it drop time zones."""
    before = os.environ.pop(_IGNORE_ZONES, None)
    try:
        return pa.array(
            as_counts(values) if arrow is not None and holds_nanoseconds(arrow) else values, arrow
        )
    finally:
        if before is not None:
            os.environ[_IGNORE_ZONES] = before


def validity(nulls: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))


def to_arrow(numbers: NDArray[Any], nulls: NDArray[np.bool_] | None = None) -> pa.Array:
    buffers = [validity(nulls), pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def is_valid(array: pa.Array) -> NDArray[np.bool_]:
    if not array.null_count:
        return np.ones(len(array), bool)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def to_numpy(numbers: pa.Array, dtype: type[np.generic], null: float) -> NDArray[Any]:
    values = np.frombuffer(numbers.buffers()[1], dtype, numbers.offset + len(numbers))[numbers.offset :]
    return np.where(is_valid(numbers), values, null) if numbers.null_count else values
