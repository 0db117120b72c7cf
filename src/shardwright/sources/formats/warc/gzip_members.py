"""Cut a WARC file whose records are each a gzip member.

A piece is a range of bytes. Its shard moves both ends forward to the next member, by a rule that its
neighbours apply too, so each byte is decompressed by exactly one shard, also in a corrupt file.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator

from shardwright.sources.io.chunk_stream import as_stream
from shardwright.sources.io.compression import decompress
from shardwright.sources.io.storage import read_stored
from shardwright.sources.scan import Scan

_GZIP_START = b"\x1f\x8b\x08"
# A crawled .warc.gz lies in its record byte for byte, and its members look like the file's own. But
# deflate interrupts such bytes at least every 65,535, so a longer run of whole members is the file's.
_PROOF_BYTES = 1 << 16
# A run that does not end within this many bytes is passed over.
_WINDOW_BYTES = 2 << 20
_FEED_BYTES = 1 << 14


def has_many_members(scan: Scan) -> bool:
    """False for a file that was compressed as a whole."""
    start = as_stream(read_stored(scan.piece.file, scan.source, 0, 0)).read(_WINDOW_BYTES)
    return start.startswith(_GZIP_START) and 0 < _record_end(memoryview(start), 0) < len(start)


def read_member_range(scan: Scan) -> Iterator[bytes]:
    """The decompressed members that start within `scan.piece`."""
    piece = scan.piece
    start, stop = _next_member(scan, piece.start) if piece.index else 0, _next_member(scan, piece.stop)

    def stored() -> Iterator[bytes]:
        left = stop - start
        for chunk in read_stored(piece.file, scan.source, start, stop) if left else ():
            yield chunk[:left]
            if (left := left - len(chunk)) <= 0:
                return

    return scan.track(decompress("gzip", scan.track(stored())), stored=False)


def _next_member(scan: Scan, offset: int) -> int:
    """Where the first member at or after `offset` starts, or the file's size."""
    file = scan.piece.file
    stream = as_stream(read_stored(file, scan.source, offset, offset))
    window = b""
    while offset < file.size and (window := window + stream.read(_WINDOW_BYTES + _PROOF_BYTES - len(window))):
        scan.advance()
        at = 0
        while (at := window.find(_GZIP_START, at, _PROOF_BYTES + len(_GZIP_START) - 1)) >= 0:
            view, end = memoryview(window)[: at + _WINDOW_BYTES], at
            while (following := _record_end(view, end)) > 0:
                end = following
                if end - at > _PROOF_BYTES or offset + end == file.size:
                    return offset + at
            at = max(end, at + 1)
        offset, window = offset + _PROOF_BYTES, window[_PROOF_BYTES:]
    return file.size


def _record_end(data: memoryview, at: int) -> int:
    """Where the member at `at` ends, or 0 unless it is whole and starts a record."""
    member, start = zlib.decompressobj(wbits=31), b""
    try:
        while not member.eof and (fed := data[at : at + _FEED_BYTES]):
            text = member.decompress(fed)
            start = start or text[:5]
            at += len(fed)
    except zlib.error:
        return 0
    return at - len(member.unused_data) if member.eof and start == b"WARC/" else 0
