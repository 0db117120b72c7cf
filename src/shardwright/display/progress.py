"""A run's messages and progress on stderr: a bar on a terminal, plain lines elsewhere."""

from __future__ import annotations

import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from shardwright.coordinator.monitor import Monitor, Phase
from shardwright.errors import printable_lines
from shardwright.job.units import counted, format_duration, format_size

_BAR_SECONDS = 0.15
_BAR_WIDTH = 24
# Plain lines come often at first, and then rarely enough for the log of a run that takes days.
_FIRST_LINE_SECONDS = 2
_LONGEST_LINE_SECONDS = 60
_CLEAR_LINE = "\r\x1b[2K"

Divert = Callable[[int, str], bool]


def describe_progress(phase: Phase) -> str:
    size, rows = phase.progress()
    parts = [f"{phase.tasks_done:,}/{counted(phase.tasks, 'shard')}"]
    if phase.bytes:
        parts[:0] = [f"{format_size(size)} of {format_size(phase.bytes)}", counted(rows, "row")]
    if phase.waiting:
        parts.append(phase.waiting)
    elif (left := phase.seconds_left()) is not None:
        parts.append(f"{format_duration(round(left))} left")
    return ", ".join(parts)


class _Display:
    def __init__(self, monitor: Monitor, divert: Divert) -> None:
        self._monitor, self._divert = monitor, divert
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._lock = threading.Lock()
        self._shown: Phase | None = None
        self._began = self._last_line = time.monotonic()

    def _write(self, text: str) -> None:
        with self._lock, suppress(OSError, ValueError):  # A closed terminal must not fail the run.
            sys.stderr.write(_CLEAR_LINE * self._is_terminal + text)
            sys.stderr.flush()

    def say(self, level: int, text: str) -> None:
        if not self._divert(level, text):
            self._write(f"{'warning: ' * (level >= logging.WARNING)}{printable_lines(text)}\n")

    def refresh(self) -> None:
        phase, now = self._monitor.phase, time.monotonic()
        if self._is_terminal:
            self._write(self._bar(phase)[: shutil.get_terminal_size().columns - 1])
        elif now - self._last_line > min(
            max(_FIRST_LINE_SECONDS, (now - self._began) / 4), _LONGEST_LINE_SECONDS
        ):
            self._last_line = now
            self.line(phase)

    def line(self, phase: Phase) -> None:
        if phase.tasks:
            self._print(f"{phase.title}: {phase.fraction():.0%}, {describe_progress(phase)}")
        elif phase is not self._shown:
            self._print(phase.title)
        self._shown = phase

    def _print(self, text: str) -> None:
        self.say(logging.INFO, self._monitor.redact(text))

    def _bar(self, phase: Phase) -> str:
        title = printable_lines(self._monitor.redact(phase.title))
        if not phase.tasks:
            return f"{title} ..."
        filled = round(phase.fraction() * _BAR_WIDTH)
        bar = "━" * filled + "─" * (_BAR_WIDTH - filled)
        return f"{bar} {phase.fraction():4.0%} {describe_progress(phase)}: {title}"

    def clear(self) -> None:
        self._write("")


@contextmanager
def show_progress(monitor: Monitor, divert: Divert = lambda level, text: False) -> Iterator[None]:
    """`divert` sees each line first, and returns true if it has shown it elsewhere."""
    display, over = _Display(monitor, divert), threading.Event()

    def keep_refreshing() -> None:
        while not over.wait(_BAR_SECONDS):
            display.refresh()

    monitor.listeners.append(display.say)
    thread = threading.Thread(target=keep_refreshing, name="shardwright-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(1)
        monitor.listeners.remove(display.say)
        display.clear()
