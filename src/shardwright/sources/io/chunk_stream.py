"""An iterator of chunks as a file that is read forwards."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import IO, Any


class _RawChunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def as_stream(chunks: Iterator[bytes]) -> IO[bytes]:
    """A read is short only at the end. What `chunks` raises, a read raises."""
    return io.BufferedReader(_RawChunks(chunks))


def skip(stream: IO[bytes], size: int) -> int:
    """Passes over up to `size` bytes in bounded memory, and returns how many there were."""
    left = size
    while left > 0 and (data := stream.read(min(left, 1 << 20))):
        left -= len(data)
    return size - left
