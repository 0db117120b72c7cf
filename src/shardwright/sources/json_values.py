"""What every JSON layout shares: exact parsing, its faults, and rows into blocks."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from shardwright.columns.observe import observe_values
from shardwright.columns.shape import JSON, Shape, column_type
from shardwright.errors import BadRow
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.progress import Reading

Row = dict[str, Any]

_NOT_SPACE = re.compile(r"[^ \t\r\n\ufeff]")
scan_value = json.JSONDecoder().raw_decode

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)")
_KINDS = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}


def skip_space(text: str, start: int) -> int:
    """A byte order mark counts as space: files joined by `cat` have them in the middle."""
    found = _NOT_SPACE.search(text, start)
    return found.start() if found else len(text)


def too_deep() -> str:
    return f"the row is nested deeper than the limit of {limits.MAX_NESTING} levels"


def repair_surrogates(value: Any, text: str) -> tuple[Any, int]:
    """The `value` of `text` with U+FFFD for each lone surrogate, and how many those are."""
    if not _SURROGATE.search(text):
        return value, 0
    lone = sum(map(bool, _ESCAPE.findall(text)))
    if lone:
        value = json.loads(_ESCAPE.sub(lambda match: r"\ufffd" if match[1] else match[0], text))
    return value, lone


def describe_fault(error: ValueError | RecursionError, whole: str, column: int) -> str:
    """`whole` is what the parser was given: the line or the file."""
    if isinstance(error, RecursionError):
        return too_deep()
    if not isinstance(error, json.JSONDecodeError):
        return "a number has more digits than Python reads"
    if error.msg.startswith("Unterminated string"):
        return f"the {whole} ends inside a string"
    if skip_space(error.doc, error.pos) == len(error.doc):
        return f"the {whole} ends before its JSON value does"
    what = error.msg.removesuffix(" at")
    return f"not valid JSON: {what[0].lower()}{what[1:]} at column {column}"


def not_an_object(value: object, line: int, raw: str) -> BadRow:
    return BadRow(
        f"a row must be a JSON object, and this is {_KINDS.get(type(value), 'a number')}", line, raw
    )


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


def _names_in(rows: list[Row], wanted: list[str] | None) -> list[str]:
    names = dict.fromkeys(chain.from_iterable(rows))
    return list(names) if wanted is None else [name for name in wanted if name in names]


class RowsBlock(SourceBlock):
    """Parsed rows, observed once. `wanted` leaves out the other keys."""

    def __init__(
        self, rows: list[Row], lines: list[int], raw_of: Callable[[int], str], wanted: list[str] | None
    ) -> None:
        columns = {name: [row.get(name) for row in rows] for name in _names_in(rows, wanted)}
        super().__init__(columns, np.array(lines, np.int64), raw_of)
        self._rows, self._wanted = rows, wanted

    @cached_property
    def shape(self) -> Shape:
        shape = Shape()
        for name, values in self.columns.items():
            first = next(index for index, row in enumerate(self._rows) if name in row)
            observe_values(shape.field(name, self.line_of(first)), values, self.line_of)
        return shape

    def observe(self, table: Shape) -> None:
        table.widen(self.shape)

    def take(self, indices: Sequence[int]) -> RowsBlock:
        rows = [self._rows[index] for index in indices]
        return RowsBlock(rows, self.lines[indices].tolist(), lambda at: self.raw(indices[at]), self._wanted)


class BlockMaker:
    """Holds parsed rows to the limits on columns and nesting."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._seen: set[str] = set()

    def blocks(self, rows: list[Row], lines: list[int], raw_of: Callable[[int], str]) -> Iterator[RowsBlock]:
        wanted = self._reading.source.columns
        seen = self._seen.union(_names_in(rows, wanted))
        if len(seen) > limits.MAX_COLUMNS:
            for row, line in zip(rows, lines, strict=True):
                self._seen.update(row)
                if len(self._seen) > limits.MAX_COLUMNS:
                    raise limits.too_many_columns(line)
        self._seen = seen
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
                self._reading.bad_row(BadRow(too_deep(), block.line_of(index), block.raw(index)))
            else:
                kept.append(index)
        return block.take(kept)


def _shifted(raw_of: Callable[[int], str], start: int) -> Callable[[int], str]:
    return lambda index: raw_of(start + index)
