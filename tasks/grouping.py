"""Which tasks share a Prefect task run, which costs more than a small or quick task does."""

from __future__ import annotations

import math
from collections.abc import Iterator

from shardwright.shard.task import Task

# Up to this many tasks, each small one has a task run of its own, since the UI is clearer so.
_UNGROUPED_TASKS = 200
_SMALL_BYTES = 32 << 20
_GROUP_SECONDS = 2
_MAX_GROUP = 200
# A group takes at most this share of what is left for each worker, so that they end together.
_SHARE_OF_REST = 1 / 3


class Grouping:
    def __init__(self, tasks: Iterator[Task], count: int) -> None:
        self._tasks = tasks
        self._count = self._left = count
        self._bytes_done = 0
        self._seconds = 0.0

    def took(self, task: Task, seconds: float) -> None:
        self._bytes_done += task.size
        self._seconds += seconds

    def take(self, workers: int) -> list[Task]:
        """The next group; empty at the end."""
        # The first go alone, so that the types they find are known to all that follow.
        most = min(math.ceil(self._left / workers * _SHARE_OF_REST), _MAX_GROUP) if self._seconds else 1
        room = self._bytes_done / self._seconds * _GROUP_SECONDS if self._seconds else 0
        group: list[Task] = []
        for task in self._tasks:
            group.append(task)
            room -= task.size
            if len(group) >= most or room < task.size:
                break
            if task.size < _SMALL_BYTES and self._count <= _UNGROUPED_TASKS:
                break
        self._left -= len(group)
        return group
