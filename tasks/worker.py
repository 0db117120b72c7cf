"""The Dask task: supervise a child through an order, and report to the flow as it goes."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any

import msgspec

from shardwright import __version__
from shardwright.shard.heartbeat import Position
from shardwright.tasks.messages import Beat, Ended, Message, Order
from shardwright.tasks.supervisor import Child

# A child keeps the user's code and models between tasks. One whose run was killed must still go.
_IDLE_SECONDS = 60

_lock = threading.Lock()
# Children between tasks, each with its run, or with none if it has not been used yet.
_idle: dict[Child, tuple[str | None, threading.Timer | None]] = {}


class _Abandoned(Exception):
    """The flow has released the task, or is gone."""


def warm_up() -> None:
    """Start a child now, so that it imports while the worker does."""
    _idle[Child()] = (None, None)


def _take_child(run: str) -> Child:
    with _lock:
        for child, (owner, timer) in list(_idle.items()):
            if owner in (run, None):
                del _idle[child]
                if timer:
                    timer.cancel()
                if child.is_alive:
                    return child
                child.close()
    return Child()


def _rest_child(child: Child, run: str, *, for_long: bool) -> None:
    timer = None if for_long else threading.Timer(_IDLE_SECONDS, dismiss_children, [run, child])
    with _lock:
        _idle[child] = (run, timer)
    if timer:
        timer.daemon = True
        timer.start()


def dismiss_children(run: str, only: Child | None = None) -> None:
    with _lock:
        for child, (owner, _) in list(_idle.items()):
            if owner == run and only in (None, child):
                del _idle[child]
                child.close()


def carry_out(encoded: bytes, *, own_worker: bool) -> None:
    """Run an order's tasks in turn, up to the first that fails. All results go out as events."""
    from distributed import get_worker

    order = msgspec.msgpack.decode(encoded, type=Order)
    if order.version != __version__:
        raise RuntimeError(f"it has shardwright {__version__}, and the run has {order.version}")
    worker: Any = get_worker()
    key = worker.get_current_task()
    if order.limits.memory is None and worker.memory_manager.memory_limit:
        order.limits.memory = worker.memory_manager.memory_limit // worker.state.nthreads

    def tell(message: Message) -> None:
        # Dask cannot stop a running task, but it does mark one that nobody waits for any more.
        if getattr(worker.state.tasks.get(key), "state", None) not in ("executing", "resumed"):
            raise _Abandoned
        worker.log_event(order.run, [order.id, msgspec.msgpack.encode(message)])

    with suppress(_Abandoned):
        tell(Beat(Position()))
        for task in order.tasks:
            child = _take_child(order.run)
            ending = child.run(task, order.limits, tell)
            if not isinstance(ending, Ended):
                _rest_child(child, order.run, for_long=own_worker)
            tell(ending)
            if isinstance(ending, Ended) or ending.failed:
                break
