"""Documents of tokens that wait to be packed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.steps.base import Batch
from shardwright.steps.tokens.ragged import Ragged

Numbers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Documents:
    """A sequence of tokenized documents in flat arrays. Each has at least one token."""

    # For `input_ids`, and `assistant_masks` if there is one: the values of all documents, end to end.
    columns: dict[str, NDArray[Any]]
    lengths: Numbers
    lines: Numbers

    @staticmethod
    def join(parts: Sequence[Documents]) -> Documents:
        # A part without tokens may have guessed its type.
        parts = [part for part in parts if part.tokens] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        return Documents(
            {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.lines for part in parts]),
        )

    @property
    def tokens(self) -> int:
        return len(self.columns["input_ids"])

    def ends(self) -> Numbers:
        return np.cumsum(self.lengths)

    def cut_at(self, places: Numbers) -> Documents:
        """The same tokens, with a document ending at each of `places` too."""
        ends = self.ends()
        new_ends = np.union1d(ends, places)
        return Documents(
            self.columns, np.diff(new_ends, prepend=0), self.lines[np.searchsorted(ends, new_ends)]
        )

    def no_longer_than(self, length: int) -> Documents:
        ends = self.ends()
        long = np.flatnonzero(self.lengths > length)
        cuts = (self.lengths[long] - 1) // length
        within = np.arange(cuts.sum()) - np.repeat(np.cumsum(cuts) - cuts, cuts) + 1
        return self.cut_at(np.repeat(ends[long] - self.lengths[long], cuts) + within * length)

    def split(self, count: int) -> tuple[Documents, Documents]:
        """The first `count` documents, and the others."""
        edge = int(self.lengths[:count].sum())
        first = {name: values[:edge] for name, values in self.columns.items()}
        others = {name: values[edge:] for name, values in self.columns.items()}
        return (
            Documents(first, self.lengths[:count], self.lines[:count]),
            Documents(others, self.lengths[count:], self.lines[count:]),
        )

    def take(self, indices: Sequence[int]) -> Documents:
        order = np.array(indices, np.int64)
        starts, lengths = (self.ends() - self.lengths)[order], self.lengths[order]
        columns = {
            name: Ragged(values, self.lengths).spans(starts, lengths).values
            for name, values in self.columns.items()
        }
        return Documents(columns, lengths, self.lines[order])

    def one_a_row(self, split: str) -> Batch:
        lists = {name: Ragged(values, self.lengths).to_arrow() for name, values in self.columns.items()}
        return Batch(pa.table(lists), self.lines, split)

    def packed(self, counts: Numbers, split: str) -> Batch:
        """Rows of `counts` documents each. A row has the line of its first."""
        firsts = np.cumsum(counts) - counts
        row_lengths = np.add.reduceat(self.lengths, firsts)
        lists = {name: Ragged(values, row_lengths).to_arrow() for name, values in self.columns.items()}
        lists["seq_lengths"] = Ragged(self.lengths.astype(np.int32), counts).to_arrow()
        return Batch(pa.table(lists), self.lines[firsts], split)
