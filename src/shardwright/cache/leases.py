"""Keep `gc` and runs, and two runs of one job, out of each other's way without file locks.

Each side writes its lease and only then looks for the other's, so at least one of them sees the
other. A lease ends with its process where that can be seen, and else when it is not renewed.
"""

from __future__ import annotations

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec

from shardwright.cache import layout
from shardwright.cache.store import Store

Purpose = Literal["run", "gc"]

_RENEW_SECONDS = 30
EXPIRY_SECONDS = 120


class Holder(msgspec.Struct):
    purpose: str
    machine: str
    pid: int
    flow_run_id: str | None = None
    # A digest of the job that it builds, once it is its turn, and a text that changes as the build moves.
    builds: str = ""
    progress: str = ""

    def __str__(self) -> str:
        return f"process {self.pid} on {self.machine.partition(' ')[0]}"


def _machine() -> str:
    try:
        # Containers may share a host name and not their process ids.
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


class Lease:
    def __init__(self, store: Store, purpose: Purpose) -> None:
        self._store = store
        self._holder = Holder(purpose, _machine(), os.getpid())
        self._progress: Callable[[], str] = str
        self._renewed = 0.0
        # An older state must not overwrite a newer one.
        self._writing = threading.Lock()
        self.report_seconds = 0.5 if store.local_path("") else 5.0
        self.path = f"{layout.LEASES}/{uuid.uuid4().hex}"

    def renew(self) -> None:
        with self._writing:
            self._store.replace(self.path, msgspec.json.encode(self._holder))
        self._renewed = time.monotonic()

    def renew_if_due(self) -> None:
        before, self._holder.progress = self._holder.progress, self._progress()
        if self._holder.progress != before or time.monotonic() - self._renewed > _RENEW_SECONDS:
            self.renew()

    def begin_building(self, job: str, progress: Callable[[], str]) -> None:
        self._holder.builds, self._progress = job, progress
        self.renew()

    def stop_building(self) -> None:
        self.begin_building("", str)

    def live_holders(self) -> dict[str, Holder]:
        """Those of the other leases, by path."""
        return self._read_leases()[0]

    def name_flow_run(self, flow_run_id: str) -> None:
        """Record the flow run's id, so that a later run can tell Prefect if this one is killed."""
        self._holder.flow_run_id = flow_run_id
        self.renew()

    def others(self, purpose: Purpose) -> int:
        """How many other live leases there are for `purpose`."""
        return sum(holder.purpose == purpose for holder in self.live_holders().values())

    def clear_expired(self) -> list[str]:
        """Remove the leases of dead processes, and return the flow runs that they left unfinished."""
        expired = self._read_leases()[1]
        self._store.delete(list(expired))
        return [holder.flow_run_id for holder in expired.values() if holder.flow_run_id]

    def _read_leases(self) -> tuple[dict[str, Holder], dict[str, Holder]]:
        leases = self._store.list(layout.LEASES)
        # Our own lease tells the time by the store's clock, which need not agree with ours.
        own = leases.pop(self.path, None)
        now = own.modified if own else time.time()
        live, expired = {}, {}
        for path, entry in leases.items():
            with suppress(FileNotFoundError, msgspec.DecodeError):
                holder = msgspec.json.decode(self._store.read(path), type=Holder)
                if holder.machine == _machine():
                    is_live = _is_running(holder.pid, entry.modified)
                else:
                    is_live = not now - entry.modified > EXPIRY_SECONDS
                if is_live:
                    live[path] = holder
                else:
                    expired[path] = holder
        return live, expired


def _is_running(pid: int, renewed: float) -> bool:
    import psutil

    try:
        process = psutil.Process(pid)
        # A process younger than the lease has only inherited its id.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < renewed + EXPIRY_SECONDS
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


@contextmanager
def hold_lease(store: Store, purpose: Purpose) -> Iterator[Lease]:
    lease, released = Lease(store, purpose), threading.Event()

    def keep_renewing() -> None:
        while not released.wait(lease.report_seconds):
            with suppress(Exception):  # The work itself reports a store that has failed.
                lease.renew_if_due()
                if released.is_set():  # That may have put back what was just deleted.
                    store.delete([lease.path])

    lease.renew()
    threading.Thread(target=keep_renewing, name="shardwright-lease", daemon=True).start()
    try:
        yield lease
    finally:
        released.set()
        with suppress(Exception):
            store.delete([lease.path])
