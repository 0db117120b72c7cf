"""Files named by their checksum, so that writing one again never changes it."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import Self

import xxhash

from shardwright.cache import layout
from shardwright.cache.store import Store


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
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        if self._draft.closed:  # pyarrow flushes what it still holds when a discarded writer is freed.
            return
        self._hash.update(data)
        self.size += self._draft.write(data)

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
