"""Where a row is, when its shard reads several files: those in an archive, or a bundle of small ones.

The shard's lines count on from one file to the next, and `Members` turns them back.
"""

from __future__ import annotations

from bisect import bisect_left

# For each file in turn, the shard's lines before it, and its name.
Members = list[tuple[int, str]]


def find_member(members: Members, line: int) -> tuple[str, int]:
    """The name of the file that has this line of the shard, and the line in that file."""
    before, name = members[max(0, bisect_left(members, (line, "")) - 1)]
    return name, line - before
