"""Parsed JSON rows into blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.columns.convert import Column, from_values
from shardwright.columns.observe import observe_values
from shardwright.columns.shape import JSON, Shape, column_type
from shardwright.errors import BadRow
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.formats.json.values import JsonRow, too_deep
from shardwright.sources.scan import Scan

# Rows are sparse if their table has more than this many cells for each key that they have.
_SPARSE_FROM = 4


def _is_too_deep(value: object) -> bool:
    level: list[Any] = [value]
    for _ in range(limits.MAX_NESTING + 1):
        containers = [
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        ]
        if not containers:
            return False
        level = list(chain.from_iterable(containers))
    return True


def _names_in(rows: list[JsonRow], wanted: list[str] | None) -> list[str]:
    names = dict.fromkeys(chain.from_iterable(rows))
    return list(names) if wanted is None else [name for name in wanted if name in names]


class _RowsByColumn(Mapping[str, list[Any]]):
    """Rows by column. Where most keys are rare, only the values that are there are touched."""

    def __init__(self, rows: list[JsonRow], wanted: list[str] | None) -> None:
        self._count = len(rows)
        names = _names_in(rows, wanted)
        # For sparse rows, the indices of those that have each key. Otherwise empty.
        self.places: dict[str, list[int]] = {}
        if len(rows) * len(names) <= _SPARSE_FROM * sum(map(len, rows)):
            self.present = {name: [row.get(name) for row in rows] for name in names}
            return
        self.places = {name: [] for name in names}
        for index, row in enumerate(rows):
            for name in row.keys() & self.places.keys():
                self.places[name].append(index)
        self.present = {name: [rows[index][name] for index in places] for name, places in self.places.items()}

    def __getitem__(self, name: str) -> list[Any]:
        if not self.places:
            return self.present[name]
        found = dict(zip(self.places[name], self.present[name], strict=True))
        return list(map(found.get, range(self._count)))

    def __iter__(self) -> Iterator[str]:
        return iter(self.present)

    def __len__(self) -> int:
        return len(self.present)


class RowsBlock(SourceBlock):
    """A block of parsed JSON objects. With `wanted`, only those keys are columns."""

    columns: _RowsByColumn

    def __init__(
        self, rows: list[JsonRow], lines: list[int], raw_of: Callable[[int], str], wanted: list[str] | None
    ) -> None:
        super().__init__(_RowsByColumn(rows, wanted), np.array(lines, np.int64), raw_of)
        self._rows, self._wanted = rows, wanted

    @cached_property
    def shape(self) -> Shape:
        shape = Shape()
        for name, values in self.columns.present.items():
            places = self.columns.places.get(name) or range(len(values))
            first = next(index for index in places if name in self._rows[index])
            observe_values(shape.field(name, self.line_of(first)), values, partial(self._line_among, places))
        return shape

    def _line_among(self, places: Sequence[int], index: int) -> int:
        return self.line_of(places[index])

    def _typed(self, field: pa.Field) -> Column:
        if not (places := self.columns.places.get(field.name)):
            return super()._typed(field)
        order = np.full(len(self._rows), len(places))
        order[places] = np.arange(len(places))
        values: pa.Array = from_values([*self.columns.present[field.name], None], field.type)
        return values.take(order)

    def observe(self, table: Shape) -> None:
        table.widen(self.shape)

    def take(self, indices: Sequence[int]) -> RowsBlock:
        rows = [self._rows[index] for index in indices]
        return RowsBlock(rows, self.lines[indices].tolist(), lambda at: self.raw(indices[at]), self._wanted)


class BlockMaker:
    """Makes blocks of parsed rows, and enforces the limits on columns and nesting."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._seen: set[str] = set()

    def blocks(
        self, rows: list[JsonRow], lines: list[int], raw_of: Callable[[int], str]
    ) -> Iterator[RowsBlock]:
        wanted = self._scan.source.columns
        seen = self._seen.union(_names_in(rows, wanted))
        if len(seen) > limits.MAX_COLUMNS:
            for row, line in zip(rows, lines, strict=True):
                self._seen.update(row)
                if len(self._seen) > limits.MAX_COLUMNS:
                    raise limits.too_many_columns(line)
        self._seen = seen
        if self._scan.is_look_ahead:
            return  # A look ahead only counts the keys.
        step = max(1, limits.BLOCK_CELLS // max(1, len(seen)))
        for start in range(0, len(rows), step):
            some = slice(start, start + step)
            block = self._without_deep_rows(
                RowsBlock(rows[some], lines[some], _shifted(raw_of, start), wanted)
            )
            if len(block.lines):
                yield block

    def _without_deep_rows(self, block: RowsBlock) -> RowsBlock:
        # Arrow types end far above the limit, so only a JSON column can pass it.
        suspects = [
            block.columns[name] for name, column in block.shape.fields.items() if column_type(column) == JSON
        ]
        if not any(map(_is_too_deep, suspects)):
            return block
        kept = []
        for index, values in enumerate(zip(*suspects, strict=True)):
            if _is_too_deep(list(values)):
                self._scan.bad_row(BadRow(too_deep(), block.line_of(index), block.raw(index)))
            else:
                kept.append(index)
        return block.take(kept)


def _shifted(raw_of: Callable[[int], str], start: int) -> Callable[[int], str]:
    return lambda index: raw_of(start + index)
