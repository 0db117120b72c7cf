"""Hand the build's tasks to the cluster in groups, each of which becomes a Prefect task run.

Prefect takes seconds to import and to answer, so the first groups do not wait for it. They
become task runs when the flow has started.
"""

from __future__ import annotations

import contextvars
import heapq
import queue
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from shardwright.background import in_thread
from shardwright.coordinator.monitor import Monitor
from shardwright.job.model import Job
from shardwright.shard.task import Outcome, Task
from shardwright.tasks.cluster import Cluster
from shardwright.tasks.group import Finished, Group, News
from shardwright.tasks.grouping import Grouping

_SLOWEST_KEPT = 5


class DaskExecutor:
    def __init__(self, cluster: Cluster, job: Job, monitor: Monitor) -> None:
        self._cluster, self._job, self._monitor = cluster, job, monitor
        self.task_runs = 0
        self.retries = 0
        # A heap of (seconds, label).
        self.slowest: list[tuple[float, str]] = []
        self._lock = threading.Lock()
        self._early: list[Group] = []
        self._in_flow: Callable[[Group], None] | None = None
        self._threads: list[Future[Any]] = []

    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        self._cluster.expect(count)
        news: queue.SimpleQueue[News] = queue.SimpleQueue()
        groups = Grouping(iter(tasks), count)
        running: set[Group] = set()
        try:
            while True:
                while len(running) < self._cluster.capacity and (
                    members := groups.take(self._cluster.capacity)
                ):
                    running.add(group := Group(members, self._job, self._cluster, self._monitor, news.put))
                    self._start(group)
                if not running:
                    return
                self._monitor.tick()
                try:
                    item = news.get(timeout=0.1)
                except queue.Empty:
                    continue
                if isinstance(item, BaseException):
                    raise item
                if isinstance(item, Group):
                    running.remove(item)
                else:
                    self._note(item)
                    groups.took(item.task, item.seconds)
                    done(item.task, item.outcome)
        finally:
            for group in running:
                group.abandoned = True

    def _start(self, group: Group) -> None:
        with self._lock:
            self.task_runs += 1
            if self._in_flow:
                self._in_flow(group)
            else:
                group.start_early()
                self._early.append(group)

    def _note(self, finished: Finished) -> None:
        self.retries += finished.retries
        add = heapq.heappush if len(self.slowest) < _SLOWEST_KEPT else heapq.heappushpop
        add(self.slowest, (finished.seconds, finished.task.label))

    def join_flow(self) -> None:
        """Call this within the flow: every group, past or to come, becomes one of its task runs."""
        from shardwright.tasks.prefect_task import run_as_task

        flow = contextvars.copy_context()

        def in_flow(group: Group) -> None:
            self._threads = [thread for thread in self._threads if not thread.done()]
            self._threads.append(flow.copy().run(in_thread, partial(run_as_task, group), "shard"))

        over = []
        with self._lock:
            self._in_flow, early, self._early = in_flow, self._early, []
            for group in early:
                if group.is_over:
                    over.append(group)
                else:
                    in_flow(group)
        for group in over:
            self._monitor.tick()
            run_as_task(group)

    def wait_for_task_runs(self) -> None:
        """Give every Prefect task run a moment to reach its final state."""
        wait(self._threads, 1)
