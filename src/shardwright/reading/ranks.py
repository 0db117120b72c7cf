"""Which of the training job's processes this one is."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from shardwright.reading.arguments import ArgumentError, whole_number
from shardwright.reading.framework_compat import (
    awaiting_lightning_rank,
    lightning_trainer,
    split_by_accelerate,
)


class Ranks(NamedTuple):
    rank: int
    world_size: int


def find_ranks(rank: int | None = None, world_size: int | None = None) -> Ranks:
    """What is not given comes from the framework that asks, `torch.distributed`, or RANK and WORLD_SIZE."""
    if split_by_accelerate():
        if rank or world_size not in (None, 1):
            raise ArgumentError(
                "accelerate splits these rows by rank itself, so splitting them here too would lose some. "
                "Leave out rank and world_size, or use ds.to_dataloader(); with Trainer, ds.for_model()."
            )
        return Ranks(0, 1)
    distributed = sys.modules.get("torch.distributed")
    grouped = (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )
    if rank is None and world_size is None:
        # These count the model's replicas, of which there are fewer than processes if it is split.
        if (trainer := lightning_trainer()) and (replicas := trainer.distributed_sampler_kwargs):
            return Ranks(replicas["rank"], replicas["num_replicas"])
        if not grouped and awaiting_lightning_rank():
            return Ranks(0, 1)  # As in the first process, so that all compute the same from `len`.
    if world_size is None:
        world_size = grouped.get_world_size() if grouped else _from_environment("WORLD_SIZE")
    world_size = whole_number("world_size", 1 if world_size is None else world_size, 1)
    if rank is None and world_size > 1:
        rank = grouped.get_rank() if grouped else _from_environment("RANK")
        if rank is None:  # Guessing 0 would give every process the same rows.
            raise ArgumentError(f"world_size is {world_size}, and the rank is unknown. Pass it, or set RANK.")
    rank = whole_number("rank", rank or 0)
    if rank >= world_size:
        raise ArgumentError(f"rank must be below world_size, which is {world_size}, not {rank}.")
    return Ranks(rank, world_size)


def _from_environment(name: str) -> int | None:
    if not (text := os.environ.get(name)):
        return None
    try:
        return int(text)
    except ValueError:
        raise ArgumentError(f"{name} must be a whole number, not {text!r}.") from None
