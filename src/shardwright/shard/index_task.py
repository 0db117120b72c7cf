"""The task that reads a step's own source, such as an evaluation set, into that step's index."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from shardwright.cache.store import Store
from shardwright.columns.block import Block
from shardwright.columns.observe import MixedValues, UnstorableValue
from shardwright.columns.shape import Shape
from shardwright.errors import DataError, JobError, ShardwrightError
from shardwright.generators.base import GeneratedFile
from shardwright.job.source import Source
from shardwright.shard.feeds import ReadCounter
from shardwright.shard.generated_feed import GeneratedFeed
from shardwright.shard.heartbeat import READING, Heartbeat
from shardwright.shard.records import Record, save_record
from shardwright.shard.rejects import RejectLog
from shardwright.shard.retry_hints import RetryHints
from shardwright.shard.task import Task
from shardwright.shard.workspace import TaskWorkspace, open_workspace
from shardwright.sources.discovery.listing import has_changed
from shardwright.sources.piece import Piece, SourceFile
from shardwright.sources.places import Members, find_member
from shardwright.sources.reader import read_blocks, source_schema
from shardwright.steps.reference import ReferenceRows, ReferenceStep


@dataclass
class IndexTask(Task):
    """No bad row is skipped, whatever the job's settings: the step would then miss it unnoticed."""

    label: str
    key: str
    store: Store
    step: ReferenceStep
    source: Source
    files: Sequence[SourceFile]
    # Where the job names the source, for messages.
    place: str

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        record = Record(self.key)
        with open_workspace(self.store, heartbeat) as workspace:
            heartbeat.enter(READING)
            parts = (rows for file in self.files for rows in self._read(file, workspace, record))
            try:
                record.result = self.step.make_index(parts, workspace)
            except JobError as error:
                raise JobError(f"{self.place}: {error}") from None
            record.blobs = workspace.blobs
            save_record(self.store, record)
        return record

    def _read(self, file: SourceFile, workspace: TaskWorkspace, record: Record) -> Iterator[ReferenceRows]:
        read, piece = Record(self.key), Piece(file, size=file.size)
        counter = ReadCounter(read, workspace, RejectLog(workspace, skipping=False))
        members: Members = []
        if is_generated := isinstance(file, GeneratedFile):
            blocks = GeneratedFeed(piece, self.source).generate(counter)
        else:
            # Not as `train`, or an archive's members would get a note for being named as test data.
            piece = replace(piece, file=replace(file, split="test"))
            blocks = read_blocks(piece, self.source, counter, members=members)
        is_empty = True
        try:
            for block in blocks:
                is_empty = False
                yield from self._by_member(block, file, members)
        except (MixedValues, UnstorableValue) as error:
            raise DataError(str(error), file=file.name, advice="Set its type under `types`.") from None
        except DataError as error:
            error.file = file.name
            if members and error.line is not None:
                (error.file, error.line), error.last_line = find_member(members, error.line), None
            error.advice = f"{error.advice}\nFix the file, which is read for {self.place}.".lstrip()
            raise
        if is_empty:
            yield ReferenceRows(file.name, pa.table({}), np.zeros(0, np.int64))
        if not is_generated and has_changed(file, self.source):
            raise ShardwrightError(f"{file.name} changed during the run. Run the job again.")
        record.notes += [f"{file.name}: {note}" for note in read.notes]

    def _by_member(self, block: Block, file: SourceFile, members: Members) -> Iterator[ReferenceRows]:
        block.observe(shape := Shape())
        table, start = block.to_table(source_schema(shape, self.source)), 0
        places = [find_member(members or [(0, file.name)], line) for line in block.lines.tolist()]
        for name, own in groupby(places, lambda place: place[0]):
            lines = np.array([line for _, line in own], np.int64)
            yield ReferenceRows(name, table.slice(start, len(lines)), lines)
            start += len(lines)
