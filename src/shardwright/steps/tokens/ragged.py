"""Rows of different lengths in one flat array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.columns.buffers import to_arrow


@dataclass(frozen=True, slots=True)
class Ragged:
    values: NDArray[Any]
    lengths: NDArray[np.int64]

    @staticmethod
    def of(rows: Sequence[NDArray[Any]]) -> Ragged:
        return Ragged(np.concatenate(rows), np.array([len(row) for row in rows], np.int64))

    @staticmethod
    def join(parts: Sequence[Ragged]) -> Ragged:
        return Ragged(np.concatenate([p.values for p in parts]), np.concatenate([p.lengths for p in parts]))

    @staticmethod
    def from_arrow(column: pa.ChunkedArray) -> Ragged:
        """For any kind of list without null items. A null row is an empty one."""
        lists = column.combine_chunks()
        lengths = lists.value_lengths().fill_null(0).to_numpy().astype(np.int64)
        return Ragged(lists.flatten().to_numpy(zero_copy_only=False), lengths)

    def offsets(self) -> NDArray[np.int64]:
        return np.concatenate([[0], np.cumsum(self.lengths)])

    def rows(self) -> list[NDArray[Any]]:
        return [self.values[start:stop] for start, stop in pairwise(self.offsets().tolist())]

    def to_arrow(self) -> pa.Array:
        return pa.ListArray.from_arrays(pa.array(self.offsets(), pa.int32()), to_arrow(self.values))

    def spans(self, starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> Ragged:
        """Rows that are these stretches of `values`."""
        edges = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        return Ragged(np.concatenate([self.values[:0], *(self.values[a:b] for a, b in edges)]), lengths)

    def inserting(self, ids: Sequence[int], where: NDArray[np.bool_], at_end: bool) -> Ragged:
        """With `ids` at the start or end of the rows `where`."""
        if not ids:
            return self
        edges = self.offsets()
        places = [0, *(edges[1:] if at_end else edges[:-1])[where].tolist(), len(self.values)]
        pieces = [np.array(ids, self.values.dtype)] * (2 * len(places) - 3)
        pieces[::2] = [self.values[start:stop] for start, stop in pairwise(places)]
        values = np.concatenate(pieces)
        return Ragged(values, self.lengths + len(ids) * where)

    def starting_with(self, value: int) -> NDArray[np.bool_]:
        found = self.lengths > 0
        found[found] = self.values[self.offsets()[:-1][found]] == value
        return found

    def ending_in(self, value: int) -> NDArray[np.bool_]:
        found = self.lengths > 0
        found[found] = self.values[np.cumsum(self.lengths)[found] - 1] == value
        return found
