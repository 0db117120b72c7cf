"""Parquet. A file is cut between its row groups."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from shardwright.sources import limits
from shardwright.sources.formats.base import Blocks, Content, Format
from shardwright.sources.io.storage import is_remote
from shardwright.sources.piece import Piece
from shardwright.sources.scan import Scan

if TYPE_CHECKING:
    from shardwright.sources.formats.columnar import BatchesWithProgress, TrackedFile

_FIRST_BATCH_ROWS = 16
_MAX_BATCH_ROWS = 1 << 16


class Parquet(Format):
    endings = ("parquet", "parq", "pq")
    is_binary = has_footer = True

    def recognises(self, head: bytes, named: Format | None) -> bool:
        return head.startswith(b"PAR1\x15")

    def cut(self, content: Content, scan: Scan, shard_size: int) -> list[Piece]:
        if not content.as_stored:
            return []
        file, sizes = scan.piece.file, [size for _, size in _row_groups(content, scan)]
        offsets = [0, *accumulate(sizes)]
        edges = [0]
        for group in range(1, len(sizes)):
            if offsets[group + 1] - offsets[edges[-1]] > shard_size:
                edges.append(group)
        if len(edges) == 1:
            return []
        shares = [file.size * offset // max(1, offsets[-1]) for offset in offsets[:-1]] + [file.size]
        return [
            Piece(file, index, len(edges), start, stop, shares[stop] - shares[start])
            for index, (start, stop) in enumerate(pairwise([*edges, len(sizes)]))
        ]

    def read(self, content: Content, scan: Scan) -> Blocks:
        from shardwright.sources.formats.columnar import read_columnar

        return read_columnar(content, scan, _batches)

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


def _batches(handle: TrackedFile, scan: Scan) -> BatchesWithProgress:
    import pyarrow as pa
    import pyarrow.parquet as pq

    piece = scan.piece
    # With a buffer, a row group of any size is read a few pages at a time.
    buffer_size = (4 << 20) if is_remote(piece.file.url) else (256 << 10)
    file = pq.ParquetFile(handle, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)
    groups = range(file.num_row_groups) if piece.count == 1 else range(piece.start, piece.stop)
    total = sum(file.metadata.row_group(group).num_rows for group in groups)
    done = 0
    rows = _FIRST_BATCH_ROWS
    leaves = _wanted_leaves(file, scan.source.columns)
    for batch in file.reader.iter_batches(rows, groups, leaves, use_threads=False) if groups else ():
        done += batch.num_rows
        # The footer gives only encoded sizes, so the batches so far say how many rows fill a block.
        fitting = limits.BLOCK_BYTES * batch.num_rows // max(1, batch.nbytes)
        rows = max(1, min(fitting, rows * 16, _MAX_BATCH_ROWS))
        file.reader.set_batch_size(rows)
        yield batch, done / max(1, total)
    if done != total:
        raise pa.ArrowInvalid(f"its footer counts {total:,} rows, and its pages hold {done:,}")


def _wanted_leaves(file: Any, wanted: list[str] | None) -> list[int] | None:
    """By position, since Parquet's own selection takes `a.b` for a field of `a`."""
    names = file.schema_arrow.names
    if wanted is None or len(set(names)) < len(names):
        return None
    return [index for index, path in enumerate(file.reader.column_paths) if path[0] in wanted]
