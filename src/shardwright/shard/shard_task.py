"""The task that builds one shard: read, steps, write, record."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from shardwright.cache.store import Store
from shardwright.columns.shape import Shape, schema_of
from shardwright.columns.type_names import decode_schema, encode_schema
from shardwright.errors import (
    BadFile,
    BadRow,
    CodeError,
    DataError,
    StartShardAgain,
    StepError,
    TooManyBadRows,
    TransientError,
)
from shardwright.job.model import RunSettings
from shardwright.shard.checkpoints import CheckpointWriter, ShardCheckpoints
from shardwright.shard.feeds import PartsFeed, ReadCounter, SourceFeed
from shardwright.shard.generated_feed import GeneratedFeed
from shardwright.shard.heartbeat import READING, Heartbeat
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
from shardwright.sources.integrity import check_intact
from shardwright.sources.reader import source_schema
from shardwright.steps.base import CarryOverStep, GlobalFilter
from shardwright.steps.user.call import UserCall
from shardwright.steps.user.importer import listed_imports, unlisted_imports
from shardwright.steps.user.local_modules import with_relative_paths
from shardwright.steps.user.map import Map

# Drift within this share of a shard restarts it at once, this many times. Later drift lets the
# pass run on to learn all of the types, so that one more pass is enough.
_EARLY_SHARE = 0.125
_EARLY_RESTARTS = 3
# Where the run fails either way, an error waits no longer than this for its file's checksum.
_CHECK_SECONDS = 5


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
    checkpoints: ShardCheckpoints = field(default_factory=ShardCheckpoints)
    # The job's folder.
    base: str = "/"
    # With more bad rows than this, the run fails whatever the other shards hold.
    max_bad_rows: float = math.inf

    def __post_init__(self) -> None:
        self.size = self.feed.size
        self.calls_generator = isinstance(self.feed, GeneratedFeed) and self.feed.file.runs_user_code
        if isinstance(self.feed, SourceFeed) and self.feed.piece.index and not self.feed.piece.is_portion:
            self.line_remark = " of that piece"

    def activities(self) -> dict[int, str]:
        steps = {index: f"in {step_name(index, step)}" for index, step in self.stage.steps.items()}
        return super().activities() | steps | ({READING: "in the generator"} if self.calls_generator else {})

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        while True:
            with suppress(StartShardAgain):
                return self._run_passes(heartbeat, hints)

    def _run_passes(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        assumed = list(self.assumed)
        stored = self.checkpoints.of_earlier_attempts(self.store) if hints.is_retry else {}
        for number in range(_EARLY_RESTARTS + 2 * len(assumed) + 2):
            with open_workspace(self.store, heartbeat) as workspace:
                try:
                    with self._corruption_first(workspace):
                        result = _Pass(self, workspace, hints, assumed, stored).run(
                            restart_early=number < _EARLY_RESTARTS
                        )
                except BadFile as fault:
                    is_retried = isinstance(fault, CodeError) and not hints.last_attempt
                    if self.settings.on_bad_file == "fail" or is_retried:
                        raise
                    result = self._set_file_aside(workspace, fault)
                if result is not None:
                    if result.complete:
                        save_record(self.store, result)
                    result.checkpoints = stored
                    return result
        raise StepError("a map gives other columns each time it is run on the same rows")

    @contextmanager
    def _corruption_first(self, workspace: TaskWorkspace) -> Iterator[None]:
        """Corrupt compressed data gives garbled rows long before its checksum tells why."""
        try:
            yield
        except (BadFile, TransientError):
            raise
        except (DataError, StepError) as error:
            feed, skips_files = self.feed, self.settings.on_bad_file == "skip"
            # A portion's file has been read to its end.
            if not isinstance(feed, SourceFeed) or isinstance(feed, GeneratedFeed) or feed.piece.is_portion:
                raise
            if skips_files or isinstance(error, BadRow | TooManyBadRows):
                workspace.heartbeat.enter(READING)
                counter = ReadCounter(Record(self.key), workspace, RejectLog(workspace, skipping=False))
                seconds = math.inf if skips_files and feed.max_rows is None else _CHECK_SECONDS
                check_intact(feed.piece, feed.source, counter, seconds)
            raise

    def _set_file_aside(self, workspace: TaskWorkspace, fault: BadFile) -> Record:
        rejects = RejectLog(workspace, skipping=True, secrets=self.secrets)
        rejects.write(fault)
        return Record(self.key, file_rejected=True, rejects=rejects.close())


class _Pass:
    """One reading of a shard's rows, from its feed or from its last checkpoint. New ones go into `stored`."""

    def __init__(
        self,
        task: ShardTask,
        workspace: TaskWorkspace,
        hints: RetryHints,
        assumed: list[Shape],
        stored: dict[int, Record],
    ) -> None:
        self._task, self._workspace, self._assumed, self._stored = task, workspace, assumed, stored
        self._resume = resume = task.checkpoints.latest(stored)
        self._record = resume.new_record(task.key) if resume else Record(task.key)
        self._rejects = RejectLog(
            workspace,
            skipping=task.settings.on_bad_row == "skip",
            secrets=task.secrets,
            limit=task.max_bad_rows,
        )
        next_assumed = partial(next, iter(assumed[len(self._record.typings) :]))
        self._source_inference = None
        if isinstance(task.feed, SourceFeed) and not resume:
            schema_of_source = partial(source_schema, source=task.feed.source)
            self._source_inference = SchemaInference(next_assumed(), schema_of_source)
        self._redactors = [redact for step in task.stage.steps.values() if (redact := step.redactor())]
        self._runners: list[StepRunner] = []
        self._writers: dict[int, CheckpointWriter] = {}
        for index, step in task.stage.steps.items():
            if resume and index <= resume.index:
                continue
            inference = SchemaInference(next_assumed(), schema_of) if isinstance(step, Map) else None
            runner = StepRunner(
                index,
                step,
                workspace,
                self._rejects,
                hints,
                task.settings.retries,
                inference,
                self._redactors,
            )
            self._runners.append(runner)
            if index in task.checkpoints.keys and isinstance(runner.step, UserCall):
                self._writers[index] = CheckpointWriter(runner.step, workspace, task.compression)
                self._rejects.copies[index] = self._writers[index].rejects
        self._sink = Sink(workspace, with_lines=not task.stage.is_last, compression=task.compression)
        # To the pipeline, all the inferences before a checkpoint are one, which is given no rows.
        hidden = len(self._record.typings) - 1 if resume else 0
        self._inspect_only = task.inspect_only and max(1, task.inspect_only - hidden)
        self._pipeline = Pipeline(
            SchemaInference(Shape(), schema_of) if resume else self._source_inference,
            self._runners,
            self._sink,
            settled=task.settled - hidden,
            wait=hints.last_attempt,
            copies={index: writer.add for index, writer in self._writers.items()},
            input_schema=decode_schema(resume.schema) if resume and resume.schema else None,
        )
        if self._inspect_only is not None:
            self._pipeline.stop_after(self._inspect_only)

    def run(self, *, restart_early: bool) -> Record | None:
        """None if the types drifted. `assumed` then has the wider ones, for the next pass."""
        pipeline, workspace, rejects = self._pipeline, self._workspace, self._rejects
        pipeline.start()
        for _ in self._send():
            is_early = workspace.progress.bytes_read <= self._task.size * _EARLY_SHARE
            if restart_early and is_early and pipeline.drifted:
                self._widen_assumed()
                return None
        for finished in pipeline.finish():
            self._save_checkpoint(finished)

        # Drift at the last one to inspect is harmless, since nothing came after it.
        before_last = self._inspect_only and self._inspect_only - 1
        if any(inference.drifted for inference in pipeline.live_inferences[:before_last]):
            self._widen_assumed()
            return None
        if not pipeline.is_whole:
            typings = [*self._record.typings, *(inference.typing() for inference in self._live_inferences)]
            record = Record(self._task.key, typings, lines=self._record.lines, complete=False)
            record.rows_read = self._record.rows_read
            if pipeline.fault:
                record.checkpoints = self._stored
                raise Unsettled(pipeline.fault, record)
            return record

        record = self._record_after(self._runners, self._sink.schema)
        record.outputs, record.tokens = self._sink.close(), self._sink.tokens
        if self._runners:
            _close_barrier(self._runners[-1], workspace, record)
        record.rows_rejected, record.rejects = rejects.count, rejects.close()
        record.blobs, record.lines_lost_at = workspace.blobs, rejects.lines_lost_at
        return record

    def _send(self) -> Iterator[None]:
        if self._resume is None:
            counter = ReadCounter(self._record, self._workspace, self._rejects, self._redactors)
            yield from self._task.feed.send(self._pipeline, counter)
            return
        self._rejects.resume_from(self._resume.record)
        for batch in self._resume.batches(self._workspace, self._task.size, self._rejects):
            self._pipeline.take(batch)
            yield

    @property
    def _live_inferences(self) -> list[SchemaInference]:
        return self._pipeline.live_inferences[1 if self._resume else 0 :]

    def _widen_assumed(self) -> None:
        for number, inference in enumerate(self._live_inferences, start=len(self._record.typings)):
            self._assumed[number] = inference.assumed

    def _record_after(self, runners: Sequence[StepRunner], written: pa.Schema | None) -> Record:
        """What was read, and what these first steps have counted."""
        record = copy.deepcopy(self._record)
        inferences = [self._source_inference, *(runner.inference for runner in runners)]
        record.typings += [inference.typing() for inference in inferences if inference]
        schema = self._pipeline.expected_schema(runners) if written is None else written
        record.schema = "" if schema is None else encode_schema(schema)
        record.steps |= {runner.index: runner.report for runner in runners}
        record.stats |= {runner.index: runner.stats.close() for runner in runners}
        record.notes += [note for runner in runners for note in runner.notes]
        if self._task.calls_generator or any(runs_user_code(runner.step) for runner in runners):
            record.imports |= with_relative_paths(unlisted_imports(), self._task.base)
        return record

    def _save_checkpoint(self, runners: Sequence[StepRunner]) -> None:
        task, index = self._task, runners[-1].index
        if not (writer := self._writers.get(index)) or not writer.is_kept():
            return
        record = self._record_after(runners, writer.schema)
        record.key = task.checkpoints.keys[index]
        if (lost_at := self._rejects.lines_lost_at) is not None and lost_at <= index:
            record.lines_lost_at = lost_at
        # Its key does not cover the modules that came with the later steps.
        steps = (step for at, step in task.stage.steps.items() if at <= index)
        if any(isinstance(step, UserCall) and step.imports_by_name for step in steps):
            record.imports |= with_relative_paths(listed_imports(), task.base)
        writer.save(record, task.checkpoints.author)
        self._stored[index] = record


def _close_barrier(runner: StepRunner, workspace: TaskWorkspace, record: Record) -> None:
    if isinstance(runner.step, GlobalFilter):
        record.result = runner.step.summarize(runner)
    elif isinstance(runner.step, CarryOverStep):
        tails = Sink(workspace, with_lines=False)
        for batch in runner.step.tail():
            if len(batch):
                tails.write(batch)
        record.tails = tails.close()
        record.tokens += tails.tokens
        record.tail_schema = "" if tails.schema is None else encode_schema(tails.schema)
