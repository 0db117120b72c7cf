"""A named index of evenly spaced integers, which pandas stores in a file's metadata and not as a column."""

from __future__ import annotations

from collections.abc import Callable

import msgspec
import numpy as np
import pyarrow as pa

from shardwright.columns.buffers import to_arrow
from shardwright.errors import excerpt
from shardwright.sources.formats.columnar import BatchesWithProgress
from shardwright.sources.scan import Scan


class _RangeIndex(msgspec.Struct):
    name: str | int | None
    start: int
    stop: int
    step: int


class _PandasMetadata(msgspec.Struct):
    # A string names an index that is a column already.
    index_columns: list[str | _RangeIndex]


def with_range_index(
    batches: BatchesWithProgress, schema: pa.Schema, scan: Scan, first_row: int, count_rows: Callable[[], int]
) -> BatchesWithProgress:
    """`batches`, which start at the file's row `first_row`, with such an index as their last column."""
    name, index = _named_range(schema)
    if name is None or name in schema.names or name not in (scan.source.columns or [name]):
        yield from batches
    elif len(index) != (rows := count_rows()):
        # A tool that cuts or joins tables passes the metadata on unchanged.
        scan.note(
            f"pandas' index {excerpt(name)!r} is left out, since the file describes it for {len(index):,} "
            f"rows and has {rows:,}. Save the data again after reset_index(), or list source.columns."
        )
        yield from batches
    else:
        for batch, share in batches:
            places = np.arange(first_row, first_row := first_row + batch.num_rows, dtype=np.int64)
            yield batch.append_column(name, to_arrow(index.start + places * index.step)), share


def _named_range(schema: pa.Schema) -> tuple[str | None, range]:
    try:
        found = msgspec.json.decode((schema.metadata or {})[b"pandas"], type=_PandasMetadata).index_columns
    except (KeyError, msgspec.DecodeError):
        found = []
    for index in found:
        if isinstance(index, _RangeIndex) and index.name is not None and index.step:
            return str(index.name), range(index.start, index.stop, index.step)
    return None, range(0)
