"""CSV and TSV files."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from shardwright.columns.buffers import is_valid
from shardwright.errors import BadFile, BadRow
from shardwright.job.units import counted
from shardwright.sources import limits
from shardwright.sources.blocks import distinct_names
from shardwright.sources.formats.base import Content
from shardwright.sources.formats.csv.cells import CellBlock
from shardwright.sources.formats.csv.fast import ParsedRecords, parse_fast
from shardwright.sources.formats.csv.layout import CsvLayout, find_layout
from shardwright.sources.formats.csv.quoting import is_quoted
from shardwright.sources.formats.csv.records import QUOTE, CsvRecord, parse_records
from shardwright.sources.io.encoding import as_raw, not_utf8
from shardwright.sources.io.lines import LineChunk, Offsets, read_lines
from shardwright.sources.scan import Scan

_QUOTE_ADVICE = "If the file never quotes its cells, set source.options.quoted: false."


def read_csv(content: Content, usual_delimiter: bytes, scan: Scan) -> Iterator[CellBlock]:
    reader = _CsvReader(find_layout(content.head, usual_delimiter, scan), scan)
    # Lines that start with a record whose quoted cell is still open.
    waiting: list[bytes] = []
    first, size, tried = scan.lines + 1, 0, 0
    ends: list[Offsets] = []
    for lines in read_lines(content.chunks, scan, reader.dialect.line_end):
        waiting.append(lines.data)
        ends.append(lines.ends + size)
        size += len(lines.data)
        # Waiting for twice as much keeps the work on a huge cell linear.
        if size >= min(2 * tried, limits.MAX_ROW_BYTES):
            rest = yield from reader.read(_joined(waiting, ends, first), final=False)
            waiting, ends, first = [rest.data] * bool(rest.data), [rest.ends], rest.first
            size = tried = len(rest.data)
            if size > limits.MAX_ROW_BYTES:
                raise limits.row_too_large(
                    first, f"A quote on this line may never be closed. {_QUOTE_ADVICE}"
                )
    if waiting:
        yield from reader.read(_joined(waiting, ends, first), final=True)


def _joined(parts: list[bytes], ends: list[Offsets], first: int) -> LineChunk:
    return LineChunk(b"".join(parts), np.concatenate(ends), first)


class _CsvReader:
    def __init__(self, layout: CsvLayout, scan: Scan) -> None:
        self._scan = scan
        self._layout = layout
        self.dialect = self._layout.dialect
        self._quoting_undecided = self.dialect.delimiter == b"\t" and scan.source.options.quoted is None
        self._names: list[str] = []
        self._header = b""
        self._titles_left = self._layout.title_records

    def read(self, lines: LineChunk, *, final: bool) -> Generator[CellBlock, None, LineChunk]:
        """Yields the complete records, and returns the lines that are left."""
        if not self._names:
            lines = self._read_header(lines, final)
        if not self._names or not lines.data:
            return lines
        if self._quoting_undecided and QUOTE in lines.data:
            self._detect_quoting(len(self._names))
        parsed = None if final else parse_fast(lines, self.dialect, len(self._names))
        parsed = parsed or self._parse_exactly(lines, final)
        if len(parsed.starts):
            yield self._block(parsed, lines)
        return _after(lines, parsed.consumed)

    def _parse_exactly(self, lines: LineChunk, final: bool) -> ParsedRecords:
        records = list(parse_records(lines.data, self.dialect, final=final))
        rows = self._valid_rows(records, lines)
        columns = zip(*(row.cells for row in rows), strict=True)
        return ParsedRecords(
            [pa.array(cells, pa.binary()).view(pa.string()) for cells in columns],
            np.array([row.start for row in rows], np.int64),
            np.array([row.stop for row in rows], np.int64),
            records[-1].stop if records else 0,
        )

    def _detect_quoting(self, width: int) -> None:
        self.dialect = self.dialect._replace(quoted=is_quoted(self._scan, width))
        self._quoting_undecided = False

    def _read_header(self, lines: LineChunk, final: bool) -> LineChunk:
        """Passes over the title, and takes the names from the header or the first row's width."""
        records = list(islice(parse_records(lines.data, self.dialect, final=final), self._titles_left + 1))
        if len(records) <= self._titles_left:
            self._titles_left -= len(records)
            return _after(lines, records[-1].stop if records else 0)
        top = records[-1]
        raw, line = lines.data[top.start : top.stop], _line_at(lines, top.start)
        if (
            self._quoting_undecided
            and self._layout.has_header
            and self.dialect.quoted
            and raw.startswith(QUOTE)
            and not top.has_stray_quote
        ):
            self._quoting_undecided = False
        if not top.cells:
            raise BadFile(
                "a quote opens in the first row and is never closed", line, as_raw(raw), _QUOTE_ADVICE
            )
        if len(top.cells) > limits.MAX_COLUMNS:
            raise limits.too_many_columns(line)
        self._names = self._scan.source.options.names or self._name_columns(top, line, raw)
        if not self._layout.has_header:
            return _after(lines, top.start)
        if len(top.cells) != len(self._names):
            raise BadFile(
                f"the header has {counted(len(top.cells), 'cell')}, "
                f"and source.options.names has {len(self._names)}",
                line,
                as_raw(raw),
            )
        self._header = raw if len(self._names) > 1 else b""
        return _after(lines, top.stop)

    def _name_columns(self, top: CsvRecord, line: int, raw: bytes) -> list[str]:
        try:
            if self._layout.has_header:
                raw.decode()
        except UnicodeDecodeError as error:
            fault = not_utf8(error, line)
            raise BadFile(fault.cause, fault.line, fault.raw, fault.advice) from None
        cells = top.cells if self._layout.has_header else [None] * len(top.cells)
        return distinct_names(
            [cell.decode() if cell else f"column_{number}" for number, cell in enumerate(cells, 1)]
        )

    def _valid_rows(self, records: list[CsvRecord], lines: LineChunk) -> list[CsvRecord]:
        """The records that are rows; the others are bad rows, or lines of spaces."""
        valid = []
        for record in records:
            raw = lines.data[record.start : record.stop]
            try:
                raw.decode()
            except UnicodeDecodeError as error:
                self._scan.bad_row(not_utf8(error, _line_at(lines, record.start)))
                continue
            if len(record.cells) == len(self._names):
                valid.append(record)
                if record.has_stray_quote:
                    self._scan.note(
                        "cells that go on after their closing quote were kept as they stand, quotes and all."
                    )
            elif raw.strip(b" \r\n"):
                self._scan.bad_row(self._bad_row(record, _line_at(lines, record.start), raw))
        return valid

    def _bad_row(self, record: CsvRecord, line: int, raw: bytes) -> BadRow:
        if not record.cells:
            return BadRow("a quote opens and is never closed", line, as_raw(raw), _QUOTE_ADVICE)
        width = len(record.cells)
        cells = f"over {limits.MAX_COLUMNS:,} cells" if width > limits.MAX_COLUMNS else counted(width, "cell")
        cause = (
            f"the row has {cells} "
            f"and the file has {counted(len(self._names), 'column')}, "
            f"with {self.dialect.delimiter.decode()!r} as the delimiter"
        )
        advice = "If the file is laid out otherwise, set delimiter, skip_rows or quoted under source.options."
        return BadRow(cause, line, as_raw(raw), advice)

    def _block(self, parsed: ParsedRecords, lines: LineChunk) -> CellBlock:
        columns, starts, stops, _ = parsed
        source = self._scan.source
        if (
            all(column.null_count for column in columns)
            and np.logical_and.reduce([~is_valid(column) for column in columns]).any()
        ):
            self._scan.note("rows that hold only delimiters were kept, as rows of nulls.")
        alike = starts[stops - starts == len(self._header)]
        alike = alike[np.frombuffer(lines.data, np.uint8)[alike] == sum(self._header[:1])]
        if any(lines.data.startswith(self._header, start) for start in alike.tolist()):
            self._scan.note("the header comes again further down, and was kept there as a row.")
        return CellBlock(
            {
                name: column
                for name, column in zip(self._names, columns, strict=True)
                if not source.columns or name in source.columns
            },
            lines.ends.searchsorted(starts) + lines.first,
            lambda index: as_raw(lines.data[starts[index] : stops[index]]),
            source.options.decimal or ".",
        )


def _line_at(lines: LineChunk, offset: int) -> int:
    return lines.first + int(lines.ends.searchsorted(offset))


def _after(lines: LineChunk, offset: int) -> LineChunk:
    count = int(lines.ends.searchsorted(offset))
    return LineChunk(lines.data[offset:], lines.ends[count:] - offset, lines.first + count)
