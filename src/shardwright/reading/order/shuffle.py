"""Shuffles that need no more than a buffer of rows in memory."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from shardwright.reading.order.base import Ints, Keys, RowOrder, edges_of, groups
from shardwright.reading.order.joining import Repeat
from shardwright.reading.order.permutation import mix, permute, seed_key
from shardwright.reading.order.slicing import Slice

# Multiples of the usual numbers of ranks, so that each rank has lanes to itself.
_LANES = (8, 24, 48, 96, 192, 384, 768)
# Two lanes share the block at their border, so this bounds what is fetched twice.
_BLOCKS_PER_LANE = 10
_BLOCKS_PER_WINDOW = 2
_KEPT_LAYOUTS = 4
_BLOCK_BYTES = 1 << 20


def shuffle(child: RowOrder, seed: int, buffer: int, row_bytes: int) -> RowOrder:
    if child.length == 0:
        return child
    if child.length is not None:
        return Shuffle(child, seed, buffer, row_bytes)
    if isinstance(child, Repeat):
        return Repeat(Shuffle(child.child, seed, buffer, row_bytes), None)
    return EndlessShuffle(child, seed, buffer, row_bytes)


class Shuffle(RowOrder):
    """A full permutation if the rows fit the buffer.

    Otherwise the blocks are permuted, and that sequence of rows is cut into equal parts, the lanes.
    Each lane is cut into windows, and the rows are permuted within each window. Position `p` comes
    from lane `p % lanes`, so one window of each lane is in memory at a time, and ranks share no blocks
    if their number divides the number of lanes.
    """

    def __init__(self, child: RowOrder, seed: int, buffer: int, row_bytes: int) -> None:
        super().__init__(child.length, child)
        self._child, self._row_bytes = child, row_bytes
        # Shuffles within are undone for the sake of locality. Their seeds and buffers count here.
        self._base = child.gathered(0, self.end)
        self.shuffles = (*child.shuffles, (seed, buffer))
        self._key = seed_key(*(seed for seed, _ in self.shuffles))
        self._buffer = min(self.end, max(buffer for _, buffer in self.shuffles))
        self.memory = self._buffer * row_bytes + self._base.memory
        self.has_lanes = self.end > self._buffer
        self._layouts: dict[int, tuple[Ints, Ints]] = {}

    @cached_property
    def _edges(self) -> Ints:
        return self._base.edges()

    @cached_property
    def _lanes(self) -> int:
        blocks = len(self._edges) - 1
        if self._base.has_runs:  # A lane holds only some blocks of a run at a time.
            blocks = min(self.end, self.end * self._row_bytes // _BLOCK_BYTES)
        most = min(blocks // _BLOCKS_PER_LANE, self._buffer * blocks // self.end // _BLOCKS_PER_WINDOW)
        return min(self.end, max(lanes for lanes in _LANES if lanes <= max(most, _LANES[0])))

    @cached_property
    def _window(self) -> int:
        """Rows in a window, evened out so that a lane's last one is not a stub."""
        longest = -(-self.end // self._lanes)
        windows = -(-longest // max(1, self._buffer // self._lanes))
        return -(-longest // windows)

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        keys = mix(epochs, self._key)
        if not self.has_lanes:
            return self._base.locate(permute(positions, self.end, keys), epochs)
        depth, lane = np.divmod(positions, self._lanes)
        shortest, longer = divmod(self.end, self._lanes)
        window_start = depth - depth % self._window
        window_rows = np.minimum(self._window, shortest + (lane < longer) - window_start)
        laid = lane * shortest + np.minimum(lane, longer) + window_start
        laid += permute(depth - window_start, window_rows, mix(keys, laid))
        for key, places in groups(keys):
            starts, moves = self._layout(key)
            # Rotated, so that lanes differ between epochs even where there is only one block.
            rotated = (laid[places] + key % self.end) % self.end
            laid[places] = rotated + moves[starts.searchsorted(rotated, "right") - 1]
        return self._base.locate(laid, epochs)

    def _layout(self, key: int) -> tuple[Ints, Ints]:
        """Where each block starts once they are permuted, and how far that is from its own place."""
        if (layout := self._layouts.get(key)) is None:
            blocks = np.argsort(mix(np.array([key], np.uint64), np.arange(len(self._edges) - 1)))
            starts = edges_of(np.diff(self._edges)[blocks])[:-1]
            if len(self._layouts) >= _KEPT_LAYOUTS:
                self._layouts = {}
            layout = self._layouts[key] = starts, self._edges[blocks] - starts
        return layout

    def describe(self) -> object:
        return "shuffle", str(self._key), self._buffer, self._child.describe()

    def gathered(self, start: int, stop: int) -> RowOrder:
        if stop - start == self.end:
            return self._base
        if self.has_lanes:
            return _ByLane(self, start, stop, self._lanes, self._window)
        return Slice(self, start, stop - start)


class _ByLane(RowOrder):
    """A range of a shuffle, one lane after the other. Its blocks are the lanes' windows."""

    def __init__(self, child: Shuffle, start: int, stop: int, lanes: int, window: int) -> None:
        super().__init__(stop - start, child)
        self._child, self._lanes, self._window = child, lanes, window
        self._firsts = np.arange(start, min(stop, start + lanes))
        self._starts = edges_of((stop - self._firsts + lanes - 1) // lanes)

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        lane = self._starts.searchsorted(positions, "right") - 1
        return self._child.locate(self._firsts[lane] + (positions - self._starts[lane]) * self._lanes, epochs)

    def describe(self) -> object:
        return "by lane", int(self._firsts[0]), self.length, self._child.describe()

    def gathered(self, start: int, stop: int) -> RowOrder:
        return Slice(self, start, stop - start)

    def edges(self) -> Ints:
        step = self._window * max(1, self.end // self._window >> 20)
        borders = [
            np.arange(low + -(first // self._lanes) % step, high, step)
            for first, low, high in zip(self._firsts, self._starts[:-1], self._starts[1:], strict=True)
        ]
        return np.unique(np.concatenate([self._starts, *borders]))


class EndlessShuffle(RowOrder):
    """Shuffles each stretch of `buffer` rows on its own."""

    def __init__(self, child: RowOrder, seed: int, buffer: int, row_bytes: int) -> None:
        super().__init__(None, child)
        self._child, self._seed, self._buffer = child, seed, buffer
        self.memory += buffer * row_bytes
        self.shuffles = (*child.shuffles, (seed, buffer))

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        stretches, within = np.divmod(positions, self._buffer)
        keys = mix(mix(epochs, seed_key(self._seed)), stretches)
        return self._child.locate(positions - within + permute(within, self._buffer, keys), epochs)

    def describe(self) -> object:
        return "endless shuffle", str(self._seed), self._buffer, self._child.describe()

    def gathered(self, start: int, stop: int) -> RowOrder:
        return Slice(self, start, stop - start)
