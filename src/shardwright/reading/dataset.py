"""A lazy, ordered view of the rows of one or more caches."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

import numpy as np
import pyarrow as pa

from shardwright.reading.arguments import (
    ArgumentError,
    EndlessError,
    column_names,
    held_out_rows,
    whole_number,
)
from shardwright.reading.collator import Collator, warn_of_dropped_columns
from shardwright.reading.column_view import ColumnView, unique
from shardwright.reading.datasets_advice import DatasetsAdvice
from shardwright.reading.filtering import matching_positions
from shardwright.reading.formats import formatter
from shardwright.reading.html_table import html_table
from shardwright.reading.order.base import Ints, RowOrder
from shardwright.reading.order.joining import repeat
from shardwright.reading.order.shuffle import shuffle
from shardwright.reading.order.slicing import Filtered, Listed, Pinned, Slice
from shardwright.reading.positions import checked_positions, key_positions
from shardwright.reading.remix import Mixture
from shardwright.reading.rows.base import RowLookup
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.rows.block_pool import BlockPool
from shardwright.reading.rows.mapped import MappedRows
from shardwright.reading.scan import read_all
from shardwright.reading.stream import read_batches, read_rows, rows_per_batch

_BUFFER_BYTES = 1 << 30
_BLOCK_BYTES = 1 << 20
_INDEXING_BYTES = 128 << 20
_SCHEMA_ROWS = 100


class Dataset(DatasetsAdvice):
    """Made by `open_dataset`. Never changes: each transform gives a new dataset. Only `filter` reads.

    The order depends only on the cache's version, the calls' arguments and the epoch. Indexing and
    iterating give epoch 0; a `Loader` and `to_torch` give the others.
    """

    def __init__(self, order: RowOrder, rows: RowLookup, mixture: Mixture | None = None) -> None:
        self._order = order
        self._rows = rows
        # Set for as long as each row of the order can be put down to a source of `interleave`.
        self._mixture = mixture
        # For indexing, by process: a forked child must not wait for its parent's threads.
        self._shelves: dict[int, BlockPool] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self._order, self._rows, self._mixture)

    def __repr__(self) -> str:
        rows = "endless" if self._order.length is None else f"{self._order.length:,} rows"
        columns = "mapped" if self._rows.schema is None else f"columns {self._rows.schema.names}"
        return f"<shardwright.Dataset {self.path or 'of several caches'}: {rows}, {columns}>"

    def _repr_html_(self) -> str:
        return html_table(self)

    def __len__(self) -> int:
        return self._order.finite_length()

    def __bool__(self) -> bool:
        return self._order.length != 0

    @property
    def path(self) -> str | None:
        """Where the cache is. None for a mixture of different caches."""
        return self._rows.path

    @property
    def schema(self) -> pa.Schema:
        """The columns and their types. After `map`, those of the first 100 rows."""
        if self._rows.schema is not None:
            return self._rows.schema
        return self._first_rows().to_table().schema

    @property
    def column_names(self) -> list[str]:
        """After `map`, those of the first 100 rows."""
        return list(self._first_rows().columns if self._rows.schema is None else self._rows.schema.names)

    @property
    def num_rows(self) -> int:
        return self._require_end("num_rows")

    @property
    def label_names(self) -> dict[str, list[str]]:
        """For each column of labels, the names that 0, 1 and so on stand for."""
        return {column: list(names) for column, names in self._rows.label_names.items()}

    @overload
    def __getitem__(self, key: str) -> ColumnView: ...

    @overload
    def __getitem__(self, key: int | slice | Iterable[int]) -> dict[str, Any]: ...

    def __getitem__(self, key: str | int | slice | Iterable[int]) -> ColumnView | dict[str, Any]:
        """A row as a dict; for a slice or a list of positions, a dict of lists; for a name, that column."""
        if isinstance(key, str):
            self._require_end(f"ds[{key!r}]")
            return ColumnView(self, key)
        positions, single = key_positions(self._order, key)
        return self._fetch(positions).to_rows()[0] if single else self._fetch(positions).to_columns()

    def __getitems__(self, positions: list[int]) -> list[dict[str, Any]]:
        """The rows of one batch of a torch DataLoader."""
        rows = [self[position] for position in positions]
        warn_of_dropped_columns({name for row in rows for name in row})
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return read_rows(self._order, self._rows, range(self._order.end))

    def batches(self, batch_size: int | None = None, format: str = "python") -> Iterator[Any]:
        """Batches of `batch_size` rows (by default about a megabyte); the last may be shorter.

        `format` is python, arrow, numpy, torch, pandas or polars.
        """
        size = rows_per_batch(self._rows) if batch_size is None else whole_number("batch_size", batch_size, 1)
        convert = formatter(format, self._rows.tokens)
        return (
            convert(batch) for batch in read_batches(self._order, self._rows, range(self._order.end), size)
        )

    def shuffle(self, seed: int = 0, buffer_size: int | None = None) -> Dataset:
        """Another order in each epoch. `buffer_size` rows are in memory at once; by default 1 GiB of them."""
        row_bytes = int(self._rows.row_bytes * self._order.spread)
        if buffer_size is None:
            buffer_size = max(1, _BUFFER_BYTES // row_bytes)
        buffer = min(whole_number("buffer_size", buffer_size, 1), self._order.end)
        return Dataset(shuffle(self._order, whole_number("seed", seed, None), buffer, row_bytes), self._rows)

    def skip(self, n: int) -> Dataset:
        """All but the first `n` rows: the same ones in every epoch."""
        start = min(whole_number("n", n), self._order.end)
        return self._slice(start, None if self._order.length is None else self._order.length - start)

    def take(self, n: int) -> Dataset:
        """The first `n` rows: the same ones in every epoch."""
        n = whole_number("n", n)
        order = self._slice(0, min(n, self._order.end))._order
        return Dataset(order, self._rows, self._mixture and self._mixture.taking(n))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` consecutive, even pieces. Of an endless dataset, every `num_shards`-th row."""
        count, index = whole_number("num_shards", num_shards, 1), whole_number("index", index)
        if index >= count:
            raise ArgumentError(f"index must be below num_shards, which is {count}, not {index}.")
        if self._order.length is None:
            return self._slice(index, None, count)
        size, longer = divmod(self._order.length, count)
        return self._slice(index * size + min(index, longer), size + (index < longer))

    def select(self, indices: Iterable[int]) -> Dataset:
        """The rows at these positions, in this order: the same ones in every epoch."""
        if isinstance(indices, range) and indices.step == 1 and 0 <= indices.start < indices.stop:
            checked_positions(self._order, [indices.stop - 1])
            return self._slice(indices.start, len(indices))
        ids = self._order.ids(checked_positions(self._order, indices), 0)
        return Dataset(Listed(ids, self._block_rows), self._rows)

    def filter(self, sql_or_fn: str | Callable[[Any], Any], batched: bool = False) -> Dataset:
        """The rows for which an SQL condition or a function holds: the same ones in every epoch.

        Reads the data once, now. With `batched`, the function gets a dict of lists and answers for each row.
        """
        self._require_end("filter")
        positions = matching_positions(self, sql_or_fn, batched)
        return Dataset(Filtered(self._order, positions, self._block_rows), self._rows)

    def train_test_split(self, test_size: float = 0.25, seed: int = 0) -> dict[str, Dataset]:
        """`train` and `test`, from a shuffle. `test_size` is a share or a number of rows."""
        rows = held_out_rows(test_size, self._require_end("train_test_split"))
        shuffled = self.shuffle(seed)
        return {"train": shuffled.skip(rows), "test": shuffled.take(rows)}

    def repeat(self, times: int | None = None) -> Dataset:
        """`times` passes, or no end of them. A shuffle before this gives each pass another order."""
        if times is not None and (times := whole_number("times", times)) == 0:
            return self.take(0)
        return Dataset(repeat(self._order, times), self._rows)

    def select_columns(self, names: str | Iterable[str]) -> Dataset:
        return Dataset(self._order, self._rows.with_columns(column_names(names)), self._mixture)

    def map(self, fn: Callable[[Any], Any], batched: bool = False) -> Dataset:
        """Update each row with the dict that `fn` returns for it, whenever it is read.

        With `batched`, `fn` gets and returns a dict of lists, with one value for each row.
        """
        if not callable(fn):
            raise ArgumentError(f"map needs a function, not {fn!r}.")
        return Dataset(self._order, MappedRows(self._rows, fn, batched), self._mixture)

    def unique(self, column: str) -> list[Any]:
        """The column's distinct values, in the order of their first rows."""
        self._require_end("unique")
        return unique(self, column)

    def to_arrow(self) -> pa.Table:
        """All rows, in memory."""
        return self._converted("arrow")

    def to_pandas(self) -> Any:
        """All rows, in memory, as a pandas `DataFrame`."""
        return self._converted("pandas")

    def to_polars(self) -> Any:
        """All rows, in memory, as a polars `DataFrame`."""
        return self._converted("polars")

    def for_model(self) -> Any:
        """Epoch 0 as a map-style torch dataset for `Trainer`, whose rows are a model's inputs."""
        from shardwright.reading.model_rows import ModelRows

        return ModelRows(self)

    def collator(self, padding_side: str = "right") -> Callable[[Any], dict[str, Any]]:
        """A function that pads a list of rows, such as those of `for_model`, into a torch batch."""
        return Collator(self._rows.tokens, padding_side)

    def to_dataloader(
        self, batch_size: int, num_workers: int = 0, *, pin_memory: bool = False, **options: Any
    ) -> Any:
        """A torch `DataLoader` with a `Loader`'s order, batches and state. `options` are a Loader's."""
        from shardwright.reading.torch_dataloader import to_dataloader

        return to_dataloader(self, batch_size, num_workers, pin_memory, options)

    def to_torch(self, rank: int | None = None, world_size: int | None = None) -> Any:
        """A torch `IterableDataset` of rows that splits itself by rank and worker, and has `set_epoch`."""
        from shardwright.reading.torch_dataset import TorchDataset

        return TorchDataset(self._order, self._rows, rank, world_size)

    def to_huggingface(self) -> Any:
        """A copy of epoch 0 as a `datasets.Dataset`; if it is endless, a lazy `IterableDataset`."""
        from shardwright.reading.huggingface import to_huggingface

        return to_huggingface(self._order, self._rows)

    @property
    def _block_rows(self) -> int:
        return max(1, _BLOCK_BYTES // self._rows.row_bytes)

    def _require_end(self, call: str) -> int:
        if self._order.length is None:
            raise EndlessError(
                f"{call} needs all rows, and this dataset is endless. "
                "Use it before repeat(None), or after take(n)."
            )
        return self._order.length

    def _converted(self, format: str) -> Any:
        self._require_end(f"to_{format}")
        return formatter(format, self._rows.tokens)(read_all(self._order, self._rows))

    def _first_rows(self) -> OutputBatch:
        return self._fetch(np.arange(min(self._order.end, _SCHEMA_ROWS)))

    def _slice(self, start: int, length: int | None, step: int = 1) -> Dataset:
        return Dataset(Pinned(Slice(self._order, start, length, step)), self._rows)

    def _fetch(self, positions: Ints) -> OutputBatch:
        return self._rows.fetch(*self._expect(positions))

    def _expect(self, positions: Ints) -> tuple[Ints, BlockPool]:
        ids = self._order.ids(positions, 0)
        if (pool := self._shelves.get(os.getpid())) is None:
            pool = self._shelves[os.getpid()] = BlockPool(max(self._order.memory, _INDEXING_BYTES))
        self._rows.expect(ids, pool)
        return ids, pool
