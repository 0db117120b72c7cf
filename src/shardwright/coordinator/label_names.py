"""Follow the names of labels from the source's files through the steps."""

from __future__ import annotations

import pyarrow as pa

from shardwright.cache.manifest import Report
from shardwright.columns.labels import LabelNames, of_integer_columns
from shardwright.coordinator.builder import Builder


def label_names(builder: Builder, schema: pa.Schema, report: Report) -> LabelNames:
    """Those of the output's columns. Where files disagree, there are none, and `report` gets a note."""
    return of_integer_columns(_after_steps(builder, report), schema)


def _after_steps(builder: Builder, report: Report) -> LabelNames:
    names: LabelNames = {}
    first_files: dict[str, str] = {}
    conflicts: dict[str, str] = {}
    given = [(f"source {name}", _after_steps(own, report)) for name, own in builder.sources.items()]
    for file, found in given or [(shard.file, shard.records[0].label_names) for shard in builder.shards]:
        for column, own in found.items():
            first_files.setdefault(column, file)
            if names.setdefault(column, own) != own:
                conflicts.setdefault(column, file)
    for column, file in conflicts.items():
        del names[column]
        report.notes.append(
            f"{file}: the labels in column {column!r} have other names than in {first_files[column]}, so one "
            "number may stand for two labels. Give each set of files a job of its own, or renumber in a map."
        )
    reports = [step for step in report.steps if step.source == builder.plan.job.source_name]
    for step, step_report in zip(builder.plan.steps, reports, strict=True):
        names = step.label_names(names, step_report)
    return names
