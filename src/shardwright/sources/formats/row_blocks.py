"""Gather rows that a reader makes one at a time into blocks."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from shardwright.errors import BadFile
from shardwright.sources import limits
from shardwright.sources.formats.base import Blocks
from shardwright.sources.formats.json.blocks import BlockMaker
from shardwright.sources.scan import Scan

# A row, its line, and about how many bytes it holds.
SizedRow = tuple[dict[str, Any], int, int]
_BYTES_PER_ROW = 256


def row_blocks(sized: Iterator[SizedRow], scan: Scan) -> Blocks:
    maker = BlockMaker(scan)
    rows: list[dict[str, Any]] = []
    lines: list[int] = []
    filled = 0

    def blocks(rows: list[dict[str, Any]], lines: list[int]) -> Blocks:
        return maker.blocks(rows, lines, lambda index: row_text(rows[index]))

    try:
        for row, line, size in sized:
            rows.append(row)
            lines.append(line)
            filled += size + _BYTES_PER_ROW
            if filled >= limits.BLOCK_BYTES:
                yield from blocks(rows, lines)
                rows, lines, filled = [], [], 0
    except BadFile:
        # A preview may need no more than the rows before the fault.
        yield from blocks(rows, lines)
        raise
    yield from blocks(rows, lines)


def row_text(row: dict[str, Any]) -> str:
    """As JSON, with bytes given by their number."""
    return json.dumps(
        row, ensure_ascii=False, default=lambda v: f"{len(v):,} bytes" if isinstance(v, bytes) else str(v)
    )
