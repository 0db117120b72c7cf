"""Cut a large file into pieces that shards read in parallel."""

from __future__ import annotations

from itertools import pairwise

from shardwright.errors import BadFile
from shardwright.job.source import Source
from shardwright.sources.formats.detection import endings, is_named_as_archive
from shardwright.sources.io.storage import is_http
from shardwright.sources.piece import Piece, SourceFile
from shardwright.sources.scan import Scan

# About what text shrinks by. The number of shards must be known before the file is read.
_COMPRESSION_RATIO = 3


def cut(file: SourceFile, source: Source, shard_size: int) -> list[Piece]:
    """Pieces in row order, whose sizes sum to the file's. Rows and errors do not depend on the cuts."""
    whole = Piece(file, size=file.size)
    if file.size <= shard_size or is_http(file.url) or file.is_encoded:
        return [whole]
    # This imports pyarrow, which planning for small files does without.
    from shardwright.sources.content import open_content

    scan = Scan(whole, source)
    try:
        content = open_content(scan, head_only=True)
        return content.format.cut(content, scan, shard_size) or [whole]
    except BadFile:
        return [whole]  # Its shard gets the same error, and `on_bad_file` decides there.


def cut_into_portions(file: SourceFile, source: Source, shard_size: int) -> list[Piece]:
    """For a file that `cut` leaves whole: pieces that divide its rows once they are loaded, or none."""
    is_many_files = file.bundle or file.globs or is_named_as_archive(file.name)
    if file.size <= shard_size or is_many_files or source.is_generated:
        return []
    count = -(-file.size * (_COMPRESSION_RATIO if endings(file.name)[1] else 1) // shard_size)
    edges = pairwise(file.size * index // count for index in range(count + 1))
    return [
        Piece(file, index, count, size=stop - start, is_portion=True)
        for index, (start, stop) in enumerate(edges)
    ]
