"""A part of another cache as a source file. It is checked against its name before any row is read."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import xxhash

from shardwright.cache import layout
from shardwright.cache.damage import WRONG_CHECKSUM, DamagedFile
from shardwright.cache.store import open_store
from shardwright.cache.versions import has_own_manifest
from shardwright.errors import ShardwrightError
from shardwright.job.secrets import public_url
from shardwright.sources.discovery.saved_datasets import IMMUTABLE
from shardwright.sources.formats.base import Content
from shardwright.sources.formats.detection import FORMAT_BY_NAME
from shardwright.sources.io.storage import is_remote, read_stored
from shardwright.sources.scan import Scan


def is_part(scan: Scan) -> bool:
    """Also where the job names the file by a path or a glob, and not by its cache."""
    file = scan.piece.file
    if file.stamp == IMMUTABLE:
        return True
    cache = layout.cache_of(file.url)
    return cache is not None and has_own_manifest(open_store(cache, scan.source.storage_options))


def open_part(scan: Scan) -> Content:
    """A remote part is fetched once: Arrow's reader copies all of `chunks` to a temporary file first."""
    chunks, in_place = _checked(scan), not is_remote(scan.piece.file.url)
    if in_place:
        deque(chunks, maxlen=0)
    return Content(FORMAT_BY_NAME["arrow"], b"", chunks, as_stored=in_place)


def _checked(scan: Scan) -> Iterator[bytes]:
    file, checksum = scan.piece.file, xxhash.xxh3_128()
    for chunk in scan.track(read_stored(file, scan.source), stored=False):
        checksum.update(chunk)
        yield chunk
    if checksum.hexdigest() != layout.checksum_of(file.url):
        location, folder, name = public_url(file.url).rsplit("/", 2)
        # Not a bad file, which a run might set aside for good: the repaired part has the same name.
        raise ShardwrightError(f"the source {DamagedFile(location, f'{folder}/{name}', WRONG_CHECKSUM)}")
