"""A file's bytes as they are stored, on a disk or behind fsspec."""

from __future__ import annotations

import errno
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from shardwright.cache.store import fetch_range, open_filesystem
from shardwright.errors import BadFile
from shardwright.job.secrets import public_url
from shardwright.job.source import Source
from shardwright.sources import limits
from shardwright.sources.piece import SourceFile
from shardwright.sources.scan import Scan

_REQUEST_BYTES = 16 << 20
_REQUESTS_AHEAD = 3
_TAIL_BYTES = 64 << 10
_HTTP_ERRORS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}


def is_remote(url: str) -> bool:
    return not url.startswith("/")


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Raises the errors of HTTP and S3 clients as the `OSError`s that a local disk would give."""
    try:
        yield
    except Exception as error:
        # fsspec reports any failed HTTP request as a missing file.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        library = type(cause).__module__.partition(".")[0]
        if library != "aiohttp" and (cause is not error or library not in ("botocore", "aiobotocore")):
            raise
        status = getattr(cause, "status", 0)
        number = _HTTP_ERRORS.get(status, errno.EACCES if "Credential" in type(cause).__name__ else errno.EIO)
        raise OSError(number, f"HTTP status {status}" if status else public_url(str(cause))) from None


@contextmanager
def _as_bad_file(file: SourceFile) -> Iterator[None]:
    """A missing or forbidden file is a `BadFile`. Other errors may be transient, and stay `OSError`s."""
    try:
        with as_os_errors():
            yield
    except (FileNotFoundError, NotADirectoryError):
        gone = "is a link to a file that does not exist" if os.path.islink(file.url) else "no longer exists"
        raise BadFile(f"the file {gone}") from None
    except PermissionError:
        raise BadFile("permission to read the file is denied") from None


def read_stored(file: SourceFile, source: Source, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """From `start` to the file's end. Nothing past `stop` is fetched before it is asked for."""
    with _as_bad_file(file):
        if not is_remote(file.url):
            with open(file.url, "rb", buffering=0) as handle:
                yield from _read_to_line_ends(handle, start)
            return
        if is_http(file.url):
            yield from _download(file.url, source.storage_options)
            return
        filesystem, path = open_filesystem(file.url, source.storage_options)
        stop = file.size if stop is None else min(stop, file.size)
        yield from _fetch_ahead(filesystem, path, start, stop)
        for offset in range(stop, file.size, limits.HEAD_BYTES):
            yield from _fetch_ahead(filesystem, path, offset, min(offset + limits.HEAD_BYTES, file.size))


def read_line_range(scan: Scan, mark_size: int) -> Iterator[bytes]:
    """The whole lines that start within a piece's range of bytes, without the byte order mark."""
    piece = scan.piece
    start, scan.size = max(piece.start, mark_size), 0
    if start >= piece.stop:
        return
    # A line starts at `start` only if the byte before it ends one.
    inside = start == mark_size
    offset = start if inside else start - 1
    for chunk in scan.track(read_stored(piece.file, scan.source, offset, piece.stop)):
        last = piece.stop - 1 - offset
        offset += len(chunk)
        first = 0
        if not inside:
            first = chunk.find(b"\n", 0, last) + 1
            if not first:
                if last <= len(chunk):
                    return
                continue
            inside = True
        if end := chunk.find(b"\n", max(last, 0)) + 1:
            yield chunk[first:end]
            return
        yield chunk[first:]


def _download(url: str, options: dict[str, Any]) -> Iterator[bytes]:
    """In one request, since many servers know no ranges."""
    from aiohttp import ClientTimeout

    # By default a request gets five minutes in all, however well it moves.
    client = {
        "timeout": ClientTimeout(total=None, sock_connect=60, sock_read=300),
        **options.get("client_kwargs", {}),
    }
    filesystem, path = open_filesystem(url, {**options, "client_kwargs": client})
    with filesystem.open(path, "rb", block_size=0) as handle:
        yield from _read_handle(handle)


def _read_to_line_ends(handle: IO[bytes], offset: int) -> Iterator[bytes]:
    """A chunk that stops at a line end can be parsed as it is, with no copy to complete its last line."""
    while True:
        tail = min(_TAIL_BYTES, limits.BLOCK_BYTES // 8)
        handle.seek(offset + limits.BLOCK_BYTES - tail)
        size = limits.BLOCK_BYTES - tail + (handle.read(tail).rfind(b"\n") + 1 or tail)
        handle.seek(offset)
        if not (chunk := handle.read(size)):
            return
        offset += len(chunk)
        yield chunk


def _read_handle(handle: IO[bytes]) -> Iterator[bytes]:
    while chunk := handle.read(limits.BLOCK_BYTES):
        yield chunk


def _fetch_ahead(filesystem: Any, path: str, start: int, stop: int) -> Iterator[bytes]:
    """Keeps some requests under way while the caller parses."""
    from concurrent.futures import Future, ThreadPoolExecutor

    def fetch(offset: int) -> bytes:
        end = min(offset + _REQUEST_BYTES, stop)
        data = fetch_range(filesystem, path, offset, end)
        if len(data) != end - offset:
            raise OSError(errno.EIO, f"asked for {end - offset} bytes of the file and got {len(data)}")
        return data

    def blocks(data: bytes) -> Iterator[bytes]:
        return (data[at : at + limits.BLOCK_BYTES] for at in range(0, len(data), limits.BLOCK_BYTES))

    if stop - start <= _REQUEST_BYTES:
        yield from blocks(fetch(start) if start < stop else b"")
        return
    pool = ThreadPoolExecutor(_REQUESTS_AHEAD)
    pending: deque[Future[bytes]] = deque()
    try:
        for offset in range(start, stop, _REQUEST_BYTES):
            pending.append(pool.submit(fetch, offset))
            if len(pending) == _REQUESTS_AHEAD:
                yield from blocks(pending.popleft().result())
        while pending:
            yield from blocks(pending.popleft().result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def open_seekable(file: SourceFile, source: Source) -> Iterator[IO[bytes]]:
    """For the formats that are read from their footer. Not for HTTP."""
    with _as_bad_file(file):
        if is_remote(file.url):
            filesystem, path = open_filesystem(file.url, source.storage_options)
            # Neighbouring column chunks then share a request.
            caching = {"block_size": 4 << 20, "cache_type": "blockcache", "cache_options": {"maxblocks": 16}}
            with filesystem.open(path, "rb", **caching) as handle:
                yield handle
        else:
            with open(file.url, "rb", buffering=0) as handle:
                yield handle
