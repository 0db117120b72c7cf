"""A sheet as a table. Its title, header and types follow the rules for CSV."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from statistics import median_high
from typing import TypeVar

import numpy as np
import pyarrow as pa

from shardwright.columns.block import Lines
from shardwright.columns.shape import CELL_DATE, CELL_TEXT, CELL_TIME_TYPES, CELL_TIMESTAMP
from shardwright.errors import BadFile, BadRow, excerpt
from shardwright.job.units import counted
from shardwright.sources import limits
from shardwright.sources.blocks import Values, distinct_names
from shardwright.sources.formats.base import Content
from shardwright.sources.formats.columnar import open_columnar
from shardwright.sources.formats.csv.cells import CellBlock, ParsedCells
from shardwright.sources.formats.csv.layout import find_layout
from shardwright.sources.formats.csv.numbers import NUMBER
from shardwright.sources.formats.xlsx.sheets import AS_SPELT, Cell, SheetRow, read_sheet
from shardwright.sources.scan import Scan

Fault = TypeVar("Fault", BadRow, BadFile)

_SAMPLE_ROWS = 50
# Enough to tell a number, a name and a sentence apart.
_SAMPLE_CHARACTERS = 100
_BLOCK_CELLS = 1 << 16


def read_xlsx(content: Content, scan: Scan) -> Iterator[CellBlock]:
    options = scan.source.options
    with open_columnar(content, scan) as handle:
        rows = (row for row in read_sheet(handle, scan) if row.number > (options.skip_rows or 0))
        if not (sample := list(islice(rows, _SAMPLE_ROWS))):
            return
        title, has_header = _layout(sample, scan)
        table = _Table(sample[title:], has_header, scan)
        waiting: list[SheetRow] = []
        size = 0
        for row in chain(sample[title + has_header :], rows):
            if table.admits(row):
                waiting.append(row)
                size += sum(len(cell.text) for cell in row.cells.values())
            if size >= limits.BLOCK_BYTES or len(waiting) * len(table.names) >= _BLOCK_CELLS:
                yield table.block(waiting)
                waiting, size = [], 0
        if waiting:
            yield table.block(waiting)


def _layout(sample: list[SheetRow], scan: Scan) -> tuple[int, bool]:
    """How many of the rows are a title, and whether a header follows. They are judged as a CSV file's."""
    title = next((index for index, row in enumerate(sample) if len(row.cells) > 1), 0)
    body = sample[title:]
    # The table may start in any column, and a remark beside it is no part of it.
    used = sorted({column for row in body for column in row.cells}) or [0]
    last = max(max(body[0].cells, default=0), median_high(max(row.cells, default=0) for row in body))
    columns = [column for column in used if column <= last] or used
    lines, above = [], sample[0].number - 1
    for index, row in enumerate(sample):
        cells = [row.cells.get(column) for column in columns]
        if index < title:
            cells = [next(iter(row.cells.values()), None), *[None] * (len(columns) - 1)]
        texts = [f'"{_plain(cell.text)}"' if cell else "" for cell in cells]
        lines.append("\n" * (row.number - above - 1) + (",".join(texts) or '""') + "\n")
        above = row.number
    options = scan.source.options.model_copy(update={"delimiter": ",", "quoted": True})
    as_csv = replace(
        scan, source=scan.source.model_copy(update={"options": options}), lines=sample[0].number - 1
    )
    layout = find_layout("".join(lines).encode(), b",", as_csv)
    return layout.title_records, layout.has_header


def _plain(text: str) -> str:
    return " ".join(text[:_SAMPLE_CHARACTERS].replace('"', "'").split()) or " "


def _as_line(row: SheetRow) -> str:
    return "\t".join(cell.text for cell in row.cells.values())


def _uncomputed(row: SheetRow, kind: type[Fault]) -> Fault:
    advice = "Open the workbook in Excel or LibreOffice, and save it."
    return kind(f"the formula in {row.uncomputed} has no saved result", row.number, _as_line(row), advice)


def _unnamed(column: int) -> str:
    return f"column_{column + 1}"


class _Table:
    """A column counts if it has a name or a value, so margins give none."""

    def __init__(self, sample: list[SheetRow], has_header: bool, scan: Scan) -> None:
        self._scan = scan
        top = sample[0]
        if has_header and top.uncomputed:
            raise _uncomputed(top, BadFile)
        self._header = top.cells if has_header else {}
        used = sorted({column for row in sample for column in row.cells}) or [0]
        self._first = used[0]
        # Each column's first cell of each sort, for notes.
        self._first_cells: dict[str, dict[str, Cell]] = {}
        if names := scan.source.options.names:
            if has_header and (width := max(top.cells) - self._first + 1) != len(names):
                cause = f"the header has {counted(width, 'cell')}, and source.options.names has {len(names)}"
                raise BadFile(cause, top.number, _as_line(top))
            self.names = dict(enumerate(names, self._first))
        else:
            wanted = [self._header[at].text if at in self._header else _unnamed(at) for at in used]
            self.names = dict(zip(used, distinct_names(wanted), strict=True))

    def admits(self, row: SheetRow) -> bool:
        """Reports a bad row, and adds a column for a cell that has none."""
        scan = self._scan
        scan.lines = row.number
        if row.uncomputed:
            scan.bad_row(_uncomputed(row, BadRow))
            return False
        if beside := sorted(row.cells.keys() - self.names.keys()):
            if scan.source.options.names:
                cause = (
                    f"the row has a cell in column {beside[0] + 1}, for which source.options.names has none"
                )
                scan.bad_row(BadRow(cause, row.number, _as_line(row)))
                return False
            names = distinct_names([*self.names.values(), *map(_unnamed, beside)])
            self.names = dict(zip([*self.names, *beside], names, strict=True))
        if self._header and not row.cells.keys() <= self._header.keys() | {self._first}:
            scan.note("cells that have no name above them were kept, in columns such as column_5.")
        if len(self._header) > 1 and row.cells == self._header:
            scan.note("the header comes again further down, and was kept there as a row.")
        return True

    def block(self, rows: list[SheetRow]) -> CellBlock:
        wanted = self._scan.source.columns
        columns, kinds = {}, {}
        for column, name in self.names.items():
            if not wanted or name in wanted:
                cells = [row.cells.get(column) for row in rows]
                columns[name] = pa.array([cell and cell.text for cell in cells], pa.string())
                kinds[name] = [cell and cell.kind for cell in cells]
                self._note_mixed_kinds(name, cells)
        lines = np.array([row.number for row in rows], np.int64)
        return _SheetBlock(columns, lines, lambda index: _as_line(rows[index]), kinds)

    def _note_mixed_kinds(self, name: str, cells: list[Cell | None]) -> None:
        """Words among numbers get the note that they get in a CSV file. These mixtures only a sheet has."""
        first = self._first_cells.setdefault(name, {})
        for cell in filter(None, cells):
            first.setdefault("date" if cell.kind in CELL_TIME_TYPES else "no date", cell)
            if len(cell.text) < _SAMPLE_CHARACTERS and NUMBER.fullmatch(cell.text):
                first.setdefault("number" if cell.kind == AS_SPELT else "number as text", cell)
        if name in self._scan.source.types:
            return
        if "date" in first and "no date" in first:
            self._scan.note(
                f"the column {excerpt(name)!r} holds dates, but was read as text because of cells such as "
                f"{excerpt(first['no date'].text, 40)!r}. Correct them, or give its type in source.types: "
                "string keeps them, and date32 or timestamp[us] makes their rows bad rows."
            )
        elif "number" in first and "number as text" in first:
            self._scan.note(
                f"the column {excerpt(name)!r} was read as text, since some of its numbers, such as "
                f"{first['number as text'].text}, are stored as text. Give its type in source.types."
            )


class _SheetBlock(CellBlock):
    """Unlike a CSV file, a sheet says which cells are dates, and which are text whatever they hold."""

    def __init__(
        self,
        columns: Mapping[str, Values],
        lines: Lines,
        raw_of: Callable[[int], str],
        kinds: dict[str, list[str | None]],
    ) -> None:
        super().__init__(columns, lines, raw_of, ".")
        self._kinds = kinds

    def take(self, indices: Sequence[int]) -> CellBlock:
        kinds = {name: [own[index] for index in indices] for name, own in self._kinds.items()}
        return _SheetBlock(*self._taken(indices), kinds)

    def parse(self, name: str, cells: pa.Array, first: str) -> ParsedCells:
        kinds = set(self._kinds[name]) - {None}
        if kinds == {AS_SPELT}:
            return super().parse(name, cells, first)
        if not kinds <= {CELL_DATE, CELL_TIMESTAMP}:
            return ParsedCells(CELL_TEXT, cells)
        kind = CELL_DATE if kinds == {CELL_DATE} else CELL_TIMESTAMP
        return ParsedCells(kind, cells.cast(CELL_TIME_TYPES[kind]))
