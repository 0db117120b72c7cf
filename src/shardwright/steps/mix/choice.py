"""A seeded choice of a group's rows that has a given number of tokens.

Each row has a rank, a hash of its number within its group, and the choice is all rows below some rank.
So it does not depend on how files are cut, and a larger choice holds a smaller one. Histograms of the
ranks narrow down that limit in a few rounds, in which no process holds more than one shard's lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.cache.blobs import read_checked
from shardwright.steps.base import BarrierTask, TaskRunner, Workspace
from shardwright.steps.hashing import mix

# What a shard stores of each row of `train`. It numbers the groups in the order in which it meets them.
ROW = np.dtype([("group", "<u4"), ("tokens", "<u4")])

_BIN_BITS = 8
_ROWS_PER_TASK = 1 << 23
_SHARDS_PER_TASK = 256


class Share(NamedTuple):
    """The rows that one shard has of one group."""

    # The group's number in that shard.
    code: int
    # The group's rows in earlier shards.
    rows_before: int
    # Differs with the group and the job's seed.
    seed: int

    def ranks(self, rows: int) -> NDArray[np.uint64]:
        """No two rows of a group have the same."""
        numbers = np.arange(self.rows_before, self.rows_before + rows, dtype=np.uint64)
        return mix(mix(numbers) ^ np.uint64(self.seed))


class ShardShares(NamedTuple):
    # The blob of its `ROW`s, and their number.
    path: str
    rows: int
    shares: dict[str, Share]


class Choice(NamedTuple):
    """The rows whose rank is at most `last_rank`."""

    last_rank: int
    tokens: int


def read_rows(path: str, workspace: Workspace) -> NDArray[np.void]:
    workspace.tick()
    return np.frombuffer(read_checked(workspace.store, path), ROW)


@dataclass(frozen=True)
class CountRanks(BarrierTask):
    """Gives each group's rows and tokens in bins of 2**`shift` ranks, from its rank in `starts` on."""

    stored_name = "CountRanks"

    shards: list[ShardShares]
    starts: dict[str, int]
    shift: int

    @property
    def label(self) -> str:
        return "count tokens"

    def run(self, workspace: Workspace) -> dict[str, Any]:
        counts = {name: np.zeros((2, 1 << _BIN_BITS), np.int64) for name in self.starts}
        for shard in self.shards:
            if names := shard.shares.keys() & self.starts.keys():
                rows = read_rows(shard.path, workspace)
                for name in names:
                    share = shard.shares[name]
                    tokens = rows["tokens"][rows["group"] == share.code]
                    # A rank below the start wraps around, and so lies past the last bin.
                    bins = (share.ranks(len(tokens)) - np.uint64(self.starts[name])) >> np.uint64(self.shift)
                    inside = bins < 1 << _BIN_BITS
                    np.add.at(counts[name][0], bins[inside], 1)
                    np.add.at(counts[name][1], bins[inside], tokens[inside].astype(np.int64))
        return {name: bins.tolist() for name, bins in counts.items()}


@dataclass(frozen=True)
class ChooseAll(BarrierTask):
    """All the rounds in one task, for a small job."""

    stored_name = "ChooseAll"

    shards: list[ShardShares]
    wanted: dict[str, int]

    @property
    def label(self) -> str:
        return "choose rows"

    def run(self, workspace: Workspace) -> dict[str, Choice]:
        return _narrow([self.shards], self.wanted, lambda tasks: [task.run(workspace) for task in tasks])


def choose(shards: Sequence[ShardShares], wanted: dict[str, int], runner: TaskRunner) -> dict[str, Choice]:
    """For each group, the fewest rows that have the tokens wanted: more than none, and fewer than it has."""
    portions = list(_portions([shard for shard in shards if shard.shares.keys() & wanted.keys()]))
    if len(portions) != 1:
        return _narrow(portions, wanted, runner.run)
    [found] = runner.run([ChooseAll(portions[0], wanted)])
    return {name: Choice(*choice) for name, choice in found.items()}


def _portions(shards: Sequence[ShardShares]) -> Iterator[list[ShardShares]]:
    start = rows = 0
    for stop, shard in enumerate(shards, start=1):
        rows += shard.rows
        if rows >= _ROWS_PER_TASK or stop - start == _SHARDS_PER_TASK or stop == len(shards):
            yield list(shards[start:stop])
            start, rows = stop, 0


def _narrow(
    portions: list[list[ShardShares]], wanted: dict[str, int], run: Callable[[list[CountRanks]], list[Any]]
) -> dict[str, Choice]:
    """Each round looks into the bin in which the tokens wanted are reached, until that holds one row."""
    starts, tokens_below, chosen = dict.fromkeys(wanted, 0), dict.fromkeys(wanted, 0), {}
    shift = 64
    while starts:
        shift -= _BIN_BITS
        results = run([CountRanks(shards, dict(starts), shift) for shards in portions])
        for name in list(starts):
            rows, tokens = np.sum([result[name] for result in results], axis=0)
            reached = tokens_below[name] + np.cumsum(tokens)
            last = int(np.searchsorted(reached, wanted[name]))
            starts[name] += last << shift
            tokens_below[name] = int(reached[last] - tokens[last])
            if rows[last] == 1:
                chosen[name] = Choice(starts.pop(name) + (1 << shift) - 1, int(reached[last]))
    return chosen
