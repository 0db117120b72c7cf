"""What a run is doing, for whoever shows it or watches it for a stall."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from shardwright.errors import ShardwrightError

Listener = Callable[[int, str], None]


class Stopped(ShardwrightError):
    """The run was told to stop."""


@dataclass
class Phase:
    """A set of tasks, or something that the flow's process does itself."""

    title: str
    tasks: int = 0
    bytes: int = 0
    tasks_done: int = 0
    bytes_done: int = 0
    rows_done: int = 0
    # If set, the silence after which it has stalled, in place of the job's.
    limit: float | None = None
    began: float = field(default_factory=time.monotonic)
    # The bytes and rows that are done in the tasks under way, by any key.
    running: dict[object, tuple[int, int]] = field(default_factory=dict)
    # What its tasks wait for, while a cluster starts none of them.
    waiting: str = ""

    def progress(self) -> tuple[int, int]:
        """Bytes and rows so far."""
        running = list(self.running.values())
        size = self.bytes_done + sum(size for size, _ in running)
        return min(size, self.bytes), self.rows_done + sum(rows for _, rows in running)

    def fraction(self) -> float:
        return self.progress()[0] / self.bytes if self.bytes else self.tasks_done / max(1, self.tasks)

    def seconds_left(self) -> float | None:
        fraction = self.fraction()
        return (time.monotonic() - self.began) * (1 - fraction) / fraction if fraction else None


class Monitor:
    def __init__(self, redact: Callable[[str], str]) -> None:
        self.redact = redact
        self.listeners: list[Listener] = []
        self.phase = Phase("starting")
        # The latest phase that had tasks.
        self.last_work: Phase | None = None
        self.ticks = 0
        # Why the run is to stop, once it is.
        self.stop_reason: str | None = None

    def tick(self) -> None:
        """Say that the run moves. Every long loop and wait calls this, so it is also where a run stops."""
        if self.stop_reason:
            raise Stopped(self.stop_reason)
        self.ticks += 1

    def position(self) -> str:
        """Changes as long as the work moves. Waiting for tasks ticks too, so that alone does not count."""
        phase = self.phase
        return str((phase.began, phase.tasks_done, phase.progress()) if phase.tasks else self.ticks)

    def begin(self, title: str, tasks: int = 0, size: int = 0, limit: float | None = None) -> Phase:
        self.phase = Phase(title, tasks, size, limit=limit)
        self.last_work = self.phase if tasks else self.last_work
        self.tick()
        return self.phase

    def info(self, text: str) -> None:
        self.say(logging.INFO, text)

    def warn(self, text: str) -> None:
        self.say(logging.WARNING, text)

    def say(self, level: int, text: str) -> None:
        text = self.redact(text)
        for listener in self.listeners:
            listener(level, text)
