"""Blobs that are read by range. Each page is followed by its checksum, so a range can be checked alone."""

from __future__ import annotations

from collections.abc import Callable
from weakref import WeakKeyDictionary

import xxhash

from shardwright.cache import layout
from shardwright.cache.blobs import BlobWriter, measure_file
from shardwright.cache.damage import CUT_SHORT, WRONG_CHECKSUM, DamagedFile
from shardwright.cache.store import Store

# Another size needs another suffix.
_PAGE_BYTES = 16 << 10
_CHECKSUM_BYTES = 8
_STORED_BYTES = _PAGE_BYTES + _CHECKSUM_BYTES

# The blobs without pages that have been checked whole. Each task has a store of its own.
_checked_whole: WeakKeyDictionary[Store, set[str]] = WeakKeyDictionary()


class PagedBlobWriter(BlobWriter):
    def __init__(self, store: Store, tick: Callable[[], None] = lambda: None) -> None:
        super().__init__(store, tick)
        self._waiting = bytearray()

    def write(self, data: bytes | memoryview) -> None:
        self._waiting += data
        self._write_pages(len(self._waiting) // _PAGE_BYTES * _PAGE_BYTES)

    def keep(self, folder: str = layout.BLOBS, suffix: str = layout.PAGED_SUFFIX) -> str:
        self._write_pages(len(self._waiting))
        return super().keep(folder, suffix)

    def _write_pages(self, size: int) -> None:
        for start in range(0, size, _PAGE_BYTES):
            page = self._waiting[start : start + _PAGE_BYTES]
            super().write(memoryview(page + _checksum(page, self.size // _STORED_BYTES)))
        del self._waiting[:size]


def _checksum(page: bytearray | memoryview, number: int) -> bytes:
    return xxhash.xxh3_64_digest(page, seed=number)


def read_range(store: Store, path: str, start: int, stop: int, tick: Callable[[], None]) -> bytes:
    """Bytes `start` to `stop` of what was written to a blob, checked."""
    if start == stop:
        return b""
    if path.endswith(layout.PAGED_SUFFIX):
        data = _from_pages(store, path, start, stop)
    else:
        if path not in (checked := _checked_whole.setdefault(store, set())):
            if measure_file(store, path, tick)[1] != layout.checksum_of(path):
                raise DamagedFile(store.location, path, WRONG_CHECKSUM)
            checked.add(path)
        data = store.read(path, start, stop)
    if len(data) != stop - start:
        raise DamagedFile(store.location, path, CUT_SHORT)
    return data


def _from_pages(store: Store, path: str, start: int, stop: int) -> bytes:
    numbers = range(start // _PAGE_BYTES, -(-stop // _PAGE_BYTES))
    rest = memoryview(store.read(path, numbers.start * _STORED_BYTES, numbers.stop * _STORED_BYTES))
    pieces = []
    for number in numbers:
        stored, rest = rest[:_STORED_BYTES], rest[_STORED_BYTES:]
        page = stored[:-_CHECKSUM_BYTES]
        if _checksum(page, number) != stored[-_CHECKSUM_BYTES:]:
            raise DamagedFile(store.location, path, WRONG_CHECKSUM)
        pieces.append(page[max(0, start - number * _PAGE_BYTES) : stop - number * _PAGE_BYTES])
    return b"".join(pieces)
