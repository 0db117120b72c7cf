"""An order is a function from position to row, so lengths, ranks and resuming are arithmetic."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from shardwright.reading.arguments import ArgumentError

# Checkpoints depend on every order. Raise this by 2 with any change that moves a row: the number after
# it marks the states of a remixed epoch.
ORDER_VERSION = 1
MAX_LENGTH = 1 << 62

Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]


class RowOrder(ABC):
    """Maps each position of an epoch to the id of a row. Shuffles, slices and mixtures wrap other orders."""

    def __init__(self, length: int | None, *children: RowOrder) -> None:
        if length is not None and length > MAX_LENGTH:
            raise ArgumentError(f"this dataset would have {length:.3g} rows. For no end, use repeat(None).")
        # None is endless.
        self.length = length
        # Bytes of blocks that a reader must keep in memory, so as to load none twice.
        self.memory: int = max((child.memory for child in children), default=0)
        # Whether positions that differ modulo 8 lie in separate blocks; see `Shuffle` on lanes.
        self.has_lanes: bool = any(child.has_lanes for child in children)
        # The bytes of blocks that are loaded for each byte of rows: above 1 after a filter.
        self.spread: float = max((child.spread for child in children), default=1)
        # Whether `edges` are those of runs of blocks, as in a split whose index is too large to load.
        self.has_runs: bool = any(child.has_runs for child in children)
        # The seed and buffer of each shuffle within, for a shuffle that takes their place.
        self.shuffles: tuple[tuple[int, int], ...] = sum((child.shuffles for child in children), ())

    @property
    def end(self) -> int:
        """The length, or a position that nobody reaches."""
        return MAX_LENGTH if self.length is None else self.length

    def finite_length(self) -> int:
        if self.length is None:
            raise TypeError("this dataset has no length, since repeat(None) makes it endless. Use take(n).")
        return self.length

    @abstractmethod
    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        """The id of the row at each position, each in its own epoch."""

    @abstractmethod
    def describe(self) -> object:
        """Plain data that is equal only for equal orders."""

    @abstractmethod
    def gathered(self, start: int, stop: int) -> RowOrder:
        """The rows at positions `start` to `stop` (at least one), reordered to be cheap to read."""

    def edges(self) -> Ints:
        """Rising positions from 0 to the length, between which the rows are cheap to read together."""
        return even_edges(self.end, 1024)

    def ids(self, positions: Ints, epoch: int) -> Ints:
        if not len(positions):
            return positions
        return self.locate(positions, np.full(len(positions), epoch, np.uint64))


def even_edges(length: int, rows: int) -> Ints:
    """Blocks of `rows`, or larger ones where that would make over a million."""
    return np.append(np.arange(0, length, max(rows, length >> 20), dtype=np.int64), length)


def edges_of(lengths: Ints | list[int]) -> Ints:
    edges = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=edges[1:])
    return edges


def groups(labels: Ints | Keys) -> Iterator[tuple[int, Ints]]:
    """Each distinct label, with the places that have it in rising order."""
    if not len(labels):
        return
    places = np.argsort(labels, kind="stable")
    ordered = labels[places]
    for group in np.split(places, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1):
        yield int(labels[group[0]]), group
