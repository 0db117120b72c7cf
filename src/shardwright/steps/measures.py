"""A number that a step works out for each row, and the bins of its histogram."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

_BINS = 50


@dataclass(frozen=True)
class Measure:
    """The step drops a row whose value is below `minimum` or above `maximum`.

    The bins depend on these fields alone, so the histograms of all shards add up.
    """

    name: str
    # The range that is drawn. One more bin on each side holds what lies outside.
    low: float
    high: float
    # For counts and lengths. `low` must then be above 0.
    log: bool = False
    minimum: float | None = None
    maximum: float | None = None
    description: str = ""

    @cached_property
    def edges(self) -> NDArray[np.float64]:
        """Each threshold is one of them, so that no bin holds both kept and dropped rows."""
        marks = [mark for mark in (self.minimum, self.maximum) if mark is not None and np.isfinite(mark)]
        marks = [mark for mark in marks if mark > 0 or not self.log]
        low, high = min([self.low, *marks]), max([self.high, *marks])
        spaced = (np.geomspace if self.log else np.linspace)(low, high, _BINS + 1)
        # Whole numbers would leave most of the narrow bins of a log scale empty.
        edges = np.array([float(f"{edge:.2g}" if self.log else f"{edge:.6g}") for edge in spaced])
        edges = np.round(edges) if self.log and low >= 1 else edges
        nearest = [int(np.abs(edges - mark).argmin()) for mark in marks]
        return np.unique(np.concatenate([np.delete(edges, nearest), marks]))

    def histogram(self, values: NDArray[np.number]) -> NDArray[np.int64]:
        """One count more than there are edges. NaN is left out."""
        numbers = np.asarray(values, np.float64)
        bins = np.searchsorted(self._starts, numbers[~np.isnan(numbers)], side="right")
        return np.bincount(bins, minlength=len(self.edges) + 1)

    @cached_property
    def _starts(self) -> NDArray[np.float64]:
        """A value on an edge goes to the side on which a threshold there would keep it."""
        if self.maximum is None:
            return self.edges
        is_upper = self.edges > (self.edges[0] if self.minimum is None else self.minimum)
        return np.where(is_upper | (self.edges == self.maximum), np.nextafter(self.edges, np.inf), self.edges)
