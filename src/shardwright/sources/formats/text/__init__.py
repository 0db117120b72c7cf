"""Plain text, in the column `text`."""

from shardwright.sources.formats.base import Blocks, Content, Format, cut_by_bytes
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan


class Text(Format):
    endings = ("txt", "text")
    is_free_text = True

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        from shardwright.sources.formats.text.reader import ends_lines_with_cr

        by_line = scan.source.options.sample_by == "line" and not ends_lines_with_cr(content.head)
        return cut_by_bytes(scan.piece.file, shard_size) if content.as_stored and by_line else []

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.text.reader import read_text

        return read_text(content, scan)
