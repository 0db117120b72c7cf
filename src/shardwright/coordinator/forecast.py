"""What a run would build, and why. It is the real build, stopped at its first task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shardwright.coordinator.builder import Builder
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan, file_digest
from shardwright.coordinator.units import Shard, Unit
from shardwright.shard.shard_task import ShardTask
from shardwright.shard.side_tasks import WidenTask
from shardwright.shard.stages import Stage
from shardwright.shard.task import Outcome, Task
from shardwright.steps.registry import check_steps


@dataclass
class Forecast:
    total: int
    # The reason for each shard, by its label.
    to_build: list[tuple[str, str]] = field(default_factory=list)
    # The steps that will run, by their index, each with its shards; None where that depends on earlier ones.
    steps: dict[int, int | None] = field(default_factory=dict)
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
    stages = list(plan.stages)
    try:
        while stages:
            builder.run_stage(stages[0])
            del stages[0]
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
        if (unit.key in keys or not _is_finished(unit)) and unit.shard.piece:
            refusal = builder.dispatcher.inventory.refusals.get(unit.key)
            schema = "the schema has changed" if _is_finished(unit) else None
            result.to_build.append((unit.shard.label, refusal or schema or _reason(plan, unit.shard)))
    if not builder.units:  # It stopped at numbering the lines for `origin`.
        changed = set(plan.changed_files())
        result.to_build = [
            (s.label, _reason(plan, s)) for s in builder.shards if s.piece and s.piece.file in changed
        ]
    if stages:
        counts = _shards_by_step(stages[0], builder.units, tasks)
        result.steps = dict(counts) if counts or keys else dict.fromkeys(stages[0].steps)
        result.steps |= dict.fromkeys(index for stage in stages[1:] for index in stage.steps)
    if tasks and result.total > len(result.to_build):
        result.remark = "More is built if the schema changes, or if a step that spans files takes other rows."
    return result


def _is_finished(unit: Unit) -> bool:
    return bool(unit.record and unit.record.complete)


def _shards_by_step(stage: Stage, units: list[Unit], tasks: list[Task]) -> dict[int, int]:
    """A shard runs the steps after its checkpoint. One that has a checkpoint may not have its task yet."""
    last_done = {unit.key: max(unit.checkpoints, default=-1) for unit in units if not _is_finished(unit)}
    for task in tasks:
        if isinstance(task, ShardTask):
            last_done[task.key] = task.checkpoints.resume.index if task.checkpoints.resume else -1
    return dict(sorted(Counter(i for done in last_done.values() for i in stage.steps if i > done).items()))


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
