"""Rows by id. An order says which ids; this says what they hold."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright.reading.order.base import Ints
from shardwright.reading.rows.batch import Batch
from shardwright.reading.rows.gather import Picked
from shardwright.reading.rows.shelf import Shelf

# Makes finished batches of a given size straight from stored rows, or declines with None.
Shortcut = Callable[[Picked, int], Iterator[Any] | None]


class Tokens(NamedTuple):
    """What the steps that made `input_ids` recorded."""

    pad_id: int | None = None
    pack_length: int = 0


class Rows(ABC):
    # Ids run from 0 to `count`, and their rows take `bytes` in the cache, with every column.
    count: int
    bytes: int
    # None where only calling a map can tell.
    schema: pa.Schema | None
    tokens: Tokens
    path: str | None

    @property
    def row_bytes(self) -> int:
        return max(1, self.bytes // max(1, self.count))

    @abstractmethod
    def fetch(self, ids: Ints, shelf: Shelf) -> Batch:
        """The rows with these ids, in this order. There may be none, or the same one twice."""

    def batches(self, ids: Ints, size: int, shelf: Shelf, shortcut: Shortcut | None) -> Iterator[Any]:
        """The same, `size` rows at a time: each a `Batch`, or what `shortcut` made."""
        for start in range(0, len(ids), size):
            yield self.fetch(ids[start : start + size], shelf)

    @abstractmethod
    def expect(self, ids: Ints, shelf: Shelf) -> None:
        """These ids are about to be fetched."""

    @abstractmethod
    def with_columns(self, names: list[str]) -> Rows: ...

    @abstractmethod
    def identity(self) -> list[str]:
        """Names the data, but not the columns or maps: those may change between two runs."""
