"""What became of a version's rows, in words."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from shardwright.cache.manifest import Manifest, Report, StepReport
from shardwright.coordinator.result import RunResult
from shardwright.errors import printable
from shardwright.job.units import counted, format_duration, format_size

_TABLE_LINES = 20
# The noun in the name of a count, as in `archive_members_left_out`. A check's label has spaces.
_PLURAL = re.compile(r"((?:[A-Za-z]+_){0,2}?[A-Za-z]+?)(?:(?<=ch)es|s)((?:_\w+)?)")


def row_flow(manifest: Manifest) -> list[tuple[str, int, str]]:
    """For reading, each step and writing: its name, the rows after it, and a remark."""
    report = manifest.report
    unparsed = report.rows_rejected - sum(step.rejected for step in report.steps)
    files = f"{counted(report.files, 'file')}, {format_size(report.bytes_read)}"
    # A generator's shards, and those of data in memory, have rows but no bytes.
    read = [counted(report.files, "shard") if report.rows_read and not report.bytes_read else files]
    read += [f"{dataset} at commit {commit[:12]}" for dataset, commit in report.hub_commits.items()]
    read += [f"{unparsed:,} rejected"] * bool(unparsed) + _counts(report.counts)
    splits = ", ".join(f"{split} {rows:,}" for split, rows in manifest.split_rows.items())
    return [
        ("read", report.rows_read, ", ".join(read)),
        *((step.title, step.rows_out, _step_remark(step)) for step in report.steps),
        ("written", report.rows_written, splits),
    ]


def source_table(report: Report) -> list[tuple[object, ...]]:
    """A header, and a line for each named source. Empty if there are none."""
    tokens = sum(source.tokens for source in report.sources)
    lines: list[tuple[object, ...]] = [
        (own.name, own.rows_read, own.rows, *([own.tokens, f"{own.tokens / tokens:.1%}"] if tokens else []))
        for own in report.sources
    ]
    return [("source", "read", "kept", "tokens", "share")[: len(lines[0])], *lines] if lines else []


def step_table(step: StepReport) -> list[tuple[object, ...]]:
    """A header and the lines of the `table` in its details, a list of like mappings. Empty if it has none."""
    lines = step.details.get("table", ())
    header = [tuple(name.replace("_", " ") for name in line) for line in lines[:1]]
    return header + [tuple(line.values()) for line in lines]


def cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.2f}" if value >= 0.1 or not value else f"{value:.2g}"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def _counts(counts: dict[str, int]) -> list[str]:
    return [_count_text(what, number) for what, number in counts.items() if number and what != "rows"]


def _count_text(what: str, number: int) -> str:
    if number == 1 and (plural := _PLURAL.fullmatch(what)):
        what = plural[1] + plural[2].replace("_are_", "_is_")
    return f"{number:,} {what.replace('_', ' ')}"


def _step_remark(step: StepReport) -> str:
    changes = {"dropped": step.dropped, "rejected": step.rejected, "more": step.added, "fewer": -step.added}
    remarks = [f"{number:,} {what}" for what, number in changes.items() if number > 0] + _counts(step.counts)
    if "engine" in step.details:
        remarks.append(f"by {step.details['engine']}")
    if step.details.get("fill") is not None:
        remarks.append(f"{step.details['fill']:.2%} full")
    return ", ".join(remarks)


def remarks(notes: Sequence[str], report: Report, location: str) -> list[str]:
    """All that the user should know and that is not a count."""
    lines = list(notes)
    for step in report.steps:
        lines += [
            f"{step.title}: {pair['removed']} is a copy of {pair['kept']}"
            for pair in step.details.get("examples", ())[:3]
        ]
    if any(step.reasons for step in report.steps):
        lines.append(f"To see what was dropped: `shardwright dropped {location}`, or `shardwright report`.")
    if report.rejects:
        aside = [
            counted(n, what)
            for what, n in (("row", report.rows_rejected), ("file", report.files_rejected))
            if n
        ]
        lines.append(
            f"{' and '.join(aside)} set aside: see `shardwright rejects {location}`. "
            "If the cause has passed, run with --retry-rejects."
        )
    return lines


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """Indented columns, with numbers to the right."""
    cells = [list(map(cell_text, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  "
        + "  ".join(
            text.rjust(width) if isinstance(cell, int | float) else text.ljust(width)
            for cell, text, width in zip(row, texts, widths, strict=True)
        ).rstrip()
        for row, texts in zip(rows, cells, strict=True)
    ]


def headline(result: RunResult) -> str:
    shards = result.shards
    if result._was_up_to_date:
        return (
            f"{result.name}: nothing to do, version {result.version} of {result.output} is up to date "
            f"({counted(result.rows, 'row')}, {counted(shards['reused'], 'shard')} reused)"
        )
    return (
        f"{result.name}: published version {result.version} to {result.output} in "
        f"{format_duration(result.seconds)} "
        f"({counted(shards['built'], 'shard')} built, {shards['reused']:,} reused)"
    )


def _step_tables(report: Report) -> Iterator[str]:
    for step in report.steps:
        if table := step_table(step):
            yield f"{printable(step.title)}:"
            yield from aligned(table[: 1 + _TABLE_LINES])
            if rest := table[1 + _TABLE_LINES :]:
                yield f"  and {len(rest):,} more: see `shardwright report`"


def run_summary(result: RunResult) -> str:
    manifest = result._manifest
    return "\n".join(
        [
            headline(result),
            *aligned(row_flow(manifest)),
            *aligned(source_table(manifest.report)),
            *_step_tables(manifest.report),
            *remarks(result.notes, manifest.report, result.output),
        ]
    )
