"""One numbering of the rows of all shards, and where their hashes are stored."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from shardwright.steps.base import Row, ShardHashes


class Stretch(NamedTuple):
    """Rows `start` to `stop` of one split in one shard. The first of them has the number `row`."""

    row: int
    shard: int
    split: str
    start: int
    stop: int
    digests: str
    # Empty unless near copies count.
    signatures: str

    @property
    def rows(self) -> int:
        return self.stop - self.start


def number_rows(shards: Sequence[ShardHashes]) -> list[Stretch]:
    stretches, row = [], 0
    for index, shard in enumerate(shards):
        for split, count in sorted(shard.rows.items()):
            if count:
                summary = shard.summary[split]
                assert summary["rows"] == count, "a shard hashed other rows than it stored"
                stretches.append(
                    Stretch(row, index, split, 0, count, summary["digests"], summary["signatures"])
                )
                row += count
    return stretches


def group_stretches(
    stretches: Sequence[Stretch], max_rows: int, max_stretches: int, *, cut: bool = True
) -> list[list[Stretch]]:
    """Consecutive groups within both limits. Without `cut`, a stretch stays whole, however long."""
    groups: list[list[Stretch]] = []
    room = 0
    for rest in stretches:
        while rest.rows:
            if room <= 0 or len(groups[-1]) == max_stretches:
                groups.append([])
                room = max(1, max_rows)
            taken = min(room, rest.rows) if cut else rest.rows
            groups[-1].append(rest._replace(stop=rest.start + taken))
            rest, room = rest._replace(row=rest.row + taken, start=rest.start + taken), room - taken
    return groups


def bounds_of(groups: Sequence[Sequence[Stretch]]) -> list[int]:
    """The number of the first row of each group but the first."""
    return [group[0].row for group in groups[1:]]


def locate(stretches: Sequence[Stretch], row: int) -> Row:
    stretch = stretches[bisect_right(stretches, row, key=lambda stretch: stretch.row) - 1]
    return Row(stretch.shard, stretch.split, row - stretch.row)
