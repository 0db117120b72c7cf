"""The checksum of a range of a file's stored bytes, by which a copy of the file is known again."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import xxhash

from shardwright.job.source import Source
from shardwright.sources.io.storage import is_http, read_stored
from shardwright.sources.piece import Bundle, SourceFile


class RangeChecksum:
    """Takes what a reader passes in order, and reads the rest itself. So it is right for any reader."""

    def __init__(self, file: SourceFile, start: int, stop: int) -> None:
        self._file, self._position = file, start
        # The last range goes on to the real end, since a web server may give a wrong size or none.
        self._stop = stop if stop < file.size else None
        self._hash = xxhash.xxh3_128()
        self._is_whole = start == self._stop

    @property
    def bytes_left(self) -> int:
        return 0 if self._is_whole else (self._stop or self._file.size) - self._position

    def watch(self, chunks: Iterator[bytes], offset: int) -> Iterator[bytes]:
        """Pass on `chunks`, which are the file's from `offset` to its end."""
        for chunk in chunks:
            if offset <= self._position < offset + len(chunk):
                end = None if self._stop is None else self._stop - offset
                new = memoryview(chunk)[self._position - offset : end]
                self._hash.update(new)
                self._position += len(new)
                self._is_whole = self._position == self._stop
            offset += len(chunk)
            yield chunk
        self._is_whole |= self._stop is None and offset == self._position

    def finish(self, source: Source, tick: Callable[[], None]) -> str:
        if self._file.bundle:
            return _of_bundle(self._file.bundle, source, tick)
        if not self._is_whole:
            offset = 0 if is_http(self._file.url) else self._position
            for _ in self.watch(read_stored(self._file, source, offset, self._stop), offset):
                tick()
                if self._is_whole:
                    break
        return self._hash.hexdigest()


def _of_bundle(bundle: Bundle, source: Source, tick: Callable[[], None]) -> str:
    """The rows hold the files' names, so these count too."""
    files = [(file.name, RangeChecksum(file, 0, file.size).finish(source, tick)) for file in bundle.all_files]
    shares = [(share.start, share.stop) for share in bundle.metadata]
    return xxhash.xxh3_128_hexdigest(ascii((files, shares)).encode())
