"""From pairs to the rows that each shard loses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardwright.cache import layout
from shardwright.steps.base import BarrierTask, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.rows import Stretch
from shardwright.steps.dedup.shuffle import Limits, Slice

EXAMPLES = 5
_MOST_LISTED = 16

# A few row numbers, or the path of a bitmap. Either is a function of the rows alone.
Loss = list[int] | str


@dataclass(frozen=True)
class Settle(BarrierTask):
    """Gives [shard, split, loss] for each stretch that loses rows, and the earliest (copy, first) pairs."""

    stretches: list[Stretch]
    pairs: list[Slice]
    limits: Limits

    @property
    def label(self) -> str:
        return "list copies"

    def run(self, workspace: Workspace) -> dict[str, Any]:
        base = self.stretches[0].row
        lost = np.zeros(sum(stretch.rows for stretch in self.stretches), np.bool_)
        examples: dict[int, int] = {}
        for pairs in shuffle.loads(workspace, "pair", self.pairs, self.limits):
            lost[pairs["key"] - np.uint64(base)] = True
            for copy in np.flatnonzero(lost)[:EXAMPLES] + base:
                if len(firsts := pairs["first"][pairs["key"] == np.uint64(copy)]):
                    examples[int(copy)] = min(int(firsts.min()), examples.get(int(copy), 2**64))
        losses = [
            [stretch.shard, stretch.split, _encode(mask, workspace)]
            for stretch in self.stretches
            if (mask := lost[stretch.row - base :][: stretch.rows]).any()
        ]
        return {"losses": losses, "examples": sorted(examples.items())[:EXAMPLES]}


def _encode(lost: NDArray[np.bool_], workspace: Workspace) -> Loss:
    if np.count_nonzero(lost) <= _MOST_LISTED:
        return [int(number) for number in np.flatnonzero(lost)]
    with workspace.new_blob() as blob:
        blob.write(np.packbits(lost).tobytes())
        workspace.tick()
        return workspace.keep_blob(blob)


def decode(loss: Loss, workspace: Workspace) -> NDArray[np.int64]:
    if isinstance(loss, list):
        return np.array(loss, np.int64)
    bitmap = workspace.store.read(loss)
    if xxhash.xxh3_128_hexdigest(bitmap) != layout.checksum_of(loss):
        raise OSError(f"{loss} in the cache is damaged: run again with --force")
    return np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8))).astype(np.int64)
