"""Read a piece of any format as blocks, with the job's `columns`, `types` and `origin` applied."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from shardwright.columns.block import Block
from shardwright.columns.shape import Shape, column_type
from shardwright.errors import BadFile, JobError, excerpt
from shardwright.job.source import Source
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.casting import arrow_type
from shardwright.sources.content import Content, open_content, piece_chunks
from shardwright.sources.declared import ORIGIN, apply_declarations
from shardwright.sources.formats.columnar import read_columnar, row_groups
from shardwright.sources.formats.json.documents import count_line_rows, find_rows_key, read_json_documents
from shardwright.sources.formats.json.lines import read_json_lines
from shardwright.sources.formats.text.reader import read_text
from shardwright.sources.io.lines import read_lines
from shardwright.sources.piece import Piece, ReadWatch
from shardwright.sources.scan import Scan

_MANY_KEYS = 1000


def read_blocks(piece: Piece, source: Source, watch: ReadWatch) -> Iterator[Block]:
    """The piece's rows in order, in blocks that are never empty."""
    scan = Scan(piece, source, watch)
    content = _open(scan)
    keys: set[str] = set()
    for block in _read_format(content, scan):
        if content.format in ("jsonl", "json") and len(keys) <= _MANY_KEYS:
            keys.update(block.columns)
            if len(keys) > _MANY_KEYS:
                _count_keys_ahead(scan.look_ahead())
        if (declared := apply_declarations(block, scan)) is not None:
            yield declared
    scan.finish()


def _count_keys_ahead(ahead: Scan) -> None:
    """Meets the limit on columns now, if the piece passes it, and not after minutes of storing nulls."""
    with suppress(BadFile):
        for _ in _read_format(_open(ahead), ahead):
            pass


def _open(scan: Scan) -> Content:
    if scan.piece.count == 1:
        return open_content(scan)
    return open_content(scan.look_ahead(), head_only=True)


def _read_format(content: Content, scan: Scan) -> Iterator[SourceBlock]:
    if content.format in ("parquet", "arrow"):
        return read_columnar(content, scan)
    if content.format in ("csv", "tsv"):
        from shardwright.sources.formats.csv.reader import read_csv

        return read_csv(content, scan)
    if content.format == "text":
        return read_text(content, scan)
    if scan.piece.count == 1:
        line_rows = count_line_rows(content.head)
        several = line_rows is not None and line_rows > 1 and scan.source.options.field is None
        key = None if several else find_rows_key(content, scan)
        if key is not None or line_rows is None:
            return read_json_documents(content, key, scan)
    return read_json_lines(piece_chunks(content, scan), scan)


def count_lines(piece: Piece, source: Source, watch: ReadWatch) -> int:
    """The lines of one piece of a cut file, without parsing them."""
    scan = Scan(piece, source, watch)
    content = _open(scan)
    if content.format == "parquet":
        scan.lines = sum(rows for rows, _ in row_groups(content, scan)[piece.start : piece.stop])
    else:
        for _ in read_lines(piece_chunks(content, scan), scan):
            pass
    scan.finish()
    return scan.lines


def source_schema(shape: Shape, source: Source) -> pa.Schema:
    """The schema of the rows that `shape` has observed, as the job declares them."""
    if len(shape.fields) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(list(shape.fields.values())[limits.MAX_COLUMNS].since)
    types = {
        name: arrow_type(source.types[name])
        if name in source.types
        else column_type(shape.fields.get(name) or Shape())
        for name in source.columns or shape.fields
    }
    return pa.schema(types | ORIGIN if source.origin else types)


def check_settled(shape: Shape, source: Source) -> None:
    """Once every file is seen: refuse a name under `columns` or `types` that none of them has."""
    # A source with no rows has no columns for `types` to miss.
    for key, names in (("columns", source.columns or []), ("types", source.types if shape.fields else {})):
        for name in names:
            if name not in shape.fields:
                nearest = difflib.get_close_matches(name, shape.fields, n=1)
                advice = f"Did you mean {excerpt(nearest[0])!r}?" if nearest else "Check its spelling."
                raise JobError(f"source.{key} names {name!r}, which no file has. {advice}")
