"""Several datasets as one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Real

from shardwright.reading.arguments import ArgumentError, one_of, whole_number
from shardwright.reading.dataset import Dataset
from shardwright.reading.order.base import RowOrder
from shardwright.reading.order.interleave import Interleave
from shardwright.reading.order.joining import Concat, Shifted
from shardwright.reading.remix import Mixture
from shardwright.reading.rows.joined import JoinedRows


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """One dataset after the other. A column that one of them lacks is null there."""
    sources = _checked(datasets)
    if any(source._order.length is None for source in sources[:-1]):
        raise ArgumentError(
            "only the last dataset of concat may be endless: what follows one is never reached."
        )
    orders, rows = _join(sources)
    return Dataset(Concat(orders), rows)


def interleave(
    datasets: Iterable[Dataset],
    probabilities: Sequence[float] | None = None,
    seed: int = 0,
    stopping_strategy: str = "first_exhausted",
) -> Dataset:
    """Rows from each dataset in turn, or in the shares that `probabilities` gives.

    It ends when the first dataset has given its last row or, with `all_exhausted`, when each has;
    until then the others start again. A dataset with no rows or no weight is left out.
    """
    sources = _checked(datasets)
    one_of("stopping_strategy", stopping_strategy, ["first_exhausted", "all_exhausted"])
    seed = whole_number("seed", seed, None)
    weights = [1.0] * len(sources) if probabilities is None else _weights(probabilities, len(sources))
    kept = [index for index, source in enumerate(sources) if source and weights[index]]
    if not kept:
        return sources[0].take(0)
    until_all = stopping_strategy == "all_exhausted"
    if len(kept) == 1:
        order, rows = sources[kept[0]]._order, sources[kept[0]]._rows
        mixed = Interleave([order], None, seed, until_all)
    else:
        orders, rows = _join([sources[index] for index in kept])
        shares = None if probabilities is None else [weights[index] for index in kept]
        order = mixed = Interleave(orders, shares, seed, until_all)
    return Dataset(order, rows, Mixture([(source._order, source._rows) for source in sources], kept, mixed))


def _checked(datasets: Iterable[Dataset]) -> list[Dataset]:
    sources = [] if isinstance(datasets, Dataset) else list(datasets)
    if not sources or not all(isinstance(source, Dataset) for source in sources):
        raise ArgumentError("pass a list of one or more shardwright datasets.")
    return sources


def _weights(probabilities: Sequence[float], count: int) -> list[float]:
    if len(probabilities) != count:
        raise ArgumentError(f"there are {count} datasets and {len(probabilities)} probabilities.")
    if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in probabilities):
        raise ArgumentError(f"probabilities must be finite numbers from 0 up, not {list(probabilities)}.")
    return [float(weight) for weight in probabilities]


def _join(sources: list[Dataset]) -> tuple[list[RowOrder], JoinedRows]:
    rows = JoinedRows([source._rows for source in sources])
    return [Shifted(source._order, int(rows.starts[i])) for i, source in enumerate(sources)], rows
