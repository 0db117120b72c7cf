"""Cut a stream of bytes at line ends, and number the lines."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.progress import Reading

Offsets = NDArray[np.int64]
_SCAN_BYTES = 8 << 20


class Lines(NamedTuple):
    """Whole lines. The file's last one is given a line end if it has none."""

    data: bytes
    # The offset of each line's last byte.
    ends: Offsets
    first: int
    # False if that line end was added.
    terminated: bool = True

    def numbers(self) -> Offsets:
        return np.arange(self.first, self.first + len(self.ends), dtype=np.int64)

    def line(self, index: int) -> bytes:
        return self.data[self.ends[index - 1] + 1 if index else 0 : self.ends[index]]


def find_all(data: bytes, byte: bytes) -> Offsets:
    octets = np.frombuffer(data, np.uint8)
    if len(data) <= _SCAN_BYTES:
        return np.flatnonzero(octets == byte[0])
    starts = range(0, len(data), _SCAN_BYTES)
    return np.concatenate([np.flatnonzero(octets[at : at + _SCAN_BYTES] == byte[0]) + at for at in starts])


def read_lines(chunks: Iterator[bytes], reading: Reading, end: bytes = b"\n") -> Iterator[Lines]:
    """Keeps `reading.lines`, and gives a fault in the stream the line at which it struck."""
    unfinished: list[bytes | memoryview] = []
    size = 0

    def finish(terminated: bool) -> Lines:
        data = b"".join(unfinished)
        unfinished.clear()
        lines = Lines(data, find_all(data, end), reading.lines + 1, terminated)
        if lines.ends[0] > limits.MAX_ROW_BYTES:
            raise limits.row_too_large(lines.first)
        reading.lines += len(lines.ends)
        return lines

    try:
        for chunk in chunks:
            if stop := chunk.rfind(end) + 1:
                unfinished.append(memoryview(chunk)[:stop])
                yield finish(terminated=True)
                size = 0
            unfinished.append(chunk[stop:])
            size += len(chunk) - stop
            if size > limits.MAX_ROW_BYTES:
                raise limits.row_too_large(reading.lines + 1)
    except BadFile as fault:
        fault.line = fault.line or reading.lines + 1
        raise
    if size:
        unfinished.append(end)
        yield finish(terminated=False)
