"""Parquet. A file is cut between its row groups."""

from __future__ import annotations

from shardwright.sources.formats.base import Blocks, Content, Format, cut_by_sizes
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan


class Parquet(Format):
    endings = ("parquet", "parq", "pq")
    is_binary = has_footer = True
    revision = 1

    def recognises(self, head: bytes, named: Format | None) -> bool:
        return head.startswith(b"PAR1\x15")

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        if not content.as_stored:
            return []
        return cut_by_sizes(scan.piece.file, [size for _, size in _row_groups(content, scan)], shard_size)

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.columnar import read_columnar
        from shardwright.sources.formats.parquet_batches import read_batches

        return read_columnar(content, scan, read_batches)

    def count_lines(self, content: Content, scan: Scan) -> int:
        return sum(rows for rows, _ in _row_groups(content, scan)[scan.piece.start : scan.piece.stop])


def _row_groups(content: Content, scan: Scan) -> list[tuple[int, int]]:
    """The rows and the stored bytes of each row group."""
    import pyarrow.parquet as pq

    from shardwright.sources.formats.columnar import open_columnar

    with open_columnar(content, scan) as handle:
        metadata = pq.read_metadata(handle)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [
        (group.num_rows, sum(group.column(index).total_compressed_size for index in range(group.num_columns)))
        for group in groups
    ]
