"""Which documents share a row, so that rows are full and no document is cut."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np


def fill_rows(lengths: Sequence[int], capacity: int, tick: Callable[[], None]) -> list[list[int]]:
    """Every index of `lengths`, each from 1 to `capacity`, in rows that hold at most `capacity`.

    A row takes the longest document that fits, again and again, but closes with two that fill it
    exactly if it can. Longest-first alone runs out of short documents and leaves a gap in each row.
    """
    unplaced = _Unplaced(lengths)
    rows = []
    while unplaced.sizes:
        tick()
        row: list[int] = []
        room = capacity
        while size := unplaced.longest(room):
            closing = unplaced.pair(room) if row and size < room <= 2 * size else None
            for taken in closing or (size,):
                row.append(unplaced.take(taken))
                room -= taken
        rows.append(sorted(row))
    return sorted(rows)


class _Unplaced:
    """The documents not yet placed, by length."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._waiting: dict[int, deque[int]] = {}
        for index, length in enumerate(lengths):
            self._waiting.setdefault(length, deque()).append(index)
        self.sizes = sorted(self._waiting)
        self._present = np.zeros(max(self.sizes, default=0) + 1, np.bool_)
        self._present[self.sizes] = True

    def longest(self, room: int) -> int:
        """The greatest length that fits, or 0."""
        place = bisect_right(self.sizes, room)
        return self.sizes[place - 1] if place else 0

    def pair(self, room: int) -> tuple[int, int] | None:
        """Two lengths that add up to `room`, as close as can be, which spares the short ones."""
        longest = self.longest(room)
        candidates = self._present[room - longest : longest + 1]
        for offset in np.flatnonzero((candidates & candidates[::-1])[len(candidates) // 2 :])[:2].tolist():
            size = room - longest + len(candidates) // 2 + offset
            if 2 * size != room or len(self._waiting[size]) > 1:
                return size, room - size
        return None

    def take(self, size: int) -> int:
        waiting = self._waiting[size]
        if len(waiting) == 1:
            del self.sizes[bisect_left(self.sizes, size)]
            self._present[size] = False
        return waiting.popleft()
