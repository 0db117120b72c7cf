"""Read a compressed file to its checksum, without parsing it."""

from __future__ import annotations

import time

from shardwright.job.source import Source
from shardwright.sources.content import open_content
from shardwright.sources.piece import Piece, ReadListener
from shardwright.sources.scan import Scan


def check_intact(piece: Piece, source: Source, listener: ReadListener, seconds: float) -> None:
    """Raises `BadFile` if the file proves corrupt or cut short within `seconds`."""
    deadline = time.monotonic() + seconds
    content = open_content(Scan(piece, source, listener))
    for _ in () if content.as_stored else content.chunks:
        if time.monotonic() > deadline:
            return
