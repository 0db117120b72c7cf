"""The Dask workers that a run starts for itself, and their `main`.

They are plain subprocesses rather than a `LocalCluster`'s, which go through multiprocessing:
that would import the user's script again, and leave orphans after a kill.
"""

from __future__ import annotations

import asyncio
import gc
import math
import os
import sys
import tempfile
import threading
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from shardwright.tasks.lifeline import TiedProcess

LOOPBACK = "127.0.0.1"
# Nothing here is looked at, and all of it costs start-up time or CPU.
QUIET_DASK = {
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


def usable_cores() -> int:
    """Counts the CPU affinity and a container's quota, as Dask does, without importing it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (
                int(n) for file in files for n in Path("/sys/fs/cgroup", file).read_text().split()
            )
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores


@dataclass
class _Member:
    process: TiedProcess
    # Where it learns the scheduler's address.
    pipe: IO[bytes]
    has_joined: bool = False


class LocalWorkers:
    """Started before there is a scheduler, so that their imports overlap with the flow's."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.wanted = 0
        self._address: str | None = None
        self._members: dict[str, _Member] = {}
        self._lock = threading.RLock()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    def want(self, count: int) -> None:
        """Have this many, as far as the limit allows. A one-file job starts one."""
        with self._lock:
            self.wanted = min(self.limit, max(self.wanted, count))
            while len(self._members) < self.wanted:
                self._start()

    def _start(self) -> None:
        name, (theirs, ours) = uuid.uuid4().hex, os.pipe()
        process = TiedProcess(
            __name__, [name, theirs], output=self._log, environment=os.environ, pass_fds=[theirs]
        )
        os.close(theirs)
        self._members[name] = member = _Member(process, open(ours, "wb", buffering=0))  # noqa: SIM115
        self._introduce(member)

    def connect(self, address: str) -> None:
        with self._lock:
            self._address = address
            for member in self._members.values():
                self._introduce(member)

    def _introduce(self, member: _Member) -> None:
        if self._address:
            with suppress(BrokenPipeError):
                member.pipe.write(f"{self._address}\n".encode())

    def tend(self, joined: Collection[str]) -> None:
        """Replace those that have died, or that the scheduler has dropped."""
        with self._lock:
            for name, member in list(self._members.items()):
                member.has_joined |= name in joined
                if member.process.exit_status() is not None or (member.has_joined and name not in joined):
                    self.replace(name)

    def replace(self, name: str) -> None:
        with self._lock:
            if member := self._members.pop(name, None):
                member.process.kill()
                member.pipe.close()
            self.want(0)

    def last_words(self) -> str:
        self._log.seek(0)
        return self._log.read()[-2000:].decode(errors="replace").strip()

    def close(self) -> None:
        with self._lock:
            self.limit = 0
            for name in list(self._members):
                self.replace(name)
            self._log.close()


async def _serve(name: str, pipe: int) -> None:
    from shardwright.tasks.worker import warm_up

    warm_up()
    # Dask would import these if it could, and the worker only passes bytes on.
    sys.modules.update(dict.fromkeys(["numpy", "pandas"], cast(Any, None)))
    gc.disable()
    import dask
    from distributed import Worker

    gc.freeze()
    gc.enable()
    dask.config.set(QUIET_DASK)
    with open(pipe) as introduction:
        address = introduction.readline().strip()
    # No memory limit: Dask would pause the worker for good, and the supervisor limits the child.
    worker = Worker(
        address, name=name, nthreads=1, memory_limit=0, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0"
    )
    async with worker:
        await worker.finished()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1], int(sys.argv[2])))
