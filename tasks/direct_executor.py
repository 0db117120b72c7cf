"""Run tasks in supervised children of this process, with neither Prefect nor Dask."""

from __future__ import annotations

import queue

from shardwright.background import Cleanup, in_thread
from shardwright.coordinator.monitor import Monitor
from shardwright.job.model import RunSettings
from shardwright.tasks.batch_runner import BatchRunner, ChildSlot
from shardwright.tasks.executor import BatchExecutor, Message, SentBatch
from shardwright.tasks.machine import usable_memory, worker_environments
from shardwright.tasks.messages import Began
from shardwright.tasks.reporter import Reporter


class DirectExecutor(BatchExecutor):
    def __init__(self, settings: RunSettings, monitor: Monitor, reporter: Reporter) -> None:
        super().__init__(settings, monitor, reporter)
        self._environments = worker_environments(settings)
        self._started = 0
        self._free: queue.SimpleQueue[ChildSlot] = queue.SimpleQueue()
        self._cleanup = Cleanup()

    def prepare(self, count: int) -> None:
        for environment in self._environments[self._started : count]:
            self._free.put(slot := ChildSlot(environment))
            self._cleanup.add(slot.close)
            self._started += 1
        self.limits.memory = self.settings.memory_limit or usable_memory() // max(1, self._started)

    def capacity(self) -> tuple[int, int]:
        return self._started, self._started

    def submit(self, sent: SentBatch) -> None:
        def send(message: Message) -> None:
            self.inbox.put((sent.key, message))

        def work() -> None:
            slot = self._free.get()
            try:
                send(Began("this process"))
                send(BatchRunner(sent.batch, slot, send, lambda: sent.key in self.sent).run())
            except Exception as error:
                send(error)
            finally:
                self._free.put(slot)

        in_thread(work, "supervisor")

    def close(self) -> None:
        self._cleanup.close()
