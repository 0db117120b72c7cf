"""Turn (copy, first) pairs of rows into a compact list of the rows to remove from each shard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.cache.blobs import read_checked
from shardwright.cache.sampled_rows import SAMPLE_ROWS
from shardwright.steps.base import BarrierTask, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.rows import Stretch
from shardwright.steps.dedup.shuffle import BlobRange, Records, WorkLimits
from shardwright.steps.hashing import hash_text, mix

EXAMPLES = 5
_MOST_LISTED = 16

# A few row numbers, or the path of a bitmap. Either is a function of the rows alone.
RemovedRows = list[int] | str


@dataclass(frozen=True)
class ListRemovals(BarrierTask):
    """Gives [shard, split, RemovedRows] for each stretch with copies, the first pairs, and a sample."""

    stored_name = "Settle"

    stretches: list[Stretch]
    pairs: list[BlobRange]
    limits: WorkLimits
    # For each stretch, the rows of its split that come before it.
    rows_before: list[int]

    @property
    def label(self) -> str:
        return "list copies"

    def run(self, workspace: Workspace) -> dict[str, Any]:
        base = self.stretches[0].row
        removed = np.zeros(sum(stretch.rows for stretch in self.stretches), np.bool_)
        examples: dict[int, int] = {}
        sample: list[tuple[int, int, int]] = []
        for pairs in shuffle.loads(workspace, "pair", self.pairs, self.limits):
            removed[pairs["key"] - np.uint64(base)] = True
            for copy in np.flatnonzero(removed)[:EXAMPLES] + base:
                if len(firsts := pairs["first"][pairs["key"] == np.uint64(copy)]):
                    examples[int(copy)] = min(int(firsts.min()), examples.get(int(copy), 2**64))
            sample = lowest_pairs([*sample, *self._candidates(pairs)])
        removals = [
            [stretch.shard, stretch.split, _encode(mask, workspace)]
            for stretch in self.stretches
            if (mask := removed[stretch.row - base :][: stretch.rows]).any()
        ]
        # These keys are stored in caches.
        return {"losses": removals, "examples": sorted(examples.items())[:EXAMPLES], "sample": sample}

    def _candidates(self, pairs: Records) -> list[tuple[int, int, int]]:
        """The (rank, copy, first) of lowest rank. A rank hashes the row's number in its whole split."""
        copies, firsts = pairs["key"].astype(np.uint64), pairs["first"]
        starts = np.array([stretch.row for stretch in self.stretches], np.uint64)
        seeds = np.array([hash_text(stretch.split)[0] for stretch in self.stretches], np.uint64)
        seeds += np.array(self.rows_before, np.uint64) - starts
        ranks = mix(copies + seeds[starts.searchsorted(copies, "right") - 1])
        found = []
        for rank in np.unique(ranks)[:SAMPLE_ROWS].tolist():
            own = ranks == np.uint64(rank)
            found.append((rank, int(copies[own][0]), int(firsts[own].min())))
        return found


def lowest_pairs(ranked: Iterable[Sequence[int]]) -> list[tuple[int, int, int]]:
    """Of (rank, copy, first), those of lowest rank: each copy once, with the earliest row that it copies."""
    earliest: dict[int, tuple[int, int, int]] = {}
    for rank, copy, first in sorted(map(tuple, ranked)):
        earliest.setdefault(copy, (rank, copy, first))
    return list(earliest.values())[:SAMPLE_ROWS]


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
