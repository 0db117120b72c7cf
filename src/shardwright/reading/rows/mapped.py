"""Rows that pass through the caller's function as they are read."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from shardwright.errors import ShardwrightError
from shardwright.reading.arguments import one_of
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.base import RowLookup
from shardwright.reading.rows.batch import OutputBatch, Values
from shardwright.reading.rows.block_pool import BlockPool


class _Derived(RowLookup):
    def __init__(self, child: RowLookup) -> None:
        self._child = child
        self.count, self.bytes, self.path = child.count, child.bytes, child.path
        self.schema, self.tokens, self.label_names = None, child.tokens, child.label_names
        self.media_features = child.media_features

    def expect(self, ids: Ints, pool: BlockPool) -> None:
        self._child.expect(ids, pool)

    def identity(self) -> list[str]:
        return self._child.identity()

    def with_columns(self, names: list[str]) -> RowLookup:
        return ChosenColumns(self, names)


class ChosenColumns(_Derived):
    """Some columns of rows whose columns are known only once they are read."""

    def __init__(self, child: RowLookup, names: list[str]) -> None:
        super().__init__(child)
        self._names = names
        self.label_names = {name: child.label_names[name] for name in names if name in child.label_names}

    def fetch(self, ids: Ints, pool: BlockPool) -> OutputBatch:
        batch = self._child.fetch(ids, pool)
        if not batch.rows:
            return OutputBatch({name: batch.columns.get(name, []) for name in self._names}, 0)
        known = list(batch.columns)
        chosen = {name: batch.columns[one_of("column", name, known)] for name in self._names}
        return OutputBatch(chosen, batch.rows, batch.stored)


class MappedRows(_Derived):
    def __init__(self, child: RowLookup, function: Callable[[Any], Any], batched: bool) -> None:
        super().__init__(child)
        self._function, self._batched = function, batched
        # The function may cut rows, and padding them to the pack length would undo that.
        self.tokens = child.tokens._replace(pack_length=0)

    def __reduce__(self) -> tuple[object, ...]:
        import cloudpickle  # Spawned workers get lambdas and closures this way.

        return _restore, (self._child, cloudpickle.dumps(self._function), self._batched)

    def fetch(self, ids: Ints, pool: BlockPool) -> OutputBatch:
        batch = self._child.fetch(ids, pool)
        if not batch.rows:
            return batch
        typed = {name: batch.column(name) for name in batch.columns}
        stored = {name: column for name, column in typed.items() if not isinstance(column, list)}
        columns: dict[str, Values]
        if self._batched:
            result = self._call(batch.to_columns())
            columns = {name: _one_for_each(name, values, batch.rows) for name, values in result.items()}
        else:
            rows = [self._call(row) for row in batch.to_rows()]
            names = dict.fromkeys(name for row in rows for name in row)
            columns = {name: [row.get(name) for row in rows] for name in names}
        return OutputBatch(columns, batch.rows, batch.stored | stored)

    def _call(self, argument: dict[str, Any]) -> dict[str, Any]:
        try:
            result = self._function(argument)
        except StopIteration as error:  # It would pass for the end of the data.
            raise RuntimeError("the function given to map raised StopIteration") from error
        if result is not None and not isinstance(result, Mapping):
            raise ShardwrightError(
                f"the function given to map returned a {type(result).__name__}. It must return a dict of "
                "the columns to add or replace, or None."
            )
        return argument if result is None else {**argument, **result}


def _restore(child: RowLookup, function: bytes, batched: bool) -> MappedRows:
    return MappedRows(child, pickle.loads(function), batched)


def _one_for_each(name: str, values: Any, rows: int) -> list[Any]:
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        found = f"a {type(values).__name__}"
    elif len(values) != rows:
        found = f"{len(values)} values"
    elif hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    else:
        return values.tolist() if isinstance(values, np.ndarray) and values.ndim == 1 else list(values)
    raise ShardwrightError(
        f"the function given to map returned {found} as column {name!r} of {rows} rows. It must give one "
        "value for each row. To drop or add rows, use a step of the job."
    )
