"""What the earlier attempts of a task tell the next one. A Dask worker imports this, so it stays light."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30


def backoff_seconds(failures: int) -> float:
    """The pause before a shard, or a row, is tried again."""
    return min(_FIRST_BACKOFF * 2.0 ** min(failures - 1, 64), _LONGEST_BACKOFF) if failures else 0


class RowRange(NamedTuple):
    """`size` rows, from the `row`th that a step was given. The first is on `line` of its source."""

    step: int
    row: int
    size: int
    line: int


@dataclass
class RetryHints:
    # No further attempt follows a failure.
    last_attempt: bool = True
    is_retry: bool = False
    # Batches that crashed on every attempt, to be given to their step one row at a time.
    suspects: list[RowRange] = field(default_factory=list)
    # Rows that hung or crashed on every attempt, and how. They are set aside.
    fatal_rows: dict[RowRange, str] = field(default_factory=dict)
