"""Run one step on one shard: size its batches, count its rows, and find the row behind a fault."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.blobs import read_checked
from shardwright.cache.manifest import StepReport
from shardwright.cache.sampled_rows import Redactor
from shardwright.columns.block import Block
from shardwright.columns.observe import MixedValues, UnstorableValue
from shardwright.errors import BadRow, CodeError, DataError, ShardwrightError, StepError
from shardwright.shard.heartbeat import LOADING_CODE
from shardwright.shard.inference import SchemaInference
from shardwright.shard.progress import StepProgress
from shardwright.shard.rebatching import Rebatcher
from shardwright.shard.rejects import RejectLog
from shardwright.shard.retry_hints import RetryHints, RowRange
from shardwright.shard.row_retries import FailedRow, RowRetries
from shardwright.shard.step_stats import StatsCollector
from shardwright.shard.workspace import TaskWorkspace, is_full_disk
from shardwright.steps.base import Batch, Reasons, Step
from shardwright.steps.user.call import UserCall, WrongReturn
from shardwright.steps.user.code import user_traceback

_PROGRESS_SECONDS = 0.1
_MAX_NOTES = 10


class StepRunner:
    """Feeds a step its batches. It is also the `StepContext` that the step is given."""

    def __init__(
        self,
        index: int,
        step: Step,
        workspace: TaskWorkspace,
        rejects: RejectLog,
        hints: RetryHints,
        retries: int,
        inference: SchemaInference | None,
        redactors: Sequence[Redactor] = (),
    ) -> None:
        self.index = index
        self.step = copy.copy(step)
        self.inference = inference
        self.report = StepReport(step.label)
        self.stats = StatsCollector(step, workspace, redactors)
        # What the call under way has reported. It counts only if the call passes: others are repeated.
        self._pending: list[Callable[[], None]] = []
        self.notes: list[str] = []
        self.store, self.tick = workspace.store, workspace.tick
        self.new_blob, self.keep_blob = workspace.new_blob, workspace.keep_blob
        self._heartbeat = workspace.heartbeat
        self._progress, self._show_progress = (
            StepProgress(isinstance(step, UserCall)),
            workspace.progress.update,
        )
        workspace.progress.steps.append(self._progress)
        self._rejects = rejects
        # A run that fails retries the whole shard. One that skips must not lose a row to a hiccup.
        self._retries = retries if rejects.skipping else 0
        self._row_retries = RowRetries(isinstance(step, UserCall) and step.id, self._retries, self.tick)
        # Of the batch in hand, by their number.
        self._rows_set_aside: set[int] = set()
        self._rows_failed = 0
        self._suspects = [rows for rows in [*hints.suspects, *hints.fatal_rows] if rows.step == index]
        self._fatal_rows = hints.fatal_rows
        self._rebatcher = Rebatcher(step.batch_rows)
        self._accepted: pa.Schema | None = None
        # The number, among all the rows that the step is given, of the first one in hand.
        self._first = 0

    def start(self) -> None:
        self._heartbeat.enter(LOADING_CODE)
        self.step.start(self)

    def feed(self, batch: Batch) -> Iterator[Batch]:
        if self._accepted is None or not self._accepted.equals(batch.table.schema):
            try:
                self.step.output_schema(batch.table.schema)
            except StepError as error:
                raise StepError(f"{self.name}: {error}") from None
            self._accepted = batch.table.schema
        self._progress.given += len(batch)
        return self._run(self._rebatcher.add(batch))

    def finish(self) -> Iterator[Batch]:
        yield from self._run(self._rebatcher.rest())
        self._heartbeat.enter(self.index)
        yield from self._counted(self.step.finish(self))
        self._record_pending()

    @property
    def name(self) -> str:
        return step_name(self.index, self.step)

    def _run(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            first = self.report.rows_in
            self.report.rows_in += len(batch)
            self.stats.add_input(batch.table)
            results = list(self._around_suspects(batch, first))
            self._progress.passed_on, self._progress.called = self.report.rows_in, 0
            self._show_progress()
            yield from self._counted(results)

    def _counted(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in filter(len, batches):
            self.report.rows_out += len(batch)
            self.stats.add_output(batch.table)
            yield batch

    def _around_suspects(self, batch: Batch, first: int) -> Iterator[Batch]:
        alone = {
            row - first
            for rows in self._suspects
            for row in range(max(rows.row, first), min(rows.row + rows.size, first + len(batch)))
        }
        for start, stop in pairwise(sorted({0, len(batch), *alone, *(row + 1 for row in alone)})):
            piece = batch if stop - start == len(batch) else batch.slice(start, stop)
            if cause := self._fatal_rows.get(
                RowRange(self.index, first + start, len(piece), int(piece.lines[0]))
            ):
                self._set_aside(BadRow(cause), piece, 0)
            else:
                yield from self._apply(piece, first + start)

    def _apply(self, batch: Batch, first: int) -> list[Batch]:
        self._rows_set_aside.clear()
        pieces = self._bisect(batch, first)
        self._row_retries.settle()
        return [result for results in pieces for result in results]

    def _call(self, batch: Batch, first: int, results: list[Batch]) -> BaseException | None:
        """Add what the step gives to `results`, or return what it raised."""
        self._first = first
        self._heartbeat.enter(self.index, first, len(batch), *_span(batch))
        try:
            results += list(self.step.apply(batch, self))
        except MixedValues as error:
            line, last_line = _span(batch)
            raise DataError(f"{self.name}: {error}", line, last_line=last_line) from None
        except (ShardwrightError, KeyboardInterrupt):
            raise
        except BaseException as error:  # sys.exit() and a Rust panic are not Exceptions.
            if is_full_disk(error) or (isinstance(error, OSError) and not runs_user_code(self.step)):
                raise
            self._pending.clear()
            return error
        self._record_pending()
        return None

    def _record_pending(self) -> None:
        for record in self._pending:
            record()
        self._pending.clear()

    def _bisect(self, batch: Batch, first: int) -> list[list[Batch]]:
        """The results of each piece, in order. Those of a row that awaits its last call are added then."""
        results: list[Batch] = []
        is_batched_call = isinstance(self.step, UserCall) and self.step.is_batched
        if (failure := self._call(batch, first, results)) is None:
            if is_batched_call:
                self.passed()
            return [results]
        if len(batch) == 1:
            self._rows_failed += 1
            call_again = partial(self._call, batch, first, results)
            if is_batched_call:
                self.raised(batch, 0, failure, call_again)
            # Other steps must get their rows in order.
            elif all(call_again() is not None for _ in range(self._retries)):
                self._set_aside(self._fault(failure), batch, 0)
            return [results]
        middle, before = len(batch) // 2, (self._rows_failed, self.report.rejected)
        halves = self._bisect(batch.slice(0, middle), first)
        halves += self._bisect(batch.slice(middle, len(batch)), first + middle)
        if self._rejects.skipping:
            if (self._rows_failed, self.report.rejected) == before:
                self.count("batches_that_failed_whole_but_passed_in_halves", 1)
            return halves
        fault = self._fault(failure)
        fault.line, fault.last_line = _span(batch)
        fault.advice = "No smaller batch of these rows fails."
        raise fault

    def _fault(self, error: BaseException) -> CodeError:
        if isinstance(error, WrongReturn | UnstorableValue):
            return CodeError(f"{self.name}: {error}")
        trace = user_traceback(error) if runs_user_code(self.step) else ""
        return CodeError(f"{self.name} raised {type(error).__name__}: {error}", trace=trace)

    def _set_aside(self, fault: DataError, batch: Batch, index: int) -> None:
        self._rejects.bad_row_of(batch, index, fault, self.index)
        self.report.rejected += 1

    # The rest is what `StepContext` and `CallContext` promise.

    def reject(self, batch: Batch, index: int, cause: str) -> None:
        self._set_aside(BadRow(cause), batch, index)

    def drop(
        self,
        batch: Batch,
        where: NDArray[np.bool_],
        reason: Reasons,
        detail: Callable[[int], str] | None = None,
    ) -> Batch:
        if not where.any():
            return batch
        self._pending.append(partial(self.stats.drop, batch, np.flatnonzero(where), reason, detail))
        return batch.keep(~where)

    def measure(self, name: str, values: NDArray[np.number]) -> None:
        self._pending.append(partial(self.stats.measure, name, values))

    def count_values(self, name: str, values: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> None:
        self._pending.append(partial(self.stats.count_values, name, values))

    def count(self, what: str, number: int) -> None:
        self.report.counts[what] = self.report.counts.get(what, 0) + int(number)

    def used(self, what: str, name: str) -> None:
        self.report.details[what] = name

    def note(self, remark: str) -> None:
        if len(self.notes) < _MAX_NOTES and (note := f"{self.name}: {remark}") not in self.notes:
            self.notes.append(note)

    def asset(self, path: str) -> bytes:
        return read_checked(self.store, path)

    def each_row(self, batch: Batch) -> Iterator[int]:
        at_row, first, lines = self._heartbeat.at_row, self._first, batch.lines.tolist()
        self._heartbeat.enter(self.index, first, 1, lines[0], lines[0])
        now, due = time.monotonic, 0.0
        numbered: Iterable[tuple[int, int]] = enumerate(lines)
        if self._rows_set_aside:  # By a larger batch, which then failed as a whole.
            numbered = [
                (index, line) for index, line in numbered if first + index not in self._rows_set_aside
            ]
        for index, line in numbered:
            at_row(first + index, line)
            if now() > due:
                due = now() + _PROGRESS_SECONDS
                self._progress.called = first + index - self._progress.passed_on
                self._show_progress()
            yield index
        self._row_retries.settle()
        self._heartbeat.enter(self.index, first, len(lines), lines[0], lines[-1])

    def raised(
        self, batch: Batch, index: int, error: BaseException, call_again: Callable[[], BaseException | None]
    ) -> None:
        row, line = self._first + index, int(batch.lines[index])

        def watched_call() -> BaseException | None:
            self._heartbeat.enter(self.index, row, 1, line, line)
            if (error := call_again()) is not None and is_full_disk(error):
                raise error
            return error

        def set_aside(error: BaseException) -> None:
            self._rows_set_aside.add(row)
            self._set_aside(self._fault(error), batch, index)

        self.tick()
        if is_full_disk(error):
            raise error
        self._row_retries.failed(FailedRow(error, watched_call, set_aside))
        if self._rejects.would_be_too_many(len(self._row_retries.waiting), self.index):
            self._row_retries.settle()

    def passed(self) -> None:
        self._row_retries.passed()

    def lose_lines(self) -> None:
        self._rejects.lose_lines(self.index)

    def typed(self, block: Block) -> pa.Table:
        assert self.inference is not None
        return self.inference.admit_or_forget(block)


def _span(batch: Batch) -> tuple[int, int]:
    return int(batch.lines.min()), int(batch.lines.max())


def runs_user_code(step: Step) -> bool:
    return isinstance(step, UserCall) or step.kind == "schema"


def step_name(index: int, step: Step) -> str:
    return "the schema check" if step.kind == "schema" else f"step {index + 1} ({step.label})"
