"""Find near copies: pair each row with earlier rows whose MinHash signatures agree with its own.

Rows that share a band of their signatures are candidates. A row is compared with the first and the
latest earlier row of each of its bands, so the work is linear however many rows share one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.steps.base import BarrierTask, TaskRunner, Workspace
from shardwright.steps.dedup import shuffle
from shardwright.steps.dedup.minhash import HASHES, Signatures
from shardwright.steps.dedup.removals import EXAMPLES
from shardwright.steps.dedup.rows import Stretch, bounds_of, group_stretches
from shardwright.steps.dedup.shuffle import LAYOUTS, BlobRange, Keys, Records, WorkLimits
from shardwright.steps.hashing import hash_text, mix

# The least chance that a pair right at the threshold shares a band.
_CANDIDATE_CHANCE = 0.9
_PAIRS_AT_A_TIME = 1 << 14


def band_width(threshold: float) -> int:
    """The widest band, and so the fewest candidates, that finds the pairs at `threshold`."""
    widths = range(2, HASHES + 1)
    return max((w for w in widths if 1 - (1 - threshold**w) ** (HASHES // w) >= _CANDIDATE_CHANCE), default=2)


def near_pairs(
    runner: TaskRunner, stretches: list[Stretch], exact: list[BlobRange], threshold: float, limits: WorkLimits
) -> list[BlobRange]:
    """Rows in the pairs `exact` take no part, since their first copies stand for them."""
    width, needed = band_width(threshold), math.ceil(threshold * HASHES)
    row_bytes = max(LAYOUTS["signature"].itemsize, HASHES // width * LAYOUTS["band"].itemsize)
    groups = group_stretches(stretches, limits.load_bytes // row_bytes, limits.fan_out)

    def by_row(layout: str, parts: list[BlobRange]) -> list[tuple[list[Stretch], list[BlobRange]]]:
        return list(
            zip(groups, shuffle.regroup(runner, layout, parts, bounds_of(groups), limits), strict=True)
        )

    bands = shuffle.gather(runner, [CutBands(*work, width) for work in by_row("pair", exact)])
    by_band = shuffle.regroup_by_hash(runner, "band", bands, limits)
    candidates = shuffle.gather(runner, [FindCandidates(parts, limits) for parts in by_band])
    results = runner.run([Confirm(*work, needed, limits) for work in by_row("pair", candidates) if work[1]])
    pairs = [BlobRange(*part) for confirmed, _ in results for part in confirmed]
    questions = by_row("question", [BlobRange(*part) for _, asked in results for part in asked])
    return pairs + shuffle.gather(
        runner, [ConfirmAcrossGroups(*work, needed, limits) for work in questions if work[1]]
    )


def _signatures(workspace: Workspace, stretches: Sequence[Stretch]) -> Signatures:
    parts = [
        shuffle.read(workspace, "signature", BlobRange(s.signatures, s.start, s.stop)) for s in stretches
    ]
    return shuffle.join("signature", parts)["signature"]


def _agree(left: Signatures, right: Signatures, needed: int) -> NDArray[np.bool_]:
    agreed: NDArray[np.bool_] = (left == right).sum(axis=1, dtype=np.uint8) >= needed
    return agreed


def _in_chunks(records: Records) -> Iterator[Records]:
    return (records[start : start + _PAIRS_AT_A_TIME] for start in range(0, len(records), _PAIRS_AT_A_TIME))


def _distinct(pairs: Records) -> Records:
    pairs = pairs.take(np.lexsort([pairs["first"], pairs["key"]]))
    return pairs.compress(shuffle.starts_of_runs(pairs["key"], pairs["first"]))


@dataclass(frozen=True)
class CutBands(BarrierTask):
    """Writes a hash of each band, which is `width` values of a signature, with its row's number."""

    stored_name = "CutBands"

    stretches: list[Stretch]
    exact: list[BlobRange]
    width: int

    @property
    def label(self) -> str:
        return "cut signatures into bands"

    def run(self, workspace: Workspace) -> list[BlobRange]:
        return shuffle.write(workspace, self._bands(workspace))

    def _bands(self, workspace: Workspace) -> Iterator[Records]:
        base, count = self.stretches[0].row, HASHES // self.width
        is_copy = np.zeros(sum(stretch.rows for stretch in self.stretches), np.bool_)
        for part in self.exact:
            is_copy[shuffle.read(workspace, "pair", part)["key"] - np.uint64(base)] = True
        weights = mix(np.arange(1, self.width + 1, dtype=np.uint64)) | np.uint64(1)
        for stretch in self.stretches:
            signatures = _signatures(workspace, [stretch])
            live = np.flatnonzero(signatures.any(axis=1) & ~is_copy[stretch.row - base :][: stretch.rows])
            salts = mix(np.arange(count, dtype=np.uint64) + hash_text(stretch.split)[0])
            for rows in _in_chunks(live):
                bands = signatures[rows, : count * self.width].reshape(len(rows), count, self.width)
                keys = mix(bands.astype(np.uint64) @ weights + salts)
                yield shuffle.records("band", key=keys.ravel(), row=np.repeat(rows + stretch.row, count))


@dataclass(frozen=True)
class FindCandidates(BarrierTask):
    """Pairs rows that share a band. Bands come in row order; only the first and latest row are held."""

    stored_name = "FindCandidates"

    bands: list[BlobRange]
    limits: WorkLimits

    @property
    def label(self) -> str:
        return "find candidates"

    def run(self, workspace: Workspace) -> list[BlobRange]:
        return shuffle.write(workspace, self._pairs(workspace))

    def _pairs(self, workspace: Workspace) -> Iterator[Records]:
        held = shuffle.join("band", [])
        for load in shuffle.loads(workspace, "band", self.bands, self.limits):
            bands = shuffle.join("band", [held, load])
            order = shuffle.repeated(bands["key"])
            order = order[np.argsort(bands["key"][order], kind="stable")]
            rows: Keys = bands["row"][order]
            opens = shuffle.starts_of_runs(bands["key"][order])
            first, latest = rows[opens][np.cumsum(opens) - 1], np.roll(rows, 1)
            new = ~opens & (order >= len(held))
            yield shuffle.records("pair", key=rows[new], first=first[new])
            new &= latest != first
            yield shuffle.records("pair", key=rows[new], first=latest[new])
            held = np.delete(bands, order[~opens & ~np.roll(opens, -1)])


@dataclass(frozen=True)
class Confirm(BarrierTask):
    """Compares the signatures of the candidate pairs whose rows both lie in `stretches`.

    For the other pairs it writes the later row's signature as a "question" for `ConfirmAcrossGroups`.
    """

    stored_name = "Confirm"

    stretches: list[Stretch]
    candidates: list[BlobRange]
    needed: int
    limits: WorkLimits

    @property
    def label(self) -> str:
        return "compare signatures"

    def run(self, workspace: Workspace) -> tuple[list[BlobRange], list[BlobRange]]:
        pairs = shuffle.join("pair", [])
        for load in shuffle.loads(workspace, "pair", self.candidates, self.limits):
            pairs = _distinct(shuffle.join("pair", [pairs, load]))
        signatures, base = _signatures(workspace, self.stretches), np.uint64(self.stretches[0].row)
        agreeing = [
            some.compress(
                _agree(signatures[some["key"] - base], signatures[some["first"] - base], self.needed)
            )
            for some in _in_chunks(pairs.compress(pairs["first"] >= base))
        ]
        confirmed = shuffle.join("pair", agreeing)
        confirmed = confirmed.compress(shuffle.starts_of_runs(confirmed["key"]))
        # One match makes a copy. Only a row that may become an example needs its earliest.
        decided = np.zeros(len(signatures), np.bool_)
        decided[confirmed["key"][EXAMPLES:] - base] = True
        questions = (
            shuffle.records(
                "question", key=some["first"], row=some["key"], signature=signatures[some["key"] - base]
            )
            for some in _in_chunks(pairs.compress((pairs["first"] < base) & ~decided[pairs["key"] - base]))
        )
        return shuffle.write(workspace, [confirmed]), shuffle.write(workspace, questions)


@dataclass(frozen=True)
class ConfirmAcrossGroups(BarrierTask):
    """Compares the signatures that `Confirm` passed on with those of earlier rows in `stretches`."""

    stored_name = "Answer"

    stretches: list[Stretch]
    questions: list[BlobRange]
    needed: int
    limits: WorkLimits

    @property
    def label(self) -> str:
        return "compare signatures across shards"

    def run(self, workspace: Workspace) -> list[BlobRange]:
        return shuffle.write(workspace, self._pairs(workspace))

    def _pairs(self, workspace: Workspace) -> Iterator[Records]:
        signatures, base = _signatures(workspace, self.stretches), np.uint64(self.stretches[0].row)
        for load in shuffle.loads(workspace, "question", self.questions, self.limits):
            agreed = _agree(load["signature"], signatures[load["key"] - base], self.needed)
            yield shuffle.records("pair", key=load["row"][agreed], first=load["key"][agreed])
