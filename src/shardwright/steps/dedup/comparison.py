"""Decide which rows are copies, through tasks that each hold a bounded share of the hashes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.steps.base import BarrierTask, Removals, ShardHashes, TaskRunner, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.exact import exact_pairs
from shardwright.steps.dedup.near import near_pairs
from shardwright.steps.dedup.removals import EXAMPLES, ListRemovals, lowest_pairs
from shardwright.steps.dedup.rows import Stretch, bounds_of, group_stretches, locate, number_rows
from shardwright.steps.dedup.shuffle import LAYOUTS, BlobRange, WorkLimits

LIMITS = WorkLimits()


@dataclass(frozen=True)
class CompareAll(BarrierTask):
    """The whole comparison. A small job runs it as one task; a large one calls `run_on` the workers."""

    stored_name = "Judgement"

    stretches: list[Stretch]
    across_splits: bool
    # None if only exact copies count.
    threshold: float | None
    limits: WorkLimits

    @property
    def label(self) -> str:
        return "compare hashes"

    def is_small(self) -> bool:
        row_bytes = LAYOUTS["claim" if self.threshold is None else "signature"].itemsize
        size = row_bytes * sum(stretch.rows for stretch in self.stretches)
        return size <= self.limits.small_job_bytes and len(self.stretches) <= 16 * self.limits.fan_out

    def run(self, workspace: Workspace) -> list[Any]:
        return self.run_on(_InlineRunner(workspace))

    def run_on(self, runner: TaskRunner) -> list[Any]:
        pairs: list[BlobRange] = exact_pairs(runner, self.stretches, self.across_splits, self.limits)
        if self.threshold is not None:
            pairs = pairs + near_pairs(runner, self.stretches, pairs, self.threshold, self.limits)
        groups = group_stretches(self.stretches, self.limits.load_bytes // 8, self.limits.fan_out, cut=False)
        by_row = shuffle.regroup(runner, "pair", pairs, bounds_of(groups), self.limits)
        before, seen = {}, Counter[str]()
        for stretch in self.stretches:
            before[stretch.row] = seen[stretch.split]
            seen[stretch.split] += stretch.rows
        return runner.run(
            [
                ListRemovals(group, own, self.limits, [before[stretch.row] for stretch in group])
                for group, own in zip(groups, by_row, strict=True)
                if own
            ]
        )


class _InlineRunner:
    """Runs tasks one after the other, within the task that is already running."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def run(self, tasks: Sequence[BarrierTask]) -> list[Any]:
        return [task.run(self._workspace) for task in tasks]


def find_duplicates(
    shards: Sequence[ShardHashes], runner: TaskRunner, *, across_splits: bool, threshold: float | None
) -> Removals:
    stretches = number_rows(shards)
    by_shard: list[Any] = [None] * len(shards)
    if not stretches:
        return Removals(by_shard)
    whole = CompareAll(stretches, across_splits, threshold, LIMITS)
    results = runner.run([whole])[0] if whole.is_small() else whole.run_on(runner)
    for result in results:
        for shard, split, removal in result["losses"]:
            by_shard[shard] = (by_shard[shard] or {}) | {split: removal}
    pairs = [pair for result in results for pair in result["examples"]][:EXAMPLES]
    sample = lowest_pairs(pair for result in results for pair in result.get("sample", ()))
    return Removals(
        by_shard,
        [(locate(stretches, first), locate(stretches, copy)) for copy, first in pairs],
        sample=[(locate(stretches, first), locate(stretches, copy)) for _, copy, first in sample],
    )
