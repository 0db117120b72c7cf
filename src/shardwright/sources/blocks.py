"""The block of rows that every format's reader yields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from shardwright.columns.block import ColumnBlock, Lines
from shardwright.columns.convert import Column
from shardwright.sources.cell_tally import CellTally

Values: TypeAlias = list[Any] | Column


class SourceBlock(ColumnBlock):
    """Columns exactly as the file has them. `raw_of` gives a row's text, where the file has one."""

    # Whether the strings are CSV cells, which may stand for numbers, booleans or JSON.
    holds_cells = False

    def __init__(
        self, columns: Mapping[str, Values], lines: Lines, raw_of: Callable[[int], str] | None = None
    ) -> None:
        super().__init__(columns, lines)
        self._raw_of = raw_of

    def raw(self, index: int) -> str:
        return self._raw_of(index) if self._raw_of else super().raw(index)

    def exact(self) -> SourceBlock:
        """These rows with each value as it was written: 4, not the 4.0 that a column of floats made it."""
        return self

    def tally(self, tallies: dict[str, CellTally]) -> None:
        """If the values are cells, add each column's to its tally."""

    def take(self, indices: Sequence[int]) -> SourceBlock:
        return SourceBlock(*self._taken(indices))

    def _taken(self, indices: Sequence[int]) -> tuple[dict[str, Values], Lines, Callable[[int], str]]:
        columns = {name: take_values(column, indices) for name, column in self.columns.items()}
        return columns, self.lines[indices], lambda index: self.raw(indices[index])


def take_values(column: Values, indices: Sequence[int]) -> Values:
    if isinstance(column, list):
        return [column[index] for index in indices]
    return column.take(pa.array(indices, pa.int64()))


def distinct_names(names: Sequence[str]) -> list[str]:
    """The second `name` becomes `name_2`, or the next such name that no column has."""
    taken, counts = set(names), dict.fromkeys(names, 0)
    distinct = []
    for name in names:
        counts[name] += 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in taken:
                counts[name] += 1
            name = f"{name}_{counts[name]}"
            taken.add(name)
        distinct.append(name)
    return distinct
