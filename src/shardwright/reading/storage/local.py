"""A cache on a disk. It may be a stranger's, so nothing in it leads to a file outside."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from shardwright.cache.store import LocalStore
from shardwright.errors import ShardwrightError
from shardwright.reading.order.base import Ints
from shardwright.reading.storage.blocks import REPAIR, PartBlocks
from shardwright.reading.storage.mapping import file_range


@contextmanager
def _opened(root: str, path: str) -> Iterator[int]:
    name = os.path.join(root, path)
    real = os.path.realpath(name)
    if not real.startswith(os.path.join(os.path.realpath(root), "")):
        raise ShardwrightError(f"{name} is a link that leads outside the cache. Put the file itself there.")
    descriptor = os.open(real, os.O_RDONLY | os.O_NONBLOCK)  # Opening a named pipe would wait for ever.
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise ShardwrightError(f"{name} is not a regular file. {REPAIR}")
        os.set_blocking(descriptor, True)
        yield descriptor
    finally:
        os.close(descriptor)


class ConfinedStore(LocalStore):
    """For reading manifests under the same rules as parts."""

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        with _opened(self.location, path):
            return super().read(path, start, stop)


class LocalBlocks(PartBlocks):
    def _bytes(self, index: int, mapped: bool) -> pa.Buffer:
        path, file_size, start, size = self._place(index)
        with _opened(self._location, path) as descriptor:
            self._check_size(path, os.fstat(descriptor).st_size, file_size)
            return file_range(descriptor, start, size, mapped)

    def check(self, indices: Ints) -> None:
        # Touching a mapped page past the end of a file that has shrunk kills the process.
        for file in np.unique(self._file_of[indices]).tolist():
            path, size = self._files[file]
            try:
                found = os.stat(f"{self._location}/{path}").st_size
            except OSError:
                continue  # A mapping outlives its file's name.
            self._check_size(path, found, size)

    def _check_size(self, path: str, found: int, expected: int) -> None:
        if found != expected:
            fault = "cut short" if found < expected else "damaged"
            raise ShardwrightError(
                f"{self._location}/{path} is {fault}: it has {found:,} bytes, not {expected:,}. {REPAIR}"
            )
