"""A mixture of orders, whose length is known before a row is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from math import lcm

import numpy as np

from shardwright.reading.order.base import MAX_LENGTH, Ints, Keys, RowOrder, edges_of, groups
from shardwright.reading.order.joining import Concat, repeat
from shardwright.reading.order.permutation import mix, seed_key
from shardwright.reading.order.slicing import Slice

_CYCLE = 1024
# Taking this many positions at a time from a source keeps each of up to 8 ranks in its own lanes.
_RUN = 8
_FEW_SOURCES = 8
_BLOCK_BYTES = 2 << 20


class _Turns(ABC):
    """Decides which source of a mixture gives the row at each position."""

    @abstractmethod
    def sources(self, positions: Ints) -> tuple[Ints, Ints]:
        """The source of each position, and how many rows that source gave before it."""

    @abstractmethod
    def given(self, position: int) -> list[int]:
        """How many rows each source gives before `position`."""

    @abstractmethod
    def exhausted(self, source: int, rows: int) -> int:
        """The length of a mixture that ends because `source` has given `rows`."""


class _InTurn(_Turns):
    def __init__(self, count: int) -> None:
        self._count = count

    def sources(self, positions: Ints) -> tuple[Ints, Ints]:
        return positions % self._count, positions // self._count

    def given(self, position: int) -> list[int]:
        return [(position - source + self._count - 1) // self._count for source in range(self._count)]

    def exhausted(self, source: int, rows: int) -> int:
        return rows * self._count


class _ByWeight(_Turns):
    """Gives each source its share of each cycle of positions, in a seeded order. Fractions carry over."""

    def __init__(self, weights: Sequence[float], seed: int, run: int) -> None:
        exact = [Fraction(weight) for weight in weights]
        scale = lcm(*(weight.denominator for weight in exact))
        self._weights = [int(weight * scale) for weight in exact]
        self._key = np.array([seed_key("interleave", seed)], np.uint64)
        self._run = run

    def _quotas(self, cycles: int) -> list[int]:
        """Each source's positions in the first cycles. Split off one by one, so that no count falls."""
        turns, weight_left, dealt = cycles * _CYCLE, sum(self._weights), []
        for weight in self._weights:
            dealt.append(turns * weight // weight_left)
            turns, weight_left = turns - dealt[-1], weight_left - weight
        return dealt

    def _cycle(self, cycle: int) -> tuple[Ints, Ints]:
        """The source of each turn of a cycle, and how many turns that source had before."""
        before = np.array(self._quotas(cycle))
        quotas = np.array(self._quotas(cycle + 1)) - before
        owners = np.repeat(np.arange(len(quotas)), quotas)
        sources = owners[np.argsort(mix(mix(self._key, cycle), np.arange(_CYCLE)))]
        earlier = np.empty(_CYCLE, np.int64)
        earlier[np.argsort(sources, kind="stable")] = (
            np.arange(_CYCLE) + (before - edges_of(quotas)[:-1])[owners]
        )
        return sources, earlier

    def sources(self, positions: Ints) -> tuple[Ints, Ints]:
        turns, within = np.divmod(positions, self._run)
        sources, earlier = np.empty_like(turns), np.empty_like(turns)
        for cycle, places in groups(turns // _CYCLE):
            sources[places], earlier[places] = (found[turns[places] % _CYCLE] for found in self._cycle(cycle))
        return sources, earlier * self._run + within

    def given(self, position: int) -> list[int]:
        cycle, within = divmod(position, _CYCLE * self._run)
        sources = np.repeat(self._cycle(cycle)[0], self._run)[:within]
        counts = np.bincount(sources, minlength=len(self._weights)).tolist()
        return [turns * self._run + count for turns, count in zip(self._quotas(cycle), counts, strict=True)]

    def exhausted(self, source: int, rows: int) -> int:
        turn, within = divmod(rows - 1, self._run)
        low, high = 0, MAX_LENGTH // _CYCLE
        if self._quotas(high)[source] <= turn:
            return MAX_LENGTH + 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._quotas(middle)[source] <= turn else (low, middle)
        sources, earlier = self._cycle(low)
        place = int(np.flatnonzero((sources == source) & (earlier == turn))[0])
        return (low * _CYCLE + place) * self._run + within + 1


class Interleave(RowOrder):
    """Every child has rows and weight. Each keeps its own order, and starts again once exhausted.

    Whose turn it is does not depend on the epoch, so neither does the length.
    """

    def __init__(
        self, children: Sequence[RowOrder], weights: Sequence[float] | None, seed: int, until_all: bool
    ) -> None:
        run = _RUN if any(child.has_lanes for child in children) else 1
        self._turns = _InTurn(len(children)) if weights is None else _ByWeight(weights, seed, run)
        self._lengths = [child.length for child in children]
        self._arguments, self._until_all = (weights, seed), until_all
        super().__init__(self._end([0] * len(children)), *children)
        # Even a source in stored order is in the middle of a block, and a reader has room for only a few.
        least = _BLOCK_BYTES if len(children) > _FEW_SOURCES else 0
        self.memory = sum(max(child.memory, least) for child in children)
        self._children = [repeat(child, None) for child in children]
        self._settings = weights and (weights, str(seed))

    def _end(self, leads: Sequence[int]) -> int | None:
        """The length, if each child has given `leads` more rows than it has had turns."""
        left = [(i, length - leads[i]) for i, length in enumerate(self._lengths) if length]
        ends = [self._turns.exhausted(i, rows) if rows > 0 else 0 for i, rows in left]
        endless = len(ends) < len(leads) if self._until_all else not ends
        return None if endless else (max if self._until_all else min)(ends)

    def given(self, position: int) -> list[int]:
        """How many rows each child gives before `position`."""
        return self._turns.given(position)

    def continued(self, position: int, given: Sequence[int]) -> RowOrder:
        """This mixture from `position` on, with each child going on after the rows that it has `given`.

        The turns go on from `position` too. Were they to start again, a run that is remixed often would
        get only the first few of them, and so the wrong shares.
        """
        leads = [rows - due for rows, due in zip(given, self.given(position), strict=True)]
        moved = [Slice(child, lead, None) for child, lead in zip(self._children, leads, strict=True)]
        end = self._end(leads)
        rest = Slice(
            Interleave(moved, *self._arguments, self._until_all),
            position,
            None if end is None else max(0, end - position),
        )
        # Positions before `position` are read only to pad a rank's last batch.
        return Concat([Slice(repeat(self, None), 0, position), rest])

    def locate(self, positions: Ints, epochs: Keys) -> Ints:
        sources, ids = self._turns.sources(positions)
        for source, places in groups(sources):
            ids[places] = self._children[source].locate(ids[places], epochs[places])
        return ids

    def describe(self) -> object:
        return "interleave", self.length, self._settings, [child.describe() for child in self._children]

    def gathered(self, start: int, stop: int) -> RowOrder:
        ranges = zip(self._children, self._turns.given(start), self._turns.given(stop), strict=True)
        return Concat([child.gathered(low, high) for child, low, high in ranges if low < high])
