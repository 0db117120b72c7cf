"""Start on the shards without Prefect, which takes seconds to import and to answer."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass

from shardwright.background import in_thread
from shardwright.cache.leases import Lease
from shardwright.coordinator.builder import Builder
from shardwright.coordinator.plan import Plan
from shardwright.coordinator.session import build_shards, claim_output
from shardwright.flows.run import START_SECONDS, Run
from shardwright.tasks.dask_executor import DaskExecutor

_STOP_SECONDS = 1


@dataclass(frozen=True)
class Shards:
    """A run's shards, while they are being built."""

    plan: Plan
    executor: DaskExecutor
    lease: Lease
    built: Future[Builder]


@contextmanager
def start_shards(run: Run, plan: Plan) -> Iterator[Shards]:
    """The output is claimed until the block ends."""
    monitor = run.monitor
    executor = DaskExecutor(run.start_cluster(plan), run.job, monitor)

    def build() -> Builder:
        try:
            return build_shards(plan, executor, monitor)
        finally:
            monitor.begin("waiting for Prefect", limit=START_SECONDS)

    with claim_output(plan, monitor) as lease:
        built = in_thread(build, "build")
        try:
            yield Shards(plan, executor, lease, built)
        finally:
            if not built.done():
                monitor.stop_reason = monitor.stop_reason or "the flow did not start"
                wait([built], _STOP_SECONDS)
