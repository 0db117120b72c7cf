"""Where a shard's rows come from: a piece of a source file, or the parts of the stage before."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.cache.manifest import StepReport
from shardwright.cache.sampled_rows import Redactor
from shardwright.columns.block import Block
from shardwright.columns.labels import LabelNames
from shardwright.columns.media_features import MediaFeatures
from shardwright.columns.observe import MixedValues, UnstorableValue
from shardwright.columns.type_names import decode_schema
from shardwright.errors import BadFile, BadRow, DataError, ShardwrightError
from shardwright.job.source import Source
from shardwright.shard.heartbeat import READING
from shardwright.shard.joining import Join
from shardwright.shard.pipeline import Pipeline
from shardwright.shard.records import Record, SplitOutput
from shardwright.shard.rejects import RejectLog
from shardwright.shard.sink import read_outputs
from shardwright.shard.step_stats import StatsCollector
from shardwright.shard.workspace import TaskWorkspace
from shardwright.sources.discovery.listing import has_changed
from shardwright.sources.discovery.saved_datasets import IMMUTABLE
from shardwright.sources.io.checksum import RangeChecksum
from shardwright.sources.io.storage import is_remote
from shardwright.sources.piece import Piece
from shardwright.sources.places import Members
from shardwright.sources.reader import read_blocks
from shardwright.steps.base import Batch, GlobalFilter

_MAX_NOTES = 100
# This much is read for a checksum's sake even where that would not pay for a large file.
_CHEAP_READ_BYTES = 16 << 20
_CHEAP_READ_FILES = 100


class SourceChanged(ShardwrightError):
    """A file is no longer what the plan saw, so what was read of it may be a mix."""


class ReadCounter:
    """The `ReadListener` that counts what a reader reports into the shard's record."""

    def __init__(
        self, record: Record, workspace: TaskWorkspace, rejects: RejectLog, redactors: Sequence[Redactor] = ()
    ) -> None:
        self.record = record
        self.workspace = workspace
        self.rejects = rejects
        self.redactors = redactors

    def advance(self, size: int, lines: int) -> None:
        self.workspace.progress.bytes_read, self.record.lines = size, lines
        self.workspace.tick()

    def bad_row(self, fault: BadRow) -> None:
        self.rejects.bad_row(fault)
        self.record.rows_read += 1

    def count(self, what: str, number: int) -> None:
        self.record.counts[what] = self.record.counts.get(what, 0) + number

    def note(self, remark: str) -> None:
        if remark not in self.record.notes and len(self.record.notes) < _MAX_NOTES:
            self.record.notes.append(remark)

    def name_labels(self, names: LabelNames) -> None:
        self.record.label_names = names

    def name_media(self, features: MediaFeatures) -> None:
        self.record.media_features = features


@dataclass(frozen=True)
class SourceFeed:
    piece: Piece
    source: Source
    # For a preview: stop once this many rows are read.
    max_rows: int | None = None
    # The sizes of the file's earlier pieces, in all.
    bytes_before: int = 0
    has_steps: bool = False

    @property
    def size(self) -> int:
        return self.piece.size

    def send(self, pipeline: Pipeline, counter: ReadCounter) -> Iterator[None]:
        """Yields after each block."""
        beat, progress, record = counter.workspace.heartbeat, counter.workspace.progress, counter.record
        counter.workspace.members = record.members
        beat.enter(READING, line=1)
        span = self.bytes_before, self.bytes_before + self.size
        checksum = RangeChecksum(self.piece.file, *span)
        try:
            for block in self._blocks(counter, checksum):
                record.rows_read += len(block.lines)
                progress.rows_read = record.rows_read
                counter.rejects.remember(block)
                try:
                    pipeline.take_block(block, self.piece.file.split, self.max_rows)
                except (MixedValues, UnstorableValue) as error:
                    raise DataError(str(error), advice="Set its type under source.types.") from None
                if self.max_rows is not None and record.rows_read >= self.max_rows:
                    break
                progress.update()
                yield
                beat.enter(READING, line=int(block.lines[-1]) + 1)
            if self._is_worth_finishing(checksum):
                # A bundle's file that cannot be read has been set aside as a bad row.
                with suppress(BadFile) if self.piece.file.bundle else nullcontext():
                    record.source_checksum = *span, checksum.finish(self.source, counter.workspace.tick)
        except (BadRow, BadFile, OSError):
            self._check_unchanged()
            raise
        self._check_unchanged()

    def _blocks(self, counter: ReadCounter, checksum: RangeChecksum) -> Iterator[Block]:
        record = counter.record
        return read_blocks(
            self.piece, self.source, counter, record.odd_cells, record.members, checksum, record.lone_header
        )

    def _is_worth_finishing(self, checksum: RangeChecksum) -> bool:
        """Parquet, Arrow, zip and bundles are not read in order, so their checksum takes a second pass."""
        file = self.piece.file
        # A cache's part and a file on the Hub are known by their content already.
        if self.max_rows is not None or file.stamp == IMMUTABLE or self.source.hub:
            return False
        if file.bundle:
            is_opened = not self.source.columns or "bytes" in self.source.columns
            return is_opened and (self.has_steps or file.file_count <= _CHEAP_READ_FILES)
        is_as_dear_as_building = self.source.columns or (is_remote(file.url) and not self.has_steps)
        return checksum.bytes_left <= _CHEAP_READ_BYTES or not is_as_dear_as_building

    def _check_unchanged(self) -> None:
        if has_changed(self.piece.file, self.source):
            raise SourceChanged(f"{self.piece.file.name} changed while it was being read")


@dataclass(frozen=True)
class Removal:
    """The rows that a global filter, the job's `index`th step, removes from one shard."""

    index: int
    step: GlobalFilter
    rows: Any
    # Whether another shard reads the same rows first, and accounts for them.
    is_repeat: bool = False


@dataclass(frozen=True)
class PartsFeed:
    outputs: Sequence[dict[str, SplitOutput]]
    schema: str
    removal: Removal | None = None
    lines_lost_at: int | None = None
    join: Join | None = None
    # Of each of `outputs`, where they do not all have `schema`.
    schemas: Sequence[str] = ()
    members: Members = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(part.decoded_bytes for by in self.outputs for out in by.values() for part in out.parts)

    def send(self, pipeline: Pipeline, counter: ReadCounter) -> Iterator[None]:
        beat, progress = counter.workspace.heartbeat, counter.workspace.progress
        beat.enter(READING)
        counter.rejects.lines_lost_at = self.lines_lost_at
        counter.workspace.members = counter.record.members = self.members
        removed = self.removal.step.removed_rows(self.removal.rows, counter.workspace) if self.removal else {}
        stats = self.removal and StatsCollector(self.removal.step, counter.workspace, counter.redactors)
        passed: dict[str, int] = {}
        for number, outputs in enumerate(self.outputs):
            if not outputs:
                continue
            schema = decode_schema(self.schemas[number] if self.schemas else self.schema)
            for batch in read_outputs(counter.workspace.store, outputs, schema, counter.workspace.tick):
                first = passed.get(batch.split, 0)
                passed[batch.split] = first + len(batch)
                progress.bytes_read += batch.table.nbytes
                progress.rows_read += len(batch)
                if stats and batch.split in removed:
                    start, stop = np.searchsorted(removed[batch.split], [first, first + len(batch)])
                    batch = self._without(batch, removed[batch.split][start:stop] - first, counter, stats)
                if len(batch) and self.join:
                    batch = self.join.apply(batch)
                if len(batch) and self.removal:
                    batch = self.removal.step.after_comparison(batch, self.removal.rows)
                if len(batch):
                    pipeline.take(batch)
                progress.update()
                yield
                beat.enter(READING)
        if self.removal and stats:
            counter.record.stats[self.removal.index] = stats.close()

    def _without(
        self, batch: Batch, rows: NDArray[np.int64], counter: ReadCounter, stats: StatsCollector
    ) -> Batch:
        assert self.removal is not None
        step = self.removal.step
        report = counter.record.steps.setdefault(self.removal.index, StepReport(step.label))
        stays = np.ones(len(batch), bool)
        stays[rows] = False
        kept = batch.keep(stays)
        stats.add_output(kept.table)
        if self.removal.is_repeat:
            report.added += len(kept)
            report.rows_out += len(kept)
            return kept
        # The stage before has counted all of these rows as the step's output.
        stats.add_output(batch.table, -1)
        report.rows_out -= len(rows)
        if step.fault:
            for row in rows.tolist():
                counter.rejects.bad_row_of(batch, row, BadRow(step.fault), self.removal.index)
            report.rejected += len(rows)
        elif step.finds_copies:
            stats.count_drops(step.reason, len(rows))
        elif len(rows):
            stats.drop(batch, rows, step.reason, None)
        return kept
