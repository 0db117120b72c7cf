"""One run of a job: what it holds and starts. Imports neither Prefect nor Dask until there is work."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from shardwright.background import Cleanup
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan, make_plan
from shardwright.coordinator.result import RunResult
from shardwright.coordinator.watching import watched
from shardwright.job.model import Job
from shardwright.steps.registry import JobSteps, check_steps

if TYPE_CHECKING:
    from distributed import Client

    from shardwright.tasks.executor import BatchExecutor
    from shardwright.tasks.local_workers import LocalWorkers
    from shardwright.tasks.reporter import Reporter

T = TypeVar("T")

# Importing Prefect or Dask shows no progress, and is slow on a cold, busy machine.
START_SECONDS = 300


class Run:
    """Closing it ends every process that it started, whatever state its threads are in."""

    def __init__(
        self, job: Job, *, force: bool = False, retry_rejects: bool = False, client: Client | None = None
    ) -> None:
        self.job, self.force, self.retry_rejects, self._client = job, force, retry_rejects, client
        self.monitor = Monitor(job.redact)
        self.cleanup = Cleanup()
        # Known as soon as the build ends, whether or not Prefect takes note of it.
        self.outcome: RunResult | Exception | None = None
        self._began = time.monotonic()
        # Once they have been checked. Making them again would load their tokenizers again.
        self._steps: JobSteps | None = None
        self._workers: LocalWorkers | None = None

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._began, 3)

    def watched(self, work: Callable[[], T]) -> T:
        """Do `work` under the job's limit on time without progress."""
        return watched(work, self.monitor, self.job.run.stall_timeout)

    def look_for_work(self) -> Plan:
        """Builds nothing. Unless there is nothing to do, the steps are checked too."""
        plan = make_plan(
            self.job, self.monitor, force=self.force, retry_rejects=self.retry_rejects, steps=self._steps
        )
        plan.contents.save()
        if self._steps is None and not plan.is_done:
            check_steps(self.job, plan.steps)
            self._steps = plan.steps
        return plan

    def plan_shards(self) -> Plan:
        """List the files, compare them with the newest version, and cut them into shards."""
        plan = self.look_for_work()
        if left_out := plan.describe_left_out():
            self.monitor.info(left_out)
        if not plan.is_done:
            self.monitor.info(plan.describe_files())
            plan.cut_files(self.monitor)
        return plan

    def start_workers(self, plan: Plan) -> None:
        """Boot as many local Dask workers as the changed files can keep busy. More start when needed."""
        if self.job.run.cluster or self._client or self._workers:
            return
        from shardwright.tasks.local_workers import LocalWorkers
        from shardwright.tasks.machine import worker_environments

        self._workers = LocalWorkers(worker_environments(self.job.run))
        self._workers.want(plan.estimate_shards())
        self.cleanup.add(self._workers.close)

    def executor(self, plan: Plan, reporter: Reporter) -> BatchExecutor:
        executor: BatchExecutor
        if self.job.run.direct:
            from shardwright.tasks.direct_executor import DirectExecutor

            executor = DirectExecutor(self.job.run, self.monitor, reporter)
        else:
            self.start_workers(plan)
            self.monitor.begin("starting Dask", limit=START_SECONDS)
            from shardwright.tasks.dask_executor import DaskExecutor

            executor = DaskExecutor(self.job.run, self.monitor, reporter, self._workers, self._client)
        self.cleanup.add(executor.close)
        return executor

    def close(self) -> None:
        self.cleanup.close()
