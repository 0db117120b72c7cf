"""A mixture's sources, and how far each has come, so that another mixture can go on from there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from shardwright.cache.layout import digest
from shardwright.reading.order.base import RowOrder
from shardwright.reading.order.interleave import Interleave
from shardwright.reading.order.slicing import Pinned, Slice
from shardwright.reading.rows.base import RowLookup


def digests(order: RowOrder, rows: RowLookup) -> tuple[str, str]:
    """Names for a dataset's data and for its order, as a loader's state holds them."""
    return digest(rows.identity()), digest(order.describe())


@dataclass(frozen=True)
class Mixture:
    """What `interleave` was given. A source with no weight is here too, since it may get some later."""

    sources: Sequence[tuple[RowOrder, RowLookup]]
    # The sources that `order` draws on.
    active: Sequence[int]
    order: Interleave
    # The `n` of a `take` that follows.
    limit: int | None = None

    def taking(self, n: int) -> Mixture:
        return replace(self, limit=n if self.limit is None else min(n, self.limit))

    def names(self, epoch: int) -> list[str]:
        """`data:order` for each source. Under `take`, later epochs are not in their own order."""
        pinned = ":pinned" if self.limit is not None and epoch else ""
        return [name + pinned for name in self._names]

    @cached_property
    def _names(self) -> list[str]:
        return [":".join(digests(*source)) for source in self.sources]

    def given(self, position: int) -> list[int]:
        """How many rows each source gives before `position`, in an epoch with no remix."""
        counts = dict(zip(self.active, self.order.given(position), strict=True))
        return [counts.get(index, 0) for index in range(len(self.sources))]

    def continued(self, given: Sequence[int]) -> RowOrder:
        """The order of an epoch in which each source has given that many rows already."""
        order = self.order.continued(sum(given), [given[index] for index in self.active])
        return order if self.limit is None else Pinned(Slice(order, 0, min(self.limit, order.end)))
