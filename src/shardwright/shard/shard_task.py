"""The task that builds one shard: read, steps, write, record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from shardwright.cache.store import Store
from shardwright.columns.shape import Shape, schema_of
from shardwright.columns.type_names import encode_schema
from shardwright.errors import BadFile, StepError
from shardwright.job.model import RunSettings
from shardwright.shard.feeds import PartsFeed, SourceFeed, Tally
from shardwright.shard.heartbeat import Heartbeat, Position
from shardwright.shard.inference import SchemaInference
from shardwright.shard.pipeline import Pipeline
from shardwright.shard.records import Record, Unsettled, save_record
from shardwright.shard.rejects import RejectLog
from shardwright.shard.sink import Sink
from shardwright.shard.stages import Stage
from shardwright.shard.step_runner import StepRunner, runs_user_code, step_name
from shardwright.shard.task import RetryHints, Task
from shardwright.shard.workspace import TaskWorkspace, open_workspace
from shardwright.sources.reader import source_schema
from shardwright.steps.base import CarryOverStep, GlobalFilter
from shardwright.steps.user.importer import unlisted_imports
from shardwright.steps.user.map import Map

# Drift within this share of a shard restarts it at once, this many times. Later drift lets the
# pass run on to learn all of the types, so that one more pass is enough.
_EARLY_SHARE = 0.125
_EARLY_RESTARTS = 3


@dataclass
class ShardTask(Task):
    label: str
    key: str
    store: Store
    settings: RunSettings
    stage: Stage
    feed: SourceFeed | PartsFeed
    # The types to assume at each gate, of which the first `settled` are final.
    bets: Sequence[Shape] = ()
    settled: int = 0
    # If set, only look at the types of this many gates, and build nothing.
    horizon: int | None = None
    # To blank in the reasons of rejects, which are stored.
    secrets: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.size = self.feed.size
        if isinstance(self.feed, SourceFeed) and self.feed.piece.index:
            self.line_remark = " of that piece"

    def activity(self, at: Position) -> str:
        step = self.stage.steps.get(at.phase)
        return f"in {step_name(at.phase, step)}" if step else super().activity(at)

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        bets = list(self.bets)
        for number in range(_EARLY_RESTARTS + 2 * len(bets) + 2):
            with open_workspace(self.store, heartbeat) as workspace:
                try:
                    result = self._pass(workspace, hints, bets, impatient=number < _EARLY_RESTARTS)
                except BadFile as fault:
                    if self.settings.on_bad_file == "fail":
                        raise
                    result = self._set_file_aside(workspace, fault)
                if isinstance(result, Record):
                    if result.complete:
                        save_record(self.store, result)
                    return result
            bets[: len(result)] = [gate.bet for gate in result]
        raise StepError("a map gives other columns each time it is run on the same rows")

    def _pass(
        self, workspace: TaskWorkspace, hints: RetryHints, bets: Sequence[Shape], *, impatient: bool
    ) -> Record | list[SchemaInference]:
        """The record, or if the types drifted, the gates with the wider bets for another pass."""
        rejects = RejectLog(workspace, skipping=self.settings.on_bad_row == "skip", secrets=self.secrets)
        next_bet = partial(next, iter(bets))
        source_gate = None
        if isinstance(self.feed, SourceFeed):
            source_gate = SchemaInference(next_bet(), partial(source_schema, source=self.feed.source))
        runners = []
        for index, step in self.stage.steps.items():
            gate = SchemaInference(next_bet(), schema_of) if isinstance(step, Map) else None
            runners.append(StepRunner(index, step, workspace, rejects, hints, self.settings.retries, gate))
        sink = Sink(workspace, with_lines=not self.stage.is_last)
        pipeline = Pipeline(source_gate, runners, sink, settled=self.settled, wait=hints.last_attempt)
        if self.horizon is not None:
            pipeline.stop_after(self.horizon)

        record = Record(self.key)
        tally = Tally(record, workspace, rejects)
        pipeline.start()
        for _ in self.feed.pour(pipeline, tally):
            if impatient and tally.size <= self.size * _EARLY_SHARE and pipeline.drifted:
                return pipeline.live_gates
        pipeline.finish()

        gates = pipeline.live_gates
        # Drift at the horizon is harmless, since nothing came after it.
        if any(gate.drifted for gate in gates[: self.horizon and self.horizon - 1]):
            return gates
        record.typings = [gate.typing() for gate in gates]
        if not pipeline.is_whole:
            record = Record(self.key, record.typings, lines=record.lines, complete=False)
            if pipeline.fault:
                raise Unsettled(pipeline.fault, record)
            return record

        record.outputs = sink.close()
        if (schema := pipeline.schema()) is not None:
            record.schema = encode_schema(schema)
        if runners:
            _close_barrier(runners[-1], workspace, record)
        record.steps |= {runner.index: runner.report for runner in runners}
        record.rows_rejected, record.rejects = rejects.count, rejects.close()
        record.blobs, record.lines_lost_at = workspace.blobs, rejects.lines_lost_at
        if any(map(runs_user_code, self.stage.steps.values())):
            record.imports = unlisted_imports()
        return record

    def _set_file_aside(self, workspace: TaskWorkspace, fault: BadFile) -> Record:
        rejects = RejectLog(workspace, skipping=True, secrets=self.secrets)
        rejects.write(fault)
        return Record(self.key, file_rejected=True, rejects=rejects.close())


def _close_barrier(runner: StepRunner, workspace: TaskWorkspace, record: Record) -> None:
    if isinstance(runner.step, GlobalFilter):
        record.result = runner.step.summarize(runner)
    elif isinstance(runner.step, CarryOverStep):
        tails = Sink(workspace, with_lines=False)
        for batch in runner.step.tail():
            if len(batch):
                tails.write(batch)
        record.tails = tails.close()
        record.tail_schema = "" if tails.schema is None else encode_schema(tails.schema)
