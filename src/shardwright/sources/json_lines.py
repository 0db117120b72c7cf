"""JSON Lines: one object a line."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from shardwright.columns.shape import JSON, Shape, schema_of
from shardwright.errors import BadRow
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.encoding import as_raw, not_utf8
from shardwright.sources.json_blocks import BlockMaker, RowsBlock
from shardwright.sources.json_fast import FastBlock, parse_fast
from shardwright.sources.json_values import (
    Row,
    describe_fault,
    not_an_object,
    repair_surrogates,
    scan_value,
    skip_space,
)
from shardwright.sources.lines import Lines, read_lines
from shardwright.sources.progress import Reading

# Below this, learning the types costs more than the fast parser saves.
FAST_FROM_BYTES = 32 << 10
SAMPLE_LINES = 32
_MAX_PAUSE = 8

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class _Parsed(NamedTuple):
    rows: list[Row]
    numbers: list[int]


def read_json_lines(chunks: Iterator[bytes], reading: Reading) -> Iterator[SourceBlock]:
    maker = BlockMaker(reading)
    known = _KnownTypes(reading)
    for lines in read_lines(chunks, reading):
        if (table := known.parse(lines)) is not None:
            yield FastBlock(table, lines, reading.source.columns, partial(_parse_again, lines, reading))
            continue
        rows, numbers = _parse_exactly(lines, reading)
        for block in maker.blocks(rows, numbers, partial(_raw, lines, numbers)):
            known.learn(block.shape)
            yield block


class _KnownTypes:
    """The types of the rows so far. The fast parser adds none, so it cannot change a column's type."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._shape = Shape()
        self._pause = self._waiting = 0

    def learn(self, shape: Shape) -> None:
        self._shape.widen(shape)

    def parse(self, lines: Lines) -> pa.Table | None:
        source = self._reading.source
        self._waiting -= 1
        if len(lines.data) < FAST_FROM_BYTES or self._waiting >= 0:
            return None
        # Under `types` a row may yet be dropped, and under `columns` its keys were not all learnt.
        shape = Shape() if source.types or source.columns else self._shape
        if not shape.fields:
            shape = _sample(lines)
        narrow = 0 < len(shape.fields) <= min(limits.MAX_COLUMNS, limits.BLOCK_CELLS * 4 // len(lines.ends))
        table = parse_fast(lines, schema_of(shape)) if narrow else None
        if table is None:
            # Try less and less often on data that keeps failing.
            self._waiting, self._pause = self._pause // 2, min(_MAX_PAUSE * 2, self._pause + 1)
        else:
            self._shape, self._pause = shape, 0
        return table


def _sample(lines: Lines) -> Shape:
    """The shape of the first lines; an empty one if any of them is odd."""
    count = min(SAMPLE_LINES, int(lines.ends.searchsorted(limits.HEAD_BYTES)))
    try:
        rows = [_decode(lines.line(index)) for index in range(count)]
    except (ValueError, RecursionError):
        return Shape()
    if len(set().union(*rows)) > limits.MAX_COLUMNS:
        return Shape()
    shape = RowsBlock(rows, list(range(count)), str, None).shape
    return Shape() if JSON in schema_of(shape).types else shape


def _raw(lines: Lines, numbers: list[int], index: int) -> str:
    return as_raw(lines.line(numbers[index] - lines.first))


def _parse_again(lines: Lines, reading: Reading) -> SourceBlock:
    rows, numbers = _parse_exactly(lines, reading.look_ahead())
    return RowsBlock(rows, numbers, partial(_raw, lines, numbers), reading.source.columns)


def _parse_exactly(lines: Lines, reading: Reading) -> _Parsed:
    view = memoryview(lines.data)
    parsed = _Parsed([], [])
    start = 0
    for number, end in enumerate(lines.ends.tolist(), lines.first):
        if end > start:
            try:
                parsed.rows.append(_decode(view[start:end]))
                parsed.numbers.append(number)
            except (ValueError, RecursionError):
                try:
                    rows = _parse_odd_line(view[start:end], number, reading)
                except BadRow as fault:
                    reading.bad_row(fault)
                else:
                    parsed.rows.extend(rows)
                    parsed.numbers.extend([number] * len(rows))
        start = end + 1
    return parsed


def _parse_odd_line(line: memoryview, number: int, reading: Reading) -> list[Row]:
    """Python's parser also takes NaN and lone surrogates. Files joined by `cat` put two rows on a line."""
    try:
        text = str(line, "utf-8").removesuffix("\r")
    except UnicodeDecodeError as error:
        raise not_utf8(error, number) from None
    rows, repaired, stop = [], 0, 0
    while (start := skip_space(text, stop)) < len(text):
        try:
            value, stop = scan_value(text, start)
        except (ValueError, RecursionError) as error:
            cause = describe_fault(error, "line", getattr(error, "pos", 0) + 1)
            raise BadRow(cause, number, text) from None
        if not isinstance(value, dict):
            raise not_an_object(value, number, text)
        row, lone = repair_surrogates(value, text[start:stop])
        rows.append(row)
        repaired += lone
    reading.count("surrogates_repaired", repaired)
    return rows
