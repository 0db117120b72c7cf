"""A block is one record batch: the unit in which rows are fetched, checked and kept in memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa

from shardwright.cache.manifest import Section
from shardwright.cache.parts import decode_batch
from shardwright.cache.store import Store
from shardwright.reading.order.base import Ints
from shardwright.reading.storage.block_table import BlockTable, LazyTable, PartTable, Place, table_of
from shardwright.reading.storage.faults import damage_reported


class Blocks(ABC):
    """The blocks of one split. Survives pickling and forking."""

    def __init__(self, schema: pa.Schema, table: BlockTable | LazyTable) -> None:
        self.schema = schema
        self.table = table

    @abstractmethod
    def identity(self) -> str:
        """Equal only for the same rows, wherever they lie."""

    @abstractmethod
    def name(self, index: int) -> str:
        """The file that holds a block."""

    @abstractmethod
    def _decode(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch: ...

    def load(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch:
        """Some columns of a block, checked, since Arrow follows offsets blindly.

        A `mapped` block shares its memory with the node's other processes, unless it is compressed.
        """
        with damage_reported(self.name(index)):
            batch = self._decode(index, columns, mapped)
            if batch.num_rows != self.table.rows(index):
                raise ValueError("a record batch has another number of rows than the manifest says")
            batch.validate(full=True)
        return batch

    def check(self, indices: Ints) -> None:  # noqa: B027
        """Raise if blocks that were loaded can no longer be read."""

    def read_ahead(self, columns: Sequence[int], mapped: bool, room: int) -> ReadAhead:
        """A loader of blocks for one pass, which may hold `room` bytes that are not asked for yet."""
        return ReadAhead(partial(self.load, columns=columns, mapped=mapped))


class ReadAhead:
    """Loads blocks when asked. For slow storage, a subclass starts before that."""

    def __init__(self, load: Callable[[int], pa.RecordBatch]) -> None:
        self._load = load

    def load(self, index: int) -> pa.RecordBatch:
        return self._load(index)

    def expect(self, indices: list[int]) -> None:
        """These blocks will be loaded, in this order."""

    def close(self) -> None:
        """No more blocks will be loaded."""


class PartBlocks(Blocks):
    """Blocks whose places a manifest or its index gives, so that no footer is read."""

    table: PartTable | LazyTable

    def __init__(self, store: Store, identity: str, schema: pa.Schema, sections: list[Section]) -> None:
        super().__init__(schema, table_of(store, sections))
        self._store, self._identity = store, identity

    def identity(self) -> str:
        return self._identity

    def name(self, index: int) -> str:
        return f"{self._store.location}/{self.table.place(index).path}"

    @abstractmethod
    def _bytes(self, index: int, place: Place, mapped: bool) -> bytes | pa.Buffer: ...

    def _decode(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch:
        place = self.table.place(index)
        data = self._bytes(index, place, mapped)
        return decode_batch(self._store, place.path, data, place.checksum, self.schema).select(columns)
