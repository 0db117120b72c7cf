"""The training process's side: take batches from the workers in turn, and never wait for ever."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import socket
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from shardwright.errors import ShardwrightError
from shardwright.reading.formats import to_polars
from shardwright.reading.rank_batches import RankBatches
from shardwright.reading.workers import messages
from shardwright.reading.workers.worker import STACK_SIGNAL, Failure, Seeds, work

T = TypeVar("T")

_POLL_SECONDS = 0.2
_EXIT_SECONDS = 5
_SOCKET_BYTES = 4 << 20


def batches_from_workers(
    rank_batches: RankBatches, workers: int, timeout: float
) -> Generator[Any, None, None]:
    """The workers live for one pass, and start by multiprocessing's start method."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    # polars hangs in a forked child once the parent has used it.
    convert_here = rank_batches.format == "polars" and rank_batches.collate is None
    if convert_here:
        rank_batches = replace(rank_batches, format="arrow")
    elif rank_batches.format == "polars" and method == "fork":
        method = "spawn"
    count, seeds = min(workers, rank_batches.steps), Seeds.of_this_process()
    with ExitStack() as stack:
        pool = []
        for index in range(count):
            pool.append(_Worker(index, timeout))
            stack.callback(pool[-1].stop)
            pool[-1].start(method, rank_batches if method == "fork" else None, seeds, count)
        if method != "fork":
            # Not among the process's arguments: multiprocessing would block for ever in writing
            # those, if the child died while it imported the main module.
            message = _encoded(rank_batches, method)
            for worker in pool:
                worker.send(message)
        for step in range(rank_batches.steps):
            batch = pool[step % count].receive()
            if step == rank_batches.steps - 1:
                stack.close()  # A caller who counts the steps never asks for more.
            yield to_polars(batch) if convert_here else batch


def _encoded(rank_batches: RankBatches, method: str) -> memoryview:
    try:
        return messages.encode(rank_batches)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ShardwrightError(
            f"workers that start by {method} need a map and a collate_fn that can be pickled: {error}"
        ) from error


class _Worker:
    def __init__(self, index: int, timeout: float) -> None:
        self._index, self._timeout = index, timeout
        self._owner = os.getpid()
        self._process: Any = None
        self._connection, self._their_connection = socket.socketpair()
        self._stacks, self._their_stacks = socket.socketpair()

    def start(self, method: str, rank_batches: RankBatches | None, seeds: Seeds, count: int) -> None:
        with self._their_connection as connection, self._their_stacks as stacks:
            with suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
            context: Any = multiprocessing.get_context(method)
            arguments = connection, stacks, rank_batches, seeds, self._index, count
            process = context.Process(target=work, args=arguments, name="shardwright-loader", daemon=True)
            process.start()
        self._process = process
        self._connection.settimeout(_POLL_SECONDS)
        self._stacks.settimeout(_POLL_SECONDS)

    def stop(self) -> None:
        if os.getpid() != self._owner:  # A forked child is collecting its copy of an iterator.
            return
        if self._process is not None:
            self._process.kill()
            self._process.join(_EXIT_SECONDS)
        self._connection.close()
        self._stacks.close()

    def send(self, message: memoryview) -> None:
        self._watched(lambda waiting: messages.send(self._connection, message, waiting))

    def receive(self) -> Any:
        batch = pickle.loads(self._watched(lambda waiting: messages.receive(self._connection, waiting)))
        if isinstance(batch, Failure):
            raise ShardwrightError(f"loader worker {self._index} failed:\n{batch.trace.rstrip()}")
        return batch

    def _watched(self, transfer: Callable[[Callable[[], None]], T]) -> T:
        # Counted in polls, not by the clock, so that suspending the whole job is no stall.
        waited, dead = 0.0, False

        def waiting() -> None:
            nonlocal waited, dead
            if dead:  # A poll later, since its last message may have come just before its exit.
                self._died()
            dead = not self._process.is_alive()
            waited += _POLL_SECONDS
            if waited >= self._timeout and not dead:
                self._stalled()

        try:
            return transfer(waiting)
        except ConnectionError:
            self._died()

    def _died(self) -> NoReturn:
        self._process.join(_EXIT_SECONDS)
        code = self._process.exitcode
        if code is not None and code < 0:
            cause = f"was killed by signal {-code} ({signal.strsignal(-code)})"
            advice = " The system may have run out of memory." if code == -signal.SIGKILL else ""
        else:
            cause = f"exited with status {code}"
            advice = ' If workers start by spawn, the script needs an `if __name__ == "__main__":` guard.'
        raise ShardwrightError(
            f"loader worker {self._index} died: it {cause}.{advice}{self._stack()}"
        ) from None

    def _stalled(self) -> NoReturn:
        with suppress(ProcessLookupError):
            os.kill(self._process.pid, STACK_SIGNAL)
        time.sleep(_POLL_SECONDS)
        raise ShardwrightError(
            f"loader worker {self._index} stalled: it gave no batch in {self._timeout:g} seconds. If a batch "
            f"can take that long, raise the Loader's timeout.{self._stack()}"
        ) from None

    def _stack(self) -> str:
        try:
            return ("\n" + self._stacks.recv(1 << 16).decode(errors="replace")).rstrip()
        except OSError:
            return ""
