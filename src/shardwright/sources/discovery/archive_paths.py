"""Paths that lead into an archive: `data.zip/train/*.jsonl`, or as fsspec has it, `zip://train/*.jsonl::data.zip`."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace

from shardwright.errors import JobError
from shardwright.job.secrets import public_url
from shardwright.sources.piece import SourceFile

_CHAINED = re.compile(r"(?:zip|tar)(?:://(.*?))?::(.+)", re.DOTALL)
# Compression is found from the content, and a file is streamed, so these links of a chain add nothing.
_NEEDLESS = re.compile(r"(?:(?:gzip|bz2|xz|zstd|simplecache|filecache|blockcache)(?:://[^:]*)?::)+")
_THROUGH_ARCHIVE = re.compile(
    r"([^?]*?\.(?:zip|tgz|tar(?:\.(?:gz|zst|bz2|xz))?))/(.*)", re.IGNORECASE | re.DOTALL
)


def split_archive_path(path: str, is_folder: Callable[[str], bool]) -> tuple[str, str | None]:
    """The path of the files, and the glob for their members, if it has one. An empty glob is all of them."""
    if chained := _CHAINED.fullmatch(path):
        outer, glob = _without_needless(chained[2]), chained[1] or ""
        if _CHAINED.fullmatch(outer):
            raise JobError(f"source {public_url(path)} leads through two archives. Name only the outer one.")
    elif "::" in path and (plain := _without_needless(path)) != path and "://" not in plain:
        return plain, None
    elif (through := _THROUGH_ARCHIVE.fullmatch(path)) and not is_folder(through[1]):
        outer, glob = through[1], through[2]
    else:
        return path, None
    return outer, posixpath.normpath(f"/{glob}").lstrip("/")


def with_outer_path(path: str, change: Callable[[str], str]) -> str:
    """`change(path)`, or for a chained URL, that with `change` applied to its archive's path."""
    chained = _CHAINED.fullmatch(path)
    return path[: chained.start(2)] + change(_without_needless(chained[2])) if chained else change(path)


def _without_needless(path: str) -> str:
    return path[found.end() :] if (found := _NEEDLESS.match(path)) else path


def with_globs(file: SourceFile, globs: tuple[str, ...]) -> SourceFile:
    """Its name, which is in its keys, says which members are read."""
    name = file.archive_name
    return replace(file, name=f"{name}/{','.join(globs)}" if globs else name, globs=globs)


def merged(first: SourceFile, second: SourceFile) -> SourceFile:
    """Of two paths into one archive, so that it is read once, and so is a member that both match."""
    globs = sorted({*first.globs, *second.globs}) if first.globs and second.globs else []
    return with_globs(first, tuple(globs))
