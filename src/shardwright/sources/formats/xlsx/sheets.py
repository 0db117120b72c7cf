"""A sheet's rows, with each cell spelt as text that loses nothing of its value.

openpyxl streams a sheet and gives every cell as it is. The faster readers over calamine hold a whole sheet
in memory, make nulls of errors such as #DIV/0!, and round the numbers in a column that also has text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import Any, NamedTuple

from shardwright.columns.shape import CELL_DATE, CELL_TEXT, CELL_TIMESTAMP
from shardwright.errors import BadFile, ShardwrightError, excerpt
from shardwright.sources import limits
from shardwright.sources.formats.columnar import TrackedFile
from shardwright.sources.formats.xlsx.openpyxl_compat import UNCOMPUTED, open_sheets, stored_rows
from shardwright.sources.scan import Scan

# For a number or a boolean, whose kind follows from its spelling as in a CSV file.
AS_SPELT = ""
_SHEETS_SHOWN = 20
# XML cannot hold most control characters, and Excel writes a carriage return this way too.
_ESCAPED_CONTROL = re.compile(r"_x(00[01][0-9A-Fa-f])_")
# A format such as 00000 or 000-0000 makes a code of a number, and shows zeros that are part of it.
_CODE_FORMAT = re.compile(r"0(\\?[- ]|0)*0")


class Cell(NamedTuple):
    text: str
    kind: str


class SheetRow(NamedTuple):
    number: int
    # Those that are not empty, by their column from 0.
    cells: dict[int, Cell]
    # The address of a formula whose result the file does not hold.
    uncomputed: str | None


def read_sheet(handle: TrackedFile, scan: Scan) -> Iterator[SheetRow]:
    """The rows that are not empty, of the job's sheet or else the first visible one that has any."""
    with _as_bad_file(handle):
        sheets = open_sheets(handle)
    if not sheets:
        raise BadFile("the workbook has no sheet that can be read", advice="Save it again as plain .xlsx.")
    if (wanted := scan.source.options.sheet) is not None:
        if wanted not in sheets:
            advice = f"Set source.options.sheet to one of: {_listed(list(sheets))}."
            raise BadFile(f"the workbook has no sheet {wanted!r}", advice=advice)
        yield from _rows(sheets[wanted], handle, scan)
        return
    filled = [name for name, sheet in sheets.items() if next(_rows(sheet, handle, scan), None)]
    filled.sort(key=lambda name: sheets[name].sheet_state != "visible")
    if len(filled) > 1:
        scan.note(
            f"only the sheet {excerpt(filled[0])!r} was read, and not {_listed(filled[1:])}. "
            "Set source.options.sheet to choose one."
        )
    for name in filled[:1]:
        yield from _rows(sheets[name], handle, scan)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHEETS_SHOWN:,} more" if len(names) > _SHEETS_SHOWN else ""
    return ", ".join(repr(excerpt(name)) for name in names[:_SHEETS_SHOWN]) + more


@contextmanager
def _as_bad_file(handle: TrackedFile) -> Iterator[None]:
    """Damage comes as any error of zipfile, zlib, the XML parser or openpyxl."""
    try:
        yield
    except (ShardwrightError, MemoryError):
        raise
    except Exception as error:
        raise handle.failure or BadFile(
            f"the file is not a valid Excel workbook: {excerpt(str(error.__cause__ or error))}",
            advice="If it is cut short, download or save it again; if it is not .xlsx, set source.format.",
        ) from None


def _rows(sheet: Any, handle: TrackedFile, scan: Scan) -> Iterator[SheetRow]:
    above = 0
    with _as_bad_file(handle):
        for number, row in stored_rows(sheet):
            if number <= above or len({cell.column for cell in row}) < len(row):
                raise ValueError(f"its row {number} is out of order, or has a cell twice")
            if number >> 8 > above >> 8:
                scan.advance()
            above = number
            row.sort(key=lambda cell: cell.column)
            cells = {cell.column - 1: _spelt(cell) for cell in row if cell.value not in (None, "")}
            uncomputed = next((cell.coordinate for cell in row if cell.data_type == UNCOMPUTED), None)
            if sum(len(cell.text) for cell in cells.values()) > limits.MAX_ROW_BYTES:
                raise limits.row_too_large(number, "Split the row.")
            if cells or uncomputed:
                yield SheetRow(number, cells, uncomputed)


def _spelt(cell: Any) -> Cell:
    value = cell.value
    if isinstance(value, str):
        text = _ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value) if "_x" in value else value
        return Cell(text, CELL_TEXT)
    if isinstance(value, bool):
        return Cell(str(value).upper(), AS_SPELT)
    if isinstance(value, datetime):
        if value.time() == time():
            return Cell(value.date().isoformat(), CELL_DATE)
        return Cell(value.isoformat(" "), CELL_TIMESTAMP)
    if isinstance(value, date | time):
        return Cell(value.isoformat(), CELL_DATE if isinstance(value, date) else CELL_TEXT)
    if isinstance(value, timedelta):
        return Cell(_elapsed(value), CELL_TEXT)
    if isinstance(value, int) and value >= 0 and _CODE_FORMAT.fullmatch(cell.number_format):
        return _code(value, cell.number_format.replace("\\", ""))
    return Cell(repr(value), AS_SPELT)


def _elapsed(span: timedelta) -> str:
    """As Excel shows it: `37:30:00`."""
    hours, rest = divmod(abs(span), timedelta(hours=1))
    return f"{'-' * (span < timedelta())}{hours}:{str(rest).removeprefix('0:')}"


def _code(number: int, pattern: str) -> Cell:
    width = pattern.count("0")
    digits = str(number).zfill(width)
    places = chain([digits[: 1 - width]], digits[1 - width :])
    return Cell("".join(next(places) if mark == "0" else mark for mark in pattern), CELL_TEXT)
