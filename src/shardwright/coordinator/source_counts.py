"""The rows and tokens of each named source."""

from __future__ import annotations

from shardwright.cache.manifest import SourceReport
from shardwright.coordinator.builder import Builder
from shardwright.steps.base import CarryOverStep


def count_by_source(builder: Builder) -> list[SourceReport]:
    """A packed row may span two sources, so where the job packs, these are the rows that were packed."""
    steps = builder.plan.steps
    packs = next((index for index, step in enumerate(steps) if isinstance(step, CarryOverStep)), None)
    reports = []
    for name, own in builder.sources.items():
        files = own.plan.listing.files
        report = SourceReport(name, sum(file.file_count for file in files), sum(file.size for file in files))
        for shard in (shard for shard in builder.shards if shard.source == name):
            report.rows_read += sum(record.rows_read for record in shard.records)
            report.rows_rejected += sum(record.rows_rejected for record in shard.records)
            for record in builder.records_of(shard)[-1 if packs is None else 0 :]:
                if packs is None:
                    report.rows += sum(output.rows for output in record.outputs.values())
                    report.tokens += record.tokens
                elif step := record.steps.get(packs):
                    report.rows += step.rows_in - step.rejected
                    report.tokens += record.tokens
        reports.append(report)
    return reports
