"""The exact CSV parser. It defines the rules; `fast` is used only where it gives the same result."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from shardwright.sources import limits

QUOTE = b'"'
_QUOTE_RUN = re.compile(rb'"+')


class Dialect(NamedTuple):
    delimiter: bytes
    quoted: bool = True
    line_end: bytes = b"\n"


class CsvRecord(NamedTuple):
    # An empty cell without quotes is None. No cells: a quote opens and is not properly closed.
    # Past `limits.MAX_COLUMNS`, one more is kept and the rest are not.
    cells: list[bytes | None]
    start: int
    stop: int
    # Whether a cell that starts with a quote was kept as it stands.
    has_stray_quote: bool = False


class _UnclosedQuote(Exception):
    """The data ends inside a quoted cell."""


def parse_records(data: bytes, dialect: Dialect, *, final: bool) -> Iterator[CsvRecord]:
    """The records in whole lines, blank ones aside. Unless `final`, stops at one that is unfinished."""
    start = 0
    while start < len(data):
        stop = data.index(dialect.line_end, start) + 1
        if dialect.quoted and data.find(QUOTE, start, stop) >= 0:
            try:
                record = _parse_quoted(data, start, stop, dialect)
            except _UnclosedQuote:
                if not final:
                    return
                record = CsvRecord([], start, stop)
            yield record
            stop = record.stop
        elif line := data[start : stop - 1].rstrip(b"\r"):
            cells = line.split(dialect.delimiter, limits.MAX_COLUMNS)
            yield CsvRecord([cell or None for cell in cells], start, stop)
        start = stop


def _parse_quoted(data: bytes, start: int, stop: int, dialect: Dialect) -> CsvRecord:
    """`stop` is the end of the line that the parser is on."""
    cells: list[bytes | None] = []
    first_stop, at, stray = stop, start, False
    while True:
        if len(cells) > limits.MAX_COLUMNS:
            del cells[limits.MAX_COLUMNS :]
            at = _past_cells(data, at, stop, dialect)
        if data.startswith(QUOTE, at):
            after = _closing_quote(data, at) + 1
            spans_lines = after > stop
            closing_stop = data.index(dialect.line_end, after) + 1 if spans_lines else stop
            goes_on = data.startswith(dialect.delimiter, after) if after else False
            if after and (goes_on or not data[after : closing_stop - 1].strip(b"\r")):
                cells.append(data[at + 1 : after - 1].replace(b'""', QUOTE))
                if not goes_on:
                    return CsvRecord(cells, start, closing_stop, stray)
                at, stop = after + 1, closing_stop
                continue
            if not after:
                raise _UnclosedQuote
            if spans_lines:
                return CsvRecord([], start, first_stop)
            stray = True  # As in: "Stop" she said
        end = data.find(dialect.delimiter, at, stop)
        if end < 0:
            return CsvRecord([*cells, data[at : stop - 1].rstrip(b"\r") or None], start, stop, stray)
        cells.append(data[at:end] or None)
        at = end + 1


def _past_cells(data: bytes, at: int, stop: int, dialect: Dialect) -> int:
    """The start of the line's last cell, or of the first one whose quotes need a closer look."""
    mark = re.escape(dialect.delimiter)
    cells = re.compile(rb'(?:%s++|(?:"(?:[^"]++|"")*+"|[^"%s][^%s]*+)%s)*+' % ((mark,) * 4))
    found = cells.match(data, at, stop)
    return found.end() if found else at


def _closing_quote(data: bytes, opening: int) -> int:
    """The last quote of the first run of an odd number of them; -1 if there is none."""
    at = opening + 1
    while (at := data.find(QUOTE, at)) >= 0:
        run = _QUOTE_RUN.match(data, at)
        stop = run.end() if run else at + 1
        if (stop - at) % 2:
            return stop - 1
        at = stop
    return -1
