"""Web crawls: WARC, and WET, which holds the pages' text. A row's line is its record's number."""

from __future__ import annotations

import re
from collections.abc import Iterator

from shardwright.sources.formats.base import Blocks, Content, Format, cut_by_bytes
from shardwright.sources.formats.warc.gzip_members import has_many_members, read_member_range
from shardwright.sources.formats.warc.records import read_records
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan

_START = re.compile(rb"WARC/\d\.\d+\r?\n")


class Warc(Format):
    endings = ("warc", "wet")
    is_binary = True

    def recognises(self, head: bytes, named: Format | None) -> bool:
        # `format: text` still gives a WET file's lines.
        return named is None and bool(_START.match(head))

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        return cut_by_bytes(scan.piece.file, shard_size) if has_many_members(scan) else []

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.warc.pages import read_pages

        # Compressed data has its own checksum.
        return read_pages(read_records(_chunks(content, scan), scan), scan, verify=content.as_stored)

    def count_lines(self, content: Content, scan: Scan) -> int:
        return sum(1 for _ in read_records(_chunks(content, scan), scan))


def _chunks(content: Content, scan: Scan) -> Iterator[bytes]:
    return content.chunks if scan.piece.count == 1 else read_member_range(scan)
