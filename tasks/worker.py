"""The function that a Dask worker runs for a batch, and the children that it keeps between batches."""

from __future__ import annotations

import threading

import msgspec

from shardwright import __version__
from shardwright.tasks.batch_runner import BatchRunner, ChildSlot
from shardwright.tasks.messages import Began, Event, TaskBatch

# On a cluster that outlives the run, the children of a run that was killed must still go.
_IDLE_SECONDS = 60

_lock = threading.Lock()
# Each with its run, and the timer that ends it.
_idle: dict[ChildSlot, tuple[str, threading.Timer | None]] = {}


def _take_slot(run: str) -> ChildSlot:
    with _lock:
        for slot, (owner, timer) in _idle.items():
            if owner == run:
                del _idle[slot]
                if timer:
                    timer.cancel()
                return slot
    return ChildSlot()


def _keep_slot(slot: ChildSlot, run: str, *, for_good: bool) -> None:
    timer = None if for_good else threading.Timer(_IDLE_SECONDS, end_children, [run, slot])
    with _lock:
        _idle[slot] = (run, timer)
    if timer:
        timer.daemon = True
        timer.start()


def end_children(run: str, only: ChildSlot | None = None) -> None:
    with _lock:
        for slot, (owner, _) in list(_idle.items()):
            if owner == run and only in (None, slot):
                del _idle[slot]
                slot.close()


def run_batch(encoded: bytes, run: str, version: str, *, own_worker: bool) -> bytes:
    """Takes a `TaskBatch` and returns its `TaskResult`s. Events go to the Dask topic named `run`."""
    from shardwright.tasks.dask_compat import CurrentTask

    if version != __version__:
        raise RuntimeError(f"it has shardwright {__version__}, and the run has {version}")
    batch, current = msgspec.msgpack.decode(encoded, type=TaskBatch), CurrentTask()
    batch.limits.memory = batch.limits.memory or current.memory_share

    def send(event: Event) -> None:
        current.worker.log_event(run, [current.key, msgspec.msgpack.encode(event)])

    send(Began(current.worker.address))
    slot = _take_slot(run)
    try:
        return msgspec.msgpack.encode(BatchRunner(batch, slot, send, current.is_wanted).run())
    finally:
        _keep_slot(slot, run, for_good=own_worker)
