"""Cut a large file into pieces that shards read side by side."""

from __future__ import annotations

from itertools import accumulate, pairwise

from shardwright.errors import BadFile
from shardwright.job.source import Source
from shardwright.sources.io.storage import is_http
from shardwright.sources.piece import Piece, SourceFile


def cut(file: SourceFile, source: Source, shard_size: int) -> list[Piece]:
    """Pieces in row order, whose sizes sum to the file's. Rows and errors do not depend on the cuts."""
    whole = Piece(file, size=file.size)
    if file.size <= shard_size or is_http(file.url):
        return [whole]
    try:
        return _cut_large(whole, source, shard_size) or [whole]
    except BadFile:
        return [whole]  # Its shard meets the fault again, where `on_bad_file` decides.


def _cut_large(whole: Piece, source: Source, shard_size: int) -> list[Piece]:
    # These import pyarrow, which planning for small files does without.
    from shardwright.sources.content import open_content
    from shardwright.sources.formats.columnar import row_groups
    from shardwright.sources.formats.json.documents import count_line_rows
    from shardwright.sources.formats.text.reader import ends_lines_with_cr
    from shardwright.sources.scan import Scan

    scan = Scan(whole, source)
    content = open_content(scan, head_only=True)
    if not content.as_stored:
        return []
    if content.format == "parquet":
        return _by_row_groups(whole.file, [size for _, size in row_groups(content, scan)], shard_size)
    if content.format in ("jsonl", "json") and source.options.field is None:
        # In a .json file, a lone long line may be one object that holds all the rows.
        rows = count_line_rows(content.head)
        if rows is not None and (rows > 1 or content.format == "jsonl"):
            return _by_bytes(whole.file, shard_size)
    if (
        content.format == "text"
        and source.options.sample_by == "line"
        and not ends_lines_with_cr(content.head)
    ):
        return _by_bytes(whole.file, shard_size)
    return []


def _by_bytes(file: SourceFile, shard_size: int) -> list[Piece]:
    count = -(-file.size // shard_size)
    edges = pairwise(file.size * index // count for index in range(count + 1))
    return [Piece(file, index, count, start, stop, stop - start) for index, (start, stop) in enumerate(edges)]


def _by_row_groups(file: SourceFile, sizes: list[int], shard_size: int) -> list[Piece]:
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
