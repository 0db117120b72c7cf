"""CSV cells are text until every cell of their column, in every file, reads as something else."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.columns import shape as kinds
from shardwright.columns.block import Lines
from shardwright.columns.convert import Column, conform, from_values
from shardwright.columns.shape import JSON, Shape
from shardwright.sources.blocks import SourceBlock, Values

_NUMBER = r"-?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]+)?"
NUMBER = re.compile(_NUMBER)
_TRUE = ("true", "True", "TRUE")
_BOOLS = (*_TRUE, "false", "False", "FALSE")
# So many significant digits tell any two floats apart. More may be more than a float keeps.
_FLOAT_DIGITS = 17
_FLOAT_EXACT = 2.0**53
_SMALLEST_NORMAL = float(np.finfo(np.float64).tiny)


class _Reading(NamedTuple):
    """What all of a block's cells in one column read as."""

    kind: str
    values: Column
    # Whether an integer among them equals no float.
    inexact: bool = False


class CellBlock(SourceBlock):
    holds_cells = True

    def __init__(
        self, columns: Mapping[str, Values], lines: Lines, raw_of: Callable[[int], str], decimal: str
    ) -> None:
        super().__init__(columns, lines, raw_of)
        self._decimal = decimal

    def with_columns(
        self, columns: Mapping[str, Values], lines: Lines, raw_of: Callable[[int], str]
    ) -> SourceBlock:
        return CellBlock(columns, lines, raw_of, self._decimal)

    @cached_property
    def _readings(self) -> dict[str, tuple[int, _Reading]]:
        """For each column that has a value: the first one's index, and what they all read as."""
        readings = {}
        for name, cells in self.columns.items():
            assert not isinstance(cells, list)
            if cells.null_count < len(cells):
                first = 0 if cells[0].is_valid else pc.index(cells.is_valid(), True).as_py()
                readings[name] = first, _read(cells, cells[first].as_py(), self._decimal)
        return readings

    def observe(self, table: Shape) -> None:
        for name in self.columns:
            shape = table.field(name, self.line_of(0))
            if name in self._readings and kinds.UNTYPED not in shape.kinds:
                first, reading = self._readings[name]
                for kind in [reading.kind, *[kinds.INEXACT] * reading.inexact]:
                    shape.kinds.setdefault(kind, self.line_of(first))

    def _typed(self, field: pa.Field) -> Column:
        if field.name not in self._readings:
            return pa.nulls(len(self.lines), field.type)
        cells = self.columns[field.name]
        assert not isinstance(cells, list)
        if field.type == JSON:
            return from_values(cells.to_pylist(), JSON)
        return (
            cells if field.type == pa.string() else conform(self._readings[field.name][1].values, field.type)
        )


def _read(cells: Column, first: str, decimal: str) -> _Reading:
    text = _Reading(kinds.CELL_TEXT, cells)
    if first in _BOOLS:
        is_bool = pc.or_(pc.is_in(cells, pa.array(_BOOLS)), cells.is_null())
        values = pc.if_else(cells.is_valid(), pc.is_in(cells, pa.array(_TRUE)), None)
        return _Reading(kinds.CELL_BOOL, values) if pc.all(is_bool).as_py() else text
    if not NUMBER.fullmatch(first.replace(decimal, ".")):
        return text
    if "." not in first and (integers := _read_integers(cells)):
        return integers
    if decimal != ".":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return text
        cells = pc.replace_substring(cells, decimal, ".")
    return _read_floats(cells) or text


def _read_integers(cells: Column) -> _Reading | None:
    try:
        # Arrow takes long to refuse a whole column.
        cells[:64].cast(pa.int64())
        values = cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    # Arrow also reads 007, -0 and 0x1F.
    if not pc.all(pc.equal(values.cast(pa.string()), cells)).as_py():
        return None
    large = values.filter(pc.greater(pc.abs(values.cast(pa.float64(), safe=False)), _FLOAT_EXACT - 1))
    inexact = any(float(value) != value for chunk in _slices(large) for value in chunk.to_pylist())
    return _Reading(kinds.CELL_INT, values, inexact)


def _slices(values: Column, size: int = 256) -> list[Column]:
    return [values[at : at + size] for at in range(0, len(values), size)]


def _read_floats(cells: Column) -> _Reading | None:
    if not pc.all(pc.match_substring_regex(cells, f"^(?:{_NUMBER})$")).as_py():
        return None
    values = cells.cast(pa.float64())
    sizes = np.abs(values.to_numpy(zero_copy_only=False))
    lengths = pc.binary_length(cells).fill_null(0).to_numpy()
    doubtful = (sizes >= _FLOAT_EXACT) | ((sizes < _SMALLEST_NORMAL) & (lengths > 4))
    if (long := lengths > _FLOAT_DIGITS + 1).any():
        doubtful |= long & pc.match_substring_regex(cells, rf"[1-9](\.?[0-9]){{{_FLOAT_DIGITS}}}").fill_null(
            False
        ).to_numpy(zero_copy_only=False)
    if doubtful.any() and not all(map(_is_kept_by_a_float, pc.unique(cells.filter(doubtful)).to_pylist())):
        return None
    return _Reading(kinds.CELL_FLOAT, values)


def _is_kept_by_a_float(cell: str) -> bool:
    """Whether the nearest float, printed to as many digits, gives the same number."""
    number = float(cell)
    try:
        if cell.lstrip("-").isdigit():
            return -(2**63) <= int(cell) < 2**63 and number == int(cell)
        written = Decimal(cell)
        digits = len("".join(map(str, written.as_tuple().digits)).rstrip("0"))
        return written in (Decimal(repr(number)), Decimal(f"{number:.{max(0, digits - 1)}e}"))
    except (ArithmeticError, ValueError):
        return False
