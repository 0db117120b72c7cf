"""Type inference for CSV. A column is text unless all its cells, in all files, are numbers or booleans."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.columns import shape as kinds
from shardwright.columns.block import Lines
from shardwright.columns.buffers import is_valid
from shardwright.columns.convert import Column, conform, from_values
from shardwright.columns.observe import observe_array
from shardwright.columns.shape import JSON, Shape
from shardwright.sources.blocks import SourceBlock, Values
from shardwright.sources.cell_tally import CellTally
from shardwright.sources.formats.csv.numbers import NUMBER, read_numbers, with_decimal_point
from shardwright.sources.formats.csv.odd_cells import tally_text

_BOOL = "^(true|True|TRUE|false|False|FALSE)$"


class ParsedCells(NamedTuple):
    """One column of a block, as the narrowest kind of value that all its cells are."""

    kind: str
    values: pa.Array


class CellBlock(SourceBlock):
    holds_cells = True

    def __init__(
        self, columns: Mapping[str, Values], lines: Lines, raw_of: Callable[[int], str], decimal: str
    ) -> None:
        super().__init__(columns, lines, raw_of)
        self._decimal = decimal

    def take(self, indices: Sequence[int]) -> CellBlock:
        return CellBlock(*self._taken(indices), self._decimal)

    @cached_property
    def _parsed(self) -> dict[str, tuple[int, ParsedCells]]:
        """For each column that has a value: the first one's index, and what they all read as."""
        columns = {}
        for name, cells in self.columns.items():
            assert not isinstance(cells, list)
            if cells.null_count < len(cells):
                first = int(is_valid(cells).argmax())
                columns[name] = first, self.parse(name, cells, cells[first].as_py())
        return columns

    def parse(self, name: str, cells: pa.Array, first: str) -> ParsedCells:
        return _parse_cells(cells, first, self._decimal)

    def observe(self, table: Shape) -> None:
        for name in self.columns:
            shape = table.field(name, self.line_of(0))
            if name in self._parsed and kinds.UNTYPED not in shape.kinds:
                first, parsed = self._parsed[name]
                shape.kinds.setdefault(parsed.kind, self.line_of(first))
                if parsed.kind == kinds.CELL_INT and kinds.INEXACT not in shape.kinds:
                    integers = Shape()
                    observe_array(integers, parsed.values, self.line_of)
                    if kinds.INEXACT in integers.kinds:
                        shape.kinds[kinds.INEXACT] = integers.kinds[kinds.INEXACT]

    def tally(self, tallies: dict[str, CellTally]) -> None:
        for name, (_, parsed) in self._parsed.items():
            tally = tallies.setdefault(name, CellTally())
            if parsed.kind in (kinds.CELL_INT, kinds.CELL_FLOAT):
                tally.numbers += len(parsed.values) - parsed.values.null_count
            elif parsed.kind == kinds.CELL_TEXT:
                tally_text(tally, parsed.values, self.line_of, self._decimal)
            else:
                tally.words += len(parsed.values) - parsed.values.null_count

    def _typed(self, field: pa.Field) -> Column:
        if field.name not in self._parsed:
            return pa.nulls(len(self.lines), field.type)
        cells = self.columns[field.name]
        assert not isinstance(cells, list)
        if field.type == JSON:
            return from_values(cells.to_pylist(), JSON)
        return cells if field.type == pa.string() else conform(self._parsed[field.name][1].values, field.type)


def _parse_cells(cells: pa.Array, first: str, decimal: str) -> ParsedCells:
    """The first cell rules most types out, which saves a pass over the others."""
    if first.lower() in ("true", "false") and pc.all(pc.match_substring_regex(cells, _BOOL)).as_py():
        return ParsedCells(kinds.CELL_BOOL, pc.ends_with(pc.ascii_lower(cells), "true"))
    if NUMBER.fullmatch(first.replace(decimal, ".")):
        numbers = read_numbers(cells if decimal == "." else with_decimal_point(cells))
        if numbers is not None:
            return ParsedCells(kinds.CELL_INT if numbers.type == pa.int64() else kinds.CELL_FLOAT, numbers)
    return ParsedCells(kinds.CELL_TEXT, cells)
