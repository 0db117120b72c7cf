"""The interface for fetching rows by id. Which ids to fetch, and when, is up to a `RowOrder`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from shardwright.columns.labels import LabelNames
from shardwright.columns.media_features import MediaFeatures
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.rows.block_pool import BlockPool
from shardwright.reading.rows.gather import Picked

# Makes finished batches of a given size straight from stored rows, or declines with None.
Shortcut = Callable[[Picked, int], Iterator[Any] | None]


class Tokens(NamedTuple):
    """What the job recorded of its tokens. The padding token and pack length are those of `input_ids`."""

    pad_id: int | None = None
    pack_length: int = 0
    # The other columns of ids, each with its padding token.
    other_ids: tuple[tuple[str, int], ...] = ()
    # Whether a column `label` is what the model learns, in place of the next token.
    classifier: bool = False


class RowLookup(ABC):
    """The rows of a dataset, by id."""

    # Ids run from 0 to `count`, and their rows take `bytes` in the cache, with every column.
    count: int
    bytes: int
    # None where only calling a map can tell.
    schema: pa.Schema | None
    tokens: Tokens
    label_names: LabelNames
    # It may name columns that are gone or changed.
    media_features: MediaFeatures
    path: str | None

    @property
    def row_bytes(self) -> int:
        return max(1, self.bytes // max(1, self.count))

    @abstractmethod
    def fetch(self, ids: Ints, pool: BlockPool) -> OutputBatch:
        """The rows with these ids, in this order. There may be none, or the same one twice."""

    def batches(self, ids: Ints, size: int, pool: BlockPool, shortcut: Shortcut | None) -> Iterator[Any]:
        """Like `fetch`, `size` rows at a time: each an `OutputBatch`, or what `shortcut` made."""
        for start in range(0, len(ids), size):
            yield self.fetch(ids[start : start + size], pool)

    @abstractmethod
    def expect(self, ids: Ints, pool: BlockPool) -> None:
        """Say that these ids will be fetched soon, so that their blocks can be read ahead."""

    @abstractmethod
    def with_columns(self, names: list[str]) -> RowLookup: ...

    @abstractmethod
    def identity(self) -> list[str]:
        """Names the data, but not the columns or maps: those may change between two runs."""
