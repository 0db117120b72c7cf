"""From the index that a caller passes to positions in an order."""

from __future__ import annotations

import operator
from collections.abc import Iterable

import numpy as np

from shardwright.reading.arguments import ArgumentError
from shardwright.reading.order.base import Ints, RowOrder

# For pandas' habits, by numpy's kind of the items.
_INSTEAD = {"U": " For columns, use select_columns.", "b": " For a mask, pass numpy.flatnonzero(mask)."}


def key_positions(order: RowOrder, key: int | slice | Iterable[int]) -> tuple[Ints, bool]:
    """The positions that `ds[key]` means, and whether `key` is a single number."""
    if isinstance(key, slice):
        if key.stop is None or min(key.start or 0, key.stop, key.step or 0) < 0:
            order.finite_length()  # These need an end.
        return np.arange(*key.indices(order.end)), False
    if isinstance(key, Iterable) and getattr(key, "ndim", None) != 0:
        return checked_positions(order, key), False
    return checked_positions(order, [operator.index(key)]), True  # type: ignore[arg-type]


def checked_positions(order: RowOrder, indices: Iterable[int]) -> Ints:
    """Negative ones count from the end."""
    given = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
    if not given.size:
        return np.empty(0, np.int64)
    huge = given.dtype == object and all(isinstance(index, int) for index in given.flat)
    if given.ndim != 1 or not (given.dtype.kind in "iu" or huge):
        advice = _INSTEAD.get(given.dtype.kind, "")
        raise ArgumentError(f"positions must be a flat list of whole numbers, not of {given.dtype}.{advice}")
    lowest, highest = int(given.min()), int(given.max())
    if highest >= order.end or (lowest < 0 and lowest < -order.finite_length()):
        wrong = highest if highest >= order.end else lowest
        raise IndexError(f"there is no row {wrong} in a dataset of {order.end} rows")
    positions = given.astype(np.int64)
    return np.where(positions < 0, positions + order.end, positions)
