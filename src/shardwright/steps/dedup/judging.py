"""Decide which rows are copies, through chores that each hold a bounded share of the hashes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.steps.base import BarrierTask, Removals, ShardHashes, TaskRunner, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.exact import exact_pairs
from shardwright.steps.dedup.losses import EXAMPLES, Settle
from shardwright.steps.dedup.near import near_pairs
from shardwright.steps.dedup.rows import Stretch, bounds_of, group_stretches, locate, number_rows
from shardwright.steps.dedup.shuffle import LAYOUTS, Limits, Slice

LIMITS = Limits()


@dataclass(frozen=True)
class Judgement(BarrierTask):
    """All of the comparing. A small job runs it as one chore, and a large one as many."""

    stretches: list[Stretch]
    across_splits: bool
    # None if only exact copies count.
    threshold: float | None
    limits: Limits

    @property
    def label(self) -> str:
        return "compare hashes"

    def is_small(self) -> bool:
        row_bytes = LAYOUTS["claim" if self.threshold is None else "signature"].itemsize
        size = row_bytes * sum(stretch.rows for stretch in self.stretches)
        return size <= self.limits.small_job_bytes and len(self.stretches) <= 16 * self.limits.fan

    def run(self, workspace: Workspace) -> list[Any]:
        return self.share_out(_Alone(workspace))

    def share_out(self, crew: TaskRunner) -> list[Any]:
        pairs: list[Slice] = exact_pairs(crew, self.stretches, self.across_splits, self.limits)
        if self.threshold is not None:
            pairs = pairs + near_pairs(crew, self.stretches, pairs, self.threshold, self.limits)
        groups = group_stretches(self.stretches, self.limits.load_bytes // 8, self.limits.fan, cut=False)
        by_row = shuffle.regroup(crew, "pair", pairs, bounds_of(groups), self.limits)
        return crew.run([Settle(*work, self.limits) for work in zip(groups, by_row, strict=True) if work[1]])


class _Alone:
    """A crew of one: the worker that is already running."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def run(self, chores: Sequence[BarrierTask]) -> list[Any]:
        return [chore.run(self._workspace) for chore in chores]


def judge(
    shards: Sequence[ShardHashes], crew: TaskRunner, *, across_splits: bool, threshold: float | None
) -> Removals:
    stretches = number_rows(shards)
    losses: list[Any] = [None] * len(shards)
    if not stretches:
        return Removals(losses)
    judgement = Judgement(stretches, across_splits, threshold, LIMITS)
    settled = crew.run([judgement])[0] if judgement.is_small() else judgement.share_out(crew)
    for result in settled:
        for shard, split, loss in result["losses"]:
            losses[shard] = (losses[shard] or {}) | {split: loss}
    pairs = [pair for result in settled for pair in result["examples"]][:EXAMPLES]
    return Removals(losses, [(locate(stretches, first), locate(stretches, copy)) for copy, first in pairs])
