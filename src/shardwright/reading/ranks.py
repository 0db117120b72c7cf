"""Which of the training job's processes this one is."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from shardwright.reading.arguments import ArgumentError, whole_number


class Ranks(NamedTuple):
    rank: int
    world_size: int


def find_ranks(rank: int | None = None, world_size: int | None = None) -> Ranks:
    """What is not given comes from `torch.distributed`, then from RANK and WORLD_SIZE."""
    distributed = sys.modules.get("torch.distributed")
    grouped = (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )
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
