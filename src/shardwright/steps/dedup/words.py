"""Find and hash the words in UTF-8 text, with no loop over bytes or words.

A word is a run of letters, digits and marks, in lower case. In scripts that leave no spaces, and
among symbols such as emoji, each character is a word.
"""

from __future__ import annotations

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.hashing import mix

Positions = NDArray[np.intp]
Words = NDArray[np.uint64]

_UNKNOWN, _GAP, _LETTER, _ALONE = range(4)
_UNSPACED = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x1B7F),  # The Tai scripts, Balinese
    (0x2E80, 0xA4CF),  # Chinese, Japanese, Yi
    (0xA980, 0xA9DF),  # Javanese
    (0xF900, 0xFAFF),
    (0xFF66, 0xFF9F),
    (0x20000, 0x3FFFF),
)
# ASCII in lower case, with zero between words.
_FOLDED = bytes(byte if byte > 127 else ord(chr(byte).lower()) * chr(byte).isalnum() for byte in range(256))
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
_PADDING = bytes(8)


def hash_words(text: bytes, edges: Positions) -> tuple[Words, Positions]:
    """The hash of each word, and how many words lie before each of `edges`, which no word crosses."""
    folded = np.frombuffer(text.translate(_FOLDED) + _PADDING, np.uint8)
    cuts = edges
    if not text.isascii():
        folded, alone = _fold_other_scripts(folded.copy())
        cuts = np.concatenate([edges, alone])
    # Entry i is about the place before byte i.
    after = folded[: len(text) + 1] != 0
    before = np.concatenate([[False], after[:-1]])
    joined = before & after
    joined[cuts] = False
    starts, stops = np.flatnonzero(after ^ joined), np.flatnonzero(before ^ joined)
    return _hash_spans(folded, starts, stops - starts), np.searchsorted(starts, edges)


def _hash_spans(data: NDArray[np.uint8], starts: Positions, lengths: Positions) -> Words:
    eights: Words = np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))
    hashes = eights[starts] & _FIRST_BYTES.take(lengths, mode="clip")
    if len(long := np.flatnonzero(lengths > 8)):
        counts = (lengths[long] - 1) >> 3
        firsts = np.cumsum(counts) - counts
        owners = np.repeat(long, counts)
        offsets = (np.arange(1, len(owners) + 1) - np.repeat(firsts, counts)) << 3
        rests = eights[starts[owners] + offsets] & _FIRST_BYTES.take(lengths[owners] - offsets, mode="clip")
        hashes[long] += np.add.reduceat(mix(mix(rests) + offsets.astype(np.uint64)), firsts)
    return mix(hashes)


def _fold_other_scripts(data: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], Positions]:
    """`data` in lower case and with zeros for punctuation, and the edges of the one-character words."""
    leads = np.flatnonzero(data >= 0xC0)
    first = data[leads]
    sizes = 2 + (first >= 0xE0).view(np.uint8) + (first >= 0xF0).view(np.uint8)
    fours = np.ndarray((len(data) - 3,), ">u4", data, strides=(1,))[leads].astype(np.uint32)
    bits = (fours >> 4 & 0x3F000) | (fours >> 2 & 0xFC0) | (fours & 0x3F)
    bits |= (first & (0x7F >> sizes)).astype(np.uint32) << 18
    points = np.minimum(bits >> (24 - 6 * sizes), 0x10FFFF)
    classes, changes = _look_up(points)
    if len(changed := np.flatnonzero(changes)):
        for index in range(4):
            inside = changed[sizes[changed] > index]
            data[leads[inside] + index] ^= (changes[inside] >> (8 * index)).astype(np.uint8)
    alone = classes == _ALONE
    return data, np.concatenate([leads[alone], leads[alone] + sizes[alone]])


@cache
def _tables() -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    return np.zeros(0x110000, np.uint8), np.zeros(0x110000, np.uint32)


def _look_up(points: NDArray[np.uint32]) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """Each character's class, and the bits to flip in its bytes. Both are worked out when first met."""
    classes, changes = _tables()
    for point in np.unique(points[classes[points] == _UNKNOWN]).tolist():
        character, kind = chr(point), _classify(point)
        written, lower = character.encode(errors="surrogatepass"), character.lower().encode(errors="replace")
        wanted = b"" if kind == _GAP else lower if len(lower) == len(written) else written
        changes[point] = int.from_bytes(written, "little") ^ int.from_bytes(wanted, "little")
        classes[point] = kind
    return classes[points], changes[points]


def _classify(point: int) -> int:
    category = unicodedata.category(chr(point))
    if category[0] in "PZ" or category in ("Cc", "Cf", "Cs"):
        return _GAP
    if category[0] in "SC" or any(low <= point <= high for low, high in _UNSPACED):
        return _ALONE
    return _LETTER
