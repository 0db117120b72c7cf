"""Follow the Image and Audio features of the source's files through the steps."""

from __future__ import annotations

import json

import pyarrow as pa

from shardwright.cache.manifest import Report
from shardwright.columns.media_features import MediaFeatures, of_media_columns
from shardwright.coordinator.builder import Builder


def media_features(builder: Builder, schema: pa.Schema, report: Report) -> MediaFeatures:
    """Those of the output's columns. Where files disagree, the first counts, and `report` gets a note."""
    return of_media_columns(_after_steps(builder, report), schema)


def _after_steps(builder: Builder, report: Report) -> MediaFeatures:
    features: MediaFeatures = {}
    conflicts: dict[str, str] = {}
    given = [(f"source {name}", _after_steps(own, report)) for name, own in builder.sources.items()]
    for file, found in given or [(shard.file, shard.records[0].media_features) for shard in builder.shards]:
        for column, own in found.items():
            if features.setdefault(column, own) != own:
                conflicts.setdefault(column, file)
    report.notes += [
        f"{file}: the column {column!r} has another feature than in the files before, such as another "
        f"sampling rate. to_huggingface() decodes all of it as {json.dumps(features[column])}."
        for column, file in conflicts.items()
    ]
    # A step moves a column's feature as it moves the names of its labels.
    origins = {column: [column] for column in features}
    reports = [step for step in report.steps if step.source == builder.plan.job.source_name]
    for step, step_report in zip(builder.plan.steps, reports, strict=True):
        moved = step.label_names(origins, step_report)
        origins = {column: origin for column, origin in moved.items() if origin in origins.values()}
    return {column: features[origin] for column, (origin,) in origins.items()}
