"""Rows and files that are set aside: one JSON line each, in a blob for each shard."""

from __future__ import annotations

import json
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from shardwright.cache.blobs import BlobWriter, read_chunks
from shardwright.cache.manifest import Manifest, Rejects
from shardwright.cache.store import Store
from shardwright.columns.block import Block, table_block
from shardwright.errors import DataError, TooManyBadRows
from shardwright.job.secrets import environment_secrets, redact
from shardwright.shard.records import Record
from shardwright.shard.workspace import TaskWorkspace
from shardwright.sources.places import find_member
from shardwright.steps.base import Batch

# Enough to span the batch that a map has been waiting for.
_RECENT_BLOCKS = 8
_BEFORE_THE_STEPS = -1


class RejectLog:
    def __init__(
        self,
        workspace: TaskWorkspace,
        *,
        skipping: bool,
        secrets: Iterable[str] = (),
        limit: float = math.inf,
    ) -> None:
        """Past `limit` rows, the whole run has too many."""
        self.skipping = skipping
        self._limit = limit
        self._by_step: Counter[int] = Counter()
        self._first: dict[int, DataError] = {}
        # The first step after which lines are no longer exact.
        self.lines_lost_at: int | None = None
        self._secrets = secrets
        self.count = 0
        self._workspace = workspace
        # By a step's index, a log that gets all that is set aside up to and with that step.
        self.copies: dict[int, RejectLog] = {}
        self._blob: BlobWriter | None = None
        self._recent: deque[Block] = deque(maxlen=_RECENT_BLOCKS if skipping else 1)

    @cached_property
    def _all_secrets(self) -> set[str]:
        return {*self._secrets, *environment_secrets()}

    def remember(self, block: Block) -> None:
        self._recent.append(block)

    def lose_lines(self, step: int) -> None:
        self.lines_lost_at = step if self.lines_lost_at is None else min(step, self.lines_lost_at)

    def bad_row_of(self, batch: Batch, index: int, fault: DataError, step: int) -> None:
        """Its text is as its file has it, if that is known and still at hand, and else as the step got it."""
        fault.line = line = int(batch.lines[index])
        is_exact = self.lines_lost_at is None or step <= self.lines_lost_at
        if not is_exact:
            fault.cause += " (a batched map made this row, so the line may be that of another in its batch)"
        for block in self._recent if is_exact else ():
            first, stop = np.searchsorted(block.lines, [line, line + 1])
            if stop - first == 1:
                fault.raw = block.raw(int(first))
        fault.raw = fault.raw or table_block(batch.table, batch.lines).raw(index)
        self.bad_row(fault, step)

    def bad_row(self, fault: DataError, step: int = _BEFORE_THE_STEPS) -> None:
        if not self.skipping:
            raise fault
        self.write(fault, step)
        self._by_step[step] += 1
        first = self._first.setdefault(step, fault)
        if self.would_be_too_many(0, step):
            raise TooManyBadRows(first.cause, first.line, first.raw, trace=first.trace)

    def would_be_too_many(self, more: int, step: int) -> bool:
        """Those of later steps do not count here, since they stand or fall with later types."""
        return more + sum(count for at, count in self._by_step.items() if at <= step) > self._limit

    def write(self, fault: DataError, step: int = _BEFORE_THE_STEPS) -> None:
        entry: dict[str, Any] = {
            "line": fault.line,
            "reason": redact(fault.cause, self._all_secrets),
            "raw": fault.raw,
        }
        if self._workspace.members and fault.line:
            entry |= {"member": find_member(self._workspace.members, fault.line)}
        self._append(json.dumps(entry).encode() + b"\n", step)

    def resume_from(self, checkpoint: Record) -> None:
        self.lines_lost_at, self._workspace.members = checkpoint.lines_lost_at, checkpoint.members
        if checkpoint.rejects:
            for chunk in read_chunks(self._workspace.store, checkpoint.rejects, self._workspace.tick):
                self._append(chunk, _BEFORE_THE_STEPS)

    def _append(self, entries: bytes, step: int) -> None:
        for log in [self, *(copy for last, copy in self.copies.items() if step <= last)]:
            log._blob = log._blob or self._workspace.new_blob()
            log._blob.write(entries)
            log.count += entries.count(b"\n")
        self._workspace.tick()

    def close(self) -> str:
        """The blob's path; empty if nothing was set aside."""
        return self._blob.keep() if self._blob else ""


def rejects_by_shard(manifest: Manifest) -> list[list[Rejects]]:
    """A shard has a blob for each stage in which it set something aside."""
    return [list(blobs) for _, blobs in groupby(manifest.report.rejects, lambda r: (r.file, r.line_offset))]


def read_rejects(
    blobs: Sequence[Rejects], store: Store, tick: Callable[[], None]
) -> Iterator[dict[str, Any]]:
    """`file`, `line`, `reason` and `raw` of all that one shard set aside, in source order.

    The store is read and checked before this returns. The steps set rows aside out of order, and there
    may be millions, so they are sorted in a temporary database, which spills to disk.
    """
    import sqlite3

    database = sqlite3.connect("", check_same_thread=False)
    database.execute("CREATE TABLE rejects (line INTEGER, entry BLOB)")
    for blob in blobs:
        for entries in _whole_lines(read_chunks(store, blob.path, tick)):
            numbered = ((json.loads(entry)["line"], entry) for entry in entries.splitlines())
            database.executemany("INSERT INTO rejects VALUES (?, ?)", numbered)

    def in_order() -> Iterator[dict[str, Any]]:
        with closing(database):
            for line, entry in database.execute("SELECT * FROM rejects ORDER BY line, rowid"):
                found = {
                    "file": blobs[0].file,
                    **json.loads(entry),
                    "line": line and line + blobs[0].line_offset,
                }
                if "member" in found:
                    found["file"], found["line"] = found.pop("member")
                yield found

    return in_order()


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        lines, _, rest = (rest + chunk).rpartition(b"\n")
        yield lines
