"""`depends_on`: the files that a step reads by itself, whose content is part of its key."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import xxhash

from shardwright.cache.filesystems import forget_listings, open_filesystem
from shardwright.errors import JobError, ShardwrightError
from shardwright.job.model import locate
from shardwright.job.secrets import public_url

_CHUNK_BYTES = 1 << 20


class Dependencies:
    def __init__(self, patterns: Sequence[str], base: Path) -> None:
        # The stamp and the checksum of each file, by its path or URL.
        self._files: dict[str, tuple[str, str]] = {}
        # With names that stay the same when the project is moved.
        self.checksums: list[tuple[str, str]] = []
        if patterns:
            forget_listings()
        for pattern in patterns:
            try:
                found = sorted(_files_of(pattern, base))
                for path in found:
                    self._files[path] = _stamp(path), _checksum(path)
                    name = public_url(path) if "://" in path else os.path.relpath(path, base)
                    self.checksums.append((ascii(name), self._files[path][1]))
            except OSError as error:
                raise JobError(f"depends_on: {public_url(pattern)} cannot be read: {error}") from None
            if not found:
                raise JobError(f"depends_on: {public_url(pattern)} matches no file. Check the path.")

    def check_unchanged(self) -> None:
        """On a worker, so that rows made from other content are not stored under this key."""
        for path, (stamp, checksum) in self._files.items():
            try:
                now = _stamp(path)
            except FileNotFoundError:
                continue  # A worker on another machine may keep its copy elsewhere.
            if now != stamp and _checksum_at(path, now) != checksum:
                raise ShardwrightError(
                    f"depends_on: {public_url(path)} changed during the run. Run the job again."
                )


def _files_of(pattern: str, base: Path) -> Iterator[str]:
    """Those of a file, a folder or a glob. A URL names one file."""
    path = locate(pattern, base)
    if "://" in path:
        yield path
        return
    # A name that exists is never a pattern, whatever brackets it has.
    globbed = glob.iglob(locate(pattern, Path(glob.escape(str(base)))), recursive=True)
    for match in [path] if os.path.exists(path) else globbed:
        yield from _files_below(match, ())


def _files_below(path: str, above: tuple[str, ...]) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and (real := os.path.realpath(path)) not in above:
        # Python writes these when the step imports a module from the folder.
        for name in set(os.listdir(path)) - {"__pycache__"}:
            yield from _files_below(os.path.join(path, name), (*above, real))


def _stamp(path: str) -> str:
    if "://" in path:
        filesystem, inner = open_filesystem(path, {})
        return str(filesystem.ukey(inner))
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _checksum(path: str) -> str:
    filesystem, inner = open_filesystem(path, {}) if "://" in path else (None, path)
    checksum = xxhash.xxh3_128()
    with filesystem.open(inner, "rb") if filesystem else open(path, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum.update(chunk)
    return checksum.hexdigest()


@cache
def _checksum_at(path: str, stamp: str) -> str:
    """A worker with a copy of its own reads that once, and not for each shard."""
    return _checksum(path)
