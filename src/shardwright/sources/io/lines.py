"""Cut a stream of bytes at line ends, and number the lines."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.scan import Scan

Offsets = NDArray[np.int64]
_SCAN_BYTES = 8 << 20
# A mask of this size stays in the processor's cache.
_MASK_BYTES = 256 << 10


class LineChunk(NamedTuple):
    """Whole lines. The file's last one is given a line end if it has none."""

    data: bytes
    # The offset of each line's last byte.
    ends: Offsets
    # The first line's number.
    first: int
    # False if the last line end was added.
    terminated: bool = True

    def numbers(self) -> Offsets:
        return np.arange(self.first, self.first + len(self.ends), dtype=np.int64)

    def line(self, index: int) -> bytes:
        return self.data[self.ends[index - 1] + 1 if index else 0 : self.ends[index]]


def line_end(head: bytes) -> bytes:
    """LF, unless the file has only the lone CRs that Excel for Mac writes."""
    return b"\r" if b"\r" in head and b"\n" not in head else b"\n"


def find_all(data: bytes, byte: bytes) -> Offsets:
    octets = np.frombuffer(data, np.uint8)
    if len(data) <= _MASK_BYTES:
        return np.flatnonzero(octets == byte[0])
    starts = range(0, len(data), _MASK_BYTES)
    return np.concatenate([np.flatnonzero(octets[at : at + _MASK_BYTES] == byte[0]) + at for at in starts])


def read_lines(chunks: Iterator[bytes], scan: Scan, end: bytes = b"\n") -> Iterator[LineChunk]:
    """Chunks of whole lines. Adds them to `scan.lines`, and gives an error in the stream its line."""
    try:
        for data, terminated in _whole_lines(chunks, end):
            ends = _find_line_ends(data, end)
            if len(data) > limits.MAX_ROW_BYTES:
                too_long = np.flatnonzero(np.diff(ends, prepend=-1) - 1 > limits.MAX_ROW_BYTES)
                if len(too_long):
                    raise limits.row_too_large(scan.lines + int(too_long[0]) + 1)
            for index in range(0, len(ends), limits.BLOCK_LINES):
                some = ends[index : index + limits.BLOCK_LINES]
                start = ends[index - 1] + 1 if index else 0
                scan.lines += len(some)
                yield LineChunk(
                    data[start : some[-1] + 1], some - start, scan.lines - len(some) + 1, terminated
                )
    except BadFile as fault:
        fault.line = fault.line or scan.lines + 1
        raise


def _find_line_ends(data: bytes, end: bytes) -> Offsets:
    """Where lines are long, skipping from one end to the next beats testing every byte."""
    if end == b"\n" and len(data) <= _SCAN_BYTES and data.count(end, 0, 1 << 14) < 32 and len(data) > 1 << 14:
        ends: Offsets = np.fromiter(map(len, io.BytesIO(data)), np.int64).cumsum() - 1
        return ends
    return find_all(data, end)


def _whole_lines(chunks: Iterator[bytes], end: bytes) -> Iterator[tuple[bytes, bool]]:
    """About BLOCK_BYTES at a time, copied at most once. Only an unterminated last line comes with False."""
    whole: list[bytes | memoryview] = []
    unfinished: list[bytes] = []
    size = unfinished_size = 0

    def drain() -> Iterator[tuple[bytes, bool]]:
        data = b"".join(whole)
        whole.clear()
        if data:
            yield data, True

    try:
        for chunk in chunks:
            if stop := chunk.rfind(end) + 1:
                whole += [*unfinished, chunk if stop == len(chunk) else memoryview(chunk)[:stop]]
                size += unfinished_size + stop
                unfinished, unfinished_size = [], 0
            if stop < len(chunk):
                unfinished.append(chunk[stop:])
            unfinished_size += len(chunk) - stop
            if size >= limits.BLOCK_BYTES * 3 // 4:
                yield from drain()
                size = 0
            if unfinished_size > limits.MAX_ROW_BYTES:
                raise limits.row_too_large(None)
    except BadFile:
        yield from drain()
        raise
    yield from drain()
    if unfinished_size:
        data, unfinished = b"".join([*unfinished, end]), []
        yield data, False
