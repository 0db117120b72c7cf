"""The blocks that one reader keeps at hand."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from shardwright.reading.rows.gather import Block
from shardwright.reading.storage.blocks import Blocks

_BASE_BYTES = 32 << 20
_BLOCK_OVERHEAD = 4 << 10
# Linux allows a process 65,530 mappings.
_MAX_BLOCKS = 30_000
# However large they are: a shuffle with a tiny buffer still takes turns among 8 lanes.
_MIN_BLOCKS = 16


class Shelf:
    """Holds blocks for an order that goes back to `memory` bytes of rows; the oldest leaves first."""

    def __init__(self, memory: int) -> None:
        self.mapped = memory > 0
        # A window also touches the blocks at its two ends.
        self._room = self.capacity = memory * 3 // 2 + _BASE_BYTES
        self._sections: dict[object, Section] = {}
        self._queue: deque[tuple[Section, int, int]] = deque()

    def section(self, owner: object, blocks: Blocks, columns: Sequence[int]) -> Section:
        if (section := self._sections.get(owner)) is None:
            section = self._sections[owner] = Section(self, blocks, columns)
        return section

    def make_room(self, section: Section, index: int, size: int) -> None:
        self._room -= size + _BLOCK_OVERHEAD
        least = _MIN_BLOCKS if self.mapped else 1
        while (self._room < 0 and len(self._queue) > least) or len(self._queue) > _MAX_BLOCKS:
            holder, oldest, freed = self._queue.popleft()
            holder.pop(oldest, None)
            self._room += freed + _BLOCK_OVERHEAD
        self._queue.append((section, index, size))

    def clear(self) -> None:
        """Let go of the blocks now, without waiting for the garbage collector."""
        for section in self._sections.values():
            section.ahead.close()
        self._sections.clear()
        self._queue.clear()


class Section(dict[int, Block]):
    """One source's blocks by index. A dict, because it is looked up for every row."""

    def __init__(self, shelf: Shelf, blocks: Blocks, columns: Sequence[int]) -> None:
        self._shelf, self._blocks = shelf, blocks
        self.ahead = blocks.read_ahead(columns, shelf.mapped, shelf.capacity // 3)

    def __missing__(self, index: int) -> Block:
        block = Block(self.ahead.load(index))
        self._shelf.make_room(self, index, int(self._blocks.sizes[index]))
        self[index] = block
        return block
