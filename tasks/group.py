"""The tasks of one Prefect task run, as they go to a worker. Each has its own attempts, limits and record."""

from __future__ import annotations

import logging
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal, NamedTuple, TypeAlias

from shardwright.background import in_thread
from shardwright.coordinator.monitor import Monitor, Stopped
from shardwright.errors import ShardwrightError
from shardwright.job.model import Job
from shardwright.job.units import counted, format_duration
from shardwright.shard.task import Outcome, Task
from shardwright.tasks.attempts import Attempts
from shardwright.tasks.cluster import Cluster, ClusterError, NeverStarted
from shardwright.tasks.messages import Beat, Ended, Returned, Stuck

_MAX_FALSE_STARTS = 10


class Finished(NamedTuple):
    task: Task
    outcome: Outcome
    seconds: float
    retries: int


class Remark(NamedTuple):
    level: int
    text: str


class Event(NamedTuple):
    name: str
    shard: str
    message: str
    stack: str


class Verdict(NamedTuple):
    """How an attempt ended."""

    state: Literal["completed", "failed", "cancelled"]
    message: str = ""


# What a group posts to the executor. It posts itself when its worker is free.
News: TypeAlias = "Finished | BaseException | Group"


class Group:
    def __init__(
        self, tasks: list[Task], job: Job, cluster: Cluster, monitor: Monitor, post: Callable[[News], None]
    ) -> None:
        self.job, self.monitor = job, monitor
        self.size = len(tasks)
        self.label = tasks[0].label + (f" and {counted(self.size - 1, 'more shard')}" if tasks[1:] else "")
        self.is_over = False
        self.abandoned = False
        # When an attempt began that no task run has taken over yet.
        self.early_start: float | None = None
        self._cluster, self._post = cluster, post
        self._left = deque(Attempts(task, job.run) for task in tasks)
        self._failure = ""
        self._reports: queue.SimpleQueue[Remark | Event | Verdict] = queue.SimpleQueue()

    def start_early(self) -> None:
        self.early_start = time.monotonic()
        self._start()

    def attempt(self) -> Iterator[Remark | Event | Verdict]:
        """Make an attempt, or take over the early one, and yield what it reports, the verdict last."""
        if self.early_start is None:
            self._start()
        self.early_start = None
        while not isinstance(report := self._reports.get(), Verdict):
            yield report
        yield report

    def end(self, error: BaseException | None = None) -> None:
        """Frees the worker for the next group before Prefect has recorded this one."""
        if not self.is_over:
            self.is_over = True
            self._post(error or self)

    def _start(self) -> None:
        in_thread(lambda: self._reports.put(self._run()), "attempt")

    def _check(self) -> None:
        if self.abandoned:
            raise Stopped("another shard has failed")
        self.monitor.tick()

    def _run(self) -> Verdict:
        try:
            resume = time.monotonic() + self._left[0].backoff
            while time.monotonic() < resume:
                self._check()
                time.sleep(0.05)
            false_starts = 0
            while self._left:
                try:
                    if reason := self._send():
                        return Verdict("failed", reason)
                except NeverStarted:
                    if (false_starts := false_starts + 1) > _MAX_FALSE_STARTS:
                        raise ClusterError(
                            f"{false_starts} Dask workers in a row never began a shard"
                        ) from None
        except BaseException as error:
            self.end(error)
            return Verdict("cancelled" if isinstance(error, Stopped) else "failed", str(error))
        finally:
            self.monitor.phase.running.pop(self, None)
        self.end()
        return Verdict("failed", self._failure) if self._failure else Verdict("completed")

    def _send(self) -> str | None:
        """One order. Returns why there is to be another attempt, if there is."""
        running, report = self.monitor.phase.running, self._reports.put
        with closing(self._cluster.run([left.payload() for left in self._left], self._check)) as messages:
            for message in messages:
                attempts = self._left[0]
                if isinstance(message, Beat):
                    running[self] = message.at
                    for level, text in message.output:
                        report(Remark(level, f"{attempts.task.label}: {text}"))
                elif isinstance(message, Stuck):
                    silence = format_duration(message.seconds)
                    text = f"{attempts.describe(message.at)}: no progress for {silence}"
                    report(Remark(logging.WARNING, f"{text}\n{message.stack}".rstrip()))
                    report(Event("shard.stuck", attempts.task.label, text, message.stack))
                else:
                    running.pop(self, None)
                    if not self._finish(attempts, message):
                        retry = f"{attempts.reason}; retrying (attempt {attempts.made + 1})"
                        report(Remark(logging.WARNING, retry))
                        return attempts.reason
        return None

    def _finish(self, attempts: Attempts, ending: Returned | Ended) -> bool:
        """False if the task gets another attempt."""
        failures = attempts.made
        outcome = attempts.outcome(ending)
        if isinstance(ending, Ended) and "stalled" in ending.cause:
            self._reports.put(Event("shard.stalled", attempts.task.label, attempts.reason, ending.stack))
        if outcome is None:
            return False
        if isinstance(outcome, ShardwrightError):
            self._failure = attempts.reason
        self._post(Finished(self._left.popleft().task, outcome, attempts.seconds, failures))
        return True
