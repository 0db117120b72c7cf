"""What the build and the readers pass each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

from shardwright.errors import BadRow


@dataclass(frozen=True, slots=True)
class SourceFile:
    # An absolute path or a URL, which may hold credentials: never show or store it.
    url: str = field(repr=False)
    # For messages, keys and `_file`: relative to the job's folder where it lies below it.
    name: str
    split: str
    size: int
    # The mtime or ETag.
    stamp: str


@dataclass(frozen=True, slots=True)
class Listing:
    # In source order.
    files: list[SourceFile]
    # The name of each file that was passed over, and why.
    left_out: dict[str, str]


@dataclass(frozen=True, slots=True)
class Piece:
    """The part of a file that one shard reads. Its lines count from 1 at its own start."""

    file: SourceFile
    index: int = 0
    count: int = 1
    # Bytes of a line-based file, row groups of a Parquet file. Unused where `count` is 1.
    start: int = 0
    stop: int = 0
    # Its share of the file's bytes.
    size: int = 0
    # Known, and needed, only under `origin`.
    lines_before: int = 0


class ReadWatch(Protocol):
    """Where a reader reports."""

    def advance(self, size: int, lines: int) -> None:
        """So far, `size` bytes of the piece as stored and `lines` lines are behind the reader.

        Call it every few megabytes, since silence counts as a stall, and last with the totals.
        """

    def bad_row(self, fault: BadRow) -> None:
        """Raises `fault` unless the job skips bad rows; the reader then goes on without the row."""

    def count(self, what: str, number: int) -> None:
        """Add to a figure of the report, such as `surrogates_repaired`."""

    def note(self, remark: str) -> None:
        """Tell the user something about this file that is no error."""
