"""The blocks (record batches) that one reader keeps in memory."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence

from shardwright.reading.rows.gather import LoadedBlock
from shardwright.reading.storage.blocks import Blocks, ReadAhead

_BASE_BYTES = 32 << 20
_BLOCK_OVERHEAD = 4 << 10
# Linux allows a process 65,530 mappings.
_MAX_BLOCKS = 30_000
# However large they are: a shuffle with a tiny buffer still takes turns among 8 lanes.
_MIN_BLOCKS = 16


class BlockPool:
    """An LRU cache of blocks, sized for an order that returns to `memory` bytes of rows."""

    def __init__(self, memory: int) -> None:
        self.mapped = memory > 0
        # A window also touches the blocks at its two ends.
        self._room = self.capacity = memory * 3 // 2 + _BASE_BYTES
        self._projections: dict[object, Projection] = {}
        self._held: OrderedDict[tuple[Projection, int], LoadedBlock] = OrderedDict()
        self._lock = threading.Lock()  # Threads may index one dataset at once.

    def projection(self, owner: object, blocks: Blocks, columns: Sequence[int]) -> Projection:
        if (projection := self._projections.get(owner)) is None:
            ahead = blocks.read_ahead(columns, self.mapped, self.capacity // 3)
            projection = self._projections[owner] = Projection(blocks, ahead)
        return projection

    def clear(self) -> None:
        """Let go of the blocks now, without waiting for the garbage collector."""
        for projection in self._projections.values():
            projection.ahead.close()
        self._projections.clear()
        self._held.clear()

    def holds(self, projection: Projection, index: int) -> bool:
        return (projection, index) in self._held

    def blocks(self, projection: Projection, indices: list[int]) -> list[LoadedBlock]:
        with self._lock:
            # Mark the held ones as used first, so that none is evicted to make room for the others.
            found = [self._used((projection, index)) for index in indices]
        return [block or self._load(projection, index) for block, index in zip(found, indices, strict=True)]

    def _used(self, key: tuple[Projection, int]) -> LoadedBlock | None:
        if block := self._held.get(key):
            self._held.move_to_end(key)
        return block

    def _load(self, projection: Projection, index: int) -> LoadedBlock:
        block = LoadedBlock(projection.ahead.load(index))
        least = _MIN_BLOCKS if self.mapped else 1
        with self._lock:
            if self._held.setdefault((projection, index), block) is block:
                self._room -= projection.cost(index)
            while (self._room < 0 and len(self._held) > least) or len(self._held) > _MAX_BLOCKS:
                (holder, oldest), _ = self._held.popitem(last=False)
                self._room += holder.cost(oldest)
        return block


class Projection:
    """Some columns of one split: how to load their blocks, and what each costs in memory."""

    def __init__(self, blocks: Blocks, ahead: ReadAhead) -> None:
        self._size, self.ahead = blocks.table.size, ahead

    def cost(self, index: int) -> int:
        return self._size(index) + _BLOCK_OVERHEAD
