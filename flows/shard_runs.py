"""Shards as Prefect task runs.

The work and its retries happen on Dask's workers, which do not import Prefect. So these task runs
are recorded as Prefect's task engine records its own, by an event for each change of state.
"""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.schemas.objects import TaskRun, TaskRunPolicy
from prefect.events import Event
from prefect.states import Cancelled, Completed, Failed, Pending, Running

from shardwright.errors import printable
from shardwright.flows.prefect_compat import emit_task_run_state_change_event, task_run_logger
from shardwright.job.units import counted
from shardwright.tasks.batching import FEW_TASKS, OpenTask


class ShardRun:
    """The task run of one shard, or of several in a row."""

    def __init__(self, name: str, shards: int, flow_run: UUID, retries: int, seconds_ago: float) -> None:
        self.shards_left = shards
        self.failure: str | None = None
        began: Any = datetime.now(UTC) - timedelta(seconds=seconds_ago)
        self._run = TaskRun(
            name=printable(name),
            flow_run_id=flow_run,
            task_key="shard",
            dynamic_key="",
            empirical_policy=TaskRunPolicy(retries=retries),
            expected_start_time=began,
            start_time=began,
        )
        self._run.dynamic_key = str(self._run.id)
        self.logger = task_run_logger(self._run)
        self._event: Event | None = None
        self.enter(Pending(timestamp=began - timedelta(microseconds=1)))
        self.enter(Running(timestamp=began))

    def enter(self, state: State) -> None:
        run = self._run
        run.run_count += state.is_running()
        if state.is_final():
            ended: Any = state.timestamp
            run.end_time, run.total_run_time = ended, ended - run.start_time
        before, run.state = run.state, state
        self._event = emit_task_run_state_change_event(run, before, state, follows=self._event)


class ShardRuns:
    """Of `count` shards. A task run costs the server more than a quick shard does, so past `FEW_TASKS`,
    shards in a row share one. A shard that is in trouble gets one of its own besides.
    """

    def __init__(self, count: int, flow_run: UUID, retries: int) -> None:
        self._count, self._flow_run, self._retries = count, flow_run, retries
        self._size = math.ceil(count / FEW_TASKS)
        # By the numbers of their shards.
        self._open: dict[range, ShardRun] = {}
        self.made = 0

    def _get(self, numbers: range, shard: OpenTask, seconds_ago: float) -> ShardRun:
        if numbers not in self._open:
            more = f" and {counted(len(numbers) - 1, 'more shard')}" if numbers[1:] else ""
            self._open[numbers] = ShardRun(
                shard.task.label + more, len(numbers), self._flow_run, self._retries, seconds_ago
            )
            self.made += 1
        return self._open[numbers]

    def _shared(self, shard: OpenTask) -> range:
        first = shard.number - shard.number % self._size
        return range(first, min(first + self._size, self._count))

    def of(self, shard: OpenTask) -> ShardRun:
        """Its own if it has one, and else the one that it shares. That begins now, unless it has begun."""
        return self._open.get(_alone(shard)) or self._get(self._shared(shard), shard, 0)

    def single_out(self, shard: OpenTask, seconds_ago: float) -> ShardRun:
        return self._get(_alone(shard), shard, seconds_ago)

    def end(self, shard: OpenTask, seconds: float, failure: str | None) -> None:
        self._get(self._shared(shard), shard, seconds)
        if failure:
            self.single_out(shard, seconds).logger.error("%s", failure)
        for numbers in {_alone(shard), self._shared(shard)} & self._open.keys():
            run = self._open[numbers]
            run.shards_left -= 1
            run.failure = run.failure or failure
            if not run.shards_left:
                self._close(numbers, Completed())

    def abandon(self) -> None:
        for numbers in list(self._open):
            self._close(numbers, Cancelled(message="The run stopped before this was done."))

    def _close(self, numbers: range, state: State) -> None:
        run = self._open.pop(numbers)
        run.enter(Failed(message=run.failure.partition("\n")[0]) if run.failure else state)


def _alone(shard: OpenTask) -> range:
    return range(shard.number, shard.number + 1)
