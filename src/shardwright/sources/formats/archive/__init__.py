"""Zip and tar archives, read as folders. `source.format` is that of their members."""

from __future__ import annotations

import re

from shardwright.sources.formats.base import Blocks, Content, Format
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan

ZIP_START = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_START = re.compile(rb".{257}ustar(\x0000|  \x00)", re.DOTALL)


class Archive(Format):
    endings = ("zip", "tar", "tgz", "tbz2", "txz", "tzst")
    is_binary = True

    def recognises(self, head: bytes, named: Format | None) -> bool:
        return head.startswith(ZIP_START) or bool(_TAR_START.match(head))

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        from shardwright.sources.formats.archive.reader import cut_zip

        return (
            cut_zip(content, scan, shard_size)
            if content.as_stored and content.head.startswith(ZIP_START)
            else []
        )

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.archive.reader import read_archive

        return read_archive(content, scan)

    def count_lines(self, content: Content, scan: Scan) -> int:
        """Each member's lines count from its own start, so no piece needs those of the one before."""
        return 0


ARCHIVE = Archive("archive")
