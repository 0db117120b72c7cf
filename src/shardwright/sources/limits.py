"""How much is read at a time, and how much one row or table may hold."""

from __future__ import annotations

from shardwright.errors import BadFile, DataError

BLOCK_BYTES = 4 << 20
BLOCK_LINES = 1 << 17
# A file's head: the first bytes, from which its format, layout and CSV dialect are found.
HEAD_BYTES = 1 << 20
# A block of many sparse columns takes far more memory than its text, so it gets fewer rows.
BLOCK_CELLS = 2 << 20

MAX_ROW_BYTES = 256 << 20
MAX_NESTING = 200
MAX_COLUMNS = 20_000


def row_too_large(line: int | None, advice: str = "") -> BadFile:
    cause = f"the row is larger than the limit of {MAX_ROW_BYTES >> 20} MiB"
    return BadFile(cause, line, advice=advice or "Check the file's format and line ends, or split the row.")


def too_many_columns(line: int | None) -> DataError:
    """Neither a bad row nor a bad file: skipping either would depend on where the files are cut."""
    return DataError(
        f"the source has more than the limit of {MAX_COLUMNS:,} columns",
        line,
        advice="List those that you need in source.columns, or nest keys that keep changing under one key. "
        "If the file is one object of records by their ids, save it as a list of rows.",
    )
