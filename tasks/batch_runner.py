"""A worker's job: make the attempts of each task of a batch, in a supervised child."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from shardwright.job.units import format_duration
from shardwright.shard.heartbeat import Position
from shardwright.tasks.attempts import Attempts
from shardwright.tasks.child_output import OutputLines
from shardwright.tasks.messages import (
    Beat,
    Ended,
    Event,
    PackedTask,
    TaskBatch,
    TaskResult,
    Trouble,
    TroubleKind,
)
from shardwright.tasks.supervisor import POLL_SECONDS, Child

_spare: list[Child] = []


def start_spare_child() -> None:
    """For the first slot, so that its child imports while this process does. It ends with this process."""
    _spare.append(Child({}))


class _Abandoned(Exception):
    """Nobody waits for the batch any more."""


class ChildSlot:
    """Keeps a child, which holds the user's code and models, from task to task. Replaces a dead one."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment or {}
        self._lock = threading.Lock()
        self._child: Child | None = _spare.pop() if _spare and not environment else Child(self._environment)

    def child(self) -> Child:
        with self._lock:
            if self._child is None:
                raise _Abandoned
            if not self._child.is_alive:
                self._child.close()
                self._child = Child(self._environment)
            return self._child

    def close(self) -> None:
        with self._lock:
            if self._child:
                self._child.close()
            self._child = None


class BatchRunner:
    """`send` is given the events. The work ends within a moment once `is_wanted` returns false."""

    def __init__(
        self, batch: TaskBatch, slot: ChildSlot, send: Callable[[Event], None], is_wanted: Callable[[], bool]
    ) -> None:
        self._batch, self._slot, self._send, self._is_wanted = batch, slot, send, is_wanted
        self._results: list[TaskResult] = []
        self._output = OutputLines()
        self._at = Position()
        # The bytes and rows of the finished tasks.
        self._bytes = self._rows = 0
        self._task_began = self._last_beat = time.monotonic()

    def run(self) -> list[TaskResult]:
        """The results of the first tasks: up to one that fails for good, or until the batch's time is up."""
        deadline = time.monotonic() + self._batch.seconds
        with suppress(_Abandoned):
            for task in self._batch.tasks:
                self._results.append(self._run_task(task))
                self._bytes, self._rows = self._bytes + self._at.bytes, self._rows + self._at.rows
                if self._results[-1].reason or time.monotonic() > deadline:
                    break
        return self._results

    def _run_task(self, task: PackedTask) -> TaskResult:
        def stuck(at: Position, seconds: float, stack: str) -> None:
            self._tell("stuck", f"{task.describe(at)}: no progress for {format_duration(seconds)}", stack)

        attempts, self._task_began = Attempts(task, self._batch.limits), time.monotonic()
        while True:
            child, self._output = self._slot.child(), OutputLines()
            ending = child.run(attempts.request(), self._batch.limits, self._output, self._poll, stuck)
            self._at = child.position
            if lines := self._output.take(all_of_it=True):
                self._beat(lines)
            outcome = attempts.outcome(ending)
            if isinstance(ending, Ended) and ending.how == "stalled":
                self._tell("stalled", attempts.reason, ending.stack)
            if outcome is not None:
                return TaskResult(outcome, time.monotonic() - self._task_began, attempts.reason)
            self._tell("retrying", attempts.reason)
            resume = time.monotonic() + attempts.backoff
            while time.monotonic() < resume:
                self._poll(Position())
                time.sleep(POLL_SECONDS)

    def _poll(self, at: Position) -> None:
        if not self._is_wanted():
            raise _Abandoned
        self._at = at
        if time.monotonic() - self._last_beat > self._batch.beat_seconds:
            self._beat(self._output.take())

    def _beat(self, lines: list[tuple[int, str]]) -> None:
        self._last_beat, at = time.monotonic(), self._at
        self._send(Beat(len(self._results), at, (self._bytes + at.bytes, self._rows + at.rows), lines))

    def _tell(self, kind: TroubleKind, text: str, stack: str = "") -> None:
        self._send(Trouble(len(self._results), kind, text, stack, time.monotonic() - self._task_began))
