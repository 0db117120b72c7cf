"""Seeded permutations that take no memory, and that no numpy release or machine can change."""

from __future__ import annotations

import numpy as np

from shardwright.cache.layout import digest
from shardwright.reading.order.base import Ints, Keys

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_HALF = np.uint64(32)
_ROUNDS = 8


def seed_key(*seeds: object) -> int:
    return int(digest(*map(str, seeds))[:16], 16)


def mix(keys: Keys, values: Ints | Keys | int) -> Keys:
    """A new key for each pair, by SplitMix64's finaliser."""
    state = keys * _SECOND + _GOLDEN + np.atleast_1d(np.asarray(values).astype(np.uint64)) * _GOLDEN
    state = (state ^ (state >> np.uint64(30))) * _FIRST
    state = (state ^ (state >> np.uint64(27))) * _SECOND
    mixed: Keys = state ^ (state >> np.uint64(31))
    return mixed


def permute(indices: Ints, sizes: Ints | int, keys: Keys) -> Ints:
    """Where each index goes in the permutation of `range(size)` that its key chooses.

    A Feistel network permutes a rectangle a little larger than the range. An index that lands
    outside goes through again, and must come back, since it started inside.
    """
    limits = np.broadcast_to(np.asarray(sizes, np.uint64), indices.shape)
    result = _feistel(indices.astype(np.uint64), np.atleast_1d(np.asarray(sizes, np.uint64)), keys)
    outside = np.flatnonzero(result >= limits)
    while len(outside):
        result[outside] = _feistel(result[outside], limits[outside], keys[outside])
        outside = outside[result[outside] >= limits[outside]]
    return result.astype(np.int64)


def _feistel(indices: Keys, sizes: Keys, keys: Keys) -> Keys:
    # Sides below 4 mix poorly. IEEE 754 fixes the square root to the last bit.
    height = np.maximum(np.sqrt(sizes).astype(np.uint64), np.uint64(4))
    width = np.maximum((sizes + height - np.uint64(1)) // height, np.uint64(4))
    left, right = np.divmod(indices, width)
    keys = keys.copy()
    for _ in range(_ROUNDS):
        keys += _GOLDEN
        noise = (right ^ keys) * _FIRST
        noise ^= noise >> _HALF
        noise *= _SECOND
        noise >>= _HALF
        noise *= height
        noise >>= _HALF
        left += noise
        # The remainder without a division: below `height`, the difference wraps and is huge.
        left, right = right, np.minimum(left, left - height)
        height, width = width, height
    result: Keys = left * width + right
    return result
