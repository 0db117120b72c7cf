"""Stored order, and the orders that pick some rows of another."""

from __future__ import annotations

import numpy as np
import xxhash

from shardwright.reading.order.base import Ints, Keys, RowOrder

_SCATTERED_BYTES = 256 << 20


class Stored(RowOrder):
    """Rows as they lie, in blocks with the given edges."""

    def __init__(self, edges: Ints, has_runs: bool = False) -> None:
        super().__init__(int(edges[-1]))
        self._edges, self.has_runs = edges, has_runs

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        return positions

    def describe(self) -> object:
        # The same parts shuffle otherwise in format 1, which has no runs.
        return ("runs", self.length) if self.has_runs else self.length

    def gathered(self, start: int, stop: int) -> RowOrder:
        return Slice(self, start, stop - start)

    def edges(self) -> Ints:
        return self._edges


class Slice(RowOrder):
    def __init__(self, child: RowOrder, start: int, length: int | None, step: int = 1) -> None:
        super().__init__(length, child)
        self._child, self._start, self._step = child, start, step

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        return self._child.locate(positions * self._step + self._start, epochs)

    def describe(self) -> object:
        return "slice", self._start, self.length, self._step, self._child.describe()

    def gathered(self, start: int, stop: int) -> RowOrder:
        if self._step == 1:
            return self._child.gathered(self._start + start, self._start + stop)
        return Slice(self._child, self._start + start * self._step, stop - start, self._step)

    def edges(self) -> Ints:
        if self._step > 1:
            return super().edges()
        edges = self._child.edges() - self._start
        return np.concatenate([[0], edges[(edges > 0) & (edges < self.end)], [self.end]])


class Listed(RowOrder):
    """The rows with these ids, in every epoch. A block holds about `block_ids` ids."""

    def __init__(self, ids: Ints, block_ids: int) -> None:
        super().__init__(len(ids))
        self._ids, self._block_ids = ids, block_ids
        if (ids[1:] < ids[:-1]).any():
            self.memory = _SCATTERED_BYTES

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        return self._ids[positions]

    def describe(self) -> object:
        return "listed", xxhash.xxh3_128_hexdigest(self._ids.astype("<i8").tobytes())

    def gathered(self, start: int, stop: int) -> RowOrder:
        return Listed(np.sort(self._ids[start:stop]), self._block_ids)

    def edges(self) -> Ints:
        changes = np.flatnonzero(np.diff(self._ids // self._block_ids)) + 1
        return np.concatenate([[0], changes, [self.end]])


class Filtered(Listed):
    """The rows of another order that passed a filter. Their blocks also hold those that did not."""

    def __init__(self, child: RowOrder, positions: Ints, block_ids: int) -> None:
        super().__init__(ids := child.ids(positions, 0), block_ids)
        self.memory = max(self.memory, child.memory)
        blocks = len(np.unique(ids // block_ids))
        self.spread = max(1, blocks * block_ids / max(1, len(ids)))


class Pinned(RowOrder):
    """Gives its child's order of epoch 0 in every epoch."""

    def __init__(self, child: RowOrder) -> None:
        super().__init__(child.length, child)
        self._child = child

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        return self._child.locate(positions, np.zeros_like(epochs))

    def describe(self) -> object:
        return "pinned", self._child.describe()

    def gathered(self, start: int, stop: int) -> RowOrder:
        return Pinned(self._child.gathered(start, stop))

    def edges(self) -> Ints:
        return self._child.edges()
