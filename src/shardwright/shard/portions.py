"""Spread the steps of a large file that cannot be cut over many shards.

One task loads the file and stores its rows. Each shard then goes on from its portion of them, as it
would from a checkpoint before the first step.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from shardwright.cache.manifest import Part
from shardwright.cache.parts import read_part
from shardwright.columns.block import Block, Lines
from shardwright.columns.shape import Shape
from shardwright.columns.type_names import decode_schema, encode_schema
from shardwright.errors import BadRow
from shardwright.shard.checkpoints import Resume
from shardwright.shard.feeds import ReadCounter, SourceFeed
from shardwright.shard.heartbeat import READING
from shardwright.shard.records import Record, Typing
from shardwright.shard.rejects import RejectLog
from shardwright.shard.workspace import TaskWorkspace
from shardwright.sources.blocks import SourceBlock
from shardwright.sources.io.checksum import RangeChecksum
from shardwright.sources.reader import read_blocks
from shardwright.steps.base import Batch

# The last two columns of a load. They also keep its parts, which are named by their content and
# deleted after the run, from ever being those of a published version.
_LINE = pa.field("\0line", pa.int64())
_RAW = pa.field("\0raw", pa.large_binary())
_BEFORE_THE_STEPS = -1
# An error waits no longer than this for its row's text in the file.
_SEARCH_SECONDS = 5


@dataclass(frozen=True)
class LoadFeed(SourceFeed):
    """A whole file's rows with their lines and, if bad rows are skipped, with their text for the rejects."""

    def _blocks(self, counter: ReadCounter, checksum: RangeChecksum) -> Iterator[Block]:
        lines = xxhash.xxh3_128()
        for block in super()._blocks(counter, checksum):
            lines.update(block.lines.tobytes())
            yield _LoadedBlock(block, with_raw=counter.rejects.skipping)
        counter.record.loaded_lines = lines.hexdigest()


class _LoadedBlock(Block):
    def __init__(self, block: Block, *, with_raw: bool) -> None:
        self._block, self._with_raw, self.lines = block, with_raw, block.lines

    def observe(self, table: Shape) -> None:
        self._block.observe(table)

    def raw(self, index: int) -> str:
        return self._block.raw(index)

    def to_table(self, schema: pa.Schema) -> pa.Table:
        table, rows = self._block.to_table(schema), len(self.lines)
        raw = pa.nulls(rows, _RAW.type)
        if self._with_raw:
            # A row's text is looked up by its line, so rows that share one have none.
            counts = np.unique(self.lines, return_counts=True)[1]
            is_alone = np.repeat(counts == 1, counts).tolist()
            texts = (self.raw(row) if alone else "" for row, alone in enumerate(is_alone))
            raw = pa.array([text.encode(errors="surrogatepass") for text in texts], _RAW.type)
        columns = [*table.columns, pa.array(self.lines, _LINE.type), raw]
        return pa.Table.from_arrays(columns, schema=pa.schema([*table.schema, _LINE, _RAW]))


@dataclass(frozen=True)
class Portion(Resume):
    """`rows` rows of a load, which begin after `skipped` rows of `parts`."""

    feed: SourceFeed
    parts: Sequence[Part]
    skipped: int
    rows: int

    def batches(self, workspace: TaskWorkspace, size: int, rejects: RejectLog) -> Iterator[Batch]:
        progress, start, done = workspace.progress, self.skipped, 0
        workspace.heartbeat.enter(READING)
        for part in self.parts:
            for stored in read_part(workspace.store, part, decode_schema(self.record.schema), workspace.tick):
                table, start = stored.slice(start, self.rows - done), 0
                *own, line_column, raw_column = range(table.num_columns)
                lines = table.column(line_column).to_numpy()
                raw_of = partial(self._raw, table.column(raw_column), lines, workspace)
                rejects.remember(SourceBlock({}, lines, raw_of))
                done += len(lines)
                progress.bytes_read, progress.rows_read = size * done // self.rows, done
                yield Batch(table.select(own), lines, self.feed.piece.file.split)
                progress.update()
                workspace.heartbeat.enter(READING, line=int(lines[-1]) + 1)

    def _raw(self, stored: pa.ChunkedArray, lines: Lines, workspace: TaskWorkspace, index: int) -> str:
        raw: bytes | None = stored[index].as_py()
        if raw is not None:
            return raw.decode(errors="surrogatepass")
        # The run fails on this row, so one more reading is cheaper than storing the text of all.
        deadline, line = time.monotonic() + _SEARCH_SECONDS, lines[index]
        listener = ReadCounter(Record(""), workspace, RejectLog(workspace, skipping=False))
        try:
            for block in read_blocks(self.feed.piece.whole, self.feed.source, listener):
                if block.lines[-1] >= line:
                    first, stop = block.lines.searchsorted([line, line + 1])
                    return block.raw(int(first)) if stop - first == 1 else ""
                if time.monotonic() > deadline:
                    break
        except (BadRow, OSError):
            pass  # The step's fault is the one to report.
        return ""


def portion_record(load: Record, feed: SourceFeed) -> Record:
    """What a portion has read. The first one accounts for all that the load saw and set aside."""
    start, stop = _row_range(load, feed)
    if feed.piece.index == 0:
        return msgspec.structs.replace(load, outputs={}, rows_read=stop + load.rows_rejected)
    return Record(
        load.key,
        [Typing(Shape(), typing.assumed) for typing in load.typings],
        load.schema,
        rows_read=stop - start,
        members=load.members,
        loaded_lines=load.loaded_lines,
    )


def portion_of(load: Record, feed: SourceFeed) -> Portion:
    start, stop = _row_range(load, feed)
    parts: list[Part] = []
    skipped = before = 0
    for part in _parts(load) if stop > start else ():
        if before < stop and start < before + part.rows:
            edges = before + np.cumsum([0, *part.batch_rows])
            first = int(edges.searchsorted(max(start, before), "right")) - 1
            skipped = skipped if parts else start - int(edges[first])
            parts.append(_some_batches(part, first, int(edges.searchsorted(stop))))
        before += part.rows
    schema = load.schema and encode_schema(pa.schema(list(decode_schema(load.schema))[:-2]))
    return Portion(_BEFORE_THE_STEPS, portion_record(load, feed), schema, feed, parts, skipped, stop - start)


def _parts(load: Record) -> list[Part]:
    return [part for output in load.outputs.values() for part in output.parts]


def _row_range(load: Record, feed: SourceFeed) -> tuple[int, int]:
    """By the number of rows alone, which neither their types nor the reader's blocks can change."""
    rows, piece = sum(part.rows for part in _parts(load)), feed.piece
    return -(-rows * piece.index // piece.count), -(-rows * (piece.index + 1) // piece.count)


def _some_batches(part: Part, first: int, stop: int) -> Part:
    """Of a part that is not compressed."""
    digits = len(part.batch_checksums) // part.batches
    return msgspec.structs.replace(
        part,
        rows=sum(part.batch_rows[first:stop]),
        offset=part.offset + sum(part.batch_bytes[:first]),
        batch_rows=part.batch_rows[first:stop],
        batch_bytes=part.batch_bytes[first:stop],
        batch_checksums=part.batch_checksums[first * digits : stop * digits],
    )
