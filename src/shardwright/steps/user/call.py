"""What `map` and `filter: {fn}` share: loading the function and calling it row by row."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from uuid import UUID, uuid4

import pyarrow as pa

from shardwright.cache.layout import digest
from shardwright.columns.block import Block
from shardwright.columns.convert import to_rows
from shardwright.errors import SetupError, ShardwrightError
from shardwright.steps.base import Batch, Step, StepContext
from shardwright.steps.user.code import UserCode, UserObject, user_traceback
from shardwright.steps.user.dependencies import Dependencies
from shardwright.steps.user.settings import CallSettings

# By step, so that a class is built once per worker in each run.
_loaded: dict[UUID, Callable[[Any], Any]] = {}


class CallContext(StepContext, Protocol):
    """What a step that runs the user's code may use, beyond `StepContext`."""

    def each_row(self, batch: Batch) -> Iterator[int]:
        """The indices of a batch, so that a stall or a crash is traced to its row."""

    def raised(
        self, batch: Batch, index: int, error: BaseException, call_again: Callable[[], BaseException | None]
    ) -> None:
        """A row has raised. By the end of `each_row`, it has passed `call_again` or is set aside."""

    def passed(self) -> None:
        """The row after one that raised has passed."""

    def lose_lines(self) -> None:
        """Report that output rows cannot be traced to input rows, so later line numbers are inexact."""

    def typed(self, block: Block) -> pa.Table:
        """A map's output in the types that all shards agree on."""


class WrongReturn(Exception):
    """The function gave something that its step cannot use."""


class UserCall(Step):
    is_slow = True

    def __init__(self, settings: CallSettings, base: Path) -> None:
        self._code = UserCode(settings.fn, base) if isinstance(settings.fn, str) else UserObject(settings.fn)
        self._arguments = UserObject(settings.fn_kwargs) if settings.fn_kwargs else None
        self._batched = settings.batched
        self._format = settings.format
        self.batch_rows = settings.batch_size
        self.checkpoint = settings.checkpoint
        self.imports_by_name = self._code.imports_by_name
        # On this shard so far: the rows that the function was given, and the time that it took.
        self.rows_called, self.seconds_called = 0, 0.0
        self.id = uuid4()
        self._dependencies = Dependencies(settings.depends_on, base)
        rest = [
            self._arguments and self._arguments.fingerprint(),
            settings.model_dump(exclude={"fn", "fn_kwargs", "depends_on", "checkpoint"}),
            *self._dependencies.checksums,
        ]
        self._key = digest(self._code.fingerprint(), *rest)
        self._released_key = digest(self._code.released_fingerprint(), *rest)

    @property
    def label(self) -> str:
        return f"{self.kind} {self._code.label}"

    @property
    def is_batched(self) -> bool:
        return self._batched

    def fingerprint(self) -> object:
        return self._key

    def released_fingerprint(self) -> object:
        return self._released_key

    def shares_state_with(self, other: UserCall) -> bool:
        """Whether one of the two changes a module's variable that both use."""
        ours, theirs = self._code.variables, other._code.variables
        return any(ours[name] or theirs[name] for name in ours.keys() & theirs.keys())

    def check(self) -> None:
        self._code.check()

    def start(self, context: StepContext) -> None:
        if self.id not in _loaded:
            _loaded[self.id] = self._build()
        self._function = _loaded[self.id]

    def finish(self, context: StepContext) -> Iterable[Batch]:
        self._dependencies.check_unchanged()
        return ()

    def _build(self) -> Callable[[Any], Any]:
        target = self._code.load()
        arguments = self._arguments.load() if self._arguments else {}
        if isinstance(target, type):
            try:
                target, arguments = target(**arguments), {}
            except (Exception, SystemExit) as error:
                raise SetupError(f"{self._code.label} could not be built\n{user_traceback(error)}") from None
        if not callable(target):
            raise ShardwrightError(f"{self._code.label} is a {type(target).__name__}, which cannot be called")
        return partial(target, **arguments) if arguments else target

    def _call_batch(self, argument: Any, rows: int) -> Any:
        began = time.perf_counter()
        returned = self._function(argument)
        self._count_call(rows, began)
        return returned

    def _count_call(self, rows: int, began: float) -> None:
        self.rows_called += rows
        self.seconds_called += time.perf_counter() - began

    def _call_rows(
        self, batch: Batch, context: CallContext, call: Callable[[dict[str, Any]], Any], rows: list[Any]
    ) -> dict[int, Any]:
        """`call(row)` by index, for the rows that were not set aside."""
        results, began = {}, time.perf_counter()

        def call_again(index: int) -> BaseException | None:
            row = to_rows(batch.table.slice(index, 1))[0]  # Afresh, since the function may have changed it.
            try:
                results[index] = call(row)
            except (Exception, SystemExit) as error:
                return error
            return None

        is_failing, has_failed = True, False  # The batch before may have ended in a failure.
        for index in context.each_row(batch):
            try:
                results[index] = call(rows[index])
            except (Exception, SystemExit) as error:
                failure = error
            else:
                if is_failing:
                    is_failing = False
                    context.passed()
                continue
            is_failing = has_failed = True
            context.raised(batch, index, failure, partial(call_again, index))
        self._count_call(len(batch), began)
        return dict(sorted(results.items())) if has_failed else results
