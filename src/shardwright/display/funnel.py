"""The funnel: how many rows, bytes and tokens of each source are left after each step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.cache.findings import Amount, StepFindings
from shardwright.cache.manifest import Manifest, Report, StepReport
from shardwright.display.summary import row_flow
from shardwright.job.units import format_size

_BAR_CHARACTERS = 12


@dataclass(frozen=True)
class Level:
    """What is left after reading, or after a step."""

    title: str
    # Under the empty name if the job has one source, or if rows can no longer be told apart by source.
    by_source: dict[str, Amount]
    step: StepReport | None = None

    @property
    def total(self) -> Amount:
        return sum(self.by_source.values(), Amount())


def funnel(report: Report, findings: Sequence[StepFindings]) -> list[Level]:
    """Bytes and tokens are 0 throughout unless every shard has counted them."""
    is_complete = all(found.is_complete for found in findings)

    def known(amount: Amount) -> Amount:
        return amount if is_complete else Amount(amount.rows)

    left: dict[str, Amount] = {}
    for name, rows in [(s.name, s.rows_read) for s in report.sources] or [("", report.rows_read)]:
        first = next((found.sources[name].before for found in findings if name in found.sources), Amount())
        left[name] = known(Amount(rows, first.bytes, first.tokens))
    levels = [Level("read", left)]
    for step, found in zip(report.steps, findings, strict=True):
        after = {name: known(flow.after) for name, flow in found.sources.items()}
        total = sum(after.values(), Amount())
        if step.source:
            left = left | {step.source: total}
        elif "" in left or "" in after or step.step.startswith("pack"):  # A packed row may span two sources.
            left = {"": total}
        else:
            left = dict.fromkeys(left, Amount()) | after
        levels.append(Level(step.title, left, step))
    return levels


def units_of(levels: Sequence[Level]) -> list[str]:
    """Rows, and those other fields of `Amount` that were counted."""
    return ["rows", *(unit for unit in ("bytes", "tokens") if any(getattr(at.total, unit) for at in levels))]


def funnel_table(manifest: Manifest, findings: Sequence[StepFindings]) -> list[list[object]]:
    """A header, and then the lines of `row_flow` with their bytes, their tokens and a bar."""
    levels = funnel(manifest.report, findings)
    units, most = units_of(levels), max(level.total.rows for level in levels) or 1
    table: list[list[object]] = [["step", *units, "", "remarks"]]
    for (title, rows, remark), level in zip(row_flow(manifest), [*levels, levels[-1]], strict=True):
        cells = {"rows": rows, "bytes": format_size(level.total.bytes), "tokens": level.total.tokens or ""}
        bar = "█" * math.ceil(_BAR_CHARACTERS * rows / most)
        table.append([title, *(cells[unit] for unit in units), bar, remark])
    return table
