"""MinHash signatures of word 5-grams. The share of places where two agree estimates their similarity.

Each 5-gram is hashed once: the hash picks one of 128 bins, and each bin keeps its least (one-permutation
hashing). An empty bin copies the first filled one in a fixed random order of its own, which is the
same for every text (densification).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.convert import Column
from shardwright.columns.sizes import spans
from shardwright.steps.dedup.symbols import SHORT_BYTES, SHORT_WORDS, hash_symbols
from shardwright.steps.dedup.words import Positions, Words, hash_words
from shardwright.steps.hashing import mix

HASHES = 128
# One row for each text; all zero if it has no words.
Signatures = NDArray[np.uint16]

_GRAM = 5
_EMPTY = np.uint64(2**64 - 1)
_WEIGHTS = mix(np.arange(1, _GRAM + 1, dtype=np.uint64)) | np.uint64(1)
_FILL_CLASSES = (0, 1, 4, 16, 32, 64, 96, HASHES - 1)
# Texts are worked on in chunks, which bounds the working arrays.
_CHUNK_BYTES = 1 << 20
_CHUNK_TEXTS = 1024


def sign(column: Column, tick: Callable[[], None]) -> Signatures:
    signatures = np.zeros((len(column), HASHES), "<u2")
    done = 0
    for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        if chunk.null_count < len(chunk):
            texts = (chunk.fill_null("") if chunk.null_count else chunk).cast(pa.large_string())
            edges = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
            data = memoryview(texts.buffers()[2] or b"").cast("B")
            for start, stop in spans(np.diff(edges), _CHUNK_BYTES, _CHUNK_TEXTS):
                text = data[edges[start] : edges[stop]]
                if len(text) > _CHUNK_BYTES:
                    least = _least_of_long(text, tick)
                else:
                    own_edges = edges[start : stop + 1] - edges[start]
                    least, counts = _least(text, own_edges)
                    _add_symbols(least, text, own_edges, counts)
                signatures[done + start : done + stop] = _densify(least)
                tick()
        done += len(chunk)
    return signatures


def _least_of_long(text: memoryview, tick: Callable[[], None]) -> Words:
    """Reads one text in pieces, which loses the few 5-grams across each cut."""
    least = np.full((1, HASHES), _EMPTY)
    while len(text):
        size = min(len(text), _CHUNK_BYTES)
        while size < len(text) and text[size] & 0xC0 == 0x80:
            size += 1
        np.minimum(least, _least(text[:size], np.array([0, size]))[0], out=least)
        text = text[size:]
        tick()
    return least


def _least(text: memoryview, edges: Positions) -> tuple[Words, Positions]:
    """For each of the texts between `edges`, the least hash in each bin, and the number of words."""
    words, firsts = hash_words(bytes(text), edges)
    counts = np.diff(firsts)
    grams = _grams(words, firsts, counts)
    places = np.repeat(np.arange(len(counts)) * HASHES, counts)
    places += (grams & np.uint64(HASHES - 1)).view(np.int64)
    least = np.full(len(counts) * HASHES, _EMPTY)
    np.minimum.at(least, places, grams)
    return least.reshape(-1, HASHES), counts


def _add_symbols(least: Words, text: memoryview, edges: Positions, counts: Positions) -> None:
    """Mix a short text's symbols into all its bins, so that it agrees only with texts that have the same."""
    if len(short := np.flatnonzero((counts < SHORT_WORDS) & (np.diff(edges) <= SHORT_BYTES))):
        places = zip(edges[short].tolist(), edges[short + 1].tolist(), strict=True)
        hashes = np.array([hash_symbols(str(text[start:stop], "utf-8")) for start, stop in places], np.uint64)
        short, hashes = short[hashes != 0], hashes[hashes != 0]
        least[short] ^= hashes[:, None] * (least[short] != _EMPTY)


def _grams(words: Words, firsts: Positions, counts: Positions) -> Words:
    """The 5-gram that starts at each word, or `_EMPTY`. A text of fewer words is one gram."""
    grams = words * _WEIGHTS[0]
    for step in range(1, _GRAM):
        grams[:-step] += words[step:] * _WEIGHTS[step]
    if len(short := np.flatnonzero((counts > 0) & (counts < _GRAM))):
        steps = np.arange(_GRAM)
        window = words.take(firsts[short, None] + steps, mode="clip") * (steps < counts[short, None])
        grams[firsts[short]] = window @ _WEIGHTS
    grams = mix(grams)
    for step in range(1, _GRAM):
        grams[firsts[1:][counts > step] - step] = _EMPTY
    return grams


@cache
def _fill_order() -> tuple[NDArray[np.uint8], NDArray[np.uint8], Words]:
    """`sources[rank, bin]`, the bins that each tries in turn, itself first; its inverse; a salt for each."""
    draws = mix(np.arange(1, HASHES * HASHES + 1, dtype=np.uint64)).reshape(HASHES, HASHES)
    salts = draws[0] | np.uint64(1)
    np.fill_diagonal(draws, 0)
    sources = np.argsort(draws, axis=0)
    return sources.astype(np.uint8), np.argsort(sources, axis=0).astype(np.uint8), salts


def _densify(least: Words) -> Signatures:
    sources, ranks, salts = _fill_order()
    filled = least != _EMPTY
    counts = np.count_nonzero(filled, axis=1)
    best = np.zeros(least.shape, np.uint8)
    # Texts with about as many filled bins are done together, each padded with its first filled bin.
    for low, high in pairwise(_FILL_CLASSES):
        if len(texts := np.flatnonzero((counts > low) & (counts <= high))):
            bins = np.argsort(~filled[texts], axis=1, kind="stable")[:, :high]
            bins = np.where(np.arange(high) < counts[texts, None], bins, bins[:, :1])
            best[texts] = ranks.take(bins.T, axis=0).min(axis=0)
    chosen = sources.take(best.astype(np.intp) * HASHES + np.arange(HASHES))
    values = least.take(chosen + (np.arange(len(least)) * HASHES)[:, None])
    # The salts make each bin keep other bits of a hash that many have copied.
    signatures = ((values * salts) >> np.uint64(48)).astype(np.uint16)
    signatures[counts == 0] = 0
    return signatures
