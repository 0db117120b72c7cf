"""Run tasks in one supervised child, with the job's limits and retries, and with neither Prefect nor Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from shardwright.coordinator.monitor import Monitor
from shardwright.job.model import RunSettings
from shardwright.shard.task import Outcome, Task
from shardwright.tasks.attempts import Attempts
from shardwright.tasks.messages import Beat, Limits, Message, Stuck
from shardwright.tasks.supervisor import Child


class ChildExecutor:
    def __init__(self, child: Child, settings: RunSettings, monitor: Monitor) -> None:
        self._child, self._settings, self._monitor = child, settings, monitor
        self._limits = Limits(settings.stall_timeout, settings.timeout, settings.memory_limit)

    def close(self) -> None:
        self._child.close()

    def run(self, tasks: Iterable[Task], count: int, done: Callable[[Task, Outcome], None]) -> None:
        for task in tasks:
            attempts = Attempts(task, self._settings)
            while (outcome := self._attempt(attempts)) is None:
                self._monitor.warn(f"{attempts.reason}; retrying")
            done(task, outcome)

    def _attempt(self, attempts: Attempts) -> Outcome | None:
        def tell(message: Message) -> None:
            self._monitor.tick()
            if isinstance(message, Stuck):
                self._monitor.warn(f"{attempts.describe(message.at)}: no progress\n{message.stack}")
            for level, text in message.output if isinstance(message, Beat) else ():
                self._monitor.say(level, text)

        if not self._child.is_alive:
            self._child = Child()
        return attempts.outcome(self._child.run(attempts.payload(), self._limits, tell))
