"""Files as they are stored: a row for each, with its `path` and its `bytes`."""

from __future__ import annotations

from shardwright.sources.formats.base import Blocks, Content, Format, cut_by_sizes
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan


class Files(Format):
    is_opaque = True

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        file = scan.piece.file
        return cut_by_sizes(file, [one.size for one in file.bundle.files], shard_size) if file.bundle else []

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.files.rows import read_bundle

        return read_bundle(scan)

    def count_lines(self, content: Content, scan: Scan) -> int:
        return scan.piece.stop - scan.piece.start
