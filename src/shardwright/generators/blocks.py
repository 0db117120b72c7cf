"""Gather the rows and tables that a generator yields into blocks. A row's line is its number."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.columns.labels import class_labels
from shardwright.columns.media_features import media_features
from shardwright.errors import BadRow
from shardwright.generators.tables import batches_of, is_table
from shardwright.generators.values import copy_row
from shardwright.sources import limits
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.formats.columnar import batch_blocks
from shardwright.sources.scan import Scan

_BLOCK_ROWS = 1 << 14


def gather_blocks(
    items: Iterable[Any], scan: Scan, at_row: Callable[[int, int], None], max_rows: int | None
) -> Iterator[SourceBlock]:
    """`items` are rows, tables, or a `BadRow` in a row's place. `at_row` is told of the row that is awaited.

    Blocks end by size and never by time, so that the same rows give the same parts.
    """
    rows: list[dict[str, Any]] = []
    lines: list[int] = []
    size, most, wanted = 0, min(_BLOCK_ROWS, max_rows or _BLOCK_ROWS), scan.source.columns
    at_row(0, scan.lines + 1)
    for item in items:
        if type(item) is not dict and is_table(item):
            yield from _row_blocks(rows, lines, scan)
            rows, lines, size = [], [], 0
            yield from _table_blocks(item, scan)
        else:
            scan.lines += 1
            try:
                if isinstance(item, BadRow):
                    raise item
                row, own_size = copy_row(item, wanted)
            except BadRow as fault:
                fault.line = scan.lines
                scan.bad_row(fault)
            else:
                if own_size > limits.MAX_ROW_BYTES:
                    raise limits.row_too_large(scan.lines, "Split the row.")
                rows.append(row)
                lines.append(scan.lines)
                size += own_size
            if size >= limits.BLOCK_BYTES or len(rows) >= most:
                yield from _row_blocks(rows, lines, scan)
                rows, lines, size = [], [], 0
        at_row(0, scan.lines + 1)
    yield from _row_blocks(rows, lines, scan)


def _row_blocks(rows: list[dict[str, Any]], lines: list[int], scan: Scan) -> Iterator[SourceBlock]:
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(names) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(lines[0])
    step = limits.BLOCK_CELLS // max(1, len(names))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        scan.advance()
        columns = {name: [row.get(name) for row in part] for name in names}
        yield SourceBlock(columns, np.array(lines[start : start + step], np.int64))


def _table_blocks(table: Any, scan: Scan) -> Iterator[SourceBlock]:
    for batch in batches_of(table, scan.source.columns):
        if scan.listener and (names := class_labels(batch.schema)):
            scan.listener.name_labels(names)
        if scan.listener and (features := media_features(batch.schema)):
            scan.listener.name_media(features)
        # A copy, since it may lie in an array that the generator fills again.
        yield from batch_blocks(pa.concat_batches([batch]), scan)
