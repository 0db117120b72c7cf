"""Apply a source's `columns`, `types` and `origin` to a block."""

from __future__ import annotations

import pyarrow as pa

from shardwright.columns.block import Block
from shardwright.columns.convert import Column, make_table
from shardwright.columns.shape import Shape
from shardwright.errors import BadRow
from shardwright.sources.blocks import SourceBlock, take_values
from shardwright.sources.casting import arrow_type, cast_column
from shardwright.sources.places import find_member
from shardwright.sources.scan import Scan

ORIGIN = {"_file": pa.string(), "_line": pa.int64()}


def apply_declarations(block: SourceBlock, scan: Scan) -> Block | None:
    """The block as the job declares it, or None if no row is left. A row that does not fit `types` is bad."""
    source = scan.source
    if not (source.columns or source.types or source.origin):
        return block
    cast: dict[str, Column] = {}
    failures: dict[int, str] = {}
    for name, spelling in source.types.items():
        if name in block.columns:
            cast[name], causes = cast_column(block, name, arrow_type(spelling), source.options.decimal)
            failures = {
                index: f"column {name!r}: {cause} {spelling}" for index, cause in causes.items()
            } | failures
    if failures:
        for index, cause in sorted(failures.items()):
            scan.bad_row(BadRow(cause, block.line_of(index), block.raw(index), "Check source.types."))
        kept = [index for index in range(len(block.lines)) if index not in failures]
        if not kept:
            return None
        block = block.take(kept)
        cast = {name: take_values(column, kept) for name, column in cast.items()}
    return _DeclaredBlock(block, cast, scan)


class _DeclaredBlock(Block):
    def __init__(self, block: SourceBlock, cast: dict[str, Column], scan: Scan) -> None:
        self.lines = block.lines
        self._block = block
        self._cast = cast
        self._source = scan.source
        if self._source.origin and scan.members:
            files, lines = zip(*(find_member(scan.members, n) for n in block.lines.tolist()), strict=True)
            cast["_file"], cast["_line"] = pa.array(files, pa.string()), pa.array(lines, pa.int64())
        elif self._source.origin:
            cast["_file"] = pa.repeat(pa.scalar(scan.piece.file.name), len(block.lines))
            cast["_line"] = pa.array(block.lines + scan.piece.lines_before)

    def observe(self, table: Shape) -> None:
        seen = Shape()
        self._block.observe(seen)
        wanted = self._source.columns
        table.widen(
            Shape(
                fields={
                    name: Shape(since=column.since) if name in self._cast else column
                    for name, column in seen.fields.items()
                    if not wanted or name in wanted
                }
            )
        )

    def to_table(self, schema: pa.Schema) -> pa.Table:
        rest = self._block.to_table(pa.schema([field for field in schema if field.name not in self._cast]))
        columns = [self._cast[name] if name in self._cast else rest.column(name) for name in schema.names]
        return make_table(columns, schema, len(self.lines))

    def raw(self, index: int) -> str:
        return self._block.raw(index)
