"""Pair each row with the first that has its digest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.steps.base import BarrierTask, TaskRunner, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.rows import Stretch, group_stretches
from shardwright.steps.dedup.shuffle import LAYOUTS, Limits, Records, Slice
from shardwright.steps.hashing import hash_text

_LINE_BITS = 40


def exact_pairs(
    crew: TaskRunner, stretches: list[Stretch], across_splits: bool, limits: Limits
) -> list[Slice]:
    groups = group_stretches(stretches, limits.load_bytes // LAYOUTS["claim"].itemsize, limits.fan)
    claims = shuffle.gather(crew, [Claim(group, across_splits) for group in groups])
    by_digest = shuffle.regroup_by_hash(crew, "claim", claims, limits)
    return shuffle.gather(crew, [KeepFirst(parts, limits) for parts in by_digest])


@dataclass(frozen=True)
class Claim(BarrierTask):
    stretches: list[Stretch]
    across_splits: bool

    @property
    def label(self) -> str:
        return "collect hashes"

    def run(self, workspace: Workspace) -> list[Slice]:
        return shuffle.write(workspace, (self._claims(stretch, workspace) for stretch in self.stretches))

    def _claims(self, stretch: Stretch, workspace: Workspace) -> Records:
        digests = shuffle.read(workspace, "digest", Slice(stretch.digests, stretch.start, stretch.stop))
        present = np.flatnonzero(digests["key"] | digests["check"])
        digests, rows = digests.take(present), present + stretch.row
        if self.across_splits:
            # A shard's splits are numbered one after the other, so only lines tell which came first.
            key, rank = digests["key"], digests["line"] + np.uint64(stretch.shard << _LINE_BITS)
        else:
            key, rank = digests["key"] ^ hash_text(stretch.split)[0], rows
        return shuffle.records("claim", key=key, check=digests["check"], rank=rank, row=rows)


@dataclass(frozen=True)
class KeepFirst(BarrierTask):
    """Holds one claim for each distinct digest, so a digest may have any number of copies."""

    claims: list[Slice]
    limits: Limits

    @property
    def label(self) -> str:
        return "compare hashes"

    def run(self, workspace: Workspace) -> list[Slice]:
        return shuffle.write(workspace, self._pairs(workspace))

    def _pairs(self, workspace: Workspace) -> Iterator[Records]:
        standing: list[Records] = []
        for load in shuffle.loads(workspace, "claim", self.claims, self.limits):
            claims = shuffle.join("claim", [*standing, load])
            order = shuffle.repeated(claims["key"])
            order = order[np.lexsort([claims[name][order] for name in ("row", "rank", "check", "key")])]
            rows = claims["row"][order]
            wins = shuffle.starts_of_runs(claims["key"][order], claims["check"][order])
            yield shuffle.records("pair", key=rows[~wins], first=rows[wins][np.cumsum(wins) - 1][~wins])
            standing = [np.delete(claims, order[~wins])]
