"""Fetched blocks on this node's disk, shared by its ranks and workers, and bounded in size."""

from __future__ import annotations

import fcntl
import os
import stat
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import pyarrow as pa

from shardwright.reading.arguments import ArgumentError
from shardwright.reading.storage.mapping import file_range

_SUFFIX = ".block"
# The folder is measured again whenever a process has added this share of the limit.
_TRIM_SHARE = 64


class NodeCache:
    """Blocks by key. It never fails a read: on a full or read-only disk, every block is a miss."""

    def __init__(self) -> None:
        default = os.path.join(_temporary_folder(), f"shardwright-blocks-{os.getuid()}")
        chosen = os.environ.get("SHARDWRIGHT_BLOCK_CACHE")
        self._folder = os.path.abspath(os.path.expanduser(chosen or default))
        self._limit = _limit()
        self._added = self._limit
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            status = os.lstat(self._folder)
            # Anyone can make a folder of this name in /tmp, and so decide what we train on.
            ours = (
                stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022
            )
            self._usable = self._limit > 0 and (ours or bool(chosen))
        except OSError:
            self._usable = False

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, key + _SUFFIX)

    def get(self, key: str, size: int) -> pa.Buffer | None:
        if self._usable:
            with suppress(OSError, EOFError), open(self._path(key), "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_size == size:
                    os.utime(file.fileno())
                    return file_range(file.fileno(), 0, size, mapped=True)
        return None

    def put(self, key: str, data: bytes | memoryview) -> None:
        if not self._usable or len(data) > self._limit // 2:
            return
        draft = self._path(f"draft-{uuid.uuid4().hex}")
        try:
            self._added += len(data)
            if self._added > self._limit // _TRIM_SHARE:
                self._added = 0
                self._trim(self._limit * 3 // 4 - len(data))
            with open(draft, "xb") as file:
                file.write(data)
            os.replace(draft, self._path(key))
        except OSError:
            with suppress(OSError):
                os.unlink(draft)

    def drop(self, key: str) -> None:
        if self._usable:
            with suppress(OSError):
                os.unlink(self._path(key))

    @contextmanager
    def fetch_lock(self, key: str, seconds: float) -> Iterator[None]:
        """Wait, for at most `seconds`, while another process or thread fetches `key`."""
        with ExitStack() as stack:
            if self._usable:
                with suppress(OSError):
                    lock = stack.enter_context(open(self._path(f"lock-{key}"), "ab"))
                    # Closing would not release it while a forked child has the descriptor.
                    if _acquire(lock.fileno(), time.monotonic() + seconds):
                        stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
                    stack.callback(self.drop, f"lock-{key}")
            yield

    def _trim(self, target: int) -> None:
        """Remove the longest unused files, those that a killed process left among them."""
        files = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.endswith(_SUFFIX):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        files.append((status.st_mtime_ns, status.st_size, entry.path))
        total = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if total <= target:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            total -= size


def _acquire(descriptor: int, deadline: float) -> bool:
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.005)
        else:
            return True
    return False


def _temporary_folder() -> str:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:  # None is writable.
        return "/tmp"


def _limit() -> int:
    text = os.environ.get("SHARDWRIGHT_BLOCK_CACHE_GB") or "8"
    try:
        if (limit := int(float(text) * 1e9)) >= 0:
            return limit
    except (ValueError, OverflowError):
        pass
    raise ArgumentError(f"SHARDWRIGHT_BLOCK_CACHE_GB must be a number of gigabytes, not {text!r}.")
