"""The tasks that are not a shard's build."""

from __future__ import annotations

from dataclasses import dataclass

import msgspec

from shardwright.cache.parts import convert_part
from shardwright.cache.store import Store
from shardwright.columns.convert import conform_table
from shardwright.columns.type_names import decode_schema
from shardwright.job.source import Source
from shardwright.shard.feeds import ReadCounter
from shardwright.shard.heartbeat import READING, Heartbeat
from shardwright.shard.inference import schema_digest
from shardwright.shard.records import Record, SplitOutput, Typing, save_record
from shardwright.shard.rejects import RejectLog
from shardwright.shard.retry_hints import RetryHints
from shardwright.shard.sink import Sink, read_outputs
from shardwright.shard.task import Task
from shardwright.shard.workspace import open_workspace
from shardwright.sources.piece import Piece
from shardwright.sources.reader import count_lines
from shardwright.steps.base import BarrierTask


@dataclass
class WidenTask(Task):
    """Give a finished shard the settled schema without reading its source or calling its map again."""

    label: str
    store: Store
    record: Record
    schema: str
    size: int = 0
    compression: str = "none"

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        old, schema = self.record, decode_schema(self.schema)
        with open_workspace(self.store, heartbeat) as workspace:
            sink = Sink(workspace, with_lines=False, compression=self.compression)
            for batch in read_outputs(self.store, old.outputs, decode_schema(old.schema), workspace.tick):
                sink.write(batch.holding(conform_table(batch.table, schema)))
            typings = [*old.typings[:-1], Typing(old.typings[-1].seen, schema_digest(schema))]
            outputs = {
                split: SplitOutput(output.parts, old.outputs[split].lines)
                for split, output in sink.close().items()
            }
            record = msgspec.structs.replace(old, outputs=outputs, schema=self.schema, typings=typings)
            save_record(self.store, record)
        return record


@dataclass
class ConvertTask(Task):
    """Give a finished shard's parts the checksums that format 1 lacks, or another compression."""

    label: str
    store: Store
    record: Record
    compression: str
    size: int = 0

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        schema, outputs = decode_schema(self.record.schema), {}
        with open_workspace(self.store, heartbeat) as workspace:
            heartbeat.enter(READING)
            for split, output in self.record.outputs.items():
                parts = [
                    convert_part(self.store, part, schema, self.compression, workspace.tick)
                    for part in output.parts
                ]
                outputs[split] = msgspec.structs.replace(output, parts=parts)
            record = msgspec.structs.replace(self.record, outputs=outputs)
            save_record(self.store, record)
        return record


@dataclass
class CountLinesTask(Task):
    """Count a piece's lines, so that those of the pieces after it can be numbered."""

    label: str
    key: str
    store: Store
    piece: Piece
    source: Source

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        record = Record(self.key)
        with open_workspace(self.store, heartbeat) as workspace:
            heartbeat.enter(READING)
            counter = ReadCounter(record, workspace, RejectLog(workspace, skipping=False))
            record.lines = count_lines(self.piece, self.source, counter)
            save_record(self.store, record)
        return record


@dataclass
class CompareTask(Task):
    """One part of a global filter's comparison of all shards, such as one range of hashes."""

    label: str
    key: str
    store: Store
    comparison: BarrierTask

    def activities(self) -> dict[int, str]:
        return dict.fromkeys(super().activities(), "comparing hashes")

    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record:
        with open_workspace(self.store, heartbeat) as workspace:
            # Through JSON, so that a fresh result and a stored one are alike.
            result = msgspec.json.decode(msgspec.json.encode(self.comparison.run(workspace)))
            record = Record(self.key, result=result, blobs=workspace.blobs)
            save_record(self.store, record)
        return record
