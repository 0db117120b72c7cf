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
from shardwright.sources.formats.json.blocks import BlockMaker, RowsBlock
from shardwright.sources.formats.json.fast import FastBlock, parse_fast
from shardwright.sources.formats.json.values import (
    JsonRow,
    describe_fault,
    not_an_object,
    repair_surrogates,
    scan_value,
    skip_space,
)
from shardwright.sources.io.encoding import as_raw, not_utf8
from shardwright.sources.io.lines import LineChunk, read_lines
from shardwright.sources.scan import Scan

# Below this, learning the types costs more than the fast parser saves.
FAST_FROM_BYTES = 32 << 10
SAMPLE_LINES = 32
_MAX_PAUSE = 8

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class _ParsedLines(NamedTuple):
    rows: list[JsonRow]
    numbers: list[int]


def read_json_lines(chunks: Iterator[bytes], scan: Scan) -> Iterator[SourceBlock]:
    maker = BlockMaker(scan)
    known = _KnownTypes(scan)
    for lines in read_lines(chunks, scan):
        if (table := known.parse(lines)) is not None:
            yield FastBlock(table, lines, scan.source.columns, partial(_parse_again, lines, scan))
            continue
        rows, numbers = _parse_exactly(lines, scan)
        for block in maker.blocks(rows, numbers, partial(_raw, lines, numbers)):
            known.learn(block.shape)
            yield block


class _KnownTypes:
    """Runs the fast parser with the types of the rows so far, so that it cannot change a column's type."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._shape = Shape()
        self._pause = self._waiting = 0

    def learn(self, shape: Shape) -> None:
        self._shape.widen(shape)

    def parse(self, lines: LineChunk) -> pa.Table | None:
        source = self._scan.source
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


def _sample(lines: LineChunk) -> Shape:
    """The shape of the first lines; an empty one if any of them needs the exact parser."""
    count = min(SAMPLE_LINES, int(lines.ends.searchsorted(limits.HEAD_BYTES)))
    try:
        rows = [_decode(lines.line(index)) for index in range(count)]
    except (ValueError, RecursionError):
        return Shape()
    if len(set().union(*rows)) > limits.MAX_COLUMNS:
        return Shape()
    shape = RowsBlock(rows, list(range(count)), str, None).shape
    return Shape() if JSON in schema_of(shape).types else shape


def _raw(lines: LineChunk, numbers: list[int], index: int) -> str:
    return as_raw(lines.line(numbers[index] - lines.first))


def _parse_again(lines: LineChunk, scan: Scan) -> SourceBlock:
    rows, numbers = _parse_exactly(lines, scan.look_ahead())
    return RowsBlock(rows, numbers, partial(_raw, lines, numbers), scan.source.columns)


def _parse_exactly(lines: LineChunk, scan: Scan) -> _ParsedLines:
    view = memoryview(lines.data)
    parsed = _ParsedLines([], [])
    start = 0
    for number, end in enumerate(lines.ends.tolist(), lines.first):
        if end > start:
            try:
                parsed.rows.append(_decode(view[start:end]))
                parsed.numbers.append(number)
            except (ValueError, RecursionError):
                try:
                    rows = _parse_leniently(view[start:end], number, scan)
                except BadRow as fault:
                    scan.bad_row(fault)
                else:
                    parsed.rows.extend(rows)
                    parsed.numbers.extend([number] * len(rows))
        start = end + 1
    return parsed


def _parse_leniently(line: memoryview, number: int, scan: Scan) -> list[JsonRow]:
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
    scan.count("surrogates_repaired", repaired)
    return rows
