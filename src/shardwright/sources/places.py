"""Where a row is, when its shard reads several files: those in an archive, or a bundle of small ones.

The shard's lines count on from one file to the next, and `Members` turns them back.
"""

from __future__ import annotations

from bisect import bisect_left

from shardwright.errors import DataError

# For each file in turn, the shard's lines before it, and its name.
Members = list[tuple[int, str]]


def find_member(members: Members, line: int) -> tuple[str, int]:
    """The name of the file that has this line of the shard, and the line in that file."""
    before, name = members[max(0, bisect_left(members, (line, "")) - 1)]
    return name, line - before


def move_fault(fault: DataError, file: str, line: int) -> None:
    """From its line in the shard to the same line in its file."""
    if fault.line and fault.last_line:
        fault.last_line += line - fault.line
    fault.file, fault.line = file, line
