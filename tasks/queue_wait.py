"""The time in which a cluster runs none of our tasks. It is no stall, and has limits of its own."""

from __future__ import annotations

from shardwright.background import Stopwatch
from shardwright.coordinator.monitor import Monitor
from shardwright.job.model import RunSettings
from shardwright.job.units import counted, format_duration
from shardwright.tasks.cluster import ClusterError
from shardwright.tasks.local_workers import LocalWorkers

# However small `stall_timeout` is, these many seconds pass before a silence is believed.
MIN_SCHEDULER_SILENCE = 15
_MIN_WAIT_FOR_OWN_WORKERS = 90
# Shorter waits are only the gaps between tasks.
_SHOWN_AFTER = 1
_LOGGED_AFTER = 3


class QueueWait:
    def __init__(
        self,
        name: str,
        settings: RunSettings,
        monitor: Monitor,
        own: LocalWorkers | None,
        *,
        has_client: bool,
    ) -> None:
        self._name, self._monitor, self._own = name, monitor, own
        self._limit = settings.queue_timeout
        # An address with no workers is more often a mistake than a queue.
        self._limit_without_workers: float | None = None
        if own:
            self._limit = max(settings.stall_timeout, _MIN_WAIT_FOR_OWN_WORKERS)
        elif (
            isinstance(settings.cluster, str)
            and not has_client
            and "queue_timeout" not in settings.model_fields_set
        ):
            self._limit_without_workers = max(settings.stall_timeout, MIN_SCHEDULER_SILENCE)
        self._needs = f" with the resources {settings.resources}" if settings.resources and not own else ""
        self.end()

    def end(self) -> None:
        self._waited, self._without_workers, self._is_logged = Stopwatch(), Stopwatch(), False
        self._monitor.phase.waiting = ""

    def go_on(self, workers: int) -> None:
        """Call this throughout a wait, with the number of workers that could take a task."""
        if workers:
            self._without_workers = Stopwatch()
        waited, limit = self._waited.read(), self._limit_without_workers
        what = f"in the queue, behind other work on {counted(workers, 'worker')}"
        waiting = f"waiting {what if workers and not self._own else f'for workers{self._needs}'}"
        if waited > _SHOWN_AFTER:
            self._monitor.phase.waiting = waiting
        if waited > _LOGGED_AFTER and not self._is_logged and not self._own:
            self._is_logged = True
            self._monitor.info(f"{self._name}: {waiting}")
        if self._own and waited > self._limit:
            problem = (
                f"has had no working workers for {format_duration(self._limit)}.\n{self._own.last_words()}"
            )
        elif limit and self._without_workers.read() > limit:
            problem = (
                f"has had no working workers{self._needs} for {format_duration(limit)}.\n"
                "Start workers, or set run.queue_timeout to wait for them."
            )
        elif waited > self._limit:
            problem = (
                f"has started none of the run's tasks for {format_duration(self._limit)} "
                f"(run.queue_timeout): they are {waiting}.\n"
                "Run the job again later, or raise run.queue_timeout."
            )
        else:
            return
        raise ClusterError(f"{self._name} {problem}")
