"""Calls that may never return, made so that the caller can give up on them."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack
from typing import TypeVar

T = TypeVar("T")

# No watcher sleeps this long between looks, so a longer gap means that it was frozen itself.
_LONGEST_GAP = 2.0


class Stopwatch:
    """Leaves out the time in which its own process was suspended, which is not the watched one's fault."""

    def __init__(self) -> None:
        self.began = self._last = time.monotonic()
        self._seconds = 0.0

    def read(self) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._last, _LONGEST_GAP)
        self._last = now
        return self._seconds


def in_thread(work: Callable[[], T], name: str) -> Future[T]:
    """A daemon thread, unlike a pool's, so that one which is blocked cannot hold up the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[run], name=f"shardwright-{name}", daemon=True).start()
    return future


def within(seconds: float, work: Callable[[], T], tick: Callable[[], None] = lambda: None) -> T:
    """The result of `work`. If it is late, raises TimeoutError and leaves it to itself."""
    future, waited = in_thread(work, "call"), Stopwatch()
    while not wait([future], 0.05).done and waited.read() < seconds:
        tick()
    if not future.done():
        raise TimeoutError(f"no answer in {seconds:g} s")
    return future.result()


class Cleanup:
    """An `ExitStack` for several threads. What is added after it has closed is undone at once."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._lock = threading.RLock()
        self.is_closed = False

    def add(self, undo: Callable[[], object]) -> None:
        with self._lock:
            self._stack.callback(undo)
            if self.is_closed:
                self._stack.close()

    def close(self) -> None:
        """Returns only when all is undone, also if another thread began it."""
        with self._lock:
            self.is_closed = True
            self._stack.close()
