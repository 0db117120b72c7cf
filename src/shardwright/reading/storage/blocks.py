"""A block is one record batch: the unit in which rows are fetched, checked and kept in memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from shardwright.cache.manifest import Part
from shardwright.cache.parts import decode_batch
from shardwright.errors import ShardwrightError
from shardwright.reading.order.base import Ints, edges_of

REPAIR = "Copy the cache again, or run its job again."


class Blocks(ABC):
    """The blocks of one split. Survives pickling and forking."""

    def __init__(self, schema: pa.Schema, rows: Ints, sizes: Ints) -> None:
        self.schema = schema
        self.edges = edges_of(rows)
        self.sizes = sizes

    @abstractmethod
    def identity(self) -> str:
        """Equal only for the same rows, wherever they lie."""

    @abstractmethod
    def name(self, index: int) -> str:
        """The file that holds a block."""

    @abstractmethod
    def _decode(self, index: int, mapped: bool) -> pa.RecordBatch: ...

    def load(self, index: int, columns: Sequence[int], mapped: bool) -> pa.RecordBatch:
        """Some columns of a block, checked, since Arrow follows offsets blindly.

        A `mapped` block shares its memory with the node's other processes.
        """
        with damage_reported(self.name(index)):
            batch = self._decode(index, mapped)
            if batch.num_rows != self.edges[index + 1] - self.edges[index]:
                raise ValueError("a record batch has another number of rows than the manifest says")
            batch = batch.select(columns)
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
    """Blocks whose places a manifest gives, so that no footer is read."""

    def __init__(self, location: str, identity: str, schema: pa.Schema, parts: list[Part]) -> None:
        rows = np.array([rows for part in parts for rows in part.batch_rows], np.int64)
        super().__init__(
            schema, rows, np.array([size for part in parts for size in part.batch_bytes], np.int64)
        )
        self._location, self._identity = location, identity
        self._files = [(part.path, part.bytes) for part in parts]
        counts = [len(part.batch_rows) for part in parts]
        self._file_of = np.repeat(np.arange(len(parts)), counts)
        starts = edges_of(self.sizes)
        shifts = np.array([part.offset for part in parts], np.int64) - starts[edges_of(counts)[:-1]]
        self._starts = starts[:-1] + shifts[self._file_of]

    def identity(self) -> str:
        return self._identity

    def name(self, index: int) -> str:
        return f"{self._location}/{self._files[self._file_of[index]][0]}"

    def _place(self, index: int) -> tuple[str, int, int, int]:
        """The path and size of a block's file, and its own start and size."""
        path, size = self._files[self._file_of[index]]
        return path, size, int(self._starts[index]), int(self.sizes[index])

    @abstractmethod
    def _bytes(self, index: int, mapped: bool) -> bytes | pa.Buffer: ...

    def _decode(self, index: int, mapped: bool) -> pa.RecordBatch:
        return decode_batch(self._bytes(index, mapped), self.schema)


@contextmanager
def damage_reported(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ShardwrightError(
            f"{name} is missing. If `gc` has removed this version, open the cache again. Otherwise: {REPAIR}"
        ) from None
    except (ValueError, EOFError, OSError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise ShardwrightError(f"{name} cannot be read: {error.strerror}.") from None
        raise ShardwrightError(f"{name} is damaged: {error}. {REPAIR}") from None
