"""How far an attempt has come, in memory that another process can watch.

Writing a cell takes no lock and no system call, so it can be done for every row, and it stays
readable when the writer holds the GIL, is frozen or is dead.
"""

from __future__ import annotations

import mmap
import struct
from typing import NamedTuple

# Phases other than a step, whose phase is its index in the job.
STARTING, READING, WRITING, LOADING_CODE = -1, -2, -3, -4


class Position(NamedTuple):
    ticks: int = 0
    # What is done.
    bytes: int = 0
    rows: int = 0
    phase: int = STARTING
    # The rows in hand: `size` of them from the `row`th that the step was given, on these lines.
    row: int = 0
    size: int = 0
    line: int = 0
    last_line: int = 0


_TICKS, _BYTES, _ROWS, _PHASE, _ROW, _SIZE, _LINE, _LAST_LINE = range(len(Position._fields))
_LAYOUT = struct.Struct(f"{len(Position._fields)}q")
HEARTBEAT_BYTES = _LAYOUT.size


class Heartbeat:
    def __init__(self, memory: mmap.mmap | None = None) -> None:
        self._memory = bytearray(HEARTBEAT_BYTES) if memory is None else memory
        self._cells = memoryview(self._memory).cast("q")

    def read(self) -> Position:
        return Position(*_LAYOUT.unpack_from(self._memory))

    def reset(self) -> None:
        _LAYOUT.pack_into(self._memory, 0, *Position())

    def tick(self) -> None:
        self._cells[_TICKS] += 1

    def advance(self, size: int, rows: int) -> None:
        self._cells[_BYTES], self._cells[_ROWS] = size, rows
        self.tick()

    def enter(self, phase: int, row: int = 0, size: int = 0, line: int = 0, last_line: int = 0) -> None:
        cells = self._cells
        cells[_PHASE], cells[_ROW], cells[_SIZE] = phase, row, size
        cells[_LINE], cells[_LAST_LINE] = line, last_line
        cells[_TICKS] += 1

    def at_row(self, row: int, line: int) -> None:
        """The quick form of `enter`, within a step that takes one row at a time."""
        cells = self._cells
        cells[_ROW] = row
        cells[_LINE] = cells[_LAST_LINE] = line
