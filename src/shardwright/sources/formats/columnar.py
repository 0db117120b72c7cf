"""Parquet and Arrow files. A row's number stands for its line."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa

from shardwright.columns.sizes import row_bytes, spans
from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock, distinct_names
from shardwright.sources.content import Content
from shardwright.sources.formats.detection import ARROW_FILE
from shardwright.sources.io.storage import is_http, is_remote, open_seekable
from shardwright.sources.scan import Scan

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 1 << 16
_ADVICE = "If it is cut short, download or write it again; if it has another format, set source.format."


class TrackedFile(io.RawIOBase):
    """Remembers a failure of the storage, since Arrow raises OSError for corrupt data as well."""

    def __init__(self, handle: IO[bytes]) -> None:
        self._handle = handle
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        try:
            data = self._handle.read(size)
            # An unbuffered read may return less than it could.
            while len(data) < size and (more := self._handle.read(size - len(data))):
                data += more
        except Exception as error:
            self.failure = error
            raise
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._handle.seek(offset, whence)

    def tell(self) -> int:
        return self._handle.tell()


@contextmanager
def _opened(content: Content, scan: Scan) -> Iterator[TrackedFile]:
    file = scan.piece.file
    in_place = content.as_stored and not is_http(file.url)
    with open_seekable(file, scan.source) if in_place else tempfile.TemporaryFile() as handle:
        if not in_place:
            handle.writelines(content.chunks)
            handle.seek(0)
        tracked = TrackedFile(handle)
        try:
            yield tracked
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if tracked.failure or isinstance(error, MemoryError):
                raise tracked.failure or error from None
            cause = f"the file is not valid {content.format.title()}: {str(error).strip()}"
            raise BadFile(cause, scan.lines + 1 if scan.lines else None, advice=_ADVICE) from None


def row_groups(content: Content, scan: Scan) -> list[tuple[int, int]]:
    """The rows and the stored bytes of each row group of a Parquet file."""
    import pyarrow.parquet as pq

    with _opened(content, scan) as handle:
        metadata = pq.read_metadata(handle)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [
        (group.num_rows, sum(group.column(index).total_compressed_size for index in range(group.num_columns)))
        for group in groups
    ]


def read_columnar(content: Content, scan: Scan) -> Iterator[SourceBlock]:
    with _opened(content, scan) as handle:
        batches = _parquet_batches if content.format == "parquet" else _arrow_batches
        for batch, share in batches(handle, scan):
            batch.validate(full=True)
            scan.size = int(share * scan.piece.size)
            yield from _blocks(batch, scan)


def _blocks(batch: pa.RecordBatch, scan: Scan) -> Iterator[SourceBlock]:
    wanted = scan.source.columns
    names = distinct_names(batch.schema.names)
    batch = batch.rename_columns(names).select([name for name in names if not wanted or name in wanted])
    if batch.num_columns > limits.MAX_COLUMNS:
        raise limits.too_many_columns(None)
    cuts = [(0, batch.num_rows)] if batch.num_rows else []
    if batch.nbytes > limits.BLOCK_BYTES * 4:
        sizes = row_bytes(batch)
        if sizes.max() > limits.MAX_ROW_BYTES:
            raise limits.row_too_large(scan.lines + int(sizes.argmax()) + 1, "Split the row.")
        cuts = list(spans(sizes, limits.BLOCK_BYTES * 2))
    for start, stop in cuts:
        lines = np.arange(stop - start, dtype=np.int64) + scan.lines + 1
        scan.lines += stop - start
        scan.advance()
        yield SourceBlock(dict(zip(batch.schema.names, batch[start:stop].columns, strict=True)), lines)


def _parquet_batches(handle: TrackedFile, scan: Scan) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Each batch, and the share of the piece that is read with it."""
    import pyarrow.parquet as pq

    piece = scan.piece
    # With a buffer, a row group of any size is read a few pages at a time.
    buffer_size = (4 << 20) if is_remote(piece.file.url) else (256 << 10)
    file = pq.ParquetFile(handle, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)
    groups = range(file.num_row_groups) if piece.count == 1 else range(piece.start, piece.stop)
    total = sum(file.metadata.row_group(group).num_rows for group in groups)
    done = 0
    rows = _FIRST_BATCH_ROWS
    leaves = _wanted_leaves(file, scan.source.columns)
    for batch in file.reader.iter_batches(rows, groups, leaves, use_threads=False) if groups else ():
        done += batch.num_rows
        # The footer gives only encoded sizes, so the batches so far say how many rows fill a block.
        fitting = limits.BLOCK_BYTES * batch.num_rows // max(1, batch.nbytes)
        rows = max(1, min(fitting, rows * 16, _MAX_BATCH_ROWS))
        file.reader.set_batch_size(rows)
        yield batch, done / max(1, total)
    if done != total:
        raise pa.ArrowInvalid(f"its footer counts {total:,} rows, and its pages hold {done:,}")


def _wanted_leaves(file: Any, wanted: list[str] | None) -> list[int] | None:
    """By position, since Parquet's own selection takes `a.b` for a field of `a`."""
    names = file.schema_arrow.names
    if wanted is None or len(set(names)) < len(names):
        return None
    return [index for index, path in enumerate(file.reader.column_paths) if path[0] in wanted]


def _arrow_batches(handle: TrackedFile, scan: Scan) -> Iterator[tuple[pa.RecordBatch, float]]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    size = handle.seek(0, io.SEEK_END)
    handle.seek(0)
    is_file = handle.read(len(ARROW_FILE)) == ARROW_FILE
    handle.seek(0)
    if is_file:
        file = pa.ipc.open_file(handle, options=options)
        for index in range(file.num_record_batches):
            yield file.get_batch(index), (index + 1) / file.num_record_batches
        return
    # Streams joined end to end are all read.
    while handle.tell() < size:
        read_to = handle.tell()
        for batch in pa.ipc.open_stream(handle, options=options):
            read_to = handle.tell()
            yield batch, read_to / size
        end = handle.tell()
        handle.seek(end - len(_END_OF_STREAM))
        # Arrow itself accepts a stream that stops between two batches.
        if end == read_to or not _END_OF_STREAM.endswith(handle.read(len(_END_OF_STREAM))[-4:]):
            raise pa.ArrowInvalid("the stream lacks its end marker")
