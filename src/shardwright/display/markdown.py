"""The Markdown that Prefect shows: a run's summary, and users' text kept as text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice

from shardwright.cache.findings import read_findings
from shardwright.cache.store import open_store
from shardwright.coordinator.result import RunResult
from shardwright.display.dropped import drops_of
from shardwright.display.funnel import funnel_table
from shardwright.display.samples import PERCENTILES, brief, first_rows, length_percentiles, sample_table
from shardwright.display.summary import cell_text, headline, remarks, source_table, step_table
from shardwright.errors import describe_place, excerpt, printable
from shardwright.job.model import Job
from shardwright.job.units import format_duration
from shardwright.shard.rejects import read_rejects, rejects_by_shard

_MAX_TABLE_ROWS = 40
_MAX_COLUMNS = 8
_REJECTS_SHOWN = 10
_ROWS_SHOWN = 3
_MAX_CHARACTERS = 300
# An address becomes a link even if it is escaped, but not in a code span.
_ADDRESS = r"(?<![\w.+-])[\w.+-]*(?:(?:https?|ftp)://|www\.|@)[\w.+/:@%=?-]*"
_MARK = r"[][\\`*_~<>&|#]|^[-+]|(?<=\d)[.)](?= |$)"
_ADDRESS_OR_MARK = re.compile(f"({_ADDRESS})|{_MARK}", re.IGNORECASE)


def as_text(text: str) -> str:
    """Markdown that shows this text on one line, in a paragraph, a list or a table, and links nothing.

    It uses no character references such as `&#58;`, which Prefect's V1 UI shows as they are.
    """
    line = printable(text).strip()
    return _ADDRESS_OR_MARK.sub(lambda found: f"`{found[0]}`" if found[1] else f"\\{found[0]}", line)


def markdown_summary(result: RunResult, job: Job, slowest: Sequence[tuple[float, str]], retries: int) -> str:
    manifest, store = result._manifest, open_store(job.location, job.output.storage_options)

    def text(value: object) -> str:
        if isinstance(value, int | float):
            return cell_text(value)
        return as_text(excerpt(job.redact(str(value)), _MAX_CHARACTERS))

    def section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
        body = [f"| {' | '.join(map(text, row))} |" for row in islice(rows, _MAX_TABLE_ROWS)]
        top = [f"### {title}", "", f"| {' | '.join(map(text, header))} |", "|---" * len(header) + "|"]
        return [*top, *body, ""] if body else []

    sample = sample_table(store, manifest)
    shown = sample.schema.names[:_MAX_COLUMNS]
    every_reject = (
        r for blobs in rejects_by_shard(manifest) for r in read_rejects(blobs, store, lambda: None)
    )
    rejects = islice(every_reject, _REJECTS_SHOWN)
    lines = [text(headline(result)), ""]
    lines += [f"Attempts that were retried: {retries:,}", ""] * bool(retries)
    findings = read_findings(store, manifest)
    header, *levels = funnel_table(manifest, findings)
    lines += section("Rows", list(map(str, header)), levels)
    drops = sorted(drops_of(manifest.report, findings), key=lambda group: -group.rows)
    lines += section(
        "Dropped",
        ["step", "reason", "rows"],
        ((group.step.title, group.reason, group.rows) for group in drops),
    )
    if sources := source_table(manifest.report):
        lines += section("Sources", list(map(str, sources[0])), sources[1:])
    for step in manifest.report.steps:
        if table := step_table(step):
            lines += section(text(step.title), list(map(str, table[0])), table[1:])
    lines += [*(f"- {text(remark)}" for remark in remarks(result.notes, manifest.report, result.output)), ""]
    lines += section("Schema", ["column", "type"], manifest.columns.items())
    lines += section(
        "Slowest shards",
        ["shard", "time"],
        ((label, format_duration(seconds)) for seconds, label in sorted(slowest, reverse=True)),
    )
    lines += section(
        "Rejects",
        ["where", "reason", "raw"],
        (
            (describe_place(r["file"], r["line"]), r["reason"], excerpt(job.redact(r["raw"][:1000])))
            for r in rejects
        ),
    )
    lines += section(
        f"Lengths, in a sample of {sample.num_rows:,} rows",
        ["column", *PERCENTILES],
        ((name, *points) for name, points in length_percentiles(sample).items()),
    )
    rows = first_rows(sample.select(shown), _ROWS_SHOWN) if shown else []
    lines += section("First rows", shown, ([brief(value) for value in row.values()] for row in rows))
    return "\n".join(lines)
