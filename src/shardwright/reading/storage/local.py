"""Read a cache on a local disk. It may be untrusted, so links that lead out of it are refused."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import pyarrow as pa

from shardwright.cache.damage import DamagedFile
from shardwright.cache.store import LocalStore
from shardwright.errors import ShardwrightError
from shardwright.reading.order.base import Ints
from shardwright.reading.storage.block_table import Place
from shardwright.reading.storage.blocks import PartBlocks
from shardwright.reading.storage.faults import REPAIR
from shardwright.reading.storage.mapping import file_range


def _resolved(root: str, path: str) -> str:
    real = os.path.realpath(name := os.path.join(root, path))
    if not real.startswith(os.path.join(os.path.realpath(root), "")):
        raise ShardwrightError(f"{name} is a link that leads outside the cache. Put the file itself there.")
    return real


@contextmanager
def _opened(name: str) -> Iterator[tuple[int, int]]:
    """The descriptor and size of a resolved path."""
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            raise ShardwrightError(f"{name} is not a regular file. {REPAIR}")
        os.set_blocking(descriptor, True)
        yield descriptor, status.st_size
    finally:
        os.close(descriptor)


class ConfinedStore(LocalStore):
    """A local store that reads only regular files inside the cache."""

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        with _opened(_resolved(self.location, path)):
            return super().read(path, start, stop)


class LocalBlocks(PartBlocks):
    @cached_property
    def _real_paths(self) -> dict[str, str]:
        return {}

    def _bytes(self, index: int, place: Place, mapped: bool) -> pa.Buffer:
        path, file_size, start, size, _ = place
        if path not in self._real_paths:
            self._real_paths[path] = _resolved(self._store.location, path)
        with _opened(self._real_paths[path]) as (descriptor, found):
            self._check_size(path, found, file_size)
            return file_range(descriptor, start, size, mapped)

    def check(self, indices: Ints) -> None:
        # Touching a mapped page past the end of a file that has shrunk kills the process.
        for path, size in self.table.files(indices):
            try:
                found = os.stat(f"{self._store.location}/{path}").st_size
            except OSError:
                continue  # A mapping outlives its file's name.
            self._check_size(path, found, size)

    def _check_size(self, path: str, found: int, expected: int) -> None:
        if found != expected:
            fault = "cut short" if found < expected else "damaged"
            raise DamagedFile(
                self._store.location, path, f"is {fault}: it has {found:,} bytes, not {expected:,}"
            )
