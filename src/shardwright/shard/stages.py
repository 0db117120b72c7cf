"""A job's steps, grouped into stages that run fused. A barrier ends a stage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.cache.layout import digest
from shardwright.steps.base import CarryOverStep, GlobalFilter, Step
from shardwright.steps.user.call import UserCall
from shardwright.steps.user.map import Map


@dataclass(frozen=True)
class Stage:
    # By their index in the job.
    steps: dict[int, Step]
    # Only the first stage reads the source. The others read the parts of the one before.
    is_first: bool
    is_last: bool
    key: str
    # As version 0.1 made it.
    released_key: str = ""
    # The job's first, where it has named sources. It reads the parts that their own stages leave.
    follows_sources: bool = False

    @property
    def barrier(self) -> tuple[int, GlobalFilter | CarryOverStep] | None:
        for index, step in self.steps.items():
            if isinstance(step, GlobalFilter | CarryOverStep):
                return index, step
        return None

    @property
    def inferences(self) -> int:
        """How often rows get their types: after the source, and after each map."""
        return self.is_first + sum(isinstance(step, Map) for step in self.steps.values())

    @property
    def ends_in_inference(self) -> bool:
        """Whether the rows are stored just as the last inference typed them."""
        return isinstance(self.steps[max(self.steps)], Map) if self.steps else self.is_first

    def checkpoint_keys(self) -> dict[int, str]:
        """For each step whose result may be stored, a digest of the stage up to and with it."""
        keys, so_far = {}, []
        calls = {index: step for index, step in self.steps.items() if isinstance(step, UserCall)}
        for index, step in self.steps.items():
            so_far.append((index, step.kind, step.fingerprint()))
            if index not in calls or not calls[index].checkpoint:
                continue
            # Steps that pass something on beside the rows must run together.
            pairs = ((calls[a], calls[b]) for a in calls for b in calls if a <= index < b)
            if calls[index].checkpoint is True or not any(a.shares_state_with(b) for a, b in pairs):
                keys[index] = digest("checkpoint", so_far)
        return keys

    @property
    def label(self) -> str:
        return ", ".join(["load"] * self.is_first + [step.kind for step in self.steps.values()]) or "write"


def make_stages(steps: Sequence[Step], *, are_last: bool = True) -> list[Stage]:
    """`are_last` is false for a named source's steps, which the job's follow."""
    groups: list[dict[int, Step]] = [{}]
    for index, step in enumerate(steps):
        groups[-1][index] = step
        # A global filter always has a stage after it, which leaves out the rows that it removes.
        if isinstance(step, GlobalFilter) or (isinstance(step, CarryOverStep) and index < len(steps) - 1):
            groups.append({})
    stages = []
    for number, group in enumerate(groups):
        is_last = are_last and number == len(groups) - 1
        key = digest(is_last, [(i, step.kind, step.shard_fingerprint()) for i, step in group.items()])
        released = digest(is_last, [(i, step.kind, step.released_fingerprint()) for i, step in group.items()])
        stages.append(Stage(group, number == 0, is_last, key, released))
    return stages
