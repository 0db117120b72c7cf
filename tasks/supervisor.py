"""Run a task in a child process, and stop it from outside when it passes a limit.

Nothing inside a process can stop a blocked read or a regex that holds the GIL. A kill can.
"""

from __future__ import annotations

import mmap
import os
import selectors
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import IO

import msgspec
import psutil

from shardwright.background import Stopwatch
from shardwright.job.units import format_duration, format_size
from shardwright.shard.heartbeat import (
    HEARTBEAT_BYTES,
    LOADING_CODE,
    STARTING,
    Heartbeat,
    Position,
)
from shardwright.tasks.child import STACK_SIGNAL
from shardwright.tasks.child_output import OutputLines, format_stack
from shardwright.tasks.lifeline import TiedProcess
from shardwright.tasks.messages import FRAME_LENGTH, AttemptLimits, Ended, Returned

POLL_SECONDS = 0.05
# Finding the processes that the user's code has started means reading the whole process table.
_CENSUS_SECONDS = 1.5
# Loading a large shared library shows no progress, and is slow on a cold or busy machine.
_MIN_STALL_WHILE_STARTING = 10
_DEFAULT_ENVIRONMENT = {
    # Every worker has a core to itself, so libraries that start a thread for each core only collide.
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    **dict.fromkeys(("POLARS_MAX_THREADS", "RAYON_NUM_THREADS"), "1"),
    "TOKENIZERS_PARALLELISM": "false",
    # glibc would hand each block's memory back to the kernel, and fault it in again for the next.
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "PYTHONUNBUFFERED": "1",
    # Left unset, pandera would turn it on, and the user's own `pa.array` would shift their times.
    "PYARROW_IGNORE_TIMEZONE": "",
}

OnPoll = Callable[[Position], None]
# Is given the position, the seconds without progress, and the stack.
OnStuck = Callable[[Position, float, str], None]


class Child:
    """Lives from task to task, until one of them has to be stopped."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._files = ExitStack()
        self._channel, theirs = socket.socketpair()
        self._output, their_output = socket.socketpair()
        for ours in (self._channel, self._output):
            self._files.enter_context(ours).setblocking(False)
        self._stacks = self._files.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        with theirs, their_output, _shared_file() as memory:
            memory.truncate(HEARTBEAT_BYTES)
            self._heartbeat = Heartbeat(mmap.mmap(memory.fileno(), HEARTBEAT_BYTES))
            shared = (theirs.fileno(), memory.fileno(), self._stacks.fileno())
            self._process = TiedProcess(
                "shardwright.tasks.child",
                shared,
                output=their_output.fileno(),
                environment=_DEFAULT_ENVIRONMENT | dict(os.environ) | dict(environment),
                pass_fds=shared,
            )
        self._usage = psutil.Process(self._process.pid)
        self._descendants: list[psutil.Process] = []
        self._since_census = Stopwatch()

    @property
    def is_alive(self) -> bool:
        return not self._process.is_killed and self._process.exit_status() is None

    @property
    def position(self) -> Position:
        return self._heartbeat.read()

    def close(self) -> None:
        self._process.kill()
        self._files.close()

    def run(
        self, task: bytes, limits: AttemptLimits, output: OutputLines, poll: OnPoll, stuck: OnStuck
    ) -> Returned | Ended:
        """One attempt. `poll` is called many times a second, and may raise to abandon it."""
        self._heartbeat.reset()
        try:
            ending = self._watch(task, limits, output, poll, stuck)
            self._read_output(output)
        except BaseException:
            self.close()
            raise
        if isinstance(ending, Ended):
            self.close()
        return ending

    def _watch(
        self, task: bytes, limits: AttemptLimits, output: OutputLines, poll: OnPoll, stuck: OnStuck
    ) -> Returned | Ended:
        unsent, reply = memoryview(FRAME_LENGTH.pack(len(task)) + task), bytearray()
        total, silence = Stopwatch(), Stopwatch()
        last, warned = Position(), False
        with selectors.DefaultSelector() as selector:
            for source in (self._channel, self._output):
                selector.register(source, selectors.EVENT_READ)
            while True:
                with suppress(BlockingIOError, ConnectionError):
                    while unsent:
                        unsent = unsent[self._channel.send(unsent) :]
                selector.select(POLL_SECONDS)
                alive = self.is_alive
                self._read_output(output)
                with suppress(BlockingIOError, ConnectionError):
                    while data := self._channel.recv(1 << 20):
                        reply += data
                body = len(reply) - FRAME_LENGTH.size
                if body > 0 and body == FRAME_LENGTH.unpack_from(reply)[0]:
                    return msgspec.msgpack.decode(reply[-body:], type=Returned)

                poll(at := self.position)
                if at != last:
                    last, warned, silence = at, False, Stopwatch()
                if not alive:
                    return Ended("died", self._describe_death(), at, self._take_stack())
                if ending := self._past_limit(limits, at, total.read(), silence.read()):
                    return ending
                if not warned and silence.read() > _allowance(limits, at) / limits.stall * limits.warn_after:
                    warned = True
                    stuck(at, silence.read(), self._ask_stack())
                if self._since_census.read() > _CENSUS_SECONDS:
                    self._since_census = Stopwatch()
                    with suppress(psutil.Error):
                        self._descendants = self._usage.children(recursive=True)

    def _past_limit(self, limits: AttemptLimits, at: Position, seconds: float, silent: float) -> Ended | None:
        if silent > _allowance(limits, at):
            cause = f"stalled: no progress for {format_duration(_allowance(limits, at))} (run.stall_timeout)"
            return Ended("stalled", cause, at, self._ask_stack())
        if seconds > limits.timeout:
            cause = f"timed out after {format_duration(limits.timeout)} (run.timeout)"
            return Ended("timed out", cause, at, self._ask_stack(), silent)
        if limits.memory and (used := sum(map(_memory, [self._usage, *self._descendants]))) > limits.memory:
            cause = (
                f"used {format_size(used)} of memory, past run.memory_limit of {format_size(limits.memory)}"
            )
            return Ended("died", cause, at, self._ask_stack())
        return None

    def _read_output(self, output: OutputLines) -> None:
        with suppress(BlockingIOError, ConnectionError):
            output.add(self._output.recv(1 << 20))

    def _describe_death(self) -> str:
        status = self._process.exit_status() or 0
        if status >= 0:
            return f"its process exited with status {status}"
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        hint = ", perhaps for want of memory" if status == -signal.SIGKILL else ""
        return f"its process was killed by {name} ({signal.strsignal(-status)}){hint}"

    def _ask_stack(self) -> str:
        if self._process.is_stopped:
            return "Its process is frozen (stopped by a signal), so it gives no stack."
        self._stacks.truncate(0)
        self._process.send(STACK_SIGNAL)
        size = 0
        for _ in range(25):
            time.sleep(0.02)
            size, before = os.fstat(self._stacks.fileno()).st_size, size
            if size and size == before:
                break
        return self._take_stack()

    def _take_stack(self) -> str:
        dump = os.pread(self._stacks.fileno(), 1 << 20, 0)
        self._stacks.truncate(0)
        return format_stack(dump.decode(errors="replace"))


def _shared_file() -> IO[bytes]:
    """In memory where that can be had, so that a full disk cannot fault a write to the heartbeat."""
    if hasattr(os, "memfd_create"):  # Not on macOS, nor in the Python that conda builds for Linux.
        return open(os.memfd_create("heartbeat"), "r+b")
    return tempfile.TemporaryFile()


def _allowance(limits: AttemptLimits, at: Position) -> float:
    starting = at.phase in (STARTING, LOADING_CODE)
    return max(limits.stall, _MIN_STALL_WHILE_STARTING) if starting else limits.stall


def _memory(process: psutil.Process) -> int:
    """Without mapped files, which the kernel can drop at any time."""
    try:
        usage = process.memory_info()
    except psutil.Error:
        return 0
    return int(usage.rss - getattr(usage, "shared", 0))
