"""The unit of work, and what the build asks of whoever runs it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Protocol

from shardwright.errors import ShardwrightError
from shardwright.shard.heartbeat import LOADING_CODE, READING, STARTING, WRITING, Heartbeat
from shardwright.shard.records import Record
from shardwright.shard.retry_hints import RetryHints


class Task(ABC):
    """Picklable, and harmless to run twice or to kill at any point."""

    label: str
    # Bytes that it reads, for the progress bar.
    size = 0
    # To follow a line's number where that does not count from the file's start.
    line_remark = ""
    # Whether it calls the user's generator, which may never end.
    calls_generator = False

    @abstractmethod
    def run(self, heartbeat: Heartbeat, hints: RetryHints) -> Record: ...

    def activities(self) -> dict[int, str]:
        """What it is doing in each phase of its heartbeat, to follow the word "while"."""
        return {
            STARTING: "starting",
            READING: "reading",
            WRITING: "writing",
            LOADING_CODE: "loading its code",
        }


Outcome = Record | ShardwrightError


class Executor(Protocol):
    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        """Run `count` tasks, taking each from `tasks` only shortly before a worker is free for it.

        `done` is called in this thread, with an error if a task has failed for good. If it
        raises, the remaining work is abandoned.
        """
