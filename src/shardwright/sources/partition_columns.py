"""Add the columns that a file's partition folders give to its rows. Their values are typed as CSV cells."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.columns.block import Block
from shardwright.columns.convert import Column, make_table
from shardwright.columns.shape import Shape
from shardwright.errors import excerpt
from shardwright.sources.blocks import SourceBlock, Values, distinct_names
from shardwright.sources.declared import apply_declarations
from shardwright.sources.formats.csv.cells import CellBlock
from shardwright.sources.scan import Scan

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def declared_with_partition(block: SourceBlock, scan: Scan) -> Block | None:
    """As `apply_declarations`. A row's own value in such a column outranks its folder's."""
    partition = scan.piece.file.partition
    values = {}
    for name, (_, value) in zip(distinct_names([name for name, _ in partition]), partition, strict=True):
        if not scan.source.columns or name in scan.source.columns:
            own = block.columns.get(name)
            if own is None or _has_nulls(own):
                values[name] = value
            if own is not None and value is not None and _differs(own, value):
                scan.note(
                    f"its column {excerpt(name)!r} differs from the name of its folder, and the file's "
                    "values were kept. Set source.origin: true to get the folder too, in _file."
                )
    if (rows := apply_declarations(block, scan)) is None or not values:
        return rows
    columns = {
        name: pa.repeat(pa.scalar(value, pa.string()), len(rows.lines)) for name, value in values.items()
    }
    # All the rows have the same cells, so either none or all of them fit `types`.
    cells = apply_declarations(CellBlock(columns, rows.lines, rows.raw, "."), scan)
    return cells and _PartitionedBlock(rows, cells, set(values))


def _has_nulls(column: Values) -> bool:
    return None in column if isinstance(column, list) else bool(column.null_count)


def _differs(own: Values, value: str) -> bool:
    """Only for text and integers: writers spell dates and floats in many ways."""
    if not isinstance(own, list):
        is_plain = pa.types.is_integer(own.type) or own.type in _TEXT_TYPES
        own = pc.unique(own).to_pylist() if is_plain else []
    distinct = {cell for cell in own if type(cell) in (str, int)}
    return any(str(cell).lstrip("0") != value.lstrip("0") for cell in distinct)


class _PartitionedBlock(Block):
    def __init__(self, rows: Block, cells: Block, names: set[str]) -> None:
        self.lines = rows.lines
        self._rows, self._cells, self._names = rows, cells, names

    def observe(self, table: Shape) -> None:
        self._rows.observe(table)
        self._cells.observe(table)

    def to_table(self, schema: pa.Schema) -> pa.Table:
        rows = self._rows.to_table(schema)
        cells = self._cells.to_table(pa.schema([field for field in schema if field.name in self._names]))
        columns = [
            _filled(rows.column(name), cells.column(name)) if name in self._names else rows.column(name)
            for name in schema.names
        ]
        return make_table(columns, schema, len(self.lines))

    def raw(self, index: int) -> str:
        return self._rows.raw(index)


def _filled(own: pa.ChunkedArray, cells: pa.ChunkedArray) -> Column:
    if own.null_count == len(own):
        return cells
    # Unlike `coalesce`, `take` knows every type.
    both = pa.chunked_array([*own.chunks, *cells.chunks], own.type)
    return both.take(pc.add(pa.arange(0, len(own)), pc.if_else(own.is_null(), len(own), 0)))
