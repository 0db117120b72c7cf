"""A Parquet file's row groups as batches of about one block each."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardwright.columns.convert import FAR_AND_FINE
from shardwright.errors import DataError
from shardwright.sources import limits
from shardwright.sources.blocks import distinct_names
from shardwright.sources.formats.columnar import BatchesWithProgress, TrackedFile
from shardwright.sources.formats.pandas_index import with_range_index
from shardwright.sources.io.storage import is_remote
from shardwright.sources.scan import Scan

_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 1 << 16
# What Arrow says when one nested column of a batch passes 2 GiB, or 2**31 items.
_BATCH_TOO_LARGE = re.compile("offset overflow|chunked array outputs|List index overflow")


def read_batches(handle: TrackedFile, scan: Scan) -> BatchesWithProgress:
    piece, file = scan.piece, _open(handle, scan)
    counts = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    groups = range(len(counts)) if piece.count == 1 else range(piece.start, piece.stop)
    reader = _RowGroupReader(file, handle, scan)
    handle.expect(_stored_ranges(file.metadata, groups, reader.leaves))
    batches = reader.batches(groups, counts[groups.start : groups.stop])
    return with_range_index(
        batches, file.schema_arrow, scan, sum(counts[: groups.start]), lambda: sum(counts)
    )


def _stored_ranges(metadata: pq.FileMetaData, groups: range, leaves: list[int]) -> Iterator[tuple[int, int]]:
    for group in map(metadata.row_group, groups):
        for chunk in map(group.column, leaves):
            start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
            yield start, start + chunk.total_compressed_size


def _open(handle: TrackedFile, scan: Scan, **options: Any) -> pq.ParquetFile:
    # With a buffer, a row group of any size is read a few pages at a time.
    size = (4 << 20) if is_remote(scan.piece.file.url) else (256 << 10)
    return pq.ParquetFile(
        handle, buffer_size=size, pre_buffer=False, page_checksum_verification=True, **options
    )


class _RowGroupReader:
    """Reads the columns that the job wants, in batches whose size follows that of the rows.

    Arrow reads int96, the timestamp of Spark and Hive, in nanoseconds, which wrap round outside 1677 to
    2262. So columns that have it are read a second time in microseconds, which stand in where they must.
    """

    def __init__(self, file: pq.ParquetFile, handle: TrackedFile, scan: Scan) -> None:
        self._scan = scan
        names, wanted = file.schema_arrow.names, scan.source.columns
        if wanted is None or len(set(names)) < len(names):
            wanted = names
        # By position, since Parquet's own selection takes `a.b` for a field of `a`.
        tops = {leaf: path[0] for leaf, path in enumerate(file.reader.column_paths) if path[0] in wanted}
        self._int96 = {top for leaf, top in tops.items() if file.schema.column(leaf).physical_type == "INT96"}
        self.leaves = list(tops)
        self._readers = [(file.reader, self.leaves)]
        if self._int96:
            coarse = _open(handle, scan, metadata=file.metadata, coerce_int96_timestamp_unit="us")
            self._readers.append((coarse.reader, [leaf for leaf, top in tops.items() if top in self._int96]))
        self._rows, self._most_rows = _FIRST_BATCH_ROWS, _MAX_BATCH_ROWS

    def batches(self, groups: range, counts: list[int]) -> BatchesWithProgress:
        starts, done = [0, *accumulate(counts)], 0
        while True:
            first = bisect_right(starts, done) - 1
            try:
                for batch in self._read(groups[first:], skip=done - starts[first]):
                    done += batch.num_rows
                    yield batch, done / max(1, starts[-1])
                break
            except (pa.ArrowException, OSError) as error:
                if not _BATCH_TOO_LARGE.search(str(error)):
                    raise
                if self._rows == 1:
                    raise limits.row_too_large(done + 1, "Split the row.") from None
                # The reader cannot go on after an error, so it starts again at this row's group.
                self._rows, self._most_rows = 1, self._rows // 2
        if done != starts[-1]:
            raise pa.ArrowInvalid(f"its footer counts {starts[-1]:,} rows, and its pages hold {done:,}")

    def _read(self, groups: range, skip: int) -> Iterator[pa.RecordBatch]:
        if not groups:
            return
        streams = [
            reader.iter_batches(self._rows, groups, leaves, use_threads=False)
            for reader, leaves in self._readers
        ]
        for batch, *coarse in zip(*streams, strict=False):
            # The footer gives only encoded sizes, so the batches so far say how many rows fill a block.
            fitting = limits.BLOCK_BYTES * batch.num_rows // max(1, batch.nbytes)
            rows = max(1, min(fitting, self._rows * 16, self._most_rows))
            if skip:
                skip -= batch.num_rows
                rows = max(1, min(rows, skip))
                self._scan.advance()
            else:
                yield self._unwrapped(batch, coarse[0]) if coarse else batch
            self._rows = rows
            for reader, _ in self._readers:
                reader.set_batch_size(rows)

    def _unwrapped(self, batch: pa.RecordBatch, coarse: pa.RecordBatch) -> pa.RecordBatch:
        places = [place for place, name in enumerate(batch.schema.names) if name in self._int96]
        for place, micros in zip(places, coarse.columns, strict=True):
            nanos, name = batch.column(place), distinct_names(batch.schema.names)[place]
            if "timestamp[us" not in self._scan.source.types.get(name, ""):
                if _fits(micros, nanos.type):
                    continue
                # This cast wraps round as the reader did, so only nanoseconds can differ.
                if not micros.cast(nanos.type, safe=False).equals(nanos):
                    lines = self._scan.lines + 1, self._scan.lines + batch.num_rows
                    raise DataError(f"column {name!r}: {FAR_AND_FINE}", lines[0], last_line=lines[1])
            batch = batch.set_column(place, batch.field(place).with_type(micros.type), micros)
        return batch


def _fits(column: pa.Array, arrow: pa.DataType) -> bool:
    try:
        column.cast(arrow)
    except pa.ArrowInvalid:
        return False
    return True
