"""Arrow IPC, in its file layout and its stream layout."""

from __future__ import annotations

import io
from itertools import chain
from typing import TYPE_CHECKING

from shardwright.sources.formats.base import Blocks, Content, Format
from shardwright.sources.scan import Scan

if TYPE_CHECKING:
    from shardwright.sources.formats.columnar import BatchesWithProgress, TrackedFile

_FILE_START = b"ARROW1\0\0"
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Arrow(Format):
    endings = ("arrow", "arrows", "feather", "ipc")
    is_binary = True
    revision = 1

    def recognises(self, head: bytes, named: Format | None) -> bool:
        return head.startswith((_FILE_START, b"\xff\xff\xff\xff"))

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.columnar import read_columnar

        return read_columnar(content, scan, _batches)


def _batches(handle: TrackedFile, scan: Scan) -> BatchesWithProgress:
    from shardwright.sources.formats.pandas_index import with_range_index

    def count_rows() -> int:
        position, rows = handle.tell(), 0
        for batch, _ in _stored_batches(handle):
            rows += batch.num_rows
            scan.advance()
        handle.seek(position)
        return rows

    batches = _stored_batches(handle)
    for first in batches:
        yield from with_range_index(chain([first], batches), first[0].schema, scan, 0, count_rows)


def _stored_batches(handle: TrackedFile) -> BatchesWithProgress:
    import pyarrow as pa

    options = pa.ipc.IpcReadOptions(use_threads=False)
    size = handle.seek(0, io.SEEK_END)
    handle.seek(0)
    is_file = handle.read(len(_FILE_START)) == _FILE_START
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
