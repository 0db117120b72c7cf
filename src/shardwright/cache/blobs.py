"""Files named by their checksum, so that writing one again never changes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Self

import xxhash

from shardwright.cache import layout
from shardwright.cache.damage import WRONG_CHECKSUM, DamagedFile
from shardwright.cache.store import Store

_SYNC_BYTES = 8 << 20
_CHUNK_BYTES = 16 << 20
_SMALL_BYTES = 4 << 20


class BlobWriter:
    """Writes one blob, which `keep` stores. Leaving the `with` block without that discards it."""

    # pyarrow asks these three of a sink. Only `keep` and `discard` end a blob.
    closed = False

    def flush(self) -> None: ...

    def close(self) -> None: ...

    def __init__(self, store: Store, tick: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._tick = tick
        self._draft = store.draft()
        self._hash = xxhash.xxh3_128()
        self.size = self._syncing = 0

    def write(self, data: bytes | memoryview) -> None:
        if self._draft.closed:  # pyarrow flushes what it still holds when a discarded writer is freed.
            return
        self._hash.update(data)
        self.size += self._draft.write(data)
        if self.size - self._syncing >= _SYNC_BYTES:
            self._store.start_syncing(self._draft, self._syncing, self.size)
            self._syncing = self.size

    def keep(self, folder: str = layout.BLOBS, suffix: str = "") -> str:
        """The path of the finished file."""
        path = f"{folder}/{self._hash.hexdigest()}{suffix}"
        self._store.keep(self._draft, path, self._tick)
        return path

    def discard(self) -> None:
        self._store.discard(self._draft)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.discard()


def blob_path(data: bytes) -> str:
    return f"{layout.BLOBS}/{xxhash.xxh3_128_hexdigest(data)}"


def save_blob(store: Store, data: bytes) -> str:
    store.replace(path := blob_path(data), data)
    return path


def read_checked(store: Store, path: str) -> bytes:
    """A whole blob or index file, checked against its name."""
    data = store.read(path)
    if xxhash.xxh3_128_hexdigest(data) != layout.checksum_of(path):
        raise DamagedFile(store.location, path, WRONG_CHECKSUM)
    return data


def read_chunks(store: Store, path: str, tick: Callable[[], None]) -> Iterator[bytes]:
    """`read_checked` in bounded memory. A large blob is read twice, so that no damaged byte is given."""
    if (size := store.size(path)) <= _SMALL_BYTES:
        yield read_checked(store, path)
        return
    if measure_file(store, path, tick)[1] != layout.checksum_of(path):
        raise DamagedFile(store.location, path, WRONG_CHECKSUM)
    for start in range(0, size, _SMALL_BYTES):
        yield store.read(path, start, min(size, start + _SMALL_BYTES))
        tick()


def measure_file(store: Store, path: str, tick: Callable[[], None]) -> tuple[int, str]:
    """The size of a file and the checksum that should be its name, in bounded memory."""
    size, checksum = store.size(path), xxhash.xxh3_128()
    for start in range(0, size, _CHUNK_BYTES):
        checksum.update(store.read(path, start, min(size, start + _CHUNK_BYTES)))
        tick()
    return size, checksum.hexdigest()
