"""Rows and files that are set aside: one JSON line each, in a blob for each shard."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from shardwright.build.workspace import TaskWorkspace
from shardwright.cache.blobs import BlobWriter
from shardwright.cache.manifest import Manifest, Rejects
from shardwright.cache.store import Store
from shardwright.columns.block import Block, table_block
from shardwright.errors import DataError
from shardwright.steps.base import Batch

# Enough to span the batch that a map has been waiting for.
_RECENT_BLOCKS = 8


class RejectLog:
    def __init__(self, workspace: TaskWorkspace, *, skipping: bool) -> None:
        self.skipping = skipping
        self.count = 0
        self._workspace = workspace
        self._blob: BlobWriter | None = None
        self._recent: deque[Block] = deque(maxlen=_RECENT_BLOCKS if skipping else 1)

    def remember(self, block: Block) -> None:
        self._recent.append(block)

    def raw(self, batch: Batch, index: int) -> str:
        """A row as its file has it, if that is still at hand, and else as the step got it."""
        line = batch.lines[index]
        for block in self._recent:
            first, stop = np.searchsorted(block.lines, [line, line + 1])
            if stop - first == 1:
                return block.raw(int(first))
        return table_block(batch.table, batch.lines).raw(index)

    def bad_row(self, fault: DataError) -> None:
        if not self.skipping:
            raise fault
        self.write(fault)

    def write(self, fault: DataError) -> None:
        self._blob = self._blob or self._workspace.new_blob()
        entry = {"line": fault.line, "reason": fault.cause, "raw": fault.raw}
        self._blob.write(json.dumps(entry).encode() + b"\n")
        self.count += 1
        self._workspace.tick()

    def close(self) -> str:
        """The blob's path; empty if nothing was set aside."""
        return self._blob.keep() if self._blob else ""


def rejects_by_shard(manifest: Manifest) -> list[list[Rejects]]:
    """A shard has a blob for each stage in which it set something aside."""
    return [list(blobs) for _, blobs in groupby(manifest.report.rejects, lambda r: (r.file, r.line_offset))]


def read_rejects(blobs: Sequence[Rejects], store: Store, tick: Callable[[], None]) -> list[dict[str, Any]]:
    """`file`, `line`, `reason` and `raw` of all that one shard set aside, in source order."""
    entries = []
    for blob in blobs:
        for entry in map(json.loads, store.read(blob.path).splitlines()):
            entries.append(
                {"file": blob.file, **entry, "line": entry["line"] and entry["line"] + blob.line_offset}
            )
        tick()
    return sorted(entries, key=lambda entry: entry["line"] or 0)
