"""Run tasks as Dask tasks. Dask chooses the workers, queues the tasks, and runs a dead worker's again."""

from __future__ import annotations

from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from distributed import Client, KilledWorker

from shardwright import __version__
from shardwright.background import Cleanup, in_thread, within
from shardwright.coordinator.monitor import Monitor
from shardwright.errors import DataError
from shardwright.job.model import RunSettings
from shardwright.job.units import counted, format_duration
from shardwright.tasks import dask_compat
from shardwright.tasks.cluster import ClusterError, connect, describe_cluster
from shardwright.tasks.executor import BatchExecutor, Message, SentBatch
from shardwright.tasks.local_workers import LocalWorkers
from shardwright.tasks.machine import usable_memory
from shardwright.tasks.messages import Began, Event, TaskResult, Trouble
from shardwright.tasks.queue_wait import MIN_SCHEDULER_SILENCE, QueueWait
from shardwright.tasks.reporter import Reporter
from shardwright.tasks.worker import end_children, run_batch
from shardwright.tasks.worker_watch import ClusterView, WorkerWatch

_MAX_FALSE_STARTS = 10
# A batch may be silent for this many times the patience, though its worker still answers.
_SILENCE_ON_LIVE_WORKER = 3

_decode_event = msgspec.msgpack.Decoder(Event).decode
_decode_results = msgspec.msgpack.Decoder(list[TaskResult]).decode


def _frozen_for(seconds: float) -> str:
    return f"stalled: it was frozen for {format_duration(seconds)}"


class DaskExecutor(BatchExecutor):
    """On the run's own `workers`, else through the user's `client`, else on the job's `run.cluster`."""

    def __init__(
        self,
        settings: RunSettings,
        monitor: Monitor,
        reporter: Reporter,
        workers: LocalWorkers | None = None,
        client: Client | None = None,
    ) -> None:
        super().__init__(settings, monitor, reporter)
        self._own = workers
        self._client: Any = client
        self._cluster_name = describe_cluster(settings, client)
        self._resources = {} if workers else settings.resources
        self._queue = QueueWait(self._cluster_name, settings, monitor, workers, has_client=bool(client))
        self._cleanup = Cleanup()
        self._watch: WorkerWatch | None = None
        self._view = ClusterView()
        # The threads of each worker that answers and has the resources.
        self._usable: dict[str, int] = {}
        # Dask's future of each batch, by its key.
        self._futures: dict[str, Any] = {}
        self._warned: set[SentBatch] = set()
        # Our own workers that were killed for being frozen, and for how long they had been.
        self._frozen: dict[str, float] = {}

    def prepare(self, count: int) -> None:
        if self._own:
            self._own.want(count)
            self.limits.memory = self.settings.memory_limit or usable_memory() // self._own.count
        if self._watch is None:
            self.monitor.phase.waiting = "waiting for the cluster"
            self._client = self._client or connect(self.settings, self._own, self._cleanup, self.monitor.tick)
            self._client.subscribe_topic(self.name, self._deliver)
            self._watch = WorkerWatch(self._client, self.limits.stall, self._replace_own_workers)
            self._cleanup.add(self._own.close if self._own else self._leave_cluster)
            self._cleanup.add(self._watch.close)
            if not self._own:
                in_thread(self._find_dashboard, "dashboard")
        self._queue.end()

    def close(self) -> None:
        self._cleanup.close()

    def _leave_cluster(self) -> None:
        with suppress(Exception):
            self._client.unsubscribe_topic(self.name)
            within(0.7, partial(self._client.run, end_children, self.name, on_error="ignore"))

    def _find_dashboard(self) -> None:
        if link := dask_compat.dashboard_link(self._client):
            self.reporter.dashboard_found(link)

    def _replace_own_workers(self, view: ClusterView) -> None:
        if self._own:
            self._frozen.update(dict.fromkeys(view.silent, view.patience))
            self._own.replace_lost({w["name"] for at, w in view.workers.items() if at not in view.silent})

    def capacity(self) -> tuple[int, int]:
        if self._own:
            return self._own.count, 2 * self._own.count
        threads = max(1, sum(self._usable.values()))
        # An adaptive cluster grows only while it is given over 5 s of work for each thread.
        return threads, 4 * threads + 16

    def submit(self, sent: SentBatch) -> None:
        # Dask gives tasks to a silent worker for minutes, and has no way to rule just that one out.
        preferred = list(self._usable) if self._view.silent else []
        future = self._client.submit(
            run_batch,
            msgspec.msgpack.encode(sent.batch),
            self.name,
            __version__,
            own_worker=bool(self._own),
            key=sent.key,
            resources=self._resources or None,
            fifo_timeout=0,
            workers=preferred or None,
            allow_other_workers=bool(preferred),
        )
        self._futures[sent.key] = future
        dask_compat.on_client_loop(self._client, self._collect(future))

    async def _collect(self, future: Any) -> None:
        try:
            self.inbox.put((future.key, _decode_results(await future)))
        except Exception as error:
            self.inbox.put((future.key, error))

    def _deliver(self, event: tuple[float, tuple[str, bytes]]) -> None:
        key, encoded = event[1]
        self.inbox.put((key, _decode_event(encoded)))

    def forget(self, sent: SentBatch) -> None:
        super().forget(sent)
        self._warned.discard(sent)
        # This also ends `_collect`. Cancelling that would cancel a fetch that Dask shares among futures.
        if future := self._futures.pop(sent.key, None):
            future.release()

    def receive(self, sent: SentBatch, message: Message) -> None:
        self._warned.discard(sent)
        if isinstance(message, KilledWorker | CancelledError):
            self._check_scheduler()
            self._send_again(sent, self._fate(sent.worker))
        elif isinstance(message, BaseException):
            raise ClusterError(
                f"a worker of {self._cluster_name} cannot run shards: {message!r}\n"
                "Every worker needs the same Python and shardwright as the run."
            )
        elif not (isinstance(message, Began) and sent.worker) or self._count_loss(
            sent, self._fate(sent.worker)
        ):
            self._queue.end()
            super().receive(sent, message)

    def _fate(self, lost_worker: str | None) -> str:
        seconds = self._frozen.get(lost_worker or "")
        return _frozen_for(seconds) if seconds else "died or left"

    def _count_loss(self, sent: SentBatch, fate: str) -> bool:
        """Charge the task in hand an attempt for its worker. False if that was its last."""
        member, packed = sent.members[sent.index], sent.batch.tasks[sent.index]
        cause, sent.worker = f"its Dask worker ({sent.worker}) {fate}", None
        reason = f"{packed.describe(sent.at)}: {cause}"
        self.monitor.phase.running.pop(sent.key, None)
        if fate.startswith("stalled"):
            self.report_trouble(member, Trouble(sent.index, "stalled", reason))
        member.losses += 1
        if member.losses <= self.settings.retries:
            self.report_trouble(member, Trouble(sent.index, "retrying", reason))
            return True
        self.forget(sent)
        self.batching.put_back([other for other in sent.members if other is not member])
        cause += f", while {packed.activity(sent.at)} ({counted(member.retries + 1, 'attempt')} made)"
        self.finish(member, DataError(cause, line=sent.at.line or None), 0, reason)
        return False

    def _send_again(self, sent: SentBatch, fate: str) -> None:
        """For a batch that Dask has given up on, or would leave on a frozen worker."""
        if sent.worker is None:
            sent.members[0].false_starts += 1
            if sent.members[0].false_starts > _MAX_FALSE_STARTS:
                raise ClusterError(
                    f"the workers of {self._cluster_name} keep failing before they begin a shard"
                )
        elif not self._count_loss(sent, fate):
            return
        self.forget(sent)
        self.batching.put_back(sent.members)

    def check(self) -> None:
        self._check_scheduler()
        assert self._watch is not None
        if self._watch.view is not self._view:
            self._view = view = self._watch.view
            self._usable = {
                address: worker["nthreads"]
                for address, worker in view.workers.items()
                if address not in view.silent
                and all(worker["resources"].get(name, 0) >= need for name, need in self._resources.items())
            }
            stranded = {key for keys in view.silent.values() for key in keys} if self._usable else set()
            for sent in list(self.sent.values()):
                if sent.worker:
                    self._check_worker(sent, sent.worker)
                elif sent.key in stranded:
                    self._send_again(sent, "")
        if not any(sent.worker for sent in self.sent.values()):
            # A task of another client's that holds the GIL silences a worker that is only busy.
            self._queue.go_on(len(self._usable) + sum(map(self._serves_others, self._view.silent)))

    def _check_scheduler(self) -> None:
        assert self._watch is not None
        silence = self._watch.view.age.read()
        if self._client.status in ("closing", "closed"):
            problem = "has gone away"
        elif silence > max(self.limits.stall, MIN_SCHEDULER_SILENCE):
            problem = f"has not answered for {format_duration(silence)}"
        else:
            return
        raise ClusterError(f"{self._cluster_name} {problem}.\nCheck its scheduler, then run the job again.")

    def _check_worker(self, sent: SentBatch, worker: str) -> None:
        view, silence = self._view, sent.silence.read()
        if worker not in view.workers:
            # A view from before its last event may be from before it joined.
            if view.asked > sent.silence.began and not self._futures[sent.key].done():
                self._count_loss(sent, self._fate(worker))
        # A worker that has just woken sends its first event before the view shows its heartbeat.
        elif silence > view.patience * (1 if worker in view.silent else _SILENCE_ON_LIVE_WORKER):
            self._send_again(sent, _frozen_for(view.patience))
            if worker in view.silent and view.workers[worker]["nanny"] and not self._serves_others(worker):
                in_thread(partial(self._client.restart_workers, [worker], raise_for_error=False), "restart")
        elif silence > max(self.limits.warn_after, 2) and sent not in self._warned:
            self._warned.add(sent)
            place = sent.batch.tasks[sent.index].describe(sent.at)
            text = f"{place}: no progress for {format_duration(silence)}"
            stack = f"Its Dask worker ({worker}) does not answer."
            self.report_trouble(sent.members[sent.index], Trouble(sent.index, "stuck", text, stack))

    def _serves_others(self, silent_worker: str) -> bool:
        return any(not str(key).startswith(self.name) for key in self._view.silent[silent_worker])
