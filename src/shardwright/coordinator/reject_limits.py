"""Hold a skipping run to `max_bad_rows` and `max_bad_files`, as early as it is certain to pass them.

Two things can spare a run that seems past its limit: a step's rejects may go once the types have
settled, and a share is of rows that are not read yet. The remaining shards are then only inspected,
which settles both without running the failing step.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

from shardwright.cache.blobs import read_chunks
from shardwright.cache.layout import RECORDS, record_path
from shardwright.cache.store import Store
from shardwright.coordinator.dispatch import Dispatcher
from shardwright.coordinator.units import Shard, Unit
from shardwright.errors import DataError, ShardwrightError, TooManyBadRows
from shardwright.job.units import counted
from shardwright.shard.records import Record, load_record
from shardwright.shard.stages import Stage
from shardwright.steps.user.map import Map


class PastLimit(Exception):
    """Leaves the executor, which must stop before `describe` can work out a line."""

    def __init__(self, of_files: bool, describe: Callable[[], str]) -> None:
        self.of_files, self.describe = of_files, describe


class TooManyRejects(ShardwrightError):
    def __init__(self, past: PastLimit, keys: Sequence[str]) -> None:
        """`keys` are those of the records that may hold the rejects."""
        super().__init__(past.describe())
        self.of_files, self.keys = past.of_files, keys


class RejectLimits:
    """Counts the rejects of one stage, on top of those that `shards` have from the stages before."""

    def __init__(
        self, stage: Stage, units: Sequence[Unit], shards: Sequence[Shard], dispatcher: Dispatcher
    ) -> None:
        self._stage, self._units, self._shards, self._dispatcher = stage, units, shards, dispatcher
        self._settings = dispatcher.plan.job.run
        self._size = sum(unit.feed.size for unit in units)
        # A step's depth is the number of inferences before it, on whose types its rejects depend.
        maps = (int(isinstance(step, Map)) for step in stage.steps.values())
        self._depths = dict(zip(stage.steps, accumulate(maps, initial=int(stage.is_first)), strict=False))
        # The rejects of a piece go if another piece shows its file to be bad.
        self._may_drop_pieces = self._settings.on_bad_file == "skip" and any(
            unit.shard.previous for unit in units if stage.is_first
        )
        self._bad_files: dict[str, tuple[Shard, Record]] = {}
        self._counted: dict[Shard, Record] = {}

    def recount(self, is_valid: Callable[[Record], bool]) -> None:
        """Before a round of tasks. Only the records that are valid will not be built again."""
        earlier = [record for shard in self._shards for record in shard.records]
        self._bad_before = sum(record.rows_rejected for record in earlier)
        self._bad_by_depth = [self._bad_before] + [0] * self._stage.inferences
        self._read = sum(record.rows_read for record in earlier)
        self._counted.clear()
        self._unread = set(self._units) if self._stage.is_first else set()
        self._size_read = 0
        for unit in self._units:
            if unit.record:
                self.add(unit, unit.record, is_valid(unit.record))
        is_count = isinstance(self._settings.max_bad_rows, int)
        self._is_limit_known = not self._unread or (is_count and not self._may_drop_pieces)
        self._limit = self._settings.allowed_bad_rows(self._read) if self._is_limit_known else math.inf
        self._check_any_file_was_read()

    def add(self, unit: Unit, record: Record, is_valid: bool) -> None:
        if unit in self._unread:
            self._unread.remove(unit)
            self._read += max(known.rows_read for known in [record, *unit.checkpoints.values()])
            self._size_read += unit.feed.size
        if record.file_rejected:
            self._bad_files.setdefault(unit.shard.file, (unit.shard, record))
        if record.complete and record.rows_rejected and is_valid:
            self._counted[unit.shard] = record
            self._bad_by_depth[0] += record.rows_rejected - record.rejected_by_steps
            for index, report in record.steps.items():
                self._bad_by_depth[self._depths.get(index, 0)] += report.rejected

    @property
    def rows_left_for_a_shard(self) -> float:
        """More rejects than this in one shard of the stage are too many, whatever the others hold."""
        return self._limit - self._bad_before

    def check(self, settled: int) -> int | None:
        """Raises if a limit is passed. If it only seems to be, gives the inferences to inspect to know."""
        files = len(self._dispatcher.plan.listing.files)
        if len(self._bad_files) > (allowed := self._settings.allowed_bad_files(files)):
            raise self._too_many_files(files, allowed)
        if (certain := sum(self._bad_by_depth[: settled + 1])) > self._limit:
            raise PastLimit(False, lambda: self._describe_rows(certain, self._first_bad_row()))
        # As if the shards that are not read yet had as many rows for their size.
        expected = (
            self._read * self._size / self._size_read if self._unread and self._size_read else self._read
        )
        likely_limit = self._settings.allowed_bad_rows(round(expected))
        for depth, bad in enumerate(accumulate(self._bad_by_depth)):
            if bad > likely_limit and self._stage.steps and max(depth, 1) > settled:
                return max(depth, 1)
        return None

    def past_limit_in(self, shard: Shard, fault: TooManyBadRows) -> PastLimit:
        return PastLimit(
            False, lambda: self._describe_rows(int(self._limit) + 1, self._located(shard, fault))
        )

    def _check_any_file_was_read(self) -> None:
        """Empty files do not count: the version would have no rows all the same."""
        if self._bad_files and not (self._unread or self._read) and self._settings.max_bad_files is None:
            raise self._too_many_files(len(self._dispatcher.plan.listing.files), None)

    def _too_many_files(self, files: int, allowed: float | None) -> PastLimit:
        def describe() -> str:
            bad = len(self._bad_files)
            first = self._first_reject(*next(iter(self._bad_files.values())))
            verdict = (
                "no row could be read"
                if allowed is None or self._settings.max_bad_files is None
                else f"run.max_bad_files allows {int(allowed):,}"
            )
            return (
                f"{'at least ' * bool(self._unread)}{bad:,} of {counted(files, 'file')} "
                f"{'is' if bad == 1 else 'are'} bad, and {verdict}. The first:\n{first}\n"
                "Nothing is published. Fix the cause, or raise run.max_bad_files."
            )

        return PastLimit(True, describe)

    def _describe_rows(self, bad: int, first: DataError) -> str:
        is_whole = all(unit.record and unit.record.complete for unit in self._units)
        rows = counted(bad, "row") if self._unread else f"{bad:,} of {counted(self._read, 'row')}"
        return (
            f"{'at least ' * (not is_whole)}{rows} {'is' if bad == 1 else 'are'} bad, "
            f"and run.max_bad_rows allows {int(self._limit):,}. The first:\n{first}\n"
            "Fix the cause, or raise run.max_bad_rows. The next run retries what steps set aside."
        )

    def _first_bad_row(self) -> DataError:
        return next(
            self._first_reject(shard, record)
            for shard in dict.fromkeys([*self._shards, *self._counted])
            for record in [*shard.records, self._counted.get(shard)]
            if record and record.rows_rejected
        )

    def _first_reject(self, shard: Shard, record: Record) -> DataError:
        chunks, start = read_chunks(self._dispatcher.plan.store, record.rejects, lambda: None), b""
        while b"\n" not in start:
            start += next(chunks)
        entry = json.loads(start.partition(b"\n")[0])
        file, line = entry.get("member", ("", entry["line"]))
        return self._located(shard, DataError(entry["reason"], line, entry["raw"], file=file))

    def _located(self, shard: Shard, fault: DataError) -> DataError:
        self._dispatcher.locate(shard, fault)
        return fault


def keys_with_rejects(units: Iterable[Unit]) -> Iterator[str]:
    """Of these units' records and checkpoints, also those that a task under way may yet store."""
    for unit in units:
        if not (unit.record and unit.record.complete) or unit.record.rejects:
            yield from filter(
                None, [unit.key, unit.released_key, unit.load_key, *unit.checkpoint_keys.values()]
            )


@contextmanager
def forgetting_rejects_past_limit(store: Store, tick: Callable[[], None]) -> Iterator[None]:
    """The next run must not fail on them again after their cause is gone, nor pass with some of them."""
    try:
        yield
    except TooManyRejects as failure:
        present = store.list(RECORDS)
        for key in failure.keys:
            record = load_record(store, key) if record_path(key) in present else None
            # A line that cannot be parsed is no better next time, so its shard is kept.
            if record and (record.file_rejected if failure.of_files else record.rejected_by_steps):
                try:
                    store.delete([record_path(key)])
                except PermissionError:  # A run may have no right to delete.
                    store.replace(record_path(key), b"")
            tick()
        raise
