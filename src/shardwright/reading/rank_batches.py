"""One rank's batches in one pass."""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.reading.formats import formatter
from shardwright.reading.full_rows import full_rows_shortcut
from shardwright.reading.order.base import RowOrder
from shardwright.reading.ranks import Ranks
from shardwright.reading.rows.base import RowLookup
from shardwright.reading.rows.batch import OutputBatch
from shardwright.reading.rows.block_pool import BlockPool
from shardwright.reading.stream import read_batches


@dataclass(frozen=True)
class RankBatches:
    """Each training step takes the next `step_rows` positions of the order, beginning at `start`.

    Rank `r` gets positions `r`, `r + world_size` and so on of each step.
    """

    order: RowOrder
    rows: RowLookup
    batch_size: int
    format: str
    collate: Callable[[Any], Any] | None
    drop_last: bool
    pad_ranks: bool
    ranks: Ranks
    epoch: int = 0
    start: int = 0
    # Makes a column `label` the target, whatever the job recorded.
    classifier: bool = False

    @property
    def step_rows(self) -> int:
        return self.batch_size * self.ranks.world_size

    @property
    def steps(self) -> int:
        """The number of steps in this pass, which is the same on every rank."""
        whole, rest = divmod(self.order.end - self.start, self.step_rows)
        return whole + (rest > 0 and not self.drop_last)

    def batches(self, worker: int = 0, workers: int = 1) -> Generator[Any, None, None]:
        """The finished batches of steps `worker`, `worker + workers` and so on."""
        rank, world_size = self.ranks
        stop = min(self.order.end, self.start + self.steps * self.step_rows)
        positions = range(self.start + rank, stop, world_size)
        with_rows = -(-len(positions) // self.batch_size)
        finish = self._finisher()
        numbers = range(worker, with_rows, workers)
        shortcut = full_rows_shortcut(self.rows) if self.format == "torch" and not self.collate else None
        for batch in read_batches(
            self.order, self.rows, positions, self.batch_size, self.epoch, numbers, shortcut
        ):
            yield finish(batch) if isinstance(batch, OutputBatch) else batch
        if with_rows < self.steps and with_rows % workers == worker:
            yield self._filler(finish)

    def _finisher(self) -> Callable[[OutputBatch], Any]:
        tokens = self.rows.tokens._replace(classifier=True) if self.classifier else self.rows.tokens
        if (collate := self.collate) is None:
            return formatter(self.format, tokens)
        # A list of rows is what collators written for torch expect.
        convert = OutputBatch.to_rows if self.format == "python" else formatter(self.format, tokens)
        return lambda batch: collate(convert(batch))

    def _filler(self, finish: Callable[[OutputBatch], Any]) -> Any:
        """The last batch of a rank for which no row is left."""
        left = (self.order.end - self.start) % self.step_rows
        ids = self.order.ids(np.array([(self.ranks.rank - left) % self.order.end]), self.epoch)
        batch = self.rows.fetch(ids, BlockPool(0))
        # Cut from a real row, since only that shows which columns and types a map gives.
        return finish(batch if self.pad_ranks else batch.emptied())
