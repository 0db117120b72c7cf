"""The folder of a cache, on a local disk or behind fsspec."""

from __future__ import annotations

import errno
import io
import os
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from shardwright.cache import layout
from shardwright.cache.filesystems import (
    SFTP,
    as_os_errors,
    fetch_range,
    forget_listings,
    http_status,
    open_filesystem,
)
from shardwright.errors import ShardwrightError
from shardwright.job.secrets import public_url

UPLOAD_BYTES = 16 << 20
_CONFLICT_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
# A crash may lose these: a record has its own checksum, and a lease ends with its machine.
_UNSYNCED = (layout.RECORDS, layout.LEASES)


class Entry(NamedTuple):
    size: int
    modified: float


class Store(ABC):
    """Files by their path within the cache. Every write appears whole or not at all.

    A missing file raises FileNotFoundError. A store survives pickling and forking.
    """

    # Where the cache is, without credentials.
    location: str

    @abstractmethod
    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes: ...

    @abstractmethod
    def size(self, path: str) -> int: ...

    @abstractmethod
    def list(self, folder: str) -> dict[str, Entry]:
        """The files directly in `folder`, by path; none if it does not exist."""

    @abstractmethod
    def replace(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Write `path` unless it exists. Of two racing calls, exactly one returns True."""

    def is_create_exclusive(self) -> bool:
        """Whether `create` refuses a file that exists. Some stores ignore the condition."""
        return True

    @abstractmethod
    def delete(self, paths: Sequence[str]) -> None:
        """Files that are gone already are no error."""

    @abstractmethod
    def draft(self) -> IO[bytes]:
        """A temporary local file to fill, and then to `keep` or `discard`."""

    @abstractmethod
    def keep(self, draft: IO[bytes], path: str, tick: Callable[[], None]) -> None:
        """Make a draft the file `path`, calling `tick` as bytes move."""

    def discard(self, draft: IO[bytes]) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            draft.close()

    def start_syncing(self, draft: IO[bytes], start: int, stop: int) -> None:  # noqa: B027
        """Send these bytes of a draft on their way to the disk, so that `keep` waits less."""

    def sync_folders(self, *folders: str) -> None:  # noqa: B027
        """Make the names in these folders outlast a power cut. Their files' bytes already do."""

    def clear_drafts(self) -> None:  # noqa: B027
        """Remove what killed processes left of the drafts of this store and its pickled copies."""

    def local_path(self, path: str) -> str | None:
        return None


def open_store(location: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Store:
    location = os.fspath(location).removeprefix("file://")
    if "://" in location:
        forget_listings()
        kind = SftpStore if location.partition("://")[0] in SFTP else RemoteStore
        return kind(location, dict(storage_options or {}))
    return LocalStore(os.path.abspath(os.path.expanduser(location)))


class LocalStore(Store):
    """Takes no locks, since users build on NFS."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._owner = uuid.uuid4().hex

    def local_path(self, path: str) -> str:
        return os.path.join(self.location, path)

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        with open(self.local_path(path), "rb") as file:
            file.seek(start or 0)
            return file.read(-1 if stop is None else stop - (start or 0))

    def size(self, path: str) -> int:
        return os.stat(self.local_path(path)).st_size

    def list(self, folder: str) -> dict[str, Entry]:
        found = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.local_path(folder)) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        status = entry.stat()
                        found[f"{folder}/{entry.name}"] = Entry(status.st_size, status.st_mtime)
        return found

    def replace(self, path: str, data: bytes) -> None:
        draft = self.draft()
        try:
            draft.write(data)
            self.keep(draft, path, lambda: None)
        finally:
            self.discard(draft)

    def create(self, path: str, data: bytes) -> bool:
        target = self.local_path(path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        draft = self.draft()
        try:
            draft.write(data)
            draft.flush()
            os.fsync(draft.fileno())
            try:
                # A link to a finished file is atomic, and never shows partial content.
                os.link(draft.name, target)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                # No hard links here (FAT, some FUSE mounts): claim the name, then fill it.
                open(target, "xb").close()
                os.replace(draft.name, target)
        except FileExistsError:
            return False
        finally:
            self.discard(draft)
        return True

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(self.local_path(path))

    def draft(self) -> IO[bytes]:
        name = self.local_path(f"{layout.TEMPORARY}/{self._owner}-{uuid.uuid4().hex}")
        try:
            return open(name, "xb")
        except FileNotFoundError:
            os.makedirs(os.path.dirname(name), exist_ok=True)
            return open(name, "xb")

    def keep(self, draft: IO[bytes], path: str, tick: Callable[[], None]) -> None:
        if not path.startswith(_UNSYNCED):
            # Before it has its name, or a power cut could leave a finished shard with other bytes.
            draft.flush()
            os.fsync(draft.fileno())
        draft.close()
        target = self.local_path(path)
        try:
            os.replace(draft.name, target)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(draft.name, target)

    def discard(self, draft: IO[bytes]) -> None:
        super().discard(draft)
        with suppress(FileNotFoundError):
            os.unlink(draft.name)

    def start_syncing(self, draft: IO[bytes], start: int, stop: int) -> None:
        if hasattr(os, "posix_fadvise"):
            # Linux starts to write the dirty pages of the range, and keeps those in its page cache.
            os.posix_fadvise(draft.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)

    def sync_folders(self, *folders: str) -> None:
        for folder in folders:
            try:
                descriptor = os.open(self.local_path(folder), os.O_RDONLY)
            except (FileNotFoundError, PermissionError):
                continue
            try:
                os.fsync(descriptor)
            except OSError as error:
                # Some network and FUSE mounts cannot sync a folder.
                if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                    raise
            finally:
                os.close(descriptor)

    def clear_drafts(self) -> None:
        self.delete([path for path in self.list(layout.TEMPORARY) if f"/{self._owner}-" in path])


class RemoteStore(Store):
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.location = public_url(url.rstrip("/"))
        self._url = url.rstrip("/")
        self._options = options
        self._hub: tuple[Any, str] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._url, self._options)

    @contextmanager
    def _at(self, path: str, *, writing: bool = False) -> Iterator[tuple[Any, str]]:
        """The filesystem and the path in it."""
        filesystem, root = opened = self._hub or open_filesystem(self._url, self._options)
        if filesystem.protocol == "hf":
            # It is made anew for each thread, and each would list a folder before it reads from it.
            self._hub = opened
        full = f"{root.rstrip('/')}/{path}"
        with as_os_errors():
            if writing and not filesystem.async_impl:  # SFTP and the like have real folders.
                filesystem.makedirs(full.rpartition("/")[0], exist_ok=True)
            yield filesystem, full

    def read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes:
        with self._at(path) as (filesystem, full):
            return fetch_range(filesystem, full, start, stop)

    def size(self, path: str) -> int:
        with self._at(path) as (filesystem, full):
            return int(filesystem.size(full))

    def list(self, folder: str) -> dict[str, Entry]:
        try:
            with self._at(folder) as (filesystem, full):
                listed = filesystem.ls(full, detail=True)
        except FileNotFoundError:
            return {}
        return {
            f"{folder}/{info['name'].rpartition('/')[2]}": Entry(info["size"], _modified(info))
            for info in listed
            if info["type"] == "file"
        }

    def replace(self, path: str, data: bytes) -> None:
        with self._at(path, writing=True) as (filesystem, full):
            filesystem.pipe_file(full, data)

    def create(self, path: str, data: bytes) -> bool:
        pauses = iter(_CONFLICT_PAUSES)
        while True:
            try:
                self._write_if_absent(path, data)
                return True
            except OSError as error:
                if error.errno == errno.ENOSYS:
                    raise ShardwrightError(
                        f"{self.location} has no conditional writes (If-None-Match), which publishing needs: "
                        f"{error.strerror}\nBuild on a disk or on another store, and copy the cache here."
                    ) from None
                # A refused precondition comes as one of several errors, and a retried request can
                # be refused for its own first try. What the file holds tells which it was.
                with suppress(FileNotFoundError):
                    return self.read(path) == data
                # S3 answers 409 while another write of this name is under way, and that one may fail.
                is_conflict = isinstance(error, FileExistsError) or http_status(error) in (409, 412)
                if not is_conflict or (pause := next(pauses, None)) is None:
                    raise
            time.sleep(pause)

    def _write_if_absent(self, path: str, data: bytes) -> None:
        with self._at(path, writing=True) as (filesystem, full):
            filesystem.pipe_file(full, data, mode="create")

    def is_create_exclusive(self) -> bool:
        path = f"{layout.TEMPORARY}/{uuid.uuid4().hex}"
        self.create(path, b"first")
        try:
            return not self.create(path, b"second")
        finally:
            with suppress(OSError):  # A run may have no right to delete.
                self.delete([path])

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError), self._at(path) as (filesystem, full):
                filesystem.rm_file(full)

    def draft(self) -> IO[bytes]:
        return tempfile.TemporaryFile()  # It has no name, so not even SIGKILL leaves it behind.

    def keep(self, draft: IO[bytes], path: str, tick: Callable[[], None]) -> None:
        size = draft.seek(0, os.SEEK_END)
        draft.seek(0)
        with self._at(path, writing=True) as (filesystem, full):
            if filesystem.async_impl and size <= UPLOAD_BYTES:
                filesystem.pipe_file(full, draft.read())  # One request, where an upload in parts takes three.
                tick()
            else:
                _upload(draft, filesystem.open(full, "wb", block_size=UPLOAD_BYTES, autocommit=False), tick)
        draft.close()


class SftpStore(RemoteStore):
    """A file on such a server shows while it is written, so it gets its name afterwards."""

    def replace(self, path: str, data: bytes) -> None:
        self.keep(io.BytesIO(data), path, lambda: None)

    def keep(self, draft: IO[bytes], path: str, tick: Callable[[], None]) -> None:
        with self._uploaded(draft, tick) as temporary, self._at(path, writing=True) as (filesystem, full):
            filesystem.mv(temporary, full)
        draft.close()

    def _write_if_absent(self, path: str, data: bytes) -> None:
        uploaded = self._uploaded(io.BytesIO(data), lambda: None)
        with uploaded as temporary, self._at(path, writing=True) as (filesystem, full):
            filesystem.ftp.rename(temporary, full)  # Unlike `mv`, it fails if the name is taken.

    @contextmanager
    def _uploaded(self, draft: IO[bytes], tick: Callable[[], None]) -> Iterator[str]:
        # Not in the server's /tmp, where fsspec would put it: a rename cannot cross disks.
        path = f"{layout.TEMPORARY}/{uuid.uuid4().hex}"
        draft.seek(0)
        try:
            with self._at(path, writing=True) as (filesystem, full), filesystem.open(full, "wb") as target:
                _copy(draft, target, tick)
            yield full
        except BaseException:
            with suppress(OSError):
                self.delete([path])
            raise


def _upload(draft: IO[bytes], target: Any, tick: Callable[[], None]) -> None:
    """Committed by hand, since closing after an error would publish the bytes sent so far."""
    try:
        _copy(draft, target, tick)
        target.close()
        target.commit()
    except BaseException:
        with suppress(Exception):
            target.discard()  # S3 bills the parts of an upload until it is aborted.
        with suppress(AttributeError):
            target.closed = True  # Or freeing it would close it, and adlfs commits on closing.
        raise


def _copy(draft: IO[bytes], target: IO[bytes], tick: Callable[[], None]) -> None:
    while chunk := draft.read(UPLOAD_BYTES):
        target.write(chunk)
        tick()


def _modified(info: Mapping[str, Any]) -> float:
    """Seconds since the epoch; infinite where the store does not say, so the file never counts as old."""
    for key in ("LastModified", "last_modified", "mtime", "created"):
        value = info.get(key)
        if isinstance(value, int | float):
            return value
        if value is not None and hasattr(value, "timestamp"):
            return float(value.timestamp())
    return float("inf")
