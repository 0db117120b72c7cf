"""Cut a large file into pieces that shards read in parallel."""

from __future__ import annotations

from shardwright.errors import BadFile
from shardwright.job.source import Source
from shardwright.sources.io.storage import is_http
from shardwright.sources.piece import Piece, SourceFile
from shardwright.sources.scan import Scan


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
