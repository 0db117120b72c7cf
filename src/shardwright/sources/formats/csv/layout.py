"""Find a CSV file's delimiter, title and header from its first rows. What is unsure is an error or a note."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice, pairwise
from typing import NamedTuple

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.formats.csv.numbers import NUMBER
from shardwright.sources.formats.csv.records import CsvRecord, Dialect, parse_records
from shardwright.sources.io.encoding import as_raw
from shardwright.sources.io.lines import line_end
from shardwright.sources.scan import LONE_ROW, Scan

_DELIMITERS = (b",", b"\t", b";", b"|")
_SAMPLE_RECORDS = 50
_MAX_TITLE_RECORDS = 20
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?[\r\n]')
_QUOTED_RUN = re.compile(rb'"[^"]*"')
# Its thousands may be set off by a point, or by a space of any kind.
_DECIMAL_COMMA = re.compile(rb"-?[0-9]+((\.| |\xc2\xa0|\xe2\x80\xaf)[0-9]{3})*,[0-9]+")


class CsvLayout(NamedTuple):
    dialect: Dialect
    # Records above the header, or above the first row if there is no header.
    title_records: int
    has_header: bool


class _Candidate(NamedTuple):
    """The first records as one delimiter cuts them."""

    dialect: Dialect
    records: list[CsvRecord]
    # The records at the top that fill one cell at most, and the width of the next.
    title: int
    width: int
    # The share of the records from there on that have this width.
    agreement: float


def find_layout(head: bytes, usual: bytes, scan: Scan) -> CsvLayout:
    """`head` is the file's start, and `usual` the delimiter that its format suggests."""
    options = scan.source.options
    end = line_end(_QUOTED_RUN.sub(b"", head[: 1 << 16]) if b"\r" in head else b"")
    whole = len(head) < limits.HEAD_BYTES
    head = head + end if whole else head[: head.rfind(end) + 1]
    hint = _EXCEL_HINT.match(head)
    given = options.delimiter.encode() if options.delimiter else hint and hint[1]
    start = head.find(end) + 1 if hint else 0
    delimiters = (
        [given] if given else [usual, *(other for other in _DELIMITERS if other != usual and other in head)]
    )
    candidates = [
        _parse_sample(head[start:], Dialect(delimiter, quoted, end), whole)
        for delimiter in delimiters
        for quoted in (
            [options.quoted]
            if options.quoted is not None
            else [True, False][: 1 + (delimiter == b"\t" and b'"' in head)]
        )
    ]
    candidate = _choose(candidates, scan)
    has_header = options.names is None if options.header is None else options.header
    first_line = scan.lines + 1 + bool(hint)
    title = 0
    if has_header and options.header is None:
        title = _count_title_records(candidate, head[start:], first_line, scan)
        _check_header(candidate.records[title:], head[start:], first_line, end, scan)
    if options.decimal is None and candidate.dialect.delimiter != b",":
        _note_decimal_commas(candidate.records[title + has_header :], scan)
    return CsvLayout(candidate.dialect, title + bool(hint), has_header)


def _parse_sample(head: bytes, dialect: Dialect, whole: bool) -> _Candidate:
    records = list(islice(parse_records(head, dialect, final=whole), _SAMPLE_RECORDS))
    title = 0
    while title < len(records) and _is_title(records[title]):
        title += 1
    if title == len(records) or title > _MAX_TITLE_RECORDS:
        title = 0
    widths = [
        len(record.cells)
        for record in records[title:]
        if not record.has_stray_quote or dialect.delimiter == b","
    ] or [1]
    return _Candidate(dialect, records, title, widths[0], widths.count(widths[0]) / len(widths))


def _is_title(record: CsvRecord) -> bool:
    return bool(record.cells) and (not any(record.cells[1:]) or (record.cells[0] or b"").startswith(b"# "))


def _choose(candidates: list[_Candidate], scan: Scan) -> _Candidate:
    """The first candidate has the usual delimiter, and is taken unless another fits the rows better."""
    usual = candidates[0]
    plausible = [
        candidate
        for candidate in candidates
        if candidate.width > 1
        and (candidate is usual or candidate.agreement > 0.5)
        and (not candidate.title or candidate is usual or _title_is_certain(candidate))
    ]
    if not plausible:
        for candidate in candidates:
            if (
                candidate.width > 1
                and candidate.agreement == 1
                and len(candidate.records) > candidate.title + 1
            ):
                scan.note(
                    "the file was read as one column, although its later rows hold "
                    f"{candidate.dialect.delimiter.decode()!r}. "
                    "If it has a title above its header, set source.options.skip_rows."
                )
        return usual
    best = max(
        plausible,
        key=lambda candidate: (
            candidate.agreement,
            not candidate.title or _title_is_certain(candidate),
            candidate.width if len(candidate.records) > 2 else 0,
        ),
    )
    fitting = {
        candidate.dialect.delimiter
        for candidate in plausible
        if candidate.agreement == 1 and not candidate.title
    }
    if len(fitting) > 1:
        scan.note(
            f"the rows fit several delimiters, and {best.dialect.delimiter.decode()!r} was taken. "
            "Set source.options.delimiter to settle it."
        )
    return best


def _is_number(cell: bytes | None) -> bool:
    return (
        cell is not None
        and len(cell) < 40
        and NUMBER.fullmatch(cell.decode("latin-1").replace(",", ".", 1)) is not None
    )


def _numeric_columns(rows: list[CsvRecord], width: int) -> list[int]:
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    return [
        index
        for index, cells in enumerate(columns)
        if any(cells) and all(_is_number(cell) for cell in cells if cell)
    ]


def _title_is_certain(candidate: _Candidate) -> bool:
    """Whether the row below the title can only be a header: after an empty row, or words above numbers."""
    header, *rows = candidate.records[candidate.title :]
    if (
        not rows
        or not all(header.cells[1:])
        or any(map(_is_number, header.cells))
        or candidate.agreement < 0.9
    ):
        return False
    above = candidate.records[candidate.title - 1]
    set_off = above.stop < header.start or not any(above.cells) or (above.cells[0] or b"").startswith(b"#")
    return set_off or bool(_numeric_columns(rows, candidate.width))


def _count_title_records(candidate: _Candidate, head: bytes, first_line: int, scan: Scan) -> int:
    if not candidate.title or candidate.width == 1:
        return 0
    top, header = candidate.records[0], candidate.records[candidate.title]
    lines = head.count(candidate.dialect.line_end, 0, header.start)
    if _title_is_certain(candidate):
        scan.note(f"the header is on line {first_line + lines}; the lines above it were left out as a title.")
        return candidate.title
    padded = len(top.cells) == candidate.width
    if padded and (candidate.width == 2 or not all(header.cells) or any(map(_is_number, header.cells))):
        return 0  # A header with unnamed columns.
    if not padded and candidate.agreement < 0.9:
        return 0  # One column, and rows that are too wide.
    raise BadFile(
        f"the first row fills one cell and line {first_line + lines} has {candidate.width}, "
        "so it may be a title",
        first_line + head.count(candidate.dialect.line_end, 0, top.start),
        as_raw(head[top.start : top.stop]),
        f"If it is, set source.options.skip_rows: {first_line + lines - 1}. If it is the header, set "
        + (
            "source.options.header: true."
            if padded
            else "source.options.delimiter to a character that no row has."
        ),
    )


def _check_header(records: list[CsvRecord], head: bytes, first_line: int, end: bytes, scan: Scan) -> None:
    if len(records) == 1 and len(head) < limits.HEAD_BYTES // 2:
        if _is_a_lone_row(records[0]):
            scan.note(LONE_ROW)
        else:
            scan.lone_header = [cell.decode(errors="replace") for cell in records[0].cells if cell]
    if len(records) < 2:
        return
    header, *rows = records
    if sign := _sign_of_a_title(header, rows):
        scan.note(
            f"the header, on line {first_line + head.count(end, 0, header.start)}, {sign}. If it is a title, "
            "set source.options.skip_rows; if not, source.options.header: true."
        )
    if len(header.cells) > 1 and all(cell and cell.startswith(b" ") for cell in header.cells[1:]):
        scan.note("a space follows each delimiter, and was kept in the names and the values.")
    numeric = _numeric_columns(rows, len(header.cells))
    named = [cell for index in numeric if (cell := header.cells[index])]
    if named and all(map(_is_number, named)):
        if not _are_labels(named):
            raise BadFile(
                "the first row has numbers above numbers, so it may be data and not a header",
                first_line + head.count(end, 0, header.start),
                as_raw(head[header.start : header.stop]),
                "Set source.options.header: false (and names), or true if it is the header.",
            )
    elif named or not _looks_like_data(header, rows):
        return
    scan.note("the first row was taken for the header. If it is data, set source.options.header: false.")


def _is_a_lone_row(record: CsvRecord) -> bool:
    """Whether it has a number or a sentence, unlike the header of an empty table."""
    cells = [cell for cell in record.cells if cell]
    numbers = list(filter(_is_number, cells))
    has_sentence = any(
        len(cell) > 80 or (cell.count(b" ") > 1 and cell.endswith((b".", b"!"))) for cell in cells
    )
    return has_sentence or (bool(numbers) and not _are_labels(numbers))


def _sign_of_a_title(header: CsvRecord, rows: list[CsvRecord]) -> str | None:
    # The first column's name is empty where pandas has written its index.
    if any(
        cell and not name for row in rows for name, cell in zip(header.cells[1:], row.cells[1:], strict=False)
    ):
        return "leaves columns unnamed"
    gaps = [above.stop < below.start for above, below in pairwise([header, *rows])]
    if len(gaps) > 1 and gaps[0] and not any(gaps[1:]) and not any(map(_is_number, rows[0].cells)):
        return "has a blank line below it"
    return None


def _are_labels(cells: list[bytes]) -> bool:
    """Whether these numbers are column names: years, or the 0, 1, 2 that pandas writes."""
    numbers = [int(cell) for cell in cells if cell.isdigit()]
    if len(numbers) < max(2, len(cells)):
        return False
    years = all(1900 <= year < later <= 2100 for year, later in pairwise(numbers))
    return years or numbers == list(range(len(numbers)))


def _looks_like_data(header: CsvRecord, rows: list[CsvRecord]) -> bool:
    """Whether a would-be name is also a value of its column, or as long as a sentence."""
    below = Counter(cell for row in rows if row.cells != header.cells for cell in enumerate(row.cells))
    return any(name and (below[index, name] or len(name) > 80) for index, name in enumerate(header.cells))


def _note_decimal_commas(rows: list[CsvRecord], scan: Scan) -> None:
    for column in zip(*(row.cells for row in rows if len(row.cells) == len(rows[0].cells)), strict=True):
        cells = [cell for cell in column if cell]
        others = [cell for cell in cells if not _DECIMAL_COMMA.fullmatch(cell)]
        if len(others) < len(cells) and 4 * sum(not _is_number(cell) for cell in others) <= len(cells):
            scan.note(
                "numbers with a comma were kept as text. "
                'If it is their decimal mark, set source.options.decimal: ",".'
            )
