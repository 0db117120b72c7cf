"""One run of a job: what it holds and starts. Imports neither Prefect nor Dask until there is work."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from shardwright.coordinator.monitor import Listener, Monitor, Stopped
from shardwright.coordinator.plan import Plan, make_plan
from shardwright.coordinator.result import RunResult, finished_result
from shardwright.job.model import Job
from shardwright.steps.registry import check_steps

if TYPE_CHECKING:
    from shardwright.flows.server import LocalServer
    from shardwright.tasks.cluster import Cluster
    from shardwright.tasks.local_workers import LocalWorkers

# Importing Prefect or Dask shows no progress, and is slow on a cold, busy machine.
START_SECONDS = 300
_FEW_TASKS = 10


class Run:
    """Closing it ends every process that it started, whatever state its threads are in."""

    def __init__(self, job: Job, *, force: bool) -> None:
        self.job = job
        self.monitor = Monitor(job.redact)
        self.began = time.monotonic()
        # Known as soon as the build ends, whether or not Prefect takes note of it.
        self.outcome: RunResult | Exception | None = None
        self._log: Listener | None = None
        self._unlogged: list[tuple[int, str]] = []
        self.monitor.listeners.append(self._hear)
        self._force = force
        self._workers: LocalWorkers | None = None
        self._started: ExitStack | None = ExitStack()
        self._lock = threading.Lock()

    def _hear(self, level: int, text: str) -> None:
        if log := self._log:
            log(level, text)
        else:
            self._unlogged.append((level, text))

    def log_to(self, log: Listener | None) -> list[tuple[int, str]]:
        """Give `log` all that the run says from now on. Returns what no log has been given."""
        self._log = log
        return self._unlogged

    def plan(self) -> Plan:
        """Sets `outcome` if there is nothing to do."""
        plan = make_plan(self.job, self.monitor, force=self._force)
        if left_out := plan.describe_left_out():
            self.monitor.info(left_out)
        self.outcome = finished_result(plan)
        return plan

    def check(self, plan: Plan) -> None:
        """Before any work."""
        check_steps(self.job, plan.steps)
        self.monitor.info(plan.describe_files())

    def _own(self, close: Callable[[], None]) -> None:
        with self._lock:
            if self._started is None:
                close()
                raise Stopped("interrupted")
            self._started.callback(close)

    def start_server(self, plan: Plan) -> LocalServer | None:
        """None if the user has one."""
        if has_prefect_api():
            return None
        from shardwright.flows.server import LocalServer

        self._own((server := LocalServer(few_tasks=_shards_to_build(plan) <= _FEW_TASKS)).close)
        return server

    def start_workers(self, plan: Plan) -> None:
        """As many as the changed files can keep busy. More start when there are tasks for them."""
        if self.job.run.cluster or self._workers:
            return
        from shardwright.tasks.local_workers import LocalWorkers, usable_cores

        self._own((workers := LocalWorkers(self.job.run.workers or usable_cores())).close)
        workers.want(_shards_to_build(plan))
        self._workers = workers

    def start_cluster(self, plan: Plan) -> Cluster:
        from distributed.system import MEMORY_LIMIT

        from shardwright.tasks.cluster import Cluster
        from shardwright.tasks.messages import Limits

        self.start_workers(plan)
        settings = self.job.run
        memory = settings.memory_limit or (MEMORY_LIMIT // self._workers.limit if self._workers else None)
        limits = Limits(settings.stall_timeout, settings.timeout, memory)
        self._own((cluster := Cluster(self._workers or str(settings.cluster), limits)).close)
        return cluster

    def close(self) -> None:
        with self._lock:
            started, self._started = self._started, None
        if started:
            started.close()


def _shards_to_build(plan: Plan) -> int:
    """An estimate, from the sizes of the files."""
    return sum(1 + file.size // plan.job.run.shard_size for file in plan.changed_files())


def has_prefect_api() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    from shardwright.flows.server import prefect_home

    # Prefect takes seconds to import, in which our server could be booting. So it is asked only
    # where it may know of one.
    profiles = os.environ.get("PREFECT_PROFILES_PATH") or prefect_home() / "profiles.toml"
    marks = {
        profiles: b"PREFECT_API_URL",
        ".env": b"PREFECT_API_URL",
        "prefect.toml": b"url",
        "pyproject.toml": b"tool.prefect",
    }
    mentioned = any(os.path.isfile(file) and mark in Path(file).read_bytes() for file, mark in marks.items())
    if "prefect" not in sys.modules and not mentioned:
        return False
    from shardwright.flows.connection import is_configured

    return is_configured()
