"""What the direct executor and Dask's share: a window of batches, and what is made of their events."""

from __future__ import annotations

import logging
import pickle
import queue
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from shardwright.background import Stopwatch
from shardwright.coordinator.monitor import Monitor
from shardwright.errors import DataError, ShardwrightError
from shardwright.job.model import RunSettings
from shardwright.shard.heartbeat import Position
from shardwright.shard.records import Unsettled
from shardwright.shard.task import Outcome, Task
from shardwright.tasks.batching import Batching, OpenTask, batch_seconds
from shardwright.tasks.messages import (
    AttemptLimits,
    Beat,
    Began,
    Event,
    PackedTask,
    TaskBatch,
    TaskResult,
    Trouble,
    encodable,
)
from shardwright.tasks.reporter import Reporter

_POLL_SECONDS = 0.1
# A small run beats often enough for a progress bar. A large one is held to this rate in all.
_BEAT_SECONDS = 0.4
_BEATS_PER_SECOND = 50

Message = Event | list[TaskResult] | BaseException


@dataclass(eq=False)
class SentBatch:
    key: str
    members: list[OpenTask]
    batch: TaskBatch
    # From its events: the worker that runs it, the task in hand, and where that is.
    worker: str | None = None
    index: int = 0
    at: Position = field(default_factory=Position)
    silence: Stopwatch = field(default_factory=Stopwatch)


class BatchExecutor(ABC):
    """Workers answer through `inbox`. All else happens in the thread that calls `run`."""

    def __init__(self, settings: RunSettings, monitor: Monitor, reporter: Reporter) -> None:
        self.settings, self.monitor, self.reporter = settings, monitor, reporter
        # Unique to the run. It starts the key of every batch.
        self.name = f"shardwright-{uuid.uuid4().hex}"
        self.inbox: queue.SimpleQueue[tuple[str, Message]] = queue.SimpleQueue()
        self.sent: dict[str, SentBatch] = {}
        self.limits = AttemptLimits(
            settings.stall_timeout,
            settings.timeout,
            settings.memory_limit,
            settings.retries,
            settings.on_bad_row == "skip",
        )

    @abstractmethod
    def prepare(self, count: int) -> None:
        """Get workers for this many tasks."""

    @abstractmethod
    def capacity(self) -> tuple[int, int]:
        """How many batches can run at once, and how many may be sent at once."""

    @abstractmethod
    def submit(self, sent: SentBatch) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def check(self) -> None:  # noqa: B027
        """Look for faults of the workers. This is called several times a second."""

    def forget(self, sent: SentBatch) -> None:
        """A worker that is still at this batch then stops."""
        del self.sent[sent.key]
        self.monitor.phase.running.pop(sent.key, None)

    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        self.prepare(count)
        self.batching, self._done, self._has_begun = Batching(tasks, count), done, False
        try:
            with self.reporter.shards(count):
                while self._fill_window():
                    self.monitor.tick()
                    self._read_inbox()
                    self.check()
        finally:
            for sent in list(self.sent.values()):
                self.forget(sent)

    def _fill_window(self) -> bool:
        """False when nothing is left to wait for."""
        threads, window = self.capacity()
        beat = max(_BEAT_SECONDS, min(threads / _BEATS_PER_SECOND, self.limits.warn_after / 2))
        while len(self.sent) < window and (members := self.batching.take(threads)):
            packed = [_pack(member.task) for member in members]
            # Twice the time that was meant bounds what a wrong guess, or a lost worker, can cost.
            batch = TaskBatch(packed, self.limits, 2 * batch_seconds(threads), beat)
            sent = SentBatch(f"{self.name}-{uuid.uuid4().hex}", members, batch)
            self.sent[sent.key] = sent
            self.submit(sent)
        return bool(self.sent)

    def _read_inbox(self) -> None:
        try:
            messages = [self.inbox.get(timeout=_POLL_SECONDS)]
        except queue.Empty:
            return
        messages += [self.inbox.get() for _ in range(self.inbox.qsize())]
        for key, message in messages:
            if sent := self.sent.get(key):
                sent.silence = Stopwatch()
                self.receive(sent, message)

    def receive(self, sent: SentBatch, message: Message) -> None:
        if isinstance(message, BaseException):
            raise message
        if isinstance(message, Began):
            sent.worker, sent.index, sent.at = message.worker, 0, Position()
            if not self._has_begun:  # The wait for a worker says nothing of the time that is left.
                self._has_begun, self.monitor.phase.began = True, time.monotonic()
            for member in sent.members:
                self.reporter.shard_began(member)
        elif isinstance(message, Beat):
            sent.index, sent.at = message.index, message.at
            self.monitor.phase.running[sent.key] = message.done
            member = sent.members[message.index]
            for level, text in message.output:
                self._say(member, level, f"{member.task.label}: {text}")
        elif isinstance(message, Trouble):
            self.report_trouble(sent.members[message.index], message)
        else:
            self.forget(sent)
            self.batching.put_back(sent.members[len(message) :])
            for member, result in zip(sent.members, message, strict=False):
                self.batching.took(member.task, result.seconds)
                self.finish(member, pickle.loads(result.outcome), result.seconds, result.reason)

    def _say(self, member: OpenTask, level: int, text: str) -> None:
        with self.reporter.logging_to(member):
            self.monitor.say(level, text)

    def report_trouble(self, member: OpenTask, trouble: Trouble) -> None:
        self.reporter.shard_troubled(member, trouble)
        if trouble.kind == "stuck":
            self._say(member, logging.WARNING, f"{trouble.text}\n{trouble.stack}".rstrip())
        elif trouble.kind == "retrying":
            member.retries += 1
            self._say(member, logging.WARNING, f"{trouble.text}; retrying (attempt {member.retries + 1})")

    def finish(self, member: OpenTask, outcome: Outcome, seconds: float, reason: str) -> None:
        failure = _describe_failure(reason, outcome) if isinstance(outcome, ShardwrightError) else None
        self.reporter.shard_ended(member, seconds, failure)
        self._done(member.task, outcome)


def _pack(task: Task) -> PackedTask:
    activities = {phase: encodable(text) for phase, text in task.activities().items()}
    label = encodable(task.label)
    return PackedTask(pickle.dumps(task), label, task.line_remark, activities, task.calls_generator)


def _describe_failure(reason: str, error: ShardwrightError) -> str:
    """`reason`, followed by the row, the traceback and the advice that the error has."""
    error = error.fault if isinstance(error, Unsettled) else error
    details = str(replace(error, cause="", file="", line=None)) if isinstance(error, DataError) else ""
    return f"{reason}\n{details}".rstrip()
