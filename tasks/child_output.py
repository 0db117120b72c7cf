"""What a child prints, and the stacks that it dumps, made fit to show."""

from __future__ import annotations

import json
import linecache
import logging
import re
from contextlib import suppress

from shardwright.errors import is_own_frame
from shardwright.tasks.messages import LOG_MARK, encodable

# A print for every row would drown the terminal, the scheduler and Prefect.
MAX_LINES_PER_TASK = 200
_MAX_LINE_BYTES = 8000
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_OWN_FRAMES_SHOWN = 6


class OutputLines:
    def __init__(self) -> None:
        self._partial = b""
        self._seen = 0
        self._lines: list[tuple[int, str]] = []

    def add(self, data: bytes) -> None:
        if self._seen > MAX_LINES_PER_TASK:
            return
        *lines, partial = (self._partial + data).split(b"\n")
        self._partial = partial[:_MAX_LINE_BYTES]
        for line in filter(None, lines):
            self._seen += 1
            if self._seen > MAX_LINES_PER_TASK:
                self._partial = b""
                self._lines.append(
                    (logging.INFO, f"(after {MAX_LINES_PER_TASK} lines, the rest is left out)")
                )
                return
            self._lines.append(_parse(line.decode(errors="replace")))

    def take(self, *, all_of_it: bool = False) -> list[tuple[int, str]]:
        if all_of_it:
            self.add(b"\n")
        lines, self._lines = self._lines, []
        return lines


def _parse(line: str) -> tuple[int, str]:
    if line.startswith(LOG_MARK):
        level, _, text = line[1:].partition(" ")
        with suppress(ValueError):
            return int(level), encodable(str(json.loads(text)))[:_MAX_LINE_BYTES]
    return logging.INFO, line[:_MAX_LINE_BYTES]


def format_stack(dump: str) -> str:
    """The main thread of a faulthandler dump, laid out as a traceback: the user's frames, if it has any."""
    threads = [_FRAME.findall(thread) for thread in re.split(r"\n\s*\n", dump)]
    # faulthandler lists the main thread last, and its frames innermost first.
    frames: list[tuple[str, str, str]] = next((frames for frames in reversed(threads) if frames), [])
    users = [frame for frame in frames if not is_own_frame(frame[0])]
    lines = []
    for file, number, function in reversed(users or frames[:_OWN_FRAMES_SHOWN]):
        lines.append(f'  File "{file}", line {number}, in {function}')
        linecache.checkcache(file)
        if source := linecache.getline(file, int(number)).strip():
            lines.append(f"    {source}")
    return "\n".join(["Stack (most recent call last):", *lines]) if lines else ""
