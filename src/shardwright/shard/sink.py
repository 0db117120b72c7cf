"""Write a shard's rows, split by split, and read them back in the next stage."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from shardwright.cache.blobs import BlobWriter
from shardwright.cache.paged_blobs import read_range
from shardwright.cache.parts import PartWriter, read_part, read_part_row
from shardwright.cache.store import Store
from shardwright.columns.block import Lines
from shardwright.columns.labels import is_list
from shardwright.errors import StepError
from shardwright.shard.heartbeat import WRITING
from shardwright.shard.records import SplitOutput
from shardwright.shard.workspace import TaskWorkspace
from shardwright.steps.base import Batch
from shardwright.steps.tokens.output import IDS

_LINE = np.dtype("<i8")


class Sink:
    def __init__(self, workspace: TaskWorkspace, *, with_lines: bool, compression: str = "none") -> None:
        self.schema: pa.Schema | None = None
        self.tokens = 0
        self._workspace = workspace
        self._with_lines, self._compression = with_lines, compression
        self._writers: dict[str, PartWriter] = {}
        self._lines: dict[str, BlobWriter] = {}

    def write(self, batch: Batch) -> None:
        workspace = self._workspace
        workspace.heartbeat.enter(WRITING)
        if self.schema is None:
            self.schema = batch.table.schema.remove_metadata()
        elif not self.schema.equals(batch.table.schema):
            raise StepError(f"the steps gave two schemas:\n{self.schema}\nand\n{batch.table.schema}")
        if batch.split not in self._writers:
            self._writers[batch.split] = PartWriter(
                workspace.store, self.schema, workspace.tick, self._compression
            )
            workspace.cleanup.callback(self._writers[batch.split].discard)
            if self._with_lines:
                self._lines[batch.split] = workspace.new_blob(paged=True)
        self._writers[batch.split].write(batch.table)
        if IDS in self.schema.names and is_list(self.schema.field(IDS).type):
            self.tokens += sum(len(chunk.flatten()) for chunk in batch.table[IDS].chunks)
        if self._with_lines:
            self._lines[batch.split].write(batch.lines.astype(_LINE).tobytes())

    def close(self) -> dict[str, SplitOutput]:
        self._workspace.heartbeat.enter(WRITING)
        return {
            split: SplitOutput(writer.close(), self._lines[split].keep() if self._with_lines else "")
            for split, writer in self._writers.items()
        }


def read_outputs(
    store: Store,
    outputs: Mapping[str, SplitOutput],
    schema: pa.Schema,
    tick: Callable[[], None] = lambda: None,
) -> Iterator[Batch]:
    for split, output in outputs.items():
        stop = 0
        for part in output.parts:
            for table in read_part(store, part, schema, tick):
                start, stop = stop, stop + table.num_rows
                yield Batch(table, read_lines(store, output.lines, start, stop, tick), split)


def read_row(
    store: Store, output: SplitOutput, schema: pa.Schema, number: int, tick: Callable[[], None]
) -> tuple[pa.Table, int]:
    """One row of an output, and its line."""
    line = int(read_lines(store, output.lines, number, number + 1, tick)[0])
    for part in output.parts:
        if number < part.rows:
            return read_part_row(store, part, schema, number, tick), line
        number -= part.rows
    raise IndexError(number)


def read_lines(
    store: Store, path: str, start: int, stop: int, tick: Callable[[], None] = lambda: None
) -> Lines:
    """The source lines of these rows of an output; zeros if it has none stored."""
    if not path:
        return np.zeros(stop - start, np.int64)
    data = read_range(store, path, start * _LINE.itemsize, stop * _LINE.itemsize, tick)
    return np.frombuffer(data, _LINE).astype(np.int64)
