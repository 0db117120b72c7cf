"""Load blocks in the background while the caller works on those before."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import pyarrow as pa

from shardwright.background import in_thread
from shardwright.reading.storage.blocks import ReadAhead

_PARALLEL = 12
_LEAST_ROOM = 32 << 20
_MAX_WAITING = 4096


class Prefetcher(ReadAhead):
    """A load that fails raises only once its block is asked for."""

    def __init__(self, load: Callable[[int], pa.RecordBatch], size: Callable[[int], int], room: int) -> None:
        super().__init__(load)
        self._size, self._room = size, max(room, _LEAST_ROOM)
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._expected: OrderedDict[int, None] = OrderedDict()
        self._started: dict[int, Future[pa.RecordBatch]] = {}
        self._running = 0

    def expect(self, indices: list[int]) -> None:
        if self._is_ours():
            with self._lock:
                self._expected.update((index, None) for index in indices if index not in self._started)
                self._start_more()

    def load(self, index: int) -> pa.RecordBatch:
        future = None
        if self._is_ours():
            with self._lock:
                self._expected.pop(index, None)
                if future := self._started.pop(index, None):
                    self._room += self._size(index)
                self._start_more()
        # Every wait within a load has its own limit.
        return future.result() if future else self._load(index)

    def close(self) -> None:
        if self._is_ours():
            with self._lock:
                self._expected.clear()
                self._started.clear()

    def _is_ours(self) -> bool:
        """A forked child has none of the threads, and the lock may be held for good."""
        return os.getpid() == self._process

    def _start_more(self) -> None:
        while self._expected and self._room > 0 and self._running < _PARALLEL:
            if len(self._started) >= _MAX_WAITING:
                break
            index, _ = self._expected.popitem(last=False)
            self._room -= self._size(index)
            self._running += 1
            future = self._started[index] = in_thread(partial(self._load, index), "read")
            future.add_done_callback(self._finished)

    def _finished(self, future: Future[pa.RecordBatch]) -> None:
        with self._lock:
            self._running -= 1
            if future.exception() is None:  # Otherwise a dead server would be asked for every block.
                self._start_more()
