"""The words of many texts as flat arrays. Import this after `load_kernels` has imported `word_kernel`."""

from __future__ import annotations

import json
from collections import defaultdict
from copy import copy
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.steps.quality import word_kernel as kernel

# In the form of the classes in english.json: ranges of code points.
_OWN_CLASSES = {
    "plain": "41-5a 61-7a",
    "digit": "30-39",
    "host": "30-39 41-5a 61-7a a1-ffff",
}
_LISTED_CLASSES = {"operator": "+-*^", "hyphen": "-–—~", "separator": ":<>=/", "degree_scale": "CFKcfk"}
_LONG_AFFIXES = {kernel.LONG_PREFIX: ["US$", "C$", "A$"], kernel.LONG_SUFFIX: ["'s", "'S", "’s", "’S", "……"]}


class Words:
    """Those of text `i` lie from `edges[i]` to `edges[i + 1]`. Punctuation marks are words too."""

    def __init__(self, strings: pa.Array) -> None:
        # The kernel trusts the bytes, and checks no index.
        strings.validate(full=True)
        _, offsets, data = strings.buffers()
        text_edges = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset).copy()
        sizes = np.diff(text_edges)
        points, kinds, cuts = (np.empty(sizes.max(initial=0) + 1, dtype) for dtype in ("i4", "i4", "u1"))
        self.edges = np.zeros(len(text_edges), np.int64)
        # There are at most as many words as bytes. Memory that is never written costs nothing.
        arrays = [np.empty(sizes.sum(), dtype) for dtype in ("u8", "u8", "i4", "i4")]
        text = np.frombuffer(data or b"", np.uint8)
        kernel.find_words(text, text_edges, _kinds(), _known(), points, kinds, cuts, self.edges, *arrays)
        # Equal words have equal hashes. The hash of two words written as one is
        # `hashes[a] * shifts[b] + hashes[b]`.
        self.hashes, self.shifts, self.lengths, self._kinds = (array[: self.edges[-1]] for array in arrays)

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.edges)

    def grouped(self, edges: NDArray[np.int64]) -> Words:
        """The same words, with the texts between two `edges` taken as one."""
        words = copy(self)
        words.edges = self.edges[edges]
        return words

    @property
    def has_letter(self) -> NDArray[np.bool_]:
        return self._are(kernel.LETTER)

    @property
    def has_content(self) -> NDArray[np.bool_]:
        """Whether a word has a character that is neither punctuation nor a terminal mark."""
        return self._are(kernel.CONTENT)

    def total(self, values: NDArray[Any]) -> NDArray[np.int64]:
        """For each text, the sum of its words' values."""
        totals = np.zeros(len(self.counts), np.int64)
        filled = self.counts > 0
        totals[filled] = np.add.reduceat(values, self.edges[:-1][filled], dtype=np.int64)
        return totals

    def include(self, word: str) -> NDArray[np.bool_]:
        """Whether each text has this word."""
        return np.diff(np.searchsorted(np.flatnonzero(self.hashes == np.uint64(_hash(word))), self.edges)) > 0

    def sentences(self) -> NDArray[np.int64]:
        """A text has one, and one more wherever a word or extra whitespace follows a sentence mark.

        Punctuation may stand between the two.
        """
        telling = self._are(kernel.SENTENCE_MARK | kernel.BEFORE_EXTRA_SPACE) | ~self._are(kernel.PUNCTUATION)
        places = np.flatnonzero(telling)
        kinds = self._kinds[places]
        marks = np.flatnonzero(kinds & kernel.SENTENCE_MARK)
        texts, following = self._texts_of(places[marks]), np.minimum(marks + 1, len(places) - 1)
        goes_on = (kinds[following] & kernel.SENTENCE_MARK == 0) & (places[following] < self.edges[texts + 1])
        starts = goes_on | (kinds[marks] & kernel.BEFORE_EXTRA_SPACE != 0)
        return 1 + np.bincount(texts[starts], minlength=len(self.counts))

    def _are(self, bits: int) -> NDArray[np.bool_]:
        found: NDArray[np.bool_] = self._kinds & bits != 0
        return found

    def _texts_of(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        """`places` are in rising order."""
        return np.repeat(np.arange(len(self.counts)), np.diff(np.searchsorted(places, self.edges)))


def is_terminal_mark(characters: str) -> NDArray[np.bool_]:
    points = np.frombuffer(characters.encode("utf-32-le"), np.int32)
    found: NDArray[np.bool_] = _kinds()[points] & kernel.TERMINAL_MARK != 0
    return found


def _hash(word: str) -> int:
    key = 0
    for character in word:
        key = (key * int(kernel.BASE) + ord(character) + 1) % 2**64
    return key


@cache
def _english() -> Any:
    return json.loads(files(__package__).joinpath("english.json").read_bytes())


@cache
def _kinds() -> NDArray[np.int32]:
    """The class bits of every code point."""
    kinds, classes = np.zeros(0x110000, np.int32), _english()["classes"] | _OWN_CLASSES
    classes["scheme"] = classes["letter"] + " 30-39 2b-2b 2d-2e 5f-5f"
    for bit, name in enumerate(kernel.CLASSES):
        if name in _LISTED_CLASSES:
            kinds[list(map(ord, _LISTED_CLASSES[name]))] |= 1 << bit
            continue
        for span in classes[name].split():
            first, last = span.split("-")
            kinds[int(first, 16) : int(last, 16) + 1] |= 1 << bit
    return kinds


@cache
def _known() -> NDArray[np.uint64]:
    """The kernel's hash table of exceptions, units and affixes of several characters."""
    entries: dict[str, int] = defaultdict(int)
    for role, strings in {**_LONG_AFFIXES, kernel.AFTER_NUMBER: _english()["after_number"].split()}.items():
        for string in strings:
            entries[string] |= role
    for words in map(str.split, _english()["exceptions"].split("\t")):
        entries["".join(words)] |= sum(1 << len("".join(words[:index])) for index in range(len(words)))
    # The spare slots at the end save a search from wrapping round.
    table = np.zeros((2**kernel.SLOT_BITS + len(entries), 2), np.uint64)
    for string, entry in entries.items():
        key = _hash(string)
        slot = key * int(kernel.BASE) % 2**64 >> 64 - kernel.SLOT_BITS
        while table[slot, 1]:
            slot += 1
        table[slot] = key, entry
    return table
