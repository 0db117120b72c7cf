"""Reduce texts to their letters and digits, without case or accents, and hash any run of those.

What lies between words is left out, and only their edges are kept beside the letters. So a run has one
hash whether it is written `Janet's $1,000`, `JANETS 1000` or `janet s 1 000`.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]
Codes = NDArray[np.uint32]
Hashes = NDArray[np.uint64]

# Arrays of this many items stay in the processor's cache.
CHUNK = 1 << 16

# A letter or a digit has its own code point, which is above all these.
_UNKNOWN, _GAP, _ACCENT, _SEVERAL, _TEXT_END = range(5)
_BASE = 0x9E3779B97F4A7C15

# Where a script leaves no spaces, a word may end after any character, and that counts as part of a word.
WHOLE_WORD = 4
_UNSPACED = (
    (0x0E00, 0x109F, 1),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF, 1),  # Khmer
    (0x3040, 0x30FF, 1),  # Kana
    (0x3400, 0x9FFF, 2),  # Han
    (0x20000, 0x3FFFF, 2),
)
_SCRIPT_EDGES = np.array([edge for low, high, _ in _UNSPACED for edge in (low, high + 1)], np.uint32)
_WEIGHTS = np.array([WHOLE_WORD, *(each for *_, weight in _UNSPACED for each in (weight, WHOLE_WORD))])


class Letters(NamedTuple):
    """Of several texts. Each ends in a word of one code that no text has, so no match runs into the next."""

    codes: Codes
    # Whether a word starts at each letter. One ends where the next starts.
    starts: NDArray[np.bool_]

    def text_ends(self) -> Positions:
        return np.flatnonzero(self.codes == _TEXT_END)


def chunks(texts: Sequence[str]) -> Iterator[tuple[int, Sequence[str]]]:
    """Runs of whole texts of about `CHUNK` characters, each with the number of its first."""
    start = size = 0
    for stop, text in enumerate(texts, start=1):
        size += len(text) + 1
        if size >= CHUNK or stop == len(texts):
            yield start, texts[start:stop]
            start, size = stop, 0


def letters_of(texts: Sequence[str]) -> Letters:
    joined = "   ".join([*texts, ""])
    points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
    codes = _look_up(points)
    codes[np.cumsum([len(text) + 3 for text in texts]) - 2] = _TEXT_END
    if len(several := np.flatnonzero(codes == _SEVERAL)):
        spelt = [_fold(point) for point in points[several].tolist()]
        places = np.repeat(several, [len(each) for each in spelt])
        codes = np.insert(codes, places, np.frombuffer("".join(spelt).encode("utf-32-le"), "<u4"))
    if (left_out := (codes == _ACCENT) | (codes == _SEVERAL)).any():
        codes = codes[~left_out]
    places = np.flatnonzero(codes != _GAP)
    # Before the first lies the last, which is a gap.
    letters, starts = codes.take(places), codes.take(places - 1) == _GAP
    if letters.max() >= _SCRIPT_EDGES[0]:
        alone = weights_of(letters) < WHOLE_WORD
        starts |= alone
        starts[1:] |= alone[:-1]
    return Letters(letters, starts)


def weights_of(first_letters: Codes) -> Positions:
    """How much of a `WHOLE_WORD` each word counts."""
    return _WEIGHTS.take(_SCRIPT_EDGES.searchsorted(first_letters, "right"))


class RunHashes:
    """A polynomial hash, so that of any run of the codes takes one subtraction and one product."""

    def __init__(self, codes: Codes) -> None:
        powers, self._inverse_powers = _powers(max(4 * CHUNK, 1 << len(codes).bit_length()))
        self._sums = np.zeros(len(codes) + 1, np.uint64)
        np.cumsum(powers[: len(codes)] * codes, out=self._sums[1:])

    def of(self, starts: Positions, stops: Positions) -> Hashes:
        return (self._sums.take(stops) - self._sums.take(starts)) * self._inverse_powers.take(starts)


@lru_cache(1)
def _powers(count: int) -> tuple[Hashes, Hashes]:
    """The powers start at 1 and the inverse ones at 0, so a run's first letter moves the top bits too."""
    powers, inverse = (np.full(count, base, np.uint64) for base in (_BASE, pow(_BASE, -1, 1 << 64)))
    inverse[0] = 1
    return np.cumprod(powers, out=powers), np.cumprod(inverse, out=inverse)


@cache
def _table() -> Codes:
    return np.zeros(0x110000, np.uint32)


def _look_up(points: Codes) -> Codes:
    """Each character's code is worked out when it is first met."""
    table = _table()
    codes = table.take(points)
    if codes.all():
        return codes
    for point in np.unique(points[codes == _UNKNOWN]).tolist():
        folded = _fold(point)
        table[point] = _SEVERAL if len(folded) > 1 else ord(folded) if folded else _ACCENT
    return table.take(points)


@cache
def _fold(point: int) -> str:
    """The codes for one character: none for an accent, and several for the likes of ß and ﬁ."""
    # The modifier letters include apostrophes.
    if unicodedata.category(chr(point))[0] not in "LMN" or 0x2B9 <= point <= 0x2BF:
        return chr(_GAP)
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(point)).upper().casefold())
    return "".join(char for char in plain if char.isalnum() or unicodedata.category(char) == "Mc")
