"""Which tasks go to a worker together. Sending one costs a few milliseconds, which many do not take."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from shardwright.shard.task import Task

# Up to this many tasks, each goes alone.
FEW_TASKS = 200
_MAX_BATCH = 200
_BATCH_SECONDS = 2
# Batches grow with the cluster, so that the work of the flow's process and the scheduler does not.
_BATCHES_PER_SECOND = 32
# A batch takes at most this share of what is left for each thread, so that they end together.
_SHARE_OF_REST = 1 / 3


@dataclass(eq=False)
class OpenTask:
    """A task that has no outcome yet."""

    # Its place among the tasks that are run together.
    number: int
    task: Task
    retries: int = 0
    # How often its worker was lost: after it had begun, and before.
    losses: int = 0
    false_starts: int = 0


def batch_seconds(threads: int) -> float:
    return max(_BATCH_SECONDS, threads / _BATCHES_PER_SECOND)


class Batching:
    def __init__(self, tasks: Iterable[Task], count: int) -> None:
        self._new = (OpenTask(number, task) for number, task in enumerate(tasks))
        self._returned: deque[OpenTask] = deque()
        self._count = self._left = count
        self._bytes_done = 0
        self._seconds = 0.0

    def took(self, task: Task, seconds: float) -> None:
        self._bytes_done += task.size
        self._seconds += seconds

    def put_back(self, tasks: list[OpenTask]) -> None:
        self._returned += tasks
        self._left += len(tasks)

    def take(self, threads: int) -> list[OpenTask]:
        """The next batch; empty at the end."""
        most, room = 1, 0.0
        # The first go alone, which shows how quick they are, and tells their types to all that follow.
        if self._seconds and self._count > FEW_TASKS:
            most = min(math.ceil(self._left / threads * _SHARE_OF_REST), _MAX_BATCH)
            room = self._bytes_done / self._seconds * batch_seconds(threads)
        batch: list[OpenTask] = []
        while member := self._returned.popleft() if self._returned else next(self._new, None):
            batch.append(member)
            room -= member.task.size
            if len(batch) >= most or room < member.task.size:
                break
        self._left -= len(batch)
        return batch
