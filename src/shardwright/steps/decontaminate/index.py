"""The passages of an evaluation set, and the search for them in texts.

A passage is an n-gram or a whole example, and a text has it if some of its words have the same letters.
It may cut those into other words, so the search cannot count words. It looks up the *head* that follows
the start of each word, a fixed number of letters, and where a passage begins so, tries that one's length.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.decontaminate.letters import (
    CHUNK,
    WHOLE_WORD,
    Hashes,
    Positions,
    RunHashes,
    chunks,
    letters_of,
    weights_of,
)

# An example of fewer words than this, and than an n-gram, is too common to look for.
FEWEST_WORDS = 5

# A longer example is found by its n-grams alone.
_LONGEST_WHOLE = 1000
# A passage's head has the most of these that fits. Each size in an index costs a look at every word.
_HEAD_SIZES = np.array([1, 4, 12, 28])
_PASSAGE = np.dtype([("hash", "<u8"), ("head", "<u8"), ("length", "<u4"), ("example", "<u4")])

Passages = NDArray[np.void]


class Hits(NamedTuple):
    """For each passage that a text has: the text's number, the example's, and the passage's length."""

    texts: Positions
    examples: Positions
    lengths: Positions


def passages_of(texts: Sequence[str], examples: Positions, ngram: int) -> Passages:
    """`examples` has the number of the example to which each text belongs."""
    letters = letters_of(texts)
    words, ends = np.flatnonzero(letters.starts), letters.text_ends()
    owners = ends.searchsorted(words)
    weight_before = np.concatenate([[0], np.cumsum(weights_of(letters.codes[words]))])
    # All these count words. A text's end is the word after its last.
    last = words.searchsorted(ends)
    first = np.concatenate([[0], last[:-1] + 1])
    after = weight_before.searchsorted(weight_before[:-1] + ngram * WHOLE_WORD)
    grams = np.flatnonzero(after <= last[owners])
    weights = weight_before[last] - weight_before[first]
    is_short = weights < ngram * WHOLE_WORD
    # The whole of a longer example tells it from others that share n-grams with it.
    whole = np.where(is_short, weights >= FEWEST_WORDS * WHOLE_WORD, ends - words[first] <= _LONGEST_WHOLE)
    firsts = np.concatenate([grams, first[whole]])
    starts, stops = words[firsts], words[np.concatenate([after[grams], last[whole]])]

    hashes, passages = RunHashes(letters.codes), np.zeros(len(starts), _PASSAGE)
    passages["hash"], passages["length"] = hashes.of(starts, stops), stops - starts
    passages["head"] = hashes.of(starts, starts + _head_sizes(stops - starts))
    passages["example"] = examples[owners[firsts]]
    return passages


def encode_index(passages: Passages, files: Positions, tick: Callable[[], None]) -> bytes:
    """`passages` come in the order of their files, and `files` has the file of each example."""
    order = np.argsort(passages["hash"], kind="stable")
    tick()
    hashes, examples = passages["hash"][order], passages["example"][order]
    # Of a passage that one file has many times, one is enough.
    distinct = _differs_from_last(hashes, files[examples])
    order = np.lexsort([passages["length"], passages["head"]])
    tick()
    heads, lengths = passages["head"][order], passages["length"][order]
    pairs = _differs_from_last(heads, lengths)
    stored = io.BytesIO()
    for array in (hashes[distinct], examples[distinct], heads[pairs], lengths[pairs]):
        np.save(stored, array)
    return stored.getvalue()


class Index:
    def __init__(self, encoded: bytes) -> None:
        stored = io.BytesIO(encoded)
        self._hashes, self._examples, self._heads, self._lengths = (np.load(stored) for _ in range(4))
        self._longest = int(self._lengths.max())
        self._head_sizes: list[int] = np.unique(_head_sizes(np.unique(self._lengths))).tolist()
        # Whether any head has these top bits. It spares most words the binary search.
        bits = min(28, len(self._heads).bit_length() + 5)
        self._shift = np.uint64(64 - bits)
        self._may_be_head = np.zeros(1 << bits, np.bool_)
        self._may_be_head[self._heads >> self._shift] = True

    def search(self, texts: Sequence[str], tick: Callable[[], None]) -> Iterator[Hits]:
        for first, some in chunks(texts):
            letters = letters_of(some)
            ends = letters.text_ends()
            for window in range(0, len(letters.codes), 2 * CHUNK):
                tick()
                # With room for the passages that begin in it.
                reach = slice(window, window + 2 * CHUNK + self._longest)
                for starts, lengths, entries in self._matches(letters.codes[reach], letters.starts[reach]):
                    yield Hits(first + ends.searchsorted(starts + window), self._examples[entries], lengths)

    def _matches(
        self, codes: NDArray[np.uint32], is_edge: NDArray[np.bool_]
    ) -> Iterator[tuple[Positions, Positions, Positions]]:
        """Where passages start, their lengths, and their entries in `_hashes`."""
        hashes, words = RunHashes(codes), np.flatnonzero(is_edge[: 2 * CHUNK])
        for size in self._head_sizes:
            starts = words[: words.searchsorted(len(codes) - size)]
            heads = hashes.of(starts, starts + size)
            likely = np.flatnonzero(self._may_be_head.take((heads >> self._shift).view(np.int64)))
            for found, pairs in _equal_entries(self._heads, heads[likely]):
                begins = starts[likely[found]]
                stops = begins + self._lengths[pairs]
                fits = (stops < len(codes)) & is_edge.take(stops, mode="clip")
                begins, stops = begins[fits], stops[fits]
                for matched, entries in _equal_entries(self._hashes, hashes.of(begins, stops)):
                    yield begins[matched], (stops - begins)[matched], entries


def _equal_entries(table: Hashes, keys: Hashes) -> Iterator[tuple[Positions, Positions]]:
    """Every pair of a key and an equal entry of the sorted table, as indices, a bounded number at a time."""
    firsts = table.searchsorted(keys)
    found = np.flatnonzero(table.take(firsts, mode="clip") == keys)
    if not len(found):
        return
    firsts = firsts[found]
    counts = table.searchsorted(keys[found], "right") - firsts
    totals = np.cumsum(counts)
    for start in range(0, int(totals[-1]), CHUNK):
        pairs = np.arange(start, min(start + CHUNK, int(totals[-1])))
        owners = totals.searchsorted(pairs, "right")
        yield found[owners], firsts[owners] + pairs - (totals[owners] - counts[owners])


def _head_sizes(lengths: Positions) -> Positions:
    return _HEAD_SIZES[_HEAD_SIZES.searchsorted(lengths, "right") - 1]


def _differs_from_last(one: NDArray[np.integer], other: NDArray[np.integer]) -> NDArray[np.bool_]:
    return np.concatenate([[True], (one[1:] != one[:-1]) | (other[1:] != other[:-1])])
