"""Find the n-grams that repeat within each text.

`grams[i]` is the hash of the n words from word `i` on, and `offsets[i]` the length of all words before
that one. The words of a text lie between two `edges`. `slots` is a hash table of places in `grams`, full
of -1 at first. It is not cleared between texts: a place before the text's start counts as free.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.compiled import kernel, kernel_part

Array = NDArray[Any]

SLOTS_PER_WORD = 4
_SPREAD, _HALF = np.uint64(0xD6E8FEB86659FD93), np.uint64(32)


@kernel_part
def _first_place(grams: Array, slots: Array, start: int, stop: int, at: int) -> int:
    """Where in the text this n-gram was recorded. If nowhere, it is recorded at `at`."""
    size = (stop - start) * SLOTS_PER_WORD
    slot = np.int64((grams[at] * _SPREAD >> _HALF) * np.uint64(size) >> _HALF)
    while slots[slot] >= start:
        if grams[slots[slot]] == grams[at]:
            return int(slots[slot])
        slot = slot + 1 if slot + 1 < size else 0  # type: ignore[assignment]
    slots[slot] = at
    return at


@kernel("void(u8[::1], i8[::1], i8[::1], i8, i4[::1], i4[::1], i8[::1])")
def measure_commonest(
    grams: Array, offsets: Array, edges: Array, n: int, slots: Array, counts: Array, result: Array
) -> None:
    """The commonest n-gram's count times its length with spaces. The earliest wins a tie."""
    for text in range(len(edges) - 1):
        start, stop = edges[text], edges[text + 1]
        best, most = start, 0
        for at in range(start, stop - n + 1):
            first = _first_place(grams, slots, start, stop, at)
            counts[first] += 1
            if counts[first] > most or (counts[first] == most and first < best):
                best, most = first, counts[first]
        if most:
            result[text] = most * (offsets[best + n] - offsets[best] + n - 1)


@kernel("void(u8[::1], i8[::1], i8[::1], i8, i4[::1], i8[::1])")
def measure_repeated(grams: Array, offsets: Array, edges: Array, n: int, slots: Array, result: Array) -> None:
    """The length of the n-grams that were seen before. The search goes on after the end of each."""
    for text in range(len(edges) - 1):
        start, stop = edges[text], edges[text + 1]
        at = start
        while at + n <= stop:
            if _first_place(grams, slots, start, stop, at) == at:
                at += 1
            else:
                result[text] += offsets[at + n] - offsets[at]
                at += n
