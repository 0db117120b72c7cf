"""What a run would build, and why. It is the real build, stopped at its first task."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shardwright.coordinator.builder import Builder
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan, file_digest
from shardwright.coordinator.units import Shard
from shardwright.shard.shard_task import ShardTask
from shardwright.shard.side_tasks import WidenTask
from shardwright.shard.task import Outcome, Task
from shardwright.steps.registry import check_steps


@dataclass
class Forecast:
    total: int
    # The reason for each shard, by its label.
    to_build: list[tuple[str, str]] = field(default_factory=list)
    removed_files: list[str] = field(default_factory=list)
    up_to_date: bool = False
    remark: str = ""


class _FirstTasks(Exception):
    def __init__(self, tasks: list[Task]) -> None:
        self.tasks = tasks


class _NoExecutor:
    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        raise _FirstTasks(list(tasks))


def forecast(plan: Plan, monitor: Monitor) -> Forecast:
    if plan.ledger and plan.is_done:
        return Forecast(plan.ledger.shards, up_to_date=True)
    check_steps(plan.job, plan.steps)
    builder, tasks = Builder(plan, _NoExecutor(), monitor), []
    try:
        for stage in plan.stages:
            builder.run_stage(stage)
    except _FirstTasks as first:
        tasks = first.tasks
    present = {file.name for file in plan.listing.files}
    result = Forecast(
        total=sum(shard.piece is not None for shard in builder.shards),
        removed_files=[name for name in (plan.ledger.sources if plan.ledger else ()) if name not in present],
    )
    keys = {task.key for task in tasks if isinstance(task, ShardTask)}
    keys |= {task.record.key for task in tasks if isinstance(task, WidenTask)}
    for unit in builder.units:
        if unit.key in keys and unit.shard.piece:
            refusal = builder.dispatcher.inventory.refusals.get(unit.key)
            schema = "the schema has changed" if unit.record else None
            result.to_build.append((unit.shard.label, refusal or schema or _reason(plan, unit.shard)))
    if not builder.units:  # It stopped at numbering the lines for `origin`.
        changed = set(plan.changed_files())
        result.to_build = [
            (s.label, _reason(plan, s)) for s in builder.shards if s.piece and s.piece.file in changed
        ]
    if tasks and result.total > len(result.to_build):
        result.remark = "More is built if the schema changes, or if a step that spans files takes other rows."
    return result


def _reason(plan: Plan, shard: Shard) -> str:
    ledger = plan.ledger
    if plan.force:
        return "forced"
    if not ledger or not shard.piece or shard.file not in ledger.sources:
        return "new file"
    if ledger.sources[shard.file] != file_digest(shard.piece.file):
        return "the file has changed"
    names = dict.fromkeys([*plan.settings, *ledger.settings])
    changed = [name for name in names if plan.settings.get(name) != ledger.settings.get(name)]
    return f"a change in {', '.join(changed)}" if changed else "no finished work for it is in the cache"
