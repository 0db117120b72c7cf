"""Split a WARC file into records. FastWARC's own iterator takes a file that is cut short for a whole one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.io.chunk_stream import as_stream, skip
from shardwright.sources.scan import Scan

MAX_HEADER_BYTES = 1 << 20
_LENGTH = re.compile(rb"\ncontent-length:[ \t]*(\d{1,18})[ \t]*\r?\n", re.IGNORECASE)
_BLANK = (b"\r\n", b"\n")
_ADVICE = "Download or write it again."


class RawRecord(NamedTuple):
    header: bytes
    # Only its start, if it is larger than a row may be.
    block: bytes
    size: int


def read_records(chunks: Iterator[bytes], scan: Scan) -> Iterator[RawRecord]:
    """Adds each to `scan.lines` before it is yielded."""
    stream = as_stream(chunks)
    try:
        while header := _read_header(stream):
            if not (length := _LENGTH.search(header)):
                raise BadFile("the WARC record has no valid Content-Length", advice=_ADVICE)
            size = int(length[1])
            kept = size if size <= limits.MAX_ROW_BYTES else min(size, MAX_HEADER_BYTES)
            block = stream.read(kept)
            if len(block) + skip(stream, size - kept) < size:
                raise BadFile("the file ends inside a WARC record", advice=_ADVICE)
            scan.lines += 1
            yield RawRecord(header, block, size)
    except BadFile as fault:
        fault.line = scan.lines + 1
        raise


def _read_header(stream: IO[bytes]) -> bytes:
    """With the blank line that ends it. Empty at the file's end."""
    while (line := stream.readline(MAX_HEADER_BYTES)) in _BLANK:
        pass
    if not line:
        return b""
    if not line.startswith(b"WARC/"):
        advice = "If the file is a WARC file, it is corrupt: download or write it again."
        raise BadFile("no WARC record starts here", advice=advice)
    header = bytearray(line)
    while line not in _BLANK:
        if len(header) >= MAX_HEADER_BYTES:
            raise BadFile("the WARC record's header is larger than the limit of 1 MiB", advice=_ADVICE)
        if not (line := stream.readline(MAX_HEADER_BYTES)):
            raise BadFile("the file ends inside a WARC record", advice=_ADVICE)
        header += line
    return bytes(header)
