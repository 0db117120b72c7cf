"""The vectorised CSV parser, for text in which every quote is where RFC 4180 puts it.

There, a delimiter or line end counts if an even number of quotes precede it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.buffers import to_arrow, validity
from shardwright.sources.formats.csv.records import QUOTE, Dialect
from shardwright.sources.io.encoding import is_utf8
from shardwright.sources.io.lines import LineChunk, Offsets, find_all

_CR = ord("\r")
# More than a block has bytes, so only a huge row has them. Their offsets would take 16 times its size.
_MAX_DELIMITERS = 8 << 20


class ParsedRecords(NamedTuple):
    columns: list[pa.Array]
    # Where each row starts and stops, and where the last complete record does, which may be blank.
    starts: Offsets
    stops: Offsets
    consumed: int


def misplaced_quotes(
    data: bytes, quotes: Offsets, dialect: Dialect, *, inside: bool = False
) -> NDArray[np.bool_]:
    """For each quote in whole lines: whether it neither opens a cell, closes one, nor is one of a pair."""
    octets = np.frombuffer(data, np.uint8)
    closing = slice(int(not inside), None, 2)
    # The byte before the first is the last, which is a line end as well.
    places = quotes - 1
    places[closing] += 2
    beside = octets.take(places)
    misplaced: NDArray[np.bool_] = (
        (beside != dialect.delimiter[0]) & (beside != dialect.line_end[0]) & (beside != QUOTE[0])
    )
    misplaced[closing] &= beside[closing] != _CR
    return misplaced


def parse_fast(lines: LineChunk, dialect: Dialect, width: int) -> ParsedRecords | None:
    """The complete records, as text; None if any needs the exact parser."""
    data = lines.data
    if len(data) > _MAX_DELIMITERS and data.count(dialect.delimiter) > _MAX_DELIMITERS:
        return None
    octets = np.frombuffer(data, np.uint8)
    quotes = find_all(data, QUOTE) if dialect.quoted and QUOTE in data else lines.ends[:0]
    if len(quotes) and misplaced_quotes(data, quotes, dialect).any():
        return None
    stops = _outside(lines.ends, quotes) + 1
    if not len(stops) or not is_utf8(data):
        return None
    consumed = int(stops[-1])
    starts, ends = np.concatenate([[0], stops[:-1]]), stops - 1
    for _ in range(2):  # Python's csv module on Windows doubles the CR.
        ends -= (ends > starts) & (octets[ends - 1] == _CR)
    if not (filled := ends > starts).all():
        starts, ends, stops = starts[filled], ends[filled], stops[filled]
    delimiters = _find_delimiters(data, dialect.delimiter, quotes)
    delimiters = delimiters[: delimiters.searchsorted(consumed)]
    if not len(starts) or len(delimiters) != len(starts) * (width - 1) or (octets[ends - 1] == _CR).any():
        return None
    # Each cell's start and stop. They rise throughout only if each row has its share of the delimiters.
    edges = np.empty((len(starts), width, 2), np.int32)
    edges[:, 0, 0], edges[:, -1, 1] = starts, ends
    edges[:, :-1, 1] = delimiters.reshape(len(starts), width - 1)
    edges[:, 1:, 0] = edges[:, :-1, 1] + 1
    if (edges[:, 0, 0] > edges[:, 0, 1]).any() or (edges[:, -1, 0] > edges[:, -1, 1]).any():
        return None
    columns = _cut_cells(data, edges, quotes[: quotes.searchsorted(consumed)])
    return None if columns is None else ParsedRecords(columns, starts, stops, consumed)


def _outside(offsets: Offsets, quotes: Offsets) -> Offsets:
    if not len(quotes):
        return offsets
    if len(offsets) < len(quotes):
        return offsets.compress(quotes.searchsorted(offsets) & 1 == 0)
    runs = np.diff(offsets.searchsorted(quotes), prepend=0, append=len(offsets))
    return offsets.compress(np.repeat(np.arange(len(runs)) % 2 == 0, runs))


def _find_delimiters(data: bytes, delimiter: bytes, quotes: Offsets) -> Offsets:
    """The delimiters outside quotes. In a file of quoted prose, few bytes need looking at."""
    starts = np.concatenate([[0], quotes[1::2]])
    lengths = np.append(quotes[::2], len(data))[: len(starts)] - starts
    if lengths.sum() > len(data) // 10:
        return _outside(find_all(data, delimiter), quotes)
    unquoted: Offsets = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
    return unquoted.compress(np.frombuffer(data, np.uint8)[unquoted] == delimiter[0])


def _cut_cells(data: bytes, edges: NDArray[np.int32], quotes: Offsets) -> list[pa.Array] | None:
    rows, width, _ = edges.shape
    octets = np.frombuffer(data, np.uint8)
    starts, stops = edges.reshape(-1, 2).T
    empty = (starts == stops).reshape(rows, width)
    doubled = in_column = quotes[:0]
    if len(quotes):
        quoted = octets[starts] == QUOTE[0]
        if (octets[stops[quoted] - 1] != QUOTE[0]).any():
            return None
        closing = quotes[1::2]
        doubled = closing[octets[closing + 1] == QUOTE[0]]
        if len(doubled) < len(stops):
            in_column = stops.searchsorted(doubled) % width
        else:
            in_column = np.repeat(
                np.arange(len(stops)) % width, np.diff(doubled.searchsorted(stops), prepend=0)
            )
        starts += quoted
        stops -= quoted
    spans = _spans(data, edges)
    places = np.arange(0, edges.size, 2 * width, dtype=np.int32)
    has_nulls = empty.any(axis=0) if empty.any() else np.zeros(width, bool)
    counts = np.bincount(in_column, minlength=width)
    escapes = (
        np.split(doubled[in_column.argsort(kind="stable")], counts.cumsum()[:-1]) if len(doubled) else []
    )
    columns = []
    for index in range(width):
        nulls = empty[:, index] if has_nulls[index] else None
        if counts[index]:
            columns.append(_unescaped(data, edges[:, index], escapes[index], nulls))
        else:
            columns.append(spans.take(to_arrow(places + 2 * index, nulls)))
    return columns


def _spans(data: bytes, edges: NDArray[np.int32]) -> pa.Array:
    """The cells and the gaps between them, as one array over the text itself."""
    return pa.StringArray.from_buffers(edges.size - 1, pa.py_buffer(edges), pa.py_buffer(data))


def _unescaped(
    data: bytes, edges: NDArray[np.int32], doubled: Offsets, nulls: NDArray[np.bool_] | None
) -> pa.Array:
    """A column's cells with each doubled quote made single, by copying the text around one of the two."""
    cuts = np.concatenate([edges.ravel(), doubled, doubled + 1], dtype=np.int32)
    cuts.sort(kind="stable")
    text = _spans(data, cuts).take(to_arrow(np.arange(0, len(cuts), 2))).buffers()[2]
    offsets = np.zeros(len(edges) + 1, np.int32)
    offsets[1:] = (edges[:, 1] - edges[:, 0]).cumsum() - doubled.searchsorted(edges[:, 1])
    return pa.StringArray.from_buffers(len(edges), pa.py_buffer(offsets), text, validity(nulls))
