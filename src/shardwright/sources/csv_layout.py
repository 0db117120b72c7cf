"""A CSV file's delimiter, title and header, from its first rows. A doubt is an error or a note."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice, pairwise
from typing import NamedTuple

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.content import Content, line_end
from shardwright.sources.csv_numbers import NUMBER
from shardwright.sources.csv_records import Dialect, Record, parse_records
from shardwright.sources.encoding import as_raw
from shardwright.sources.progress import Reading

_DELIMITERS = (b",", b"\t", b";", b"|")
_SAMPLE_RECORDS = 50
_MAX_TITLE_RECORDS = 20
_EXCEL_HINT = re.compile(rb'"?sep=([ -~\t])"?[\r\n]')
_QUOTED_RUN = re.compile(rb'"[^"]*"')
_DECIMAL_COMMA = re.compile(rb"-?[0-9]+,[0-9]+")


class Layout(NamedTuple):
    dialect: Dialect
    # Records above the header, or above the first row if there is no header.
    title_records: int
    has_header: bool


class _Trial(NamedTuple):
    """The first records as one delimiter cuts them."""

    dialect: Dialect
    records: list[Record]
    # The records at the top that fill one cell at most, and the width of the next.
    title: int
    width: int
    # The share of the records from there on that have this width.
    agreement: float


def find_layout(content: Content, reading: Reading) -> Layout:
    options = reading.source.options
    head = content.head
    end = line_end(_QUOTED_RUN.sub(b"", head[: 1 << 16]) if b"\r" in head else b"")
    whole = len(head) < limits.HEAD_BYTES
    head = head + end if whole else head[: head.rfind(end) + 1]
    hint = _EXCEL_HINT.match(head)
    given = options.delimiter.encode() if options.delimiter else hint and hint[1]
    usual = b"\t" if content.format == "tsv" else b","
    start = head.find(end) + 1 if hint else 0
    candidates = (
        [given] if given else [usual, *(other for other in _DELIMITERS if other != usual and other in head)]
    )
    trials = [
        _try(head[start:], Dialect(delimiter, quoted, end), whole)
        for delimiter in candidates
        for quoted in (
            [options.quoted]
            if options.quoted is not None
            else [True, False][: 1 + (delimiter == b"\t" and b'"' in head)]
        )
    ]
    trial = _choose(trials, reading)
    has_header = options.names is None if options.header is None else options.header
    first_line = reading.lines + 1 + bool(hint)
    title = 0
    if has_header and options.header is None:
        title = _settle_title(trial, head[start:], first_line, reading)
        _check_header(trial.records[title:], head[start:], first_line, end, reading)
    if options.decimal is None and trial.dialect.delimiter != b",":
        _remark_on_decimal_commas(trial.records[title + has_header :], reading)
    return Layout(trial.dialect, title + bool(hint), has_header)


def _try(head: bytes, dialect: Dialect, whole: bool) -> _Trial:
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
    return _Trial(dialect, records, title, widths[0], widths.count(widths[0]) / len(widths))


def _is_title(record: Record) -> bool:
    return bool(record.cells) and (not any(record.cells[1:]) or (record.cells[0] or b"").startswith(b"# "))


def _choose(trials: list[_Trial], reading: Reading) -> _Trial:
    """The first trial has the usual delimiter, and stands unless another explains the rows better."""
    usual = trials[0]
    plausible = [
        trial
        for trial in trials
        if trial.width > 1
        and (trial is usual or trial.agreement > 0.5)
        and (not trial.title or trial is usual or _title_is_certain(trial))
    ]
    if not plausible:
        for trial in trials:
            if trial.width > 1 and trial.agreement == 1 and len(trial.records) > trial.title + 1:
                reading.note(
                    "the file was read as one column, although its later rows hold "
                    f"{trial.dialect.delimiter.decode()!r}. "
                    "If it has a title above its header, set source.options.skip_rows."
                )
        return usual
    best = max(
        plausible,
        key=lambda trial: (
            trial.agreement,
            not trial.title or _title_is_certain(trial),
            trial.width if len(trial.records) > 2 else 0,
        ),
    )
    rivals = {trial.dialect.delimiter for trial in plausible if trial.agreement == 1 and not trial.title}
    if len(rivals) > 1:
        reading.note(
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


def _numeric_columns(rows: list[Record], width: int) -> list[int]:
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    return [
        index
        for index, cells in enumerate(columns)
        if any(cells) and all(_is_number(cell) for cell in cells if cell)
    ]


def _title_is_certain(trial: _Trial) -> bool:
    """Below it is what can only be a header: set off by an empty row, or words above numbers."""
    header, *rows = trial.records[trial.title :]
    if not rows or not all(header.cells[1:]) or any(map(_is_number, header.cells)) or trial.agreement < 0.9:
        return False
    above = trial.records[trial.title - 1]
    set_off = above.stop < header.start or not any(above.cells) or (above.cells[0] or b"").startswith(b"#")
    return set_off or bool(_numeric_columns(rows, trial.width))


def _settle_title(trial: _Trial, head: bytes, first_line: int, reading: Reading) -> int:
    if not trial.title or trial.width == 1:
        return 0
    top, header = trial.records[0], trial.records[trial.title]
    lines = head.count(trial.dialect.line_end, 0, header.start)
    if _title_is_certain(trial):
        reading.note(
            f"the header is on line {first_line + lines}; the lines above it were left out as a title."
        )
        return trial.title
    padded = len(top.cells) == trial.width
    if padded and (trial.width == 2 or not all(header.cells) or any(map(_is_number, header.cells))):
        return 0  # A header with unnamed columns.
    if not padded and trial.agreement < 0.9:
        return 0  # One column, and rows that are too wide.
    raise BadFile(
        f"the first row fills one cell and line {first_line + lines} has {trial.width}, so it may be a title",
        first_line + head.count(trial.dialect.line_end, 0, top.start),
        as_raw(head[top.start : top.stop]),
        f"If it is, set source.options.skip_rows: {first_line + lines - 1}. If it is the header, set "
        + (
            "source.options.header: true."
            if padded
            else "source.options.delimiter to a character that no row has."
        ),
    )


def _check_header(records: list[Record], head: bytes, first_line: int, end: bytes, reading: Reading) -> None:
    if len(records) < 2:
        return
    header, *rows = records
    if not all(header.cells[1:-1]) and all(rows[0].cells) and not any(map(_is_number, rows[0].cells)):
        reading.note(
            "the header has unnamed columns. If the next row is the real one, set source.options.skip_rows."
        )
    if len(header.cells) > 1 and all(cell and cell.startswith(b" ") for cell in header.cells[1:]):
        reading.note("a space follows each delimiter, and was kept in the names and the values.")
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
    elif named or not _recurs(header, rows):
        return
    reading.note("the first row was taken for the header. If it is data, set source.options.header: false.")


def _are_labels(cells: list[bytes]) -> bool:
    """Years, or the 0, 1, 2 that pandas writes."""
    numbers = [int(cell) for cell in cells if cell.isdigit()]
    if len(numbers) < max(2, len(cells)):
        return False
    years = all(1900 <= year < later <= 2100 for year, later in pairwise(numbers))
    return years or numbers == list(range(len(numbers)))


def _recurs(header: Record, rows: list[Record]) -> bool:
    """Whether a would-be name is also a value of its column, or as long as a sentence."""
    below = Counter(cell for row in rows if row.cells != header.cells for cell in enumerate(row.cells))
    return any(name and (below[index, name] or len(name) > 80) for index, name in enumerate(header.cells))


def _remark_on_decimal_commas(rows: list[Record], reading: Reading) -> None:
    for index in _numeric_columns(rows, len(rows[0].cells) if rows else 0):
        if any(
            _DECIMAL_COMMA.fullmatch(cell or b"") for row in rows for cell in row.cells[index : index + 1]
        ):
            reading.note(
                "numbers with a comma were kept as text. "
                'If it is their decimal mark, set source.options.decimal: ",".'
            )
