"""Read a compressed file, or the members of an archive, to their checksums, without parsing them."""

from __future__ import annotations

import time
from collections.abc import Iterator

from shardwright.job.source import Source
from shardwright.sources.content import open_content
from shardwright.sources.formats.archive import ARCHIVE
from shardwright.sources.piece import Piece, ReadListener
from shardwright.sources.scan import Scan


def check_intact(piece: Piece, source: Source, listener: ReadListener, seconds: float) -> None:
    """Raises `BadFile` if the file proves corrupt or cut short within `seconds`."""
    deadline = time.monotonic() + seconds
    for _ in _checked_chunks(Scan(piece, source, listener)):
        if time.monotonic() > deadline:
            return


def _checked_chunks(scan: Scan) -> Iterator[bytes]:
    content = open_content(scan)
    if content.format is ARCHIVE:
        from shardwright.sources.formats.archive.reader import unpack_members

        yield from unpack_members(content, scan, _checked_chunks)
    elif not content.as_stored:
        yield from content.chunks
