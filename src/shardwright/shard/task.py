"""The unit of work, and what the build asks of whoever runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from shardwright.errors import ShardwrightError
from shardwright.shard.heartbeat import LOADING_CODE, READING, WRITING, Heartbeat, Position
from shardwright.shard.records import Record


class RowRange(NamedTuple):
    """Some rows as a step met them; see `Position`."""

    step: int
    row: int
    size: int
    line: int


@dataclass
class RetryHints:
    """What earlier attempts of a task have shown."""

    # No further attempt follows a failure.
    last_attempt: bool = True
    # Batches that crashed on every attempt, to be given to their step one row at a time.
    suspects: list[RowRange] = field(default_factory=list)
    # Rows that hung or crashed on every attempt, and how.
    poison: dict[RowRange, str] = field(default_factory=dict)


class Task(ABC):
    """Picklable, and harmless to run twice or to kill at any point."""

    label: str
    # Bytes that it reads, for the progress bar.
    size = 0
    # To follow a line's number where that does not count from the file's start.
    line_remark = ""

    @abstractmethod
    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record: ...

    def activity(self, at: Position) -> str:
        """What it is doing at a position, to follow the word "while"."""
        phases = {READING: "reading", WRITING: "writing", LOADING_CODE: "loading its code"}
        return phases.get(at.phase, "starting")


Outcome = Record | ShardwrightError


class Executor(Protocol):
    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        """Run `count` tasks, taking each from `tasks` only when a worker is free for it.

        `done` is called in this thread, with an error if a task has failed for good. If it
        raises, the remaining work is abandoned.
        """


class _RelayedHeartbeat(Heartbeat):
    def __init__(self, tick: Callable[[], None]) -> None:
        super().__init__()
        self._relay = tick

    def tick(self) -> None:
        self._relay()


class InlineExecutor:
    """Runs tasks in this process, once each: for small inputs and no code of the user's."""

    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick

    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        for task in tasks:
            outcome: Outcome
            try:
                outcome = task.run(_RelayedHeartbeat(self._tick), RetryHints())
            except ShardwrightError as error:
                outcome = error
            done(task, outcome)
