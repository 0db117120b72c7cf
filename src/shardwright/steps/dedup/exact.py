"""Find exact copies: pair each row with the first that has its digest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.steps.base import BarrierTask, TaskRunner, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.rows import Stretch, group_stretches
from shardwright.steps.dedup.shuffle import LAYOUTS, BlobRange, Records, WorkLimits
from shardwright.steps.hashing import hash_text

_LINE_BITS = 40


def exact_pairs(
    runner: TaskRunner, stretches: list[Stretch], across_splits: bool, limits: WorkLimits
) -> list[BlobRange]:
    groups = group_stretches(stretches, limits.load_bytes // LAYOUTS["claim"].itemsize, limits.fan_out)
    claims = shuffle.gather(runner, [CollectDigests(group, across_splits) for group in groups])
    by_digest = shuffle.regroup_by_hash(runner, "claim", claims, limits)
    return shuffle.gather(runner, [KeepFirst(parts, limits) for parts in by_digest])


@dataclass(frozen=True)
class CollectDigests(BarrierTask):
    """Writes each row's digest with the row's number and rank, as records of the layout "claim"."""

    stored_name = "Claim"

    stretches: list[Stretch]
    across_splits: bool

    @property
    def label(self) -> str:
        return "collect hashes"

    def run(self, workspace: Workspace) -> list[BlobRange]:
        return shuffle.write(workspace, (self._claims(stretch, workspace) for stretch in self.stretches))

    def _claims(self, stretch: Stretch, workspace: Workspace) -> Records:
        digests = shuffle.read(workspace, "digest", BlobRange(stretch.digests, stretch.start, stretch.stop))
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
    """Writes (copy, first) pairs. It holds one record for each digest, however many copies there are."""

    stored_name = "KeepFirst"

    claims: list[BlobRange]
    limits: WorkLimits

    @property
    def label(self) -> str:
        return "compare hashes"

    def run(self, workspace: Workspace) -> list[BlobRange]:
        return shuffle.write(workspace, self._pairs(workspace))

    def _pairs(self, workspace: Workspace) -> Iterator[Records]:
        kept: list[Records] = []
        for load in shuffle.loads(workspace, "claim", self.claims, self.limits):
            claims = shuffle.join("claim", [*kept, load])
            order = shuffle.repeated(claims["key"])
            order = order[np.lexsort([claims[name][order] for name in ("row", "rank", "check", "key")])]
            rows = claims["row"][order]
            is_first = shuffle.starts_of_runs(claims["key"][order], claims["check"][order])
            yield shuffle.records(
                "pair", key=rows[~is_first], first=rows[is_first][np.cumsum(is_first) - 1][~is_first]
            )
            kept = [np.delete(claims, order[~is_first])]
