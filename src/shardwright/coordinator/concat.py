"""Concat is metadata: list the parts in order, and account for every row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import msgspec
import pyarrow as pa

from shardwright.cache.manifest import JsonColumn, Manifest, Part, Rejects, Report, StepReport
from shardwright.columns.shape import JSON
from shardwright.columns.type_names import column_types, decode_schema, encode_schema
from shardwright.coordinator.builder import Builder
from shardwright.coordinator.column_checks import check_columns
from shardwright.coordinator.findings import by_count
from shardwright.coordinator.label_names import label_names
from shardwright.coordinator.media_features import media_features
from shardwright.coordinator.notes import condense
from shardwright.coordinator.source_counts import count_by_source
from shardwright.shard.records import Record
from shardwright.steps.base import GlobalFilter


def concat(builder: Builder) -> Manifest:
    plan = builder.plan
    finals = [shard.records[-1] for shard in builder.shards]
    names = [file.split for file in plan.listing.files] or list(plan.job.source.paths)
    names += [split for own in builder.parts for step in own.plan.steps for split in step.new_splits()]
    splits: dict[str, list[Part]] = {name: [] for name in names}
    for record in finals:
        for split, output in record.outputs.items():
            splits.setdefault(split, []).extend(output.parts)
    schema = _schema(finals)
    manifest = Manifest(
        name=plan.job.name,
        columns=column_types(schema),
        arrow_schema=encode_schema(schema),
        plan=plan.digest,
        compression=plan.job.output.compression,
        splits=splits,
    )
    manifest.report = _report(builder, schema, sum(manifest.split_rows.values()))
    manifest.label_names = label_names(builder, schema, manifest.report) or msgspec.UNSET
    manifest.media_features = media_features(builder, schema, manifest.report) or msgspec.UNSET
    return manifest


def _schema(records: Sequence[Record]) -> pa.Schema:
    """That of the shards with rows, on which `validate` sees that they agree."""
    known = [record for record in records if record.outputs] or [r for r in records if r.schema]
    return decode_schema(known[0].schema) if known else pa.schema([])


def _report(builder: Builder, schema: pa.Schema, written: int) -> Report:
    plan, offsets = builder.plan, builder.dispatcher.line_offsets(builder.shards)
    report = Report(
        files=sum(file.file_count for file in plan.listing.files),
        bytes_read=sum(file.size for file in plan.listing.files),
        hub_commits={
            snapshot.dataset: snapshot.commit
            for listing in (*(reference.listing for reference in plan.references), plan.listing)
            for snapshot in listing.hub
        },
        rows_written=written,
        steps=[step for own in builder.parts for step in _step_reports(own)],
        sources=count_by_source(builder),
    )
    counts: Counter[str] = Counter()
    notes: list[tuple[str, str]] = []
    for shard in builder.shards:
        for record in shard.records:
            report.rows_read += record.rows_read
            report.rows_rejected += record.rows_rejected
            report.files_rejected += record.file_rejected
            counts.update(record.counts)
            notes += [(shard.file, note) for note in record.notes]
            if record.rejects:
                report.rejects.append(Rejects(record.rejects, shard.file, offsets[shard]))
    report.counts = {what: number for what, number in counts.items() if number}
    for own in builder.sources.values() or [builder]:
        notes += check_columns(own.plan, own.shards, schema)
    report.notes = condense([*notes, *builder.notes])
    report.json_columns = [
        JsonColumn(name, *shard.place(line, offsets[shard]))
        for own in builder.parts
        for name, (shard, line) in own.json_causes.items()
        if name not in own.plan.job.source.types and JSON in schema.types
    ]
    return report


def _step_reports(builder: Builder) -> list[StepReport]:
    plan = builder.plan
    totals = [StepReport(step.label, source=plan.job.source_name, name=step.name) for step in plan.steps]
    reasons = [Counter[str]() for _ in totals]
    for shard in builder.shards:
        for record in builder.records_of(shard):
            for index, stats in record.stats.items():
                reasons[index].update(stats.reasons)
            for index, share in record.steps.items():
                _add(totals[index], share)
    for index, (step, total) in enumerate(zip(plan.steps, totals, strict=True)):
        change = total.rows_out + total.rejected - total.rows_in
        total.added, total.dropped = (change, 0) if step.reshapes else (total.added, total.added - change)
        if isinstance(step, GlobalFilter):  # So too for the shards of a release that stored no reasons.
            reasons[index][step.reason] = total.dropped
        total.reasons = by_count(+reasons[index])
        used = {what: ", ".join(sorted(names)) for what, names in total.details.items()}
        total.details = step.details(total) | used | builder.details.get(index, {})
    return totals


def _add(total: StepReport, step: StepReport) -> None:
    total.rows_in += step.rows_in
    total.rows_out += step.rows_out
    total.rejected += step.rejected
    total.added += step.added
    for what, number in step.counts.items():
        total.counts[what] = total.counts.get(what, 0) + number
    for what, name in step.details.items():
        total.details.setdefault(what, set()).add(name)
