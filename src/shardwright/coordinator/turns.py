"""Let one run of a job build while the others wait.

This only saves work. Runs that build side by side still publish whole versions, so a run that is in
any doubt about the other goes ahead.
"""

from __future__ import annotations

import random
import time

from shardwright.background import Stopwatch
from shardwright.cache.layout import digest
from shardwright.cache.leases import Holder, Lease
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan
from shardwright.job.units import format_duration

# However low `stall_timeout` is, a builder's processes get time to start, and its progress time to arrive.
_MIN_WAIT = 15


class Turn:
    def __init__(self, lease: Lease, monitor: Monitor) -> None:
        self._lease, self._monitor = lease, monitor
        # The leases of builders that made no progress, and are no longer waited for.
        self._given_up: set[str] = set()
        self._announced: set[str] = set()

    def take(self, plan: Plan) -> bool:
        """True if this run is to build now. False after a wait, which may have outdated the plan."""
        job = digest(plan.settings)
        if not self._builders(job):
            # Write first and look after: of two runs that do so at once, at least one sees the other.
            self._lease.begin_building(job, self._monitor.position)
            if not self._builders(job):
                return True
            self._lease.stop_building()
        self._wait(plan, job)
        return False

    def _builders(self, job: str) -> dict[str, Holder]:
        live = self._lease.live_holders().items()
        return {path: holder for path, holder in live if holder.builds == job and path not in self._given_up}

    def _wait(self, plan: Plan, job: str) -> None:
        interval = self._lease.report_seconds
        limit = max(plan.job.run.stall_timeout, _MIN_WAIT)
        self._monitor.begin(f"waiting for another run to build {plan.store.location}")
        seen: dict[str, Holder] = {}
        silence = Stopwatch()
        while True:
            # At random, so that two runs that stepped back together do not try again together.
            time.sleep(random.SystemRandom().uniform(0.05, 0.4) * interval)
            self._monitor.tick()
            if not (builders := self._builders(job)):
                return
            if builders != seen:
                seen, silence = builders, Stopwatch()
            path, holder = next(iter(builders.items()))
            if path not in self._announced:
                self._announced.add(path)
                self._monitor.info(f"{holder} is building this cache: waiting for it")
            if silence.read() > limit:
                self._given_up.update(builders)
                self._monitor.warn(f"{holder} has made no progress for {format_duration(limit)}: taking over")
                return
