"""What Parquet and Arrow share: a seekable file, and its batches as blocks. A row's line is its number."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa

from shardwright.columns.labels import class_labels
from shardwright.columns.media_features import media_features
from shardwright.columns.sizes import row_bytes, spans
from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock, distinct_names
from shardwright.sources.formats.base import Content
from shardwright.sources.io.ranged_file import RangedFile
from shardwright.sources.io.storage import is_http, open_seekable
from shardwright.sources.scan import Scan

# Each batch, with the share of the piece that has been read so far.
BatchesWithProgress = Iterator[tuple[pa.RecordBatch, float]]
_ADVICE = "If it is cut short, download or write it again; if it has another format, set source.format."


class TrackedFile(io.RawIOBase):
    """Remembers a failure of the storage, since Arrow raises OSError for corrupt data as well."""

    def __init__(self, handle: IO[bytes]) -> None:
        self._handle = handle
        self.failure: Exception | None = None

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        if isinstance(self._handle, RangedFile):
            self._handle.expect(ranges)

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
def open_columnar(content: Content, scan: Scan) -> Iterator[TrackedFile]:
    """The file, or a temporary copy if it cannot be seeked. Arrow's errors about it become `BadFile`."""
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
            cause = f"the file is not valid {content.format.name.title()}: {str(error).strip()}"
            raise BadFile(cause, scan.lines + 1 if scan.lines else None, advice=_ADVICE) from None


def read_columnar(
    content: Content, scan: Scan, batches: Callable[[TrackedFile, Scan], BatchesWithProgress]
) -> Iterator[SourceBlock]:
    with open_columnar(content, scan) as handle:
        for batch, share in batches(handle, scan):
            batch.validate(full=True)
            if not scan.lines and scan.listener and (names := class_labels(batch.schema)):
                scan.listener.name_labels(names)
            if not scan.lines and scan.listener and (features := media_features(batch.schema)):
                scan.listener.name_media(features)
            scan.size = int(share * scan.piece.size)
            yield from batch_blocks(batch, scan)


def batch_blocks(batch: pa.RecordBatch, scan: Scan) -> Iterator[SourceBlock]:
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
