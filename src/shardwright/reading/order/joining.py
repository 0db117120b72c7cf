"""Orders laid end to end: different ones, or one over and over."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shardwright.reading.order.base import Ints, Keys, RowOrder, edges_of, even_edges, groups
from shardwright.reading.order.permutation import mix

_MAX_EDGES = 1 << 21


class Shifted(RowOrder):
    """One source of a mixture, whose ids follow those of the sources before it."""

    def __init__(self, child: RowOrder, offset: int) -> None:
        super().__init__(child.length, child)
        self._child, self._offset = child, offset

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        return self._child.locate(positions, epochs) + self._offset

    def describe(self) -> object:
        return "shifted", self._offset, self._child.describe()

    def gathered(self, start: int, stop: int) -> RowOrder:
        return Shifted(self._child.gathered(start, stop), self._offset)

    def edges(self) -> Ints:
        return self._child.edges()


class Concat(RowOrder):
    """Only the last child may be endless."""

    def __init__(self, children: Sequence[RowOrder]) -> None:
        endless = children[-1].length is None
        super().__init__(None if endless else sum(child.end for child in children), *children)
        self._children = children
        self._starts = edges_of([child.end for child in children[:-1]])

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        ids = np.empty_like(positions)
        for index, places in groups(self._starts.searchsorted(positions, "right") - 1):
            ids[places] = self._children[index].locate(
                positions[places] - self._starts[index], epochs[places]
            )
        return ids

    def describe(self) -> object:
        return "concat", [child.describe() for child in self._children]

    def gathered(self, start: int, stop: int) -> RowOrder:
        ranges = [
            (child, max(start - first, 0), min(stop - first, child.end))
            for child, first in zip(self._children, self._starts.tolist(), strict=True)
        ]
        return Concat([child.gathered(low, high) for child, low, high in ranges if low < high])

    def edges(self) -> Ints:
        return edges_of(np.concatenate([np.diff(child.edges()) for child in self._children]))


class Repeat(RowOrder):
    """Passes over a child that has rows and an end, numbered from `first`. Each is an epoch of its own."""

    def __init__(self, child: RowOrder, times: int | None, first: int = 0) -> None:
        super().__init__(None if times is None else child.end * times, child)
        self.child, self._first = child, first

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        passes, within = np.divmod(positions, self.child.end)
        passes += self._first
        # Mixed, not added: pass 1 of epoch 0 must not be pass 0 of epoch 1.
        return self.child.locate(within, np.where(passes == 0, epochs, mix(epochs, passes)))

    def describe(self) -> object:
        return "repeat", self.length, self._first, self.child.describe()

    def gathered(self, start: int, stop: int) -> RowOrder:
        size = self.child.end
        pieces = []
        while start < stop:  # The end of a pass, whole passes, the start of a pass.
            number, low = divmod(start, size)
            high = min(size, low + stop - start)
            times = (stop - start) // size if high - low == size else 1
            pieces.append(Repeat(self.child.gathered(low, high), times, self._first + number))
            start += pieces[-1].end
        return Concat(pieces)

    def edges(self) -> Ints:
        lengths = np.diff(self.child.edges())
        times = self.end // self.child.end
        if len(lengths) * times > _MAX_EDGES:
            return even_edges(self.end, self.child.end // len(lengths))
        return edges_of(np.tile(lengths, times))


def repeat(child: RowOrder, times: int | None) -> RowOrder:
    """An empty order stays empty however often it is repeated, so that reading it ends."""
    return Repeat(child, times) if child.length else child
