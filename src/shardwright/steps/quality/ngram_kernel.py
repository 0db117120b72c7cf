"""Find the n-grams that repeat within each text, one text at a time so that its arrays stay in the cache.

`grams[i]` is the hash of the n words from the text's word `i` on, and `offsets[i]` the length of its words
before that one. `slots` is a hash table of places in `grams`, with -1 in a free slot.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.compiled import kernel, kernel_part

Array = NDArray[Any]

SLOTS_PER_WORD = 4
# Stands for the space between two words in an n-gram's hash. Any large odd number would do.
_GAP = np.uint64(0xC2B2AE3D27D4EB4F)
_SPREAD, _HALF = np.uint64(0xD6E8FEB86659FD93), np.uint64(32)


@kernel_part
def _first_place(grams: Array, slots: Array, size: int, at: int) -> int:
    """Where this n-gram was recorded in the first `size` slots. If nowhere, it is recorded at `at`."""
    gram = grams[np.uint64(at)]
    slot = (gram * _SPREAD >> _HALF) * np.uint64(size) >> _HALF
    while slots[slot] >= 0:
        if grams[slots[slot]] == gram:
            return int(slots[slot])
        slot = np.uint64(np.int64(slot) + 1 if np.int64(slot) + 1 < size else 0)
    slots[slot] = at
    return at


@kernel_part
def _commonest(grams: Array, offsets: Array, slots: Array, counts: Array, total: int, n: int) -> int:
    """The commonest n-gram's count times its length with spaces. The earliest wins a tie."""
    best, most = 0, 0
    for at in range(total):
        counts[at] = 0
        first = _first_place(grams, slots, total * SLOTS_PER_WORD, at)
        counts[first] += 1
        if counts[first] > most or (counts[first] == most and first < best):
            best, most = first, counts[first]
    return int(most * (offsets[best + n] - offsets[best] + n - 1))


@kernel_part
def _repeated(grams: Array, offsets: Array, slots: Array, total: int, n: int) -> int:
    """The length of the n-grams that were seen before. The search goes on after the end of each."""
    at, length = 0, 0
    while at < total:
        if _first_place(grams, slots, total * SLOTS_PER_WORD, at) == at:
            at += 1
        else:
            length += offsets[at + n] - offsets[at]
            at += n
    return length


@kernel(
    "void(u8[::1], u8[::1], i4[::1], i8[::1], i8, u8[::1], u8[::1], i8[::1], i4[::1], i4[::1], i8[:, ::1])"
)
def measure_ngrams(
    hashes: Array,
    shifts: Array,
    lengths: Array,
    edges: Array,
    last_commonest: int,
    spaced: Array,
    unspaced: Array,
    offsets: Array,
    counts: Array,
    slots: Array,
    result: Array,
) -> None:
    """Fills `result[n, text]` from n = 2 on: by `_commonest` up to `last_commonest`, then by `_repeated`.

    The first four arrays are those of `Words`. The next five are room for one text at a time.
    """
    for text in range(len(edges) - 1):
        start, words = edges[text], edges[text + 1] - edges[text]
        offsets[0] = 0
        for at in range(words):
            spaced[at] = unspaced[at] = hashes[start + at]
            offsets[at + 1] = offsets[at] + lengths[start + at]
        for n in range(2, min(words + 1, len(result))):
            total = words - n + 1
            for at in range(total * SLOTS_PER_WORD):
                slots[at] = -1
            for at in range(total):
                last = np.uint64(start + at + n - 1)
                spaced[at] = spaced[at] * _GAP + hashes[last]
                unspaced[at] = unspaced[at] * shifts[last] + hashes[last]
            if n <= last_commonest:
                result[n, text] = _commonest(spaced, offsets, slots, counts, total, n)
            else:
                result[n, text] = _repeated(unspaced, offsets, slots, total, n)
