"""A histogram as the page draws it, with the share of rows that other thresholds would drop."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import accumulate

from shardwright.cache.findings import Histogram
from shardwright.display.numbers import percent, short_number
from shardwright.job.units import counted

# Empty bins that are drawn on each side of the values and thresholds.
_MARGIN = 4
# How far, in bins, the other thresholds are from the job's.
_MOVES = (-4, -2, 0, 2, 4)


@dataclass
class Bar:
    # In percent of the tallest.
    height: float
    is_dropped: bool
    hint: str


@dataclass
class Threshold:
    # "below" or "above": the side that is dropped.
    side: str
    value: str
    # In percent of the width.
    position: float
    # Thresholds nearby, and the job's own: its value, the share of rows past it, and whether it is the job's.
    choices: list[tuple[str, str, bool]]


@dataclass
class Chart:
    name: str
    description: str
    rows: int
    bars: list[Bar]
    # Positions and labels.
    ticks: list[tuple[float, str]]
    thresholds: list[Threshold] = field(default_factory=list)
    rows_past: int = 0


def chart_of(histogram: Histogram) -> Chart:
    edges, counts = histogram.edges, histogram.counts
    total, below = sum(counts), list(accumulate(counts))
    # Edge `n` lies between the bins `n` and `n + 1`.
    sides = {"below": histogram.minimum, "above": histogram.maximum}
    marks = {
        side: edges.index(value) for side, value in sides.items() if value is not None and value in edges
    }
    shown = [number for number, count in enumerate(counts) if count] + [*marks.values()]
    first, stop = max(min(shown) - _MARGIN, 0), min(max(shown) + 1 + _MARGIN, len(counts))

    def position(edge: int) -> float:
        return round(100 * (edge + 1 - first) / (stop - first), 2)

    def past(side: str, edge: int) -> int:
        return below[edge] if side == "below" else total - below[edge]

    bars = [
        Bar(
            # By the square root, since one bin often holds most rows and the others would not show.
            max(round(100 * math.sqrt(counts[number] / max(counts)), 1), 2) if counts[number] else 0,
            number <= marks.get("below", -1) or number > marks.get("above", len(counts)),
            f"{_range_of(edges, number)}: {counted(counts[number], 'row')}",
        )
        for number in range(first, stop)
    ]
    drawn = range(first, min(stop - 1, len(edges)))
    ticks = [(position(edge), short_number(edges[edge])) for edge in drawn[:: max(1, len(drawn) // 4)]]
    chart = Chart(histogram.name, histogram.description, total, bars, ticks)
    for side, edge in marks.items():
        others = [edge + move for move in _MOVES if 0 <= edge + move < len(edges)]
        choices = [(short_number(edges[at]), percent(past(side, at), total), at == edge) for at in others]
        chart.thresholds.append(Threshold(side, short_number(edges[edge]), position(edge), choices))
        chart.rows_past += past(side, edge)
    return chart


def _range_of(edges: list[float], number: int) -> str:
    if number == 0:
        return f"below {edges[0]:,g}"
    return (
        f"above {edges[-1]:,g}" if number == len(edges) else f"{edges[number - 1]:,g} to {edges[number]:,g}"
    )
