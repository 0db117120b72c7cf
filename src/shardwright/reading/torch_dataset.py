"""A dataset for torch's own DataLoader."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from shardwright.reading.arguments import epoch_number
from shardwright.reading.collator import warn_of_dropped_columns
from shardwright.reading.formats import optional_import
from shardwright.reading.framework_compat import lightning_trainer, split_by_accelerate, starting_torch_worker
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

    def __init__(self, order: RowOrder, rows: RowLookup, rank: int | None, world_size: int | None) -> None:
        if rank is not None or world_size is not None:
            find_ranks(rank, world_size)  # A wrong one fails here, not in a worker.
        self._order, self._rows, self._given_ranks = order, rows, (rank, world_size)
        # In shared memory, so that persistent workers see `set_epoch`. Negative until that is called.
        self._epoch = torch.full((), -1, dtype=torch.int64, device="cpu").share_memory_()
        # A spawned worker is in no process group and cannot see Lightning, so it is told.
        self._parents_ranks: Ranks | None = None
        self._parents_epoch: int | None = None
        self._passes_in_worker = 0

    def __getstate__(self) -> dict[str, Any]:
        if not starting_torch_worker():
            return vars(self)
        return vars(self) | {"_parents_ranks": self._ranks(), "_parents_epoch": _lightning_epoch()}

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
        if self._rows.schema is not None:
            warn_of_dropped_columns(self._rows.schema.names)
        positions, epoch = self._positions(), int(self._epoch)
        if worker := torch.utils.data.get_worker_info():
            positions = positions[worker.id :: worker.num_workers]
        if epoch < 0:
            # Lightning never calls `set_epoch`. A persistent worker knows only the epoch of its start.
            begun = _lightning_epoch() if self._parents_epoch is None else self._parents_epoch
            epoch = 0 if begun is None else begun + self._passes_in_worker
        self._passes_in_worker += worker is not None
        return read_rows(self._order, self._rows, positions, epoch)

    def _ranks(self) -> Ranks:
        if self._parents_ranks and not split_by_accelerate():
            return self._parents_ranks
        return find_ranks(*self._given_ranks)

    def _positions(self) -> range:
        rank, world_size = self._ranks()
        return range(rank, self._order.end, world_size)


def _lightning_epoch() -> int | None:
    trainer = lightning_trainer()
    return trainer.current_epoch if trainer and trainer.training else None
