"""A dataset for torch's own DataLoader."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from shardwright.reading.arguments import epoch_number
from shardwright.reading.formats import optional_import
from shardwright.reading.order.base import RowOrder
from shardwright.reading.ranks import Ranks, find_ranks
from shardwright.reading.rows.base import RowLookup
from shardwright.reading.stream import read_rows

if TYPE_CHECKING:
    import torch
else:
    torch = optional_import("torch")


class TorchDataset(torch.utils.data.IterableDataset[dict[str, Any]]):
    """Rank `r` of `W` gets rows `r`, `r + W`, ..., and its workers take those in turn."""

    def __init__(self, order: RowOrder, rows: RowLookup) -> None:
        self._order, self._rows = order, rows
        # In shared memory, so that persistent workers see `set_epoch`.
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu").share_memory_()
        self._parents_ranks: Ranks | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it is told.
        return vars(self) | {"_parents_ranks": find_ranks()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch_number(epoch))

    def __len__(self) -> int:
        """This rank's rows."""
        self._order.finite_length()
        return len(self._positions())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        positions = self._positions()
        if worker := torch.utils.data.get_worker_info():
            positions = positions[worker.id :: worker.num_workers]
        return read_rows(self._order, self._rows, positions, int(self._epoch))

    def _positions(self) -> range:
        told = self._parents_ranks if torch.utils.data.get_worker_info() else None
        rank, world_size = told if told and told.world_size > 1 else find_ranks()
        return range(rank, self._order.end, world_size)
