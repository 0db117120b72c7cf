"""The blocks that one reader keeps at hand."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence

from shardwright.reading.rows.gather import Block
from shardwright.reading.storage.blocks import Blocks, ReadAhead

_BASE_BYTES = 32 << 20
_BLOCK_OVERHEAD = 4 << 10
# Linux allows a process 65,530 mappings.
_MAX_BLOCKS = 30_000
# However large they are: a shuffle with a tiny buffer still takes turns among 8 lanes.
_MIN_BLOCKS = 16


class Shelf:
    """Holds blocks for an order that goes back to `memory` bytes of rows; the longest unused leaves first."""

    def __init__(self, memory: int) -> None:
        self.mapped = memory > 0
        # A window also touches the blocks at its two ends.
        self._room = self.capacity = memory * 3 // 2 + _BASE_BYTES
        self._sections: dict[object, Section] = {}
        self._held: OrderedDict[tuple[Section, int], Block] = OrderedDict()
        self._lock = threading.Lock()  # Threads may index one dataset at once.

    def section(self, owner: object, blocks: Blocks, columns: Sequence[int]) -> Section:
        if (section := self._sections.get(owner)) is None:
            ahead = blocks.read_ahead(columns, self.mapped, self.capacity // 3)
            section = self._sections[owner] = Section(blocks, ahead)
        return section

    def clear(self) -> None:
        """Let go of the blocks now, without waiting for the garbage collector."""
        for section in self._sections.values():
            section.ahead.close()
        self._sections.clear()
        self._held.clear()

    def holds(self, section: Section, index: int) -> bool:
        return (section, index) in self._held

    def blocks(self, section: Section, indices: list[int]) -> list[Block]:
        with self._lock:
            # Those at hand first, so that none of them leaves to make room for the others.
            found = [self._used((section, index)) for index in indices]
        return [block or self._load(section, index) for block, index in zip(found, indices, strict=True)]

    def _used(self, key: tuple[Section, int]) -> Block | None:
        if block := self._held.get(key):
            self._held.move_to_end(key)
        return block

    def _load(self, section: Section, index: int) -> Block:
        block = Block(section.ahead.load(index))
        least = _MIN_BLOCKS if self.mapped else 1
        with self._lock:
            if self._held.setdefault((section, index), block) is block:
                self._room -= section.cost(index)
            while (self._room < 0 and len(self._held) > least) or len(self._held) > _MAX_BLOCKS:
                (holder, oldest), _ = self._held.popitem(last=False)
                self._room += holder.cost(oldest)
        return block


class Section:
    """Some columns of one source."""

    def __init__(self, blocks: Blocks, ahead: ReadAhead) -> None:
        self._sizes, self.ahead = blocks.sizes, ahead

    def cost(self, index: int) -> int:
        return int(self._sizes[index]) + _BLOCK_OVERHEAD
