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
from shardwright.shard.feeds import PartsFeed, ReadCounter, SourceFeed
from shardwright.shard.heartbeat import Heartbeat
from shardwright.shard.inference import SchemaInference
from shardwright.shard.pipeline import Pipeline
from shardwright.shard.records import Record, Unsettled, save_record
from shardwright.shard.rejects import RejectLog
from shardwright.shard.retry_hints import RetryHints
from shardwright.shard.sink import Sink
from shardwright.shard.stages import Stage
from shardwright.shard.step_runner import StepRunner, runs_user_code, step_name
from shardwright.shard.task import Task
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
    # The types to assume at each inference, of which the first `settled` are final.
    assumed: Sequence[Shape] = ()
    settled: int = 0
    # If set, only look at the types of this many inferences, and build nothing.
    inspect_only: int | None = None
    # To blank in the reasons of rejects, which are stored.
    secrets: frozenset[str] = frozenset()
    compression: str = "none"

    def __post_init__(self) -> None:
        self.size = self.feed.size
        if isinstance(self.feed, SourceFeed) and self.feed.piece.index:
            self.line_remark = " of that piece"

    def activities(self) -> dict[int, str]:
        steps = {index: f"in {step_name(index, step)}" for index, step in self.stage.steps.items()}
        return super().activities() | steps

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        assumed = list(self.assumed)
        for number in range(_EARLY_RESTARTS + 2 * len(assumed) + 2):
            with open_workspace(self.store, heartbeat) as workspace:
                try:
                    result = self._pass(workspace, hints, assumed, restart_early=number < _EARLY_RESTARTS)
                except BadFile as fault:
                    if self.settings.on_bad_file == "fail":
                        raise
                    result = self._set_file_aside(workspace, fault)
                if isinstance(result, Record):
                    if result.complete:
                        save_record(self.store, result)
                    return result
            assumed[: len(result)] = [inference.assumed for inference in result]
        raise StepError("a map gives other columns each time it is run on the same rows")

    def _pass(
        self, workspace: TaskWorkspace, hints: RetryHints, assumed: Sequence[Shape], *, restart_early: bool
    ) -> Record | list[SchemaInference]:
        """The record, or if the types drifted, the inferences, whose wider types the next pass assumes."""
        rejects = RejectLog(workspace, skipping=self.settings.on_bad_row == "skip", secrets=self.secrets)
        next_assumed = partial(next, iter(assumed))
        source_inference = None
        if isinstance(self.feed, SourceFeed):
            source_inference = SchemaInference(
                next_assumed(), partial(source_schema, source=self.feed.source)
            )
        runners = []
        for index, step in self.stage.steps.items():
            inference = SchemaInference(next_assumed(), schema_of) if isinstance(step, Map) else None
            runners.append(
                StepRunner(index, step, workspace, rejects, hints, self.settings.retries, inference)
            )
        sink = Sink(workspace, with_lines=not self.stage.is_last, compression=self.compression)
        pipeline = Pipeline(source_inference, runners, sink, settled=self.settled, wait=hints.last_attempt)
        if self.inspect_only is not None:
            pipeline.stop_after(self.inspect_only)

        record = Record(self.key)
        counter = ReadCounter(record, workspace, rejects)
        pipeline.start()
        for _ in self.feed.send(pipeline, counter):
            if (
                restart_early
                and workspace.progress.bytes_read <= self.size * _EARLY_SHARE
                and pipeline.drifted
            ):
                return pipeline.live_inferences
        pipeline.finish()

        inferences = pipeline.live_inferences
        # Drift at the last one to inspect is harmless, since nothing came after it.
        if any(inference.drifted for inference in inferences[: self.inspect_only and self.inspect_only - 1]):
            return inferences
        record.typings = [inference.typing() for inference in inferences]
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
        record.notes += [note for runner in runners for note in runner.notes]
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
