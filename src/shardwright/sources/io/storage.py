"""A file's bytes as they are stored, on a disk or behind fsspec."""

from __future__ import annotations

import errno
import io
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, cast

from shardwright.cache.filesystems import as_os_errors, fetch_range, open_filesystem
from shardwright.errors import BadFile, TransientError
from shardwright.job.source import Source
from shardwright.sources import limits
from shardwright.sources.io.hub_requests import HUB_SCHEME, HubFile
from shardwright.sources.io.ranged_file import PAGE_BYTES, PAGES_KEPT, RangedFile
from shardwright.sources.piece import SourceFile
from shardwright.sources.scan import Scan

# One connection to a store gives a fraction of what a worker can parse.
_REQUEST_BYTES = 8 << 20
_REQUESTS_AHEAD = 8
_TAIL_BYTES = 64 << 10
_ACCESS_ADVICE = (
    "Check the rights and the credentials, and that the file is not archived. "
    "This is no fault of its data, so it is never skipped."
)


def is_remote(url: str) -> bool:
    return not url.startswith("/")


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


@contextmanager
def _failures_explained(file: SourceFile) -> Iterator[None]:
    """A failure of access may pass, so it never makes a bad file, which later runs would reuse."""
    try:
        with as_os_errors():
            yield
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(file.url):
            raise BadFile("the file is a link to a file that does not exist") from None
        raise TransientError("the file no longer exists", file=file.name) from None
    except PermissionError as error:
        cause = f"access to the file is denied: {error.strerror or error}"
        raise TransientError(cause, file=file.name, advice=_ACCESS_ADVICE) from None


def _filesystem_of(file: SourceFile, source: Source) -> tuple[Any, str]:
    if file.url.startswith(HUB_SCHEME):
        return HubFile(file.size, source.storage_options), file.url
    return open_filesystem(file.url, source.storage_options)


def read_stored(file: SourceFile, source: Source, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
    """From `start` to the file's end. Nothing past `stop` is fetched before it is asked for."""
    with _failures_explained(file):
        if not is_remote(file.url):
            with open(file.url, "rb", buffering=0) as handle:
                yield from _read_to_line_ends(handle, start)
            return
        if is_http(file.url):
            yield from _download(file.url, source.storage_options)
            return
        filesystem, path = _filesystem_of(file, source)
        if file.is_encoded:
            yield from _read_handle(io.BytesIO(filesystem.cat_file(path)[start:]))
            return
        stop = file.size if stop is None else min(stop, file.size)
        yield from _fetch_ahead(filesystem, path, start, stop)
        for offset in range(stop, file.size, limits.HEAD_BYTES):
            yield from _fetch_ahead(filesystem, path, offset, min(offset + limits.HEAD_BYTES, file.size))


def read_whole(file: SourceFile, source: Source) -> bytes:
    """For a small file."""
    if is_remote(file.url):
        return b"".join(read_stored(file, source))
    with _failures_explained(file), open(file.url, "rb", buffering=0) as handle:
        return handle.read(file.size + 1)


def takes_threads(file: SourceFile, source: Source) -> bool:
    """Whether several requests may be under way to its store. SFTP and FTP have one connection."""
    return is_remote(file.url) and bool(_filesystem_of(file, source)[0].async_impl)


def read_line_range(scan: Scan, mark_size: int) -> Iterator[bytes]:
    """The whole lines that start within a piece's range of bytes, without the byte order mark."""
    piece = scan.piece
    start, scan.size = max(piece.start, mark_size), 0
    if start >= piece.stop:
        return
    # A line starts at `start` only if the byte before it ends one.
    inside = start == mark_size
    offset = start if inside else start - 1
    for chunk in scan.track_file(read_stored(piece.file, scan.source, offset, piece.stop), offset):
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


def _fetch_exactly(filesystem: Any, path: str, start: int, stop: int) -> bytes:
    data = fetch_range(filesystem, path, start, stop)
    if len(data) != stop - start:
        raise OSError(errno.EIO, f"asked for {stop - start} bytes of the file and got {len(data)}")
    return data


def _fetch_ahead(filesystem: Any, path: str, start: int, stop: int) -> Iterator[bytes]:
    """Keeps some requests under way while the caller parses."""
    from concurrent.futures import Future, ThreadPoolExecutor

    def fetch(offset: int) -> bytes:
        return _fetch_exactly(filesystem, path, offset, min(offset + _REQUEST_BYTES, stop))

    def blocks(data: bytes) -> Iterator[bytes]:
        return (data[at : at + limits.BLOCK_BYTES] for at in range(0, len(data), limits.BLOCK_BYTES))

    # SFTP and FTP have one connection, which threads cannot share.
    if stop - start <= _REQUEST_BYTES or not (filesystem.async_impl or filesystem.protocol == "hf"):
        for offset in range(start, stop, _REQUEST_BYTES):
            yield from blocks(fetch(offset))
        return
    pool = ThreadPoolExecutor(_REQUESTS_AHEAD)
    pending: deque[Future[bytes]] = deque()
    try:
        for offset in range(start, stop, _REQUEST_BYTES):
            pending.append(pool.submit(fetch, offset))
            if offset == start and filesystem.protocol == "hf":
                pending[0].result()  # Its answer has an address that the Hub's rate limit does not count.
            if len(pending) == _REQUESTS_AHEAD:
                yield from blocks(pending.popleft().result())
        while pending:
            yield from blocks(pending.popleft().result())
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


@contextmanager
def open_seekable(file: SourceFile, source: Source) -> Iterator[IO[bytes]]:
    """For the formats that are read from their footer. Not for HTTP."""
    with _failures_explained(file):
        if is_remote(file.url):
            filesystem, path = _filesystem_of(file, source)
            if file.is_encoded:
                yield io.BytesIO(filesystem.cat_file(path))
            elif filesystem.async_impl:
                with RangedFile(partial(_fetch_exactly, filesystem, path), file.size) as ranged:
                    yield cast(IO[bytes], ranged)
            else:
                caching = {"cache_type": "blockcache", "cache_options": {"maxblocks": PAGES_KEPT}}
                with filesystem.open(path, "rb", block_size=PAGE_BYTES, **caching) as handle:
                    yield handle
        else:
            with open(file.url, "rb", buffering=0) as handle:
                yield handle
