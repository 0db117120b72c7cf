"""The sample of dropped rows that `shardwright dropped` shows."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

from shardwright.cache.findings import StepFindings
from shardwright.cache.manifest import Report, StepReport
from shardwright.cache.sampled_rows import SampledRow
from shardwright.display.numbers import percent
from shardwright.errors import JobError, describe_place, excerpt
from shardwright.job.units import counted

# For rows of shards that were built before reasons were stored.
NOT_RECORDED = "not recorded"
REBUILD_ADVICE = "Only row counts are stored for some shards. Run the job with --force to get the rest."

_VALUE_CHARACTERS = 300


@dataclass
class Drops:
    """The rows that one step dropped for one reason."""

    # Of the step, in the report's list.
    index: int
    number: int
    step: StepReport
    reason: str
    rows: int
    by_source: dict[str, int]
    sample: list[SampledRow]


def step_numbers(report: Report) -> list[int]:
    """As in all messages, the job's steps count from 1, and so do those of each named source."""
    owners = [step.source for step in report.steps]
    return [owners[: index + 1].count(owner) for index, owner in enumerate(owners)]


def drops_of(report: Report, findings: Sequence[StepFindings]) -> list[Drops]:
    groups, numbers = [], step_numbers(report)
    for index, (step, found) in enumerate(zip(report.steps, findings, strict=True)):
        reasons = dict(step.reasons)
        if (unexplained := step.dropped - sum(reasons.values())) > 0:
            reasons[NOT_RECORDED] = unexplained
        for reason, rows in reasons.items():
            by_source = {name: f.reasons[reason] for name, f in found.sources.items() if reason in f.reasons}
            sample = found.samples.get(reason, [])
            groups.append(Drops(index, numbers[index], step, reason, rows, by_source, sample))
    return groups


def choose(groups: list[Drops], report: Report, step: str | None, reason: str | None) -> list[Drops]:
    """Raises JobError for a step that the job does not have, or a reason that it never gave."""
    if step is not None:
        numbered = list(zip(step_numbers(report), report.steps, strict=True))
        # A step's own name goes first, since it may be another step's kind.
        chosen = {index for index, own in enumerate(report.steps) if own.name == step} or {
            index
            for index, (number, own) in enumerate(numbered)
            if step in (_numbered(number, own), own.title, own.step, own.step.partition(" ")[0])
        }
        if not chosen:
            titles = ", ".join(f"{_numbered(n, own)} ({own.name or own.step})" for n, own in numbered)
            raise JobError(f"there is no step {step!r}. The steps are: {titles or 'none'}.")
        groups = [group for group in groups if group.index in chosen]
    if reason is not None and groups:
        reasons = dict.fromkeys(group.reason for group in groups)
        if reason not in reasons:
            raise JobError(f"no row was dropped for {reason!r}. The reasons are: {', '.join(reasons)}.")
        groups = [group for group in groups if group.reason == reason]
    return groups


def _numbered(number: int, step: StepReport) -> str:
    return f"{step.source}." * bool(step.source) + str(number)


def shared_out(groups: Sequence[Drops], count: int) -> list[tuple[Drops, list[SampledRow]]]:
    """`count` rows in all. The groups take turns, so that a rare reason shows too."""
    turns = chain.from_iterable(zip_longest(*([n] * len(group.sample) for n, group in enumerate(groups))))
    taken = [number for number in turns if number is not None][:count]
    return [
        (group, sorted(group.sample[: taken.count(number)], key=lambda row: (row.file, row.line)))
        for number, group in enumerate(groups)
    ]


def as_json(group: Drops, row: SampledRow) -> dict[str, Any]:
    step = {"step": group.step.name or group.step.step, "reason": group.reason}
    copied = {"copy_of": _row_json(row.copy_of)} if row.copy_of else {}
    return step | _row_json(row) | ({"detail": row.detail} if row.detail else {}) | copied


def _row_json(row: SampledRow) -> dict[str, Any]:
    place = {"file": row.file, "line": row.line} | ({} if row.line_is_exact else {"line_is_exact": False})
    return ({"source": row.source} if row.source else {}) | place | {"row": row.row}


def place_of(row: SampledRow) -> str:
    return describe_place(row.file, row.line or None) + ("" if row.line_is_exact else " or after it")


def as_lines(group: Drops, rows: Sequence[SampledRow]) -> Iterator[str]:
    sources = ", ".join(f"{name} {count:,}" for name, count in group.by_source.items() if name)
    step = f"step {_numbered(group.number, group.step)} ({group.step.name or group.step.step})"
    share = f"{percent(group.rows, group.step.rows_in)} of {group.step.rows_in:,}"
    yield excerpt(
        f"{step}, {group.reason}: {counted(group.rows, 'row')}, {share}" + f" ({sources})" * bool(sources),
        1000,
    )
    for row in rows:
        yield f"  {place_of(row)}" + f": {excerpt(row.detail, _VALUE_CHARACTERS)}" * bool(row.detail)
        yield from _columns(row)
        if row.copy_of:
            yield f"  is a copy of {place_of(row.copy_of)}"
            yield from _columns(row.copy_of)


def _columns(row: SampledRow) -> Iterator[str]:
    width = max((len(excerpt(name, 40)) for name in row.row), default=0)
    for name, value in row.row.items():
        shown = excerpt(json.dumps(value, ensure_ascii=False), _VALUE_CHARACTERS)
        yield f"    {excerpt(name, 40):{width}}  {shown}"
