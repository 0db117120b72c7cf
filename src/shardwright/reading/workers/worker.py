"""What runs in a worker process."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardwright.reading.order.permutation import seed_key
from shardwright.reading.rank_batches import RankBatches
from shardwright.reading.workers import messages

STACK_SIGNAL = signal.SIGUSR2
_BATCHES_AHEAD = 2


class Failure(NamedTuple):
    """Sent in the place of a batch. As text, since not every exception survives pickling."""

    trace: str


class Seeds(NamedTuple):
    """The states of the training process's generators, so that seeding those seeds the workers."""

    python: int
    numpy: int
    torch: int

    @classmethod
    def of_this_process(cls) -> Seeds:
        torch = sys.modules.get("torch")
        numpy_state = pickle.dumps(np.random.get_state(legacy=False))
        torch_seed = torch.initial_seed() if torch else 0
        return cls(seed_key(random.getstate()), seed_key(numpy_state), torch_seed)

    def apply(self, *place: int) -> None:
        """Forked workers would otherwise all draw the same augmentations, in every epoch."""
        random.seed(seed_key(self.python, *place))
        np.random.seed(seed_key(self.numpy, *place) >> 32)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed_key(self.torch, *place))
            torch.set_num_threads(1)  # A forked OpenMP pool hangs.


def work(
    connection: socket.socket,
    stacks: socket.socket,
    rank_batches: RankBatches | None,
    seeds: Seeds,
    index: int,
    count: int,
) -> None:
    """Send every `count`-th batch of `rank_batches`, which a spawned worker first receives."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The training process decides what Ctrl-C means.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Its handler might save a checkpoint from here.
    connection.settimeout(None)
    faulthandler.register(STACK_SIGNAL, stacks.fileno(), all_threads=False)
    faulthandler.enable(stacks.fileno(), all_threads=False)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    ready: queue.Queue[memoryview] = queue.Queue(_BATCHES_AHEAD)
    threading.Thread(target=_send_all, args=[connection, ready], daemon=True).start()
    try:
        mine: RankBatches = rank_batches or pickle.loads(messages.receive(connection))
        if mine.format == "torch":
            import torch  # noqa: F401  (so that it is seeded)
        seeds.apply(mine.epoch, mine.start, mine.ranks.rank, index)
        for batch in mine.batches(index, count):
            ready.put(messages.encode(batch))
            _flush_output()
    except BaseException:
        ready.put(messages.encode(Failure(traceback.format_exc())))
    ready.join()


def _flush_output() -> None:
    """What a map printed would be lost when the worker is killed."""
    with suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()


def _send_all(connection: socket.socket, ready: queue.Queue[memoryview]) -> None:
    try:
        while True:
            messages.send(connection, ready.get())
            ready.task_done()
    except OSError:
        os._exit(1)


def _exit_with_parent(parent_id: int) -> None:
    parent = multiprocessing.parent_process()
    # The sentinel alone is not enough: another forked child of the parent keeps it open.
    while parent and parent.is_alive() and os.getppid() == parent_id:
        parent.join(1)
    os._exit(1)
