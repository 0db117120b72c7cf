"""Move fixed-size records between workers by key, through blobs, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.cache.paged_blobs import read_range
from shardwright.steps.base import BarrierTask, TaskRunner, Workspace
from shardwright.steps.dedup.minhash import HASHES

Records = NDArray[Any]
Keys = NDArray[np.uint64]

_SIGNATURE = ("signature", "<u2", (HASHES,))
# Rows are numbered through all shards in source order. Records are routed by their `key`.
# The layouts' names are part of the keys under which tasks' results are stored.
LAYOUTS: dict[str, np.dtype[Any]] = {
    # What a shard stores for each of its rows. A `key` and `check` of zero mean "never a copy".
    "digest": np.dtype([("key", "<u8"), ("check", "<u8"), ("line", "<u8")]),
    "signature": np.dtype([_SIGNATURE]),
    # Of the rows with one digest, that of the lowest `rank` stays.
    "claim": np.dtype([("key", "<u8"), ("check", "<u8"), ("rank", "<u8"), ("row", "<u8")]),
    "band": np.dtype([("key", "<u8"), ("row", "<u8")]),
    # The row `key` is, or may be, a copy of the earlier row `first`.
    "pair": np.dtype([("key", "<u8"), ("first", "<u8")]),
    # Is `row`, with this signature, a copy of the earlier row `key`?
    "question": np.dtype([("key", "<u8"), ("row", "<u8"), _SIGNATURE]),
}


class WorkLimits(NamedTuple):
    """How the comparison is cut into tasks. No result depends on it."""

    # The records that a task holds at a time; sorting takes a few times as much.
    load_bytes: int = 32 << 20
    # The most blobs that one scatter reads, and the most ranges that it writes.
    fan_out: int = 256
    # With no more hashes than this, one task does everything.
    small_job_bytes: int = 48 << 20


class BlobRange(NamedTuple):
    """Records `start` to `stop` of a blob."""

    path: str
    start: int
    stop: int


class SortedBlob(NamedTuple):
    """A blob of records, ordered by the range of keys that each falls in, and the count in each range."""

    path: str
    counts: list[int]


def read(workspace: Workspace, layout: str, part: BlobRange) -> Records:
    size = LAYOUTS[layout].itemsize
    data = read_range(workspace.store, part.path, part.start * size, part.stop * size, workspace.tick)
    workspace.tick()
    return np.frombuffer(data, LAYOUTS[layout])


def loads(
    workspace: Workspace, layout: str, parts: Sequence[BlobRange], limits: WorkLimits
) -> Iterator[Records]:
    """The records of `parts`, in order, at most `limits.load_bytes` at a time."""
    for load in pack(parts, layout, limits.load_bytes, len(parts)):
        yield join(layout, [read(workspace, layout, part) for part in load])


def join(layout: str, parts: Sequence[Records]) -> Records:
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, LAYOUTS[layout]), *parts])


def records(layout: str, **fields: NDArray[Any]) -> Records:
    made = np.empty(len(next(iter(fields.values()))), LAYOUTS[layout])
    for name, values in fields.items():
        made[name] = values
    return made


def pack(
    parts: Iterable[BlobRange], layout: str, max_bytes: int, max_parts: int
) -> Iterator[list[BlobRange]]:
    """`parts` in order, cut and grouped so that each group is within both limits."""
    capacity = max(1, max_bytes // LAYOUTS[layout].itemsize)
    group: list[BlobRange] = []
    room = capacity
    for path, start, stop in parts:
        while start < stop:
            taken = min(room, stop - start)
            group.append(BlobRange(path, start, start + taken))
            start, room = start + taken, room - taken
            if not room or len(group) == max_parts:
                yield group
                group, room = [], capacity
    if group:
        yield group


def write(workspace: Workspace, chunks: Iterable[Records]) -> list[BlobRange]:
    """One blob of all the records, if there are any."""
    count = 0
    with workspace.new_blob(paged=True) as blob:
        for chunk in chunks:
            blob.write(chunk.tobytes())
            count += len(chunk)
            workspace.tick()
        return [BlobRange(workspace.keep_blob(blob), 0, count)] if count else []


def gather(runner: TaskRunner, tasks: Sequence[BarrierTask]) -> list[BlobRange]:
    """Run tasks that each return blob ranges, and join those in order."""
    return [BlobRange(*part) for parts in runner.run(tasks) for part in parts]


@dataclass(frozen=True)
class Scatter(BarrierTask):
    """Rewrites `parts` as one blob, ordered by which of the ranges between `bounds` each key is in."""

    stored_name = "Scatter"

    layout: str
    parts: list[BlobRange]
    bounds: list[int]

    @property
    def label(self) -> str:
        return "sort hashes"

    def run(self, workspace: Workspace) -> SortedBlob:
        load = join(self.layout, [read(workspace, self.layout, part) for part in self.parts])
        ranges = np.searchsorted(np.array(self.bounds, np.uint64), load["key"], side="right")
        [written] = write(workspace, [load.take(np.argsort(ranges.astype(np.uint16), kind="stable"))])
        return SortedBlob(written.path, np.bincount(ranges, minlength=len(self.bounds) + 1).tolist())


def regroup(
    runner: TaskRunner, layout: str, parts: list[BlobRange], bounds: Sequence[int], limits: WorkLimits
) -> list[list[BlobRange]]:
    """The records for each range of keys; a bound is the first key of a range. Order within one is kept.

    Many ranges are reached in several passes, so that the number of reads grows with the number of
    records and not with its square.
    """
    groups = [(parts, list(bounds))]
    while any(inner for _, inner in groups):
        plans = []
        for held, inner in groups:
            stride = -(-(len(inner) + 1) // limits.fan_out)
            cuts = inner[stride - 1 :: stride]
            packed = pack(held, layout, limits.load_bytes, limits.fan_out) if inner else ()
            plans.append((held, inner, stride, len(cuts) + 1, [Scatter(layout, p, cuts) for p in packed]))
        blobs = iter(runner.run([task for *_, tasks in plans for task in tasks]))
        groups = []
        for held, inner, stride, count, tasks in plans:
            ranges = _by_range([SortedBlob(*next(blobs)) for _ in tasks], count) if inner else [held]
            groups += [(found, inner[i * stride : (i + 1) * stride - 1]) for i, found in enumerate(ranges)]
    return [held for held, _ in groups]


def _by_range(blobs: Sequence[SortedBlob], count: int) -> list[list[BlobRange]]:
    ranges: list[list[BlobRange]] = [[] for _ in range(count)]
    for path, counts in blobs:
        for found, (start, stop) in zip(ranges, pairwise([0, *np.cumsum(counts).tolist()]), strict=True):
            if stop > start:
                found.append(BlobRange(path, start, stop))
    return ranges


def regroup_by_hash(
    runner: TaskRunner, layout: str, parts: list[BlobRange], limits: WorkLimits
) -> list[list[BlobRange]]:
    """Group by key, about `limits.load_bytes` to a group. A key that repeats can make one any size."""
    size = sum(stop - start for _, start, stop in parts) * LAYOUTS[layout].itemsize
    count = -(-size // limits.load_bytes)
    bounds = [(index << 64) // count for index in range(1, count)]
    return [group for group in regroup(runner, layout, parts, bounds, limits) if group]


def starts_of_runs(*columns: Keys) -> NDArray[np.bool_]:
    """Where sorted columns differ from the entry before."""
    starts = np.zeros(len(columns[0]), np.bool_)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def repeated(keys: Keys) -> NDArray[np.intp]:
    """The indices, rising, of the keys that occur more than once. Quick where few do."""
    order = np.argsort(keys)
    starts = starts_of_runs(keys[order])
    return np.sort(order[~(starts & np.append(starts[1:], True))]) if len(keys) else order
