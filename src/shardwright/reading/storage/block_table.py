"""Which block holds a row, how large it is, and where it lies."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from shardwright.cache import index
from shardwright.cache.index import Entries, batch_edges, batch_offsets, read_entries
from shardwright.cache.manifest import Parts, Section
from shardwright.cache.store import Store
from shardwright.reading.order.base import Ints, edges_of, groups
from shardwright.reading.storage.faults import damage_reported
from shardwright.reading.storage.retries import with_retries

T = TypeVar("T")
U = TypeVar("U")

# Shuffled orders depend on these two.
_RUN_BLOCKS = 32
_MAX_RUNS_IN_PART = 32
# Above the most lanes that a shuffle has, each of which is in one section at a time.
_KEPT_SECTIONS = 1024
_READS_AT_ONCE = 16


class Place(NamedTuple):
    """A block's bytes in a part."""

    path: str
    file_size: int
    start: int
    size: int
    checksum: int


class BlockTable:
    """Consecutive blocks, numbered from 0, as are their rows."""

    # Whether `edges` are those of runs of blocks.
    has_runs = False

    def __init__(self, rows: Ints, sizes: Ints) -> None:
        self.edges = edges_of(rows)
        self.bytes = int(sizes.sum())
        self._ends, self._sizes = self.edges[1:], sizes

    def locate(self, ids: Ints) -> tuple[Ints, Ints]:
        """The block of each row, and the row's number in it."""
        indices = self._ends.searchsorted(ids, "right")
        return indices, ids - self.edges[indices]

    def sizes(self, indices: Ints) -> Ints:
        """In memory, so without compression."""
        return self._sizes[indices]

    def size(self, index: int) -> int:
        return int(self._sizes[index])

    def rows(self, index: int) -> int:
        return int(self.edges[index + 1] - self.edges[index])


class PartTable(BlockTable):
    """The blocks of consecutive parts."""

    def __init__(self, parts: Parts, entries: Entries) -> None:
        super().__init__(entries["rows"], entries["decoded_bytes"])
        self._files = [(part.path, part.bytes) for part in parts]
        self._file_of = np.repeat(np.arange(len(parts), dtype=np.int32), np.diff(batch_edges(parts)))
        self._starts = batch_offsets(parts, entries)
        self._stored, self._checksums = entries["bytes"], entries["checksum"]

    def place(self, index: int) -> Place:
        path, file_size = self._files[self._file_of[index]]
        return Place(
            path, file_size, self._starts.item(index), self._stored.item(index), self._checksums.item(index)
        )

    def in_part(self, index: int) -> tuple[int, int, int]:
        """A block's number in its part, the part's count of blocks, and the offset at which they end."""
        file = self._file_of[index]
        first, stop = self._file_of.searchsorted(np.array([file, file + 1], file.dtype)).tolist()
        return index - first, stop - first, self._starts.item(stop - 1) + self._stored.item(stop - 1)

    def places_beside(self, index: int) -> list[Place]:
        """Of all blocks in the same part."""
        number, count, _ = self.in_part(index)
        return list(map(self.place, range(index - number, index - number + count)))

    def files(self, indices: Ints) -> set[tuple[str, int]]:
        """The path and size of the parts that hold these blocks."""
        return {self._files[file] for file in set(self._file_of[indices].tolist())}


class LazyTable:
    """A `PartTable` too large to hold. Its sections are loaded when needed, and the recent ones kept.

    Its `edges` need no index: they cut each part evenly into runs of about `_RUN_BLOCKS` blocks.
    """

    has_runs = True

    def __init__(self, store: Store, sections: Sequence[Section]) -> None:
        self._store, self._sections = store, sections
        self._loaded: OrderedDict[int, PartTable] = OrderedDict()
        counts = [(part.rows, part.batches) for section in sections for part in section.parts]
        rows, blocks = np.array(counts, np.int64).T
        firsts = edges_of([len(section.parts) for section in sections])
        self._first_rows, self._first_blocks = edges_of(rows)[firsts], edges_of(blocks)[firsts]
        self.bytes = sum(part.decoded_bytes for section in sections for part in section.parts)
        runs = np.minimum(-(-blocks // _RUN_BLOCKS), _MAX_RUNS_IN_PART)
        within = np.arange(runs.sum()) - np.repeat(edges_of(runs)[:-1], runs)
        self.edges = edges_of(np.repeat(rows // runs, runs) + (within < np.repeat(rows % runs, runs)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": OrderedDict()}

    def locate(self, ids: Ints) -> tuple[Ints, Ints]:
        indices, rows = np.empty_like(ids), np.empty_like(ids)
        for number, table, places in self._by_section(self._first_rows, ids):
            found, rows[places] = table.locate(ids[places] - self._first_rows[number])
            indices[places] = found + self._first_blocks[number]
        return indices, rows

    def sizes(self, indices: Ints) -> Ints:
        sizes = np.empty_like(indices)
        for number, table, places in self._by_section(self._first_blocks, indices):
            sizes[places] = table.sizes(indices[places] - self._first_blocks[number])
        return sizes

    def files(self, indices: Ints) -> set[tuple[str, int]]:
        return {
            file
            for number, table, places in self._by_section(self._first_blocks, indices)
            for file in table.files(indices[places] - self._first_blocks[number])
        }

    def size(self, index: int) -> int:
        return PartTable.size(*self._holder(index))

    def rows(self, index: int) -> int:
        return PartTable.rows(*self._holder(index))

    def place(self, index: int) -> Place:
        return PartTable.place(*self._holder(index))

    def in_part(self, index: int) -> tuple[int, int, int]:
        return PartTable.in_part(*self._holder(index))

    def places_beside(self, index: int) -> list[Place]:
        return PartTable.places_beside(*self._holder(index))

    def _holder(self, index: int) -> tuple[PartTable, int]:
        """The table of a block's section, and its number there."""
        number = int(self._first_blocks.searchsorted(index, "right")) - 1
        return self._table(number), index - int(self._first_blocks[number])

    def _by_section(self, firsts: Ints, numbers: Ints) -> Iterator[tuple[int, PartTable, Ints]]:
        """Each section that has some of these rows or blocks, its table, and their places."""
        found = list(groups(firsts.searchsorted(numbers, "right") - 1))
        for start in range(0, len(found), _KEPT_SECTIONS // 2):
            some = found[start : start + _KEPT_SECTIONS // 2]
            _each(self._table, [number for number, _ in some if number not in self._loaded])
            yield from ((number, self._table(number), places) for number, places in some)

    def _table(self, number: int) -> PartTable:
        # With no lock, which a fork could leave held: two racing threads at worst both load a section.
        table = self._loaded.pop(number, None) or _load(self._store, [self._sections[number]])
        self._loaded[number] = table
        while len(self._loaded) > _KEPT_SECTIONS:
            self._loaded.popitem(last=False)
        return table


def table_of(store: Store, sections: Sequence[Section]) -> PartTable | LazyTable:
    """Of one split. A format 1 manifest has all of it, and its orders need the blocks' own edges."""
    indexed = sum(part.batches for section in sections if section.path for part in section.parts)
    return LazyTable(store, sections) if indexed > index.MAX_LOADED_BATCHES else _load(store, sections)


def _load(store: Store, sections: Sequence[Section]) -> PartTable:
    def read(section: Section) -> Entries:
        name = f"{store.location}/{section.path}"
        with damage_reported(name):
            return with_retries(partial(read_entries, store, section), name)

    entries = np.concatenate([np.empty(0, index.ENTRY), *_each(read, sections)])
    return PartTable([part for section in sections for part in section.parts], entries)


def _each(call: Callable[[T], U], items: Sequence[T]) -> list[U]:
    if len(items) < 2:
        return list(map(call, items))
    pool = ThreadPoolExecutor(_READS_AT_ONCE)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Or a dead server would be asked for every file.
