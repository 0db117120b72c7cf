"""Move shares of `train` to other splits, by a hash of each row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardwright.job.source import DEFAULT_SPLIT
from shardwright.job.steps import SplitSettings
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.hashing import Hashes, hash_column, hash_rows, hash_text, mix

# Where a row lies is no part of it: a copy in another file must fall into the same split.
_ORIGIN = ("_file", "_line")


class Split(Step):
    """A row's split depends on nothing but the row, the seed and the shares.

    Each split draws by its own name from the rows that those before it left. So adding one at the
    end moves no row of the others, and a second split step is independent of the first.
    """

    kind = "split"

    def __init__(self, settings: SplitSettings, base: Path) -> None:
        self._shares = settings.shares
        self._by = list(dict.fromkeys(settings.by or ()))
        self._seed = settings.seed

    def fingerprint(self) -> object:
        return [list(self._shares.items()), self._by, str(self._seed)]

    def new_splits(self) -> Sequence[str]:
        return list(self._shares)

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._by)
        return schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        if batch.split != DEFAULT_SPLIT:
            return [batch]
        hashes = self._hashes(batch.table)[:, 0]
        staying, share_left = np.ones(len(batch), np.bool_), 1.0
        moved = []
        for name, share in self._shares.items():
            draws = mix(hashes + hash_text(f"{self._seed}/{name}")[0]) >> np.uint64(11)
            taken = staying & (draws < int(share / share_left * 2**53))
            moved.append(Batch(batch.table, batch.lines, name).keep(taken))
            staying &= ~taken
            share_left -= share
        return [part for part in (batch.keep(staying), *moved) if len(part)]

    def _hashes(self, table: pa.Table) -> Hashes:
        # Text is read, since one `007` in a new CSV file turns a column of numbers into text.
        if len(self._by) == 1:
            return hash_column(table[self._by[0]], read_text=True)
        names = self._by or [name for name in table.schema.names if name not in _ORIGIN]
        return hash_rows(table.select(names) if names else table, read_text=True)
