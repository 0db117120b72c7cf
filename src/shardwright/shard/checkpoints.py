"""Store a slow step's result by itself, so that a change after the step does not run it again.

The steps still run fused: a checkpoint is a copy of the batches as they pass. Its record is that of a
shard whose stage ends with the step, and a later build of the shard reads it in place of the source.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from uuid import uuid4

import msgspec
import numpy as np
import pyarrow as pa

from shardwright.cache.blobs import read_checked
from shardwright.cache.store import Store
from shardwright.columns.convert import conform_table
from shardwright.columns.type_names import decode_schema
from shardwright.shard.heartbeat import READING
from shardwright.shard.records import Record, load_record, save_record
from shardwright.shard.rejects import RejectLog
from shardwright.shard.sink import Sink, read_outputs
from shardwright.shard.workspace import TaskWorkspace
from shardwright.steps.base import Batch
from shardwright.steps.user.call import UserCall

# Under `auto`, a result is stored if the function took longer than the sum of these. Writing it takes
# a small share of that, and a function that only tidies text stays well below.
_SLOW_SECONDS = 0.01
_SLOW_SECONDS_PER_ROW = 20e-6
_SLOW_SECONDS_PER_BYTE = 1 / 20e6
# The batches are held in memory until the shard ends or this much has passed, and then it is decided.
_TRIAL_BYTES = 16 << 20
_TRIAL_BATCHES = 1000

_EDGE = np.dtype([("split", "<i4"), ("rows", "<i4")])


@dataclass(frozen=True)
class Resume:
    """The checkpoint after the job's `index`th step, to be read as `schema`, which may be wider."""

    index: int
    record: Record
    schema: str

    def new_record(self, key: str) -> Record:
        """With all that the shard had read and counted up to here."""
        return msgspec.structs.replace(
            copy.deepcopy(self.record), key=key, schema="", outputs={}, result=None, blobs=[]
        )

    def batches(self, workspace: TaskWorkspace, size: int, rejects: RejectLog) -> Iterator[Batch]:
        """The very batches that the step gave, in their order, since later steps can tell."""
        record, progress = self.record, workspace.progress
        if not record.outputs:
            return
        workspace.heartbeat.enter(READING)
        stored, wanted = decode_schema(record.schema), decode_schema(self.schema)
        readers = [
            _RowReader(read_outputs(workspace.store, {split: record.outputs[split]}, stored, workspace.tick))
            for split in record.result["splits"]
        ]
        edges = np.frombuffer(read_checked(workspace.store, record.blobs[0]), _EDGE)
        for number, (split, rows) in enumerate(edges, start=1):
            batch = readers[split].take(int(rows))
            progress.bytes_read = size * number // len(edges)
            progress.rows_read += len(batch)
            yield batch if self.schema == record.schema else batch.holding(conform_table(batch.table, wanted))
            progress.update()
            workspace.heartbeat.enter(READING)


class _RowReader:
    def __init__(self, batches: Iterator[Batch]) -> None:
        self._batches = batches
        self._rest: Batch | None = None

    def take(self, rows: int) -> Batch:
        pieces = []
        while rows:
            batch = self._rest or next(self._batches)
            taken = min(rows, len(batch))
            pieces.append(batch.slice(0, taken))
            self._rest, rows = batch.slice(taken, len(batch)), rows - taken
        table = pa.concat_tables([piece.table for piece in pieces]).combine_chunks()
        return Batch(table, np.concatenate([piece.lines for piece in pieces]), pieces[0].split)


@dataclass(frozen=True)
class ShardCheckpoints:
    """What a shard's task is told about its checkpoints."""

    # Of those that it may store, by the step's index in the job.
    keys: Mapping[int, str] = field(default_factory=dict)
    resume: Resume | None = None
    # Tells the checkpoints that this task stores from older ones, which only the inventory may judge.
    author: str = field(default_factory=lambda: uuid4().hex)

    def latest(self, stored: Mapping[int, Record]) -> Resume | None:
        """Where to go on, given those that the task has stored itself."""
        if not stored:
            return self.resume
        return Resume(max(stored), stored[max(stored)], stored[max(stored)].schema)

    def of_earlier_attempts(self, store: Store) -> dict[int, Record]:
        found = {index: load_record(store, key) for index, key in self.keys.items()}
        return {i: record for i, record in found.items() if record and record.result["author"] == self.author}


def is_checkpoint(record: Record) -> bool:
    return isinstance(record.result, dict) and "author" in record.result


class CheckpointWriter:
    def __init__(self, step: UserCall, workspace: TaskWorkspace, compression: str) -> None:
        self._step, self._workspace = step, workspace
        # For a copy of what is set aside up to the step.
        self.rejects = RejectLog(workspace, skipping=True)
        self._sink = Sink(workspace, with_lines=True, compression=compression)
        self._splits: dict[str, int] = {}
        self._edges = bytearray()
        self._held: list[Batch] = []
        self._held_bytes = 0
        # None during the trial.
        self._is_kept = True if step.checkpoint is True else None

    @property
    def schema(self) -> pa.Schema | None:
        return self._sink.schema

    def add(self, batch: Batch) -> None:
        if self._is_kept is None:
            self._held.append(batch)
            self._held_bytes += batch.table.nbytes
            # A batch may keep alive the block that it was read in.
            size = max(self._held_bytes, self._workspace.progress.bytes_read)
            if size > _TRIAL_BYTES or len(self._held) == _TRIAL_BATCHES:
                self._end_trial()
        elif self._is_kept:
            self._write(batch)

    def _end_trial(self) -> None:
        slow = _SLOW_SECONDS_PER_ROW * self._step.rows_called + _SLOW_SECONDS_PER_BYTE * self._held_bytes
        self._is_kept = self._step.seconds_called > _SLOW_SECONDS + slow
        held, self._held = self._held, []
        for batch in held:
            self.add(batch)

    def _write(self, batch: Batch) -> None:
        if self._sink.schema is not None and not self._sink.schema.equals(batch.table.schema):
            self._is_kept = False  # The shard is built again, on wider types.
            return
        self._sink.write(batch)
        split = self._splits.setdefault(batch.split, len(self._splits))
        self._edges += np.array((split, len(batch)), _EDGE).tobytes()

    def is_kept(self) -> bool:
        """After the last batch."""
        if self._is_kept is None:
            self._end_trial()
        return bool(self._is_kept)

    def save(self, record: Record, author: str) -> None:
        """Add the rows and the rejects to `record`, which has all else, and store it."""
        record.outputs = self._sink.close()
        with self._workspace.new_blob() as blob:
            blob.write(bytes(self._edges))
            record.blobs = [blob.keep()]
        record.result = {"splits": list(self._splits), "author": author}
        record.rows_rejected, record.rejects = self.rejects.count, self.rejects.close()
        save_record(self._workspace.store, record)
