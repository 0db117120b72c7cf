"""Hand tasks to the executor, keep the progress, and put a failure in the user's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from shardwright.cache.layout import digest
from shardwright.coordinator.inventory import Inventory
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan
from shardwright.coordinator.units import Shard
from shardwright.errors import (
    BadFile,
    BadRow,
    CodeError,
    DataError,
    GeneratorError,
    ShardwrightError,
    StepError,
    is_generated,
)
from shardwright.generators.base import GeneratedFile
from shardwright.shard.index_task import IndexTask
from shardwright.shard.records import BUILD_VERSION, Record
from shardwright.shard.side_tasks import CompareTask, CountLinesTask
from shardwright.shard.task import Executor, Outcome, Task
from shardwright.sources.piece import Piece, SourceFile
from shardwright.sources.places import move_fault
from shardwright.steps.base import BarrierTask
from shardwright.steps.reference import ReferenceStep

_REMEDIES = {
    BadRow: "Fix the file, or set run.on_bad_row: skip.",
    BadFile: "Fix the file, or set run.on_bad_file: skip.",
    CodeError: "Fix the step or the row, or set run.on_bad_row: skip.",
    GeneratorError: "Fix the generator, or set run.on_bad_file: skip to go on without this shard.",
}


class ShardFailure(Exception):
    """Carries a shard's error out of the executor, which must stop before the line is worked out."""

    def __init__(self, shard: Shard, error: ShardwrightError) -> None:
        self.shard, self.error = shard, error


def piece_key(plan: Plan, piece: Piece) -> str:
    file = piece.file
    place: tuple[object, ...] = ()
    if piece.is_portion:
        place = "portion", piece.index, piece.count
    elif piece.count > 1:
        place = piece.start, piece.stop, piece.index == piece.count - 1
    reader = [plan.source_key, *plan.reader_revisions(file), *file.context]
    name, content = plan.contents.name_and_digest(file, plan.job.source)
    return digest(*reader, name, file.split, content, place, piece.lines_before)


class Dispatcher:
    """It is also the `TaskRunner` through which a global filter compares the shards."""

    def __init__(
        self, plan: Plan, executor: Executor, monitor: Monitor, inventory: Inventory | None = None
    ) -> None:
        self.plan = plan
        self.monitor = monitor
        monitor.begin(f"reading {plan.store.location}")
        self.inventory = inventory or Inventory(plan, monitor.tick)
        self._executor = executor

    def execute(
        self, title: str, tasks: Iterable[Task], sizes: Sequence[int], done: Callable[[Task, Outcome], None]
    ) -> None:
        if not sizes:
            return
        phase = self.monitor.begin(title, len(sizes), sum(sizes))

        def finished(task: Task, outcome: Outcome) -> None:
            if isinstance(outcome, Record):
                phase.tasks_done += 1
                phase.bytes_done += task.size
                phase.rows_done += outcome.rows_read or sum(out.rows for out in outcome.outputs.values())
                self.inventory.written(outcome.files())
            done(task, outcome)

        self._executor.run(tasks, len(sizes), finished)
        self.monitor.begin("collecting the results")

    def run(self, comparisons: Sequence[BarrierTask]) -> list[Any]:
        store = self.plan.store
        tasks = [CompareTask(c.label, digest(BUILD_VERSION, c.stored_name, c), store, c) for c in comparisons]
        return [record.result for record in self._once("comparing the shards", tasks)]

    def make_index(self, step: ReferenceStep, files: Sequence[SourceFile], place: str) -> Record:
        key, store = digest(BUILD_VERSION, "index", step.kind, step.fingerprint()), self.plan.store
        if self.inventory.find([key]) == [None]:
            for file in files:
                if isinstance(file, GeneratedFile):
                    self.inventory.obsolete.update(sent := file.send(store))
                    self.inventory.written(sent)
        label = f"{step.label}: index"
        task = IndexTask(label, key, store, step, step.reference.for_workers(), files, place)
        return self._once(label, [task])[0]

    def count_lines(self, shards: Sequence[Shard]) -> None:
        """Fill in the lines of those shards that do not know theirs."""
        unknown = [(shard, shard.piece) for shard in shards if shard.lines is None and shard.piece]
        tasks = [
            CountLinesTask(
                shard.label, digest("lines", piece_key(plan, piece)), plan.store, piece, plan.portable_source
            )
            for shard, piece in unknown
            for plan in [self.plan.sources.get(shard.source, self.plan)]
        ]
        for (shard, _), record in zip(unknown, self._once("counting lines", tasks), strict=True):
            shard.lines = record.lines

    def _once(self, title: str, tasks: Sequence[CompareTask | CountLinesTask | IndexTask]) -> list[Record]:
        keys = [task.key for task in tasks]
        records = {record.key: record for record in self.inventory.find(keys) if record}
        missing = [task for task in tasks if task.key not in records]

        def done(task: Task, outcome: Outcome) -> None:
            if isinstance(outcome, DataError):
                outcome.file = outcome.file or task.label
            if not isinstance(outcome, Record):
                raise outcome
            records[outcome.key] = outcome

        self.execute(title, missing, [0] * len(missing), done)
        for record in records.values():
            self.inventory.use(record)
        return [records[key] for key in keys]

    def line_offsets(self, shards: Sequence[Shard]) -> dict[Shard, int]:
        """`lines_before` of every shard, given all of them in source order."""
        self.count_lines([shard.previous for shard in shards if shard.previous])
        offsets: dict[Shard, int] = {}
        for shard in shards:
            before = shard.previous
            offsets[shard] = offsets[before] + (before.lines or 0) if before else 0
        return offsets

    def lines_before(self, shard: Shard) -> int:
        earlier = shard.earlier()
        self.count_lines(earlier)
        return sum(shard.lines or 0 for shard in earlier)

    def place(self, shard: Shard, line: int) -> tuple[str, int]:
        return shard.place(line, 0 if shard.members else self.lines_before(shard))

    def locate(self, shard: Shard, fault: DataError) -> None:
        """Gives it its file and that file's line, unless it has both from its task."""
        if shard.piece is None or fault.line is None:
            fault.file, fault.line = shard.file, None
        elif not fault.file:
            move_fault(fault, *self.place(shard, fault.line))

    def raise_located(self, failure: ShardFailure) -> NoReturn:
        shard, error = failure.shard, failure.error
        if isinstance(error, DataError):
            self.locate(shard, error)
            remedy = _REMEDIES.get(type(error), "")
            remedy = remedy.replace("the file", "the row") if is_generated(shard.file) else remedy
            error.advice = "\n".join(filter(None, [error.advice, remedy]))
        elif isinstance(error, StepError) and shard.source_stages:
            error = StepError(f"on the rows of source {shard.source}: {error}")
        raise error from None
