"""All that we use of openpyxl's undocumented names, for which pyproject.toml caps its version.

Its public `iter_rows` stops at the size that a sheet states, passes over a row whose number comes twice,
and does not tell an empty cell from a formula with no saved result.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser, _cast_number

# The `data_type` of a formula with no saved result.
UNCOMPUTED = "f"


def open_sheets(handle: object) -> dict[str, Any]:
    # They are about what it would lose on saving, such as a chart.
    warnings.filterwarnings("ignore", module="openpyxl")
    reader = ExcelReader(handle, read_only=True, data_only=True, keep_links=False)
    reader.read()
    # It passes over a sheet that the archive lacks.
    if missing := [sheet.name for sheet in reader.parser.sheets if sheet.name not in reader.wb.sheetnames]:
        raise ValueError(f"its sheet {missing[0]!r} is missing")
    return {sheet.title: sheet for sheet in reader.wb.worksheets}


def stored_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Each row's number and cells, as the file lists them."""
    book = sheet.parent
    with sheet._get_source() as xml:
        parser = _Parser(
            xml, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        for number, cells in parser.parse():
            parser.row_dimensions.clear()  # It would keep each row's height.
            yield number, [ReadOnlyCell(sheet, **cell) for cell in cells]


class _Parser(WorkSheetParser):  # type: ignore[misc]
    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell: dict[str, Any] = super().parse_cell(element)
        if cell["value"] is None and cell["data_type"] == "n" and element.find(FORMULA_TAG) is not None:
            cell["data_type"] = UNCOMPUTED
        elif cell["data_type"] == "e" and element.get("t") != "e":
            # A number that is formatted as a date and is too large for one, which it makes #VALUE!.
            cell["value"] = _cast_number(element.findtext(VALUE_TAG))
        return cell
