"""The Dask workers that a run starts for itself, and their `main`.

They are plain subprocesses rather than a `LocalCluster`'s, which go through multiprocessing:
that would import the user's script again, and leave orphans after a kill.
"""

from __future__ import annotations

import asyncio
import gc
import os
import sys
import tempfile
import threading
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, cast

from shardwright.tasks.lifeline import TiedProcess

LOOPBACK = "127.0.0.1"
OWN_DASK_CONFIG = {
    # How soon a task that waits behind a long one goes to a worker that is free.
    "distributed.scheduler.work-stealing-interval": "100ms",
    # None of the rest is looked at, and all of it costs start-up time or CPU.
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


@dataclass
class _WorkerProcess:
    name: str
    process: TiedProcess
    # Where it learns the scheduler's address.
    pipe: IO[bytes]
    has_joined: bool = False

    def close(self) -> None:
        self.process.kill()
        self.pipe.close()


class LocalWorkers:
    """Started before there is a scheduler, so that their imports overlap with the flow's."""

    def __init__(self, environments: Sequence[Mapping[str, str]]) -> None:
        """It starts at most one worker for each of the `environments`."""
        self._environments = environments
        self._address: str | None = None
        self._workers: list[_WorkerProcess] = []
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    @property
    def count(self) -> int:
        return len(self._workers)

    def want(self, count: int) -> None:
        """Have this many, as far as the limit allows. A one-file job starts one."""
        with self._lock:
            self._workers += map(self._start, self._environments[self.count : count])

    def _start(self, added: Mapping[str, str]) -> _WorkerProcess:
        name, (theirs, ours) = uuid.uuid4().hex, os.pipe()
        process = TiedProcess(
            __name__, [name, theirs], output=self._log, environment={**os.environ, **added}, pass_fds=[theirs]
        )
        os.close(theirs)
        self._introduce(worker := _WorkerProcess(name, process, open(ours, "wb", buffering=0)))  # noqa: SIM115
        return worker

    def connect(self, address: str) -> None:
        with self._lock:
            self._address = address
            for worker in self._workers:
                self._introduce(worker)

    def _introduce(self, worker: _WorkerProcess) -> None:
        if self._address:
            with suppress(BrokenPipeError):
                worker.pipe.write(f"{self._address}\n".encode())

    def replace_lost(self, answering: Collection[str]) -> None:
        """Replace the dead and the frozen, given the names of those that the scheduler hears from."""
        with self._lock:
            for place, worker in enumerate(self._workers):
                worker.has_joined |= worker.name in answering
                is_frozen = worker.name not in answering if worker.has_joined else worker.process.is_stopped
                if worker.process.exit_status() is not None or is_frozen:
                    worker.close()
                    self._workers[place] = self._start(self._environments[place])

    def last_words(self) -> str:
        self._log.seek(0)
        return self._log.read()[-2000:].decode(errors="replace").strip()

    def close(self) -> None:
        with self._lock:
            self._environments = []
            while self._workers:
                self._workers.pop().close()
            self._log.close()


async def _serve(name: str, pipe: int) -> None:
    from shardwright.tasks.batch_runner import start_spare_child

    start_spare_child()
    # Dask would import these if it could, and the worker only passes bytes on.
    sys.modules.update(dict.fromkeys(["numpy", "pandas"], cast(Any, None)))
    gc.disable()
    import dask
    from distributed import Worker

    gc.freeze()
    gc.enable()
    dask.config.set(OWN_DASK_CONFIG)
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
