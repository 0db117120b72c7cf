"""Turn (copy, first) pairs of rows into a compact list of the rows to remove from each shard."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.cache.blobs import read_checked
from shardwright.steps.base import BarrierTask, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.rows import Stretch
from shardwright.steps.dedup.shuffle import BlobRange, WorkLimits

EXAMPLES = 5
_MOST_LISTED = 16

# A few row numbers, or the path of a bitmap. Either is a function of the rows alone.
RemovedRows = list[int] | str


@dataclass(frozen=True)
class ListRemovals(BarrierTask):
    """Gives [shard, split, RemovedRows] for each stretch with copies, and a few pairs as examples."""

    stored_name = "Settle"

    stretches: list[Stretch]
    pairs: list[BlobRange]
    limits: WorkLimits

    @property
    def label(self) -> str:
        return "list copies"

    def run(self, workspace: Workspace) -> dict[str, Any]:
        base = self.stretches[0].row
        removed = np.zeros(sum(stretch.rows for stretch in self.stretches), np.bool_)
        examples: dict[int, int] = {}
        for pairs in shuffle.loads(workspace, "pair", self.pairs, self.limits):
            removed[pairs["key"] - np.uint64(base)] = True
            for copy in np.flatnonzero(removed)[:EXAMPLES] + base:
                if len(firsts := pairs["first"][pairs["key"] == np.uint64(copy)]):
                    examples[int(copy)] = min(int(firsts.min()), examples.get(int(copy), 2**64))
        removals = [
            [stretch.shard, stretch.split, _encode(mask, workspace)]
            for stretch in self.stretches
            if (mask := removed[stretch.row - base :][: stretch.rows]).any()
        ]
        # These keys are stored in caches.
        return {"losses": removals, "examples": sorted(examples.items())[:EXAMPLES]}


def _encode(removed: NDArray[np.bool_], workspace: Workspace) -> RemovedRows:
    if np.count_nonzero(removed) <= _MOST_LISTED:
        return [int(number) for number in np.flatnonzero(removed)]
    with workspace.new_blob() as blob:
        blob.write(np.packbits(removed).tobytes())
        workspace.tick()
        return workspace.keep_blob(blob)


def decode(removal: RemovedRows, workspace: Workspace) -> NDArray[np.int64]:
    if isinstance(removal, list):
        return np.array(removal, np.int64)
    bitmap = read_checked(workspace.store, removal)
    return np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8))).astype(np.int64)
