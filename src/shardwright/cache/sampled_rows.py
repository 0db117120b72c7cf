"""A dropped row as a sample stores it: plain data of bounded size, redacted as the job asks."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from shardwright.columns.convert import to_values

# For each reason of each step, and each named source.
SAMPLE_ROWS = 20
CUT_MARK = " […]"

_TEXT_CHARACTERS = 2100
_ROW_CHARACTERS = 8000
_ITEMS = 50
_DEPTH = 8
# Longer than the part of an address or a number that a cut can leave.
_CUT_MARGIN = 100

Redactor = Callable[[list[str]], list[str]]


class SampledRow(msgspec.Struct, omit_defaults=True):
    # Within its shard, until the samples of all shards are merged.
    line: int
    row: dict[str, Any]
    rank: int = 0
    detail: str = ""
    file: str = ""
    source: str = ""
    # False after a batched map whose rows could not be traced. `line` is then the first of its batch.
    line_is_exact: bool = True
    # The earlier row of which this is a copy.
    copy_of: SampledRow | None = None


def plain_row(table: pa.Table, index: int) -> dict[str, Any]:
    """A row as JSON data. What is too long ends in `CUT_MARK`."""
    row: dict[str, Any] = {}
    for name, column in islice(zip(table.schema.names, table.columns, strict=True), _ITEMS + 1):
        try:
            [row[name]] = to_values(column.slice(index, 1))
        except (OverflowError, ValueError, pa.ArrowException):  # Such as a date past the year 9999.
            row[name] = f"<{column.type}>"
    shortened: dict[str, Any] = _Shortener().plain(row)
    return shortened


def short_text(text: str, limit: int = _TEXT_CHARACTERS) -> str:
    # A JSON column may hold half of a surrogate pair.
    return text[:limit].encode(errors="replace").decode() + CUT_MARK * (len(text) > limit)


class _Shortener:
    def __init__(self) -> None:
        self._room = _ROW_CHARACTERS

    def plain(self, value: Any, depth: int = 0) -> Any:
        self._room -= 4
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, dict | list | tuple):
            # The row's own columns are shown even when there is no room left.
            shown = islice(value, _ITEMS if depth < _DEPTH else 0)
            items = (item for item in shown if self._room > 0 or not depth)
            if isinstance(value, dict):
                fields = {self.plain(str(key)): self.plain(value[key], depth + 1) for key in items}
                return fields | ({CUT_MARK.strip(): None} if len(fields) < len(value) else {})
            kept = [self.plain(item, depth + 1) for item in items]
            return kept + [CUT_MARK.strip()] * (len(kept) < len(value))
        text = f"<{len(value):,} bytes>" if isinstance(value, bytes) else str(value)
        text = short_text(text, min(_TEXT_CHARACTERS, max(self._room, 3 * _CUT_MARGIN)))
        self._room -= len(text)
        return text


def redact_rows(rows: Iterable[SampledRow], redactors: Sequence[Redactor]) -> None:
    """Change every string of these rows, and of their details."""
    if not redactors:
        return
    every = [row for sampled in rows for row in (sampled, sampled.copy_of) if row]
    texts: list[str] = []
    _with_texts([[row.row, row.detail] for row in every], texts.append)
    redacted = texts
    for redactor in redactors:
        redacted = redactor(redacted)
    changed = dict(zip(texts, redacted, strict=True))
    for row in every:
        row.row, row.detail = _with_texts([row.row, row.detail], changed.get)


def without_cut_words(texts: list[str]) -> list[str]:
    """The last `Redactor`. No other knows an address that was cut in two, so the end of a cut text goes."""
    return [
        text.removesuffix(CUT_MARK)[:-_CUT_MARGIN] + CUT_MARK if text.endswith(CUT_MARK) else text
        for text in texts
    ]


def _with_texts(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {change(key): _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def encode_sample(by_reason: dict[str, list[SampledRow]]) -> bytes:
    return zlib.compress(msgspec.json.encode(by_reason), 1)


def decode_sample(data: bytes) -> dict[str, list[SampledRow]]:
    return msgspec.json.decode(zlib.decompress(data), type=dict[str, list[SampledRow]])
