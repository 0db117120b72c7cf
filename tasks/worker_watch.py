"""Ask the scheduler, again and again, which workers it has and which of them have gone silent.

This has a thread of its own, so a frozen scheduler shows as an old answer and never as a blocked call.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Client

from shardwright.background import Stopwatch, in_thread
from shardwright.tasks.dask_compat import heartbeat_interval, list_workers

# However small `stall_timeout` is, a worker must miss this many heartbeats.
_MISSED_HEARTBEATS = 4


@dataclass(frozen=True)
class ClusterView:
    # By address, as the scheduler describes them.
    workers: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Those that have sent no heartbeat for `patience` seconds, with the keys that they run or hold.
    silent: dict[str, list[Any]] = field(default_factory=dict)
    patience: float = 0
    asked: float = 0
    age: Stopwatch = field(default_factory=Stopwatch)


class WorkerWatch:
    def __init__(self, client: Client, stall_timeout: float, seen: Callable[[ClusterView], None]) -> None:
        self._client, self._stall_timeout, self._seen = client, stall_timeout, seen
        self.view = ClusterView()
        # Each worker's last heartbeat, by the scheduler's clock, and how long it has been that by ours.
        self._heartbeats: dict[str, tuple[float, Stopwatch]] = {}
        self._closed = threading.Event()
        in_thread(self._keep_looking, "workers")

    def close(self) -> None:
        self._closed.set()

    def _keep_looking(self) -> None:
        while True:
            with suppress(Exception):  # Whoever reads the view sees that it is old.
                self.view = self._look()
                self._seen(self.view)
            if self._closed.wait(min(0.25 + len(self.view.workers) / 100, 2)):
                return

    def _look(self) -> ClusterView:
        asked, workers = time.monotonic(), list_workers(self._client)
        known, self._heartbeats = self._heartbeats, {}
        for address, worker in workers.items():
            is_same = address in known and known[address][0] == worker["last_seen"]
            self._heartbeats[address] = known[address] if is_same else (worker["last_seen"], Stopwatch())
        patience = max(self._stall_timeout, _MISSED_HEARTBEATS * max(1, heartbeat_interval(len(workers))))
        late = [address for address, (_, since) in self._heartbeats.items() if since.read() > patience]
        running, held = (self._client.processing(late), self._client.has_what(late)) if late else ({}, {})
        return ClusterView(workers, {at: [*running[at], *held[at]] for at in late}, patience, asked)
