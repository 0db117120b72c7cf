"""What a run would build, and why. It is the real build, stopped at its first task."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from shardwright.coordinator.builder import Builder
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan
from shardwright.coordinator.units import Shard, Unit
from shardwright.errors import is_generated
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
    # The same for the own steps of each named source.
    source_steps: dict[str, dict[int, int | None]] = field(default_factory=dict)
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
    readers = builder.sources.values() or [builder]
    result = Forecast(
        total=sum(shard.reads_source for own in readers for shard in own.shards),
        removed_files=[name for name in (plan.ledger.sources if plan.ledger else ()) if name not in present],
    )
    if builder.sources and not builder.shards:  # It stopped within the sources' own stages.
        result.steps = dict.fromkeys(range(len(plan.steps)))
        steps_changed = plan.step_settings != {k: v for k, v in plan.built_settings.items() if ": " not in k}
        for name, own in builder.sources.items():
            to_build, result.source_steps[name] = _work_left(own, tasks)
            result.to_build += to_build
            if steps_changed:
                listed = dict(to_build)
                rest = [
                    shard.label for shard in own.shards if shard.reads_source and shard.label not in listed
                ]
                result.to_build += [(label, "a change in the job's steps") for label in rest]
    else:
        result.to_build, result.steps = _work_left(builder, tasks)
    if tasks and result.total > len(result.to_build):
        result.remark = "More is built if the schema changes, or if a step that spans files takes other rows."
    return result


def _work_left(builder: Builder, tasks: list[Task]) -> tuple[list[tuple[str, str]], dict[int, int | None]]:
    """Its shards and its steps, as `Forecast` has them."""
    plan, stages = builder.plan, builder.plan.stages[builder.stages_done :]
    if not stages:
        return [], {}
    own_keys = {unit.key for unit in builder.units}
    tasks = [task for task in tasks if not isinstance(task, ShardTask) or task.key in own_keys]
    keys = {task.key for task in tasks if isinstance(task, ShardTask)}
    keys |= {task.record.key for task in tasks if isinstance(task, WidenTask)} & own_keys
    to_build = []
    for unit in builder.units:
        if (unit.key in keys or not _is_finished(unit)) and unit.shard.reads_source:
            refusal = builder.dispatcher.inventory.refusals.get(unit.key)
            schema = "the schema has changed" if _is_finished(unit) else None
            to_build.append((unit.shard.label, refusal or schema or _reason(plan, unit.shard)))
    if not builder.units:  # It stopped at numbering the lines for `origin`.
        changed = set(plan.changed_files())
        to_build = [
            (s.label, _reason(plan, s)) for s in builder.shards if s.piece and s.piece.file in changed
        ]
    counts = _shards_by_step(stages[0], builder.units, tasks)
    steps: dict[int, int | None] = dict(counts) if counts or keys else dict.fromkeys(stages[0].steps)
    return to_build, steps | dict.fromkeys(index for stage in stages[1:] for index in stage.steps)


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
        return "new shard" if is_generated(shard.file) else "new file"
    if ledger.sources[shard.file] != plan.file_digest(shard.piece.file):
        return "its code or arguments have changed" if is_generated(shard.file) else "the file has changed"
    names = dict.fromkeys([*plan.settings, *plan.built_settings])
    changed = [name for name in names if plan.settings.get(name) != ledger.settings.get(name)]
    return f"a change in {', '.join(changed)}" if changed else "no finished work for it is in the cache"
