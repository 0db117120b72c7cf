"""Arrow's CSV parser, for text in which every quote is where RFC 4180 puts it."""

from __future__ import annotations

import codecs
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
from numpy.typing import NDArray

from shardwright.sources.csv_records import QUOTE, Dialect
from shardwright.sources.lines import Offsets, find_all

_CR, _LF = b"\r\n"


class Parsed(NamedTuple):
    table: pa.Table
    # Where each row starts and stops; the last record may be a blank line, which ends at `consumed`.
    starts: Offsets
    stops: Offsets
    consumed: int


def misplaced_quotes(
    data: bytes, quotes: Offsets, delimiter: bytes, *, inside: bool = False
) -> NDArray[np.bool_]:
    """For each quote in whole lines: whether it neither opens a cell, closes one, nor is one of a pair."""
    octets = np.frombuffer(data, np.uint8)
    opens = np.arange(len(quotes)) % 2 == inside
    # The byte before the first is the last, which is a line end as well.
    neighbours = octets[np.where(opens, quotes - 1, quotes + 1)]
    fits = (neighbours == delimiter[0]) | (neighbours == _LF) | (neighbours == QUOTE[0])
    misplaced: NDArray[np.bool_] = ~(fits | (~opens & (neighbours == _CR)))
    return misplaced


def parse_fast(data: bytes, line_ends: Offsets, dialect: Dialect, names: list[str]) -> Parsed | None:
    """The complete records of whole lines, as text; None if the exact parser might differ."""
    if dialect.line_end != b"\n" or data.startswith(codecs.BOM_UTF8):
        return None
    octets = np.frombuffer(data, np.uint8)
    quotes = find_all(data, QUOTE) if dialect.quoted and QUOTE in data else line_ends[:0]
    if misplaced_quotes(data, quotes, dialect.delimiter).any():
        return None
    if b"\r" in data:
        returns = find_all(data, b"\r")
        lone = returns[(octets[returns + 1] != _LF) & (octets[returns + 1] != _CR)]
        if (quotes.searchsorted(lone) % 2 == 0).any():
            return None  # Arrow would end a row there.
    stops = line_ends[quotes.searchsorted(line_ends) % 2 == 0] + 1
    if not len(stops):
        return None
    consumed = int(stops[-1])
    starts = np.concatenate([[0], stops[:-1]])
    filled = (octets[starts] != _LF) & (octets[starts] != _CR)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[:consumed]),
            # One block, so that no quoted line end lies on an edge.
            arrow_csv.ReadOptions(use_threads=False, block_size=consumed + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=dialect.delimiter.decode(),
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=True,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return Parsed(table, starts[filled], stops[filled], consumed) if table.num_rows == filled.sum() else None
