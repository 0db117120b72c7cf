"""Run work in a thread, so that the caller can always give up on it.

A listing, a manifest or a server may block in a call that nothing interrupts. The calling thread
only waits, so it stays free to notice silence and signals.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

from shardwright.background import Stopwatch, in_thread
from shardwright.cache.filesystems import tick_on_answers
from shardwright.coordinator.monitor import Monitor, Stopped
from shardwright.errors import JobError, ShardwrightError
from shardwright.job.units import format_duration

T = TypeVar("T")

_POLL_SECONDS = 0.1
# The flow's own process has long steps without ticks, such as writing a large manifest.
_MIN_STALL = 15
# Leaves time to end the processes within five seconds of a signal.
_WIND_DOWN_SECONDS = 2


class Stalled(ShardwrightError):
    """The flow's own process made no progress."""


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which end a run as Ctrl-C does."""


def watched(work: Callable[[], T], monitor: Monitor, stall_timeout: float) -> T:
    """The result of `work`, whose errors come out redacted and without our traceback."""

    def answered() -> None:
        monitor.ticks += 1  # Not `tick`, which would stop the work between a write and its outcome.

    future = in_thread(tick_on_answers(answered)(work), "run")
    try:
        _wait(future, monitor, max(stall_timeout, _MIN_STALL))
    except BaseException as error:
        monitor.stop_reason = str(error) if isinstance(error, ShardwrightError) else "interrupted"
        with suppress(KeyboardInterrupt):  # A second Ctrl-C skips the wait.
            wait([future], _WIND_DOWN_SECONDS)
        # Work that stops by itself says what it has kept.
        if not (isinstance(error, Stopped) and future.done()):
            raise
    try:
        return future.result()
    except ShardwrightError as error:
        kind = type(error) if isinstance(error, JobError | Stopped) else ShardwrightError
        text = str(error)
    except Exception as error:
        # Each store has its own errors, which share no base. The product's own bugs show in full.
        if type(error).__module__ == "builtins" and not isinstance(error, OSError):
            raise
        kind, text = ShardwrightError, f"{error} (while {monitor.phase.title})"
    raise kind(monitor.redact(text))


def _wait(future: Future[T], monitor: Monitor, stall_timeout: float) -> None:
    ticks, silence, warned = -1, Stopwatch(), False
    while not wait([future], _POLL_SECONDS).done:
        if monitor.stop_reason:
            raise Stopped(monitor.stop_reason)
        if monitor.ticks != ticks:
            ticks, silence, warned = monitor.ticks, Stopwatch(), False
        phase = monitor.phase
        limit = phase.limit or stall_timeout
        if silence.read() > limit:
            raise Stalled(
                monitor.redact(f"stalled: no progress for {format_duration(limit)} while {phase.title}")
            )
        if silence.read() > min(limit / 2, 60) and not warned:
            warned = True
            monitor.warn(f"no progress for {format_duration(silence.read())} while {phase.title}")


@contextmanager
def signals_interrupt() -> Iterator[None]:
    """In this block, SIGTERM and SIGHUP raise as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(number: int, frame: object) -> None:
        raise Terminated

    # A SIGHUP that is ignored, as under nohup, stays so.
    numbers = [
        signal.SIGTERM,
        *([signal.SIGHUP] if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL else []),
    ]
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
