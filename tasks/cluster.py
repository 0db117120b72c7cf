"""The Dask cluster as the flow's process sees it.

All talk with the scheduler happens on one event loop that nobody waits on without a limit, so a
frozen scheduler or worker shows as silence and never as a blocked call.
"""

from __future__ import annotations

import asyncio
import logging
import queue
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import AsyncExitStack, suppress
from typing import Any

import dask
import msgspec
from distributed import Client, KilledWorker, Scheduler

from shardwright import __version__
from shardwright.background import Stopwatch
from shardwright.errors import ShardwrightError
from shardwright.job.units import format_duration
from shardwright.shard.heartbeat import Position
from shardwright.tasks.local_workers import LOOPBACK, QUIET_DASK, LocalWorkers
from shardwright.tasks.messages import Ended, Limits, Message, Order, Returned, Stuck
from shardwright.tasks.worker import carry_out, dismiss_children

_POLL_SECONDS = 0.1
_CONNECT_SECONDS = 15
# However small `stall_timeout` is, these many seconds pass before a silence is believed.
_MIN_WORKER_SILENCE = 4
_MIN_SCHEDULER_SILENCE = 15
_MIN_WAIT_FOR_OWN_WORKERS = 90

_decode = msgspec.msgpack.Decoder(Message).decode


class ClusterError(ShardwrightError):
    """The cluster as a whole is of no use, so no retry can help."""


class NeverStarted(Exception):
    """The worker was gone or frozen before it began an order, so the attempt does not count."""


class Cluster:
    def __init__(self, where: str | LocalWorkers, limits: Limits) -> None:
        self._own = where if isinstance(where, LocalWorkers) else None
        self._address = where if isinstance(where, str) else None
        self._limits = limits
        self._run = f"shardwright-{uuid.uuid4().hex}"
        self._client: Any = None
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._failure: str | None = None
        self._inboxes: dict[str, queue.SimpleQueue[Message | ClusterError]] = {}
        self._futures: dict[str, Any] = {}
        self._changed = threading.Condition()
        # By address: each worker's name and threads, the orders it has, and whether it is suspect.
        self._workers: dict[str, tuple[str, int]] = {}
        self._busy: Counter[str] = Counter()
        self._benched: set[str] = set()
        self._scheduler_silence = Stopwatch()
        self._without_workers: Stopwatch | None = None
        self._thread = threading.Thread(target=self._main, name="shardwright-dask", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with suppress(RuntimeError):  # The loop has ended already.
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(1)

    def _main(self) -> None:
        logger = logging.getLogger("distributed")
        level = logger.level
        logger.setLevel(logging.CRITICAL)  # It would log every death that the run reports better.
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        except Exception as error:
            self._failure = f"cannot be reached: {error}"
        finally:
            logger.setLevel(level)

    async def _serve(self) -> None:
        async with AsyncExitStack() as stack:
            address = self._address
            if self._own:
                with dask.config.set(QUIET_DASK):
                    scheduler = Scheduler(
                        host=LOOPBACK, port=0, dashboard=False, dashboard_address=f"{LOOPBACK}:0"
                    )
                    address = (await stack.enter_async_context(scheduler)).address
                self._own.connect(address)
            client = Client(address, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS)
            self._client = await stack.enter_async_context(client)
            client.subscribe_topic(self._run, self._deliver)
            watching = asyncio.create_task(self._watch_workers())
            await self._closing.wait()
            watching.cancel()
            if not self._own:
                with suppress(Exception):
                    await asyncio.wait_for(client.run(dismiss_children, self._run, on_error="ignore"), 0.7)

    async def _watch_workers(self) -> None:
        while True:
            with suppress(Exception):  # Silence from the scheduler is noticed by those who wait.
                found = (await self._client.scheduler.identity(n_workers=-1))["workers"]
                with self._changed:
                    self._workers = {at: (info["name"], info["nthreads"]) for at, info in found.items()}
                    self._scheduler_silence = Stopwatch()
                    self._changed.notify_all()
                if self._own:
                    self._own.tend({info["name"] for info in found.values()})
            all_here = len(self._workers) >= (self._own.wanted if self._own else 1)
            await asyncio.sleep(0.25 + len(self._workers) / 200 if all_here else 0.03)

    def _deliver(self, event: tuple[float, tuple[str, bytes]]) -> None:
        order, message = event[1]
        if inbox := self._inboxes.get(order):
            inbox.put(_decode(message))

    def expect(self, tasks: int) -> None:
        if self._own:
            self._own.want(tasks)

    @property
    def capacity(self) -> int:
        """How many orders can run at once; at least one, which then waits for a worker."""
        if self._own:
            return self._own.limit
        return max(1, sum(threads for at, (_, threads) in self._workers.items() if at not in self._benched))

    def _check(self) -> None:
        name = f"the Dask cluster at {self._address}" if self._address else "the run's own Dask cluster"
        patience = max(self._limits.stall, _MIN_SCHEDULER_SILENCE)
        if self._client and self._client.status in ("closing", "closed"):
            self._failure = "has gone away"
        if self._scheduler_silence.read() > (patience if self._client else 2 * _CONNECT_SECONDS):
            self._failure = f"has not answered for {format_duration(self._scheduler_silence.read())}"
        if self._failure:
            raise ClusterError(f"{name} {self._failure}.\nCheck its scheduler, then run the job again.")
        if self._workers.keys() - self._benched:
            self._without_workers = None
            return
        waited = self._without_workers = self._without_workers or Stopwatch()
        if waited.read() > (patience := max(patience, _MIN_WAIT_FOR_OWN_WORKERS if self._own else 0)):
            remedy = (
                self._own.last_words()
                if self._own
                else "Start workers, or raise run.stall_timeout to wait longer."
            )
            raise ClusterError(
                f"{name} has had no working workers for {format_duration(patience)}.\n{remedy}"
            )

    def _claim_worker(self, tick: Callable[[], None]) -> str:
        with self._changed:
            while True:
                tick()
                self._check()
                for address, (_, threads) in self._workers.items():
                    if self._busy[address] < threads and address not in self._benched:
                        self._busy[address] += 1
                        return address
                self._changed.wait(_POLL_SECONDS)

    def run(self, tasks: list[bytes], tick: Callable[[], None]) -> Generator[Message]:
        """Run tasks in turn on one worker, up to the first that fails, and yield what it reports.

        `tick` is called throughout every wait, and raises to end it.
        The order is pinned to its worker, or Dask would silently run it again after a death.
        """
        worker = self._claim_worker(tick)
        order = Order(__version__, self._run, f"shard-{uuid.uuid4().hex}", self._limits, tasks)
        inbox = self._inboxes[order.id] = queue.SimpleQueue()
        try:
            self._loop.call_soon_threadsafe(self._submit, order, worker)
            yield from self._listen(inbox, worker, len(tasks), tick)
        finally:
            del self._inboxes[order.id]
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._release, order.id)
            with self._changed:
                self._busy[worker] -= 1
                self._changed.notify_all()

    def _submit(self, order: Order, worker: str) -> None:
        encoded, own = msgspec.msgpack.encode(order), self._own is not None
        with suppress(Exception):  # A closed client is noticed by whoever listens.
            future = self._client.submit(
                carry_out, encoded, own_worker=own, key=order.id, workers=[worker], allow_other_workers=False
            )
            self._futures[order.id] = self._loop.create_task(self._hold(future, order.id, worker))

    async def _hold(self, future: Any, order: str, worker: str) -> None:
        try:
            error = await future.exception()
            if error and not isinstance(error, KilledWorker) and (inbox := self._inboxes.get(order)):
                remedy = "Every worker needs the same Python and shardwright as the run."
                inbox.put(ClusterError(f"the Dask worker {worker} cannot run shards: {error!r}\n{remedy}"))
        finally:
            # This is what tells a worker that is still at it to stop.
            future.release()

    def _release(self, order: str) -> None:
        if holding := self._futures.pop(order, None):
            holding.cancel()

    def _listen(
        self, inbox: queue.SimpleQueue[Any], worker: str, tasks: int, tick: Callable[[], None]
    ) -> Generator[Message]:
        at: Position | None = None
        silence, warned = Stopwatch(), False
        patience = max(self._limits.stall, _MIN_WORKER_SILENCE)
        while tasks:
            tick()
            self._check()
            try:
                message = inbox.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                gone = worker not in self._workers
                # While the scheduler is silent too, the worker is not to blame.
                if gone or silence.read() - self._scheduler_silence.read() > patience:
                    self._retire(worker)
                    if at is None:
                        raise NeverStarted from None
                    fate = (
                        "died or left" if gone else f"stalled: it was frozen for {format_duration(patience)}"
                    )
                    yield Ended("lost its worker", f"its Dask worker ({worker}) {fate}", at)
                    return
                if (
                    at
                    and not warned
                    and silence.read() > max(self._limits.warn_after, _MIN_WORKER_SILENCE / 2)
                ):
                    warned = True
                    yield Stuck(at, silence.read(), f"Its Dask worker ({worker}) does not answer.")
                continue
            if isinstance(message, ClusterError):
                raise message
            silence, warned = Stopwatch(), False
            if isinstance(message, Returned | Ended):
                at, tasks = Position(), 0 if isinstance(message, Ended) or message.failed else tasks - 1
            else:
                at = message.at
            yield message

    def _retire(self, worker: str) -> None:
        with self._changed:
            self._benched.add(worker)
            name = self._workers.get(worker, ("", 0))[0]
        if self._own:
            self._own.replace(name)
        elif name:
            asyncio.run_coroutine_threadsafe(self._restart(worker), self._loop)

    async def _restart(self, worker: str) -> None:
        """Ask its nanny, if it has one, for a new worker. One that answers again is used again."""
        with suppress(Exception):
            await self._client.restart_workers([worker], timeout=30, raise_for_error=False)
        with suppress(Exception):
            await self._client.run(dismiss_children, self._run, workers=[worker])
        self._benched.discard(worker)
