"""Each task of the build as a Prefect task that waits on a Dask task.

The Prefect tasks live in the flow's process, so workers never import Prefect, which is what makes
Prefect's own Dask task runner slow.
"""

from __future__ import annotations

import heapq
import math
import pickle
import queue
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing
from typing import Any

from prefect import State
from prefect import task as prefect_task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Failed

from shardwright.background import in_thread
from shardwright.build.monitor import Monitor, Stopped
from shardwright.build.task import Outcome, Task
from shardwright.errors import ShardwrightError, printable
from shardwright.job.model import Job
from shardwright.job.units import counted, format_duration
from shardwright.tasks.attempts import Attempts
from shardwright.tasks.cluster import Cluster, ClusterError, NeverStarted
from shardwright.tasks.events import announce
from shardwright.tasks.messages import Beat, Ended, Returned, Stuck

# A Prefect task run costs more than a small file does. Past this many tasks, small ones share one.
_UNGROUPED_TASKS = 200
_GROUP_BYTES = 32 << 20
_MAX_GROUP = 200
_GROUPS_PER_WORKER = 16
_MAX_FALSE_STARTS = 10
# Prefect needs a number. `Attempts` ends the search for bad rows long before this.
_RETRIES_WHEN_SKIPPING = 10_000
_SLOWEST_KEPT = 5


class DaskExecutor:
    def __init__(self, cluster: Cluster, job: Job, monitor: Monitor) -> None:
        self.cluster, self.monitor = cluster, monitor
        self.job_name, self.settings = job.name, job.run
        self.task_runs = 0
        self.retries = 0
        # A heap of (seconds, label).
        self.slowest: list[tuple[float, str]] = []
        self._threads: list[Future[Any]] = []

    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        self.cluster.expect(count)
        news: queue.SimpleQueue[tuple[Task, Outcome] | BaseException | _Group] = queue.SimpleQueue()
        groups = self._groups(iter(tasks), count)
        running: set[_Group] = set()
        try:
            while True:
                while len(running) < self.cluster.capacity and (members := next(groups, None)):
                    running.add(group := _Group(members, self, news.put))
                    self.task_runs += 1
                    self._threads.append(in_thread(group.run, "shard"))
                if not running:
                    return
                self.monitor.tick()
                try:
                    item = news.get(timeout=0.1)
                except queue.Empty:
                    continue
                if isinstance(item, BaseException):
                    raise item
                if isinstance(item, _Group):
                    running.remove(item)
                else:
                    done(*item)
        finally:
            for group in running:
                group.abandoned = True

    def _groups(self, tasks: Iterator[Task], count: int) -> Iterator[list[Task]]:
        most = (
            math.ceil(count / (self.cluster.capacity * _GROUPS_PER_WORKER)) if count > _UNGROUPED_TASKS else 1
        )
        group: list[Task] = []
        size, formed = 0, 0
        for task in tasks:
            group.append(task)
            size += task.size
            # The first go alone, so that the types they find are known to all that follow.
            if len(group) >= min(most, _MAX_GROUP) or size >= _GROUP_BYTES or formed < self.cluster.capacity:
                yield group
                group, size, formed = [], 0, formed + 1
        if group:
            yield group

    def took(self, task: Task, seconds: float) -> None:
        add = heapq.heappush if len(self.slowest) < _SLOWEST_KEPT else heapq.heappushpop
        add(self.slowest, (seconds, task.label))

    def wait_for_task_runs(self) -> None:
        """Give every Prefect task run a moment to reach its final state."""
        wait(self._threads, 1)


class _Group:
    """The tasks of one Prefect task run. Each has its own attempts, limits and record."""

    def __init__(self, tasks: list[Task], executor: DaskExecutor, post: Callable[[Any], None]) -> None:
        self._executor, self._post = executor, post
        self._monitor = executor.monitor
        self._left = deque(Attempts(task, executor.settings) for task in tasks)
        self._failure = ""
        self._is_over = False
        self.abandoned = False

    def run(self) -> None:
        settings, more = self._executor.settings, len(self._left) - 1
        skipping = settings.on_bad_row == "skip"

        @prefect_task(
            name="shard",
            task_run_name=literal_name(
                self._left[0].task.label + (f" and {counted(more, 'more file')}" if more else "")
            ),
            retries=_RETRIES_WHEN_SKIPPING if skipping else settings.retries * len(self._left),
            retry_condition_fn=lambda *_: not self._is_over,
            cache_policy=NO_CACHE,
            persist_result=False,
        )
        def shard() -> State | None:
            return self._attempt()

        try:
            shard(return_state=True)
            if not self._is_over:
                raise ShardwrightError(f"Prefect gave up on {self._left[0].task.label}")
        except BaseException as error:
            self._end(error)

    def _end(self, error: BaseException | None = None) -> None:
        """Frees the worker for the next group before Prefect has recorded this one."""
        if not self._is_over:
            self._is_over = True
            self._post(error or self)

    def _check(self) -> None:
        if self.abandoned:
            raise Stopped("another shard has failed")
        self._monitor.tick()

    def _attempt(self) -> State | None:
        try:
            resume = time.monotonic() + self._left[0].backoff
            while time.monotonic() < resume:
                self._check()
                time.sleep(0.05)
            false_starts = 0
            while self._left:
                try:
                    if reason := self._send():
                        return Failed(message=reason)
                except NeverStarted:
                    if (false_starts := false_starts + 1) > _MAX_FALSE_STARTS:
                        raise ClusterError(
                            f"{false_starts} Dask workers in a row never began a shard"
                        ) from None
        except Exception as error:
            self._end(error)
            return (Cancelled if isinstance(error, Stopped) else Failed)(
                message=self._monitor.redact(str(error))
            )
        finally:
            self._monitor.phase.running.pop(self, None)
        self._end()
        return Failed(message=self._failure) if self._failure else None

    def _send(self) -> str | None:
        """One order. Returns why there is to be another attempt, if there is."""
        running = self._monitor.phase.running
        with closing(
            self._executor.cluster.run([left.payload() for left in self._left], self._check)
        ) as messages:
            for message in messages:
                attempts = self._left[0]
                if isinstance(message, Beat):
                    running[self] = message.at
                    for level, text in message.output:
                        self._monitor.say(level, f"{attempts.task.label}: {text}")
                elif isinstance(message, Stuck):
                    text = (
                        f"{attempts.describe(message.at)}: no progress for {format_duration(message.seconds)}"
                    )
                    self._monitor.warn(f"{text}\n{message.stack}".rstrip())
                    self._announce("shard.stuck", attempts, text, message.stack)
                else:
                    running.pop(self, None)
                    if (outcome := self._outcome(attempts, message)) is None:
                        self._executor.retries += 1
                        self._monitor.warn(f"{attempts.reason}; retrying (attempt {attempts.made + 1})")
                        return self._monitor.redact(attempts.reason)
                    if isinstance(outcome, ShardwrightError):
                        self._failure = self._monitor.redact(attempts.reason)
                    self._post((self._left.popleft().task, outcome))
        return None

    def _outcome(self, attempts: Attempts, message: Returned | Ended) -> Outcome | None:
        attempts.seconds += message.seconds
        if isinstance(message, Ended):
            final = attempts.ended(message)
            if "stalled" in message.cause:
                self._announce("shard.stalled", attempts, attempts.reason, message.stack)
            return final
        outcome: Outcome = pickle.loads(message.outcome)
        if isinstance(outcome, ShardwrightError):
            return attempts.raised(outcome)
        self._executor.took(attempts.task, attempts.seconds)
        return outcome

    def _announce(self, event: str, attempts: Attempts, text: str, stack: str) -> None:
        redact = self._monitor.redact
        announce(
            event,
            self._executor.job_name,
            shard=attempts.task.label,
            message=redact(text),
            stack=redact(stack),
        )


def literal_name(name: str) -> str:
    """Prefect takes a run's name for a format string."""
    return printable(name).replace("{", "{{").replace("}", "}}")
