"""The checks that a manifest passes before it is published."""

from __future__ import annotations

from shardwright.cache import layout
from shardwright.cache.manifest import Manifest
from shardwright.columns.type_names import decode_schema
from shardwright.coordinator.builder import Builder
from shardwright.errors import ShardwrightError


def validate(builder: Builder, manifest: Manifest) -> None:
    """Raises unless the shards have one schema, every row is accounted for, and every part is there."""
    schema = decode_schema(manifest.arrow_schema)
    written = {record.schema for shard in builder.shards if (record := shard.records[-1]).outputs}
    for other in map(decode_schema, written):
        if not other.equals(schema):
            raise ShardwrightError(f"the shards disagree on their schema:\n{schema}\nand\n{other}")

    # The rows in the parts are counted apart from those that the steps saw, so a leak shows here.
    report = manifest.report
    gained = sum(step.added - step.dropped for step in report.steps)
    if report.rows_read + gained != report.rows_written + report.rows_rejected:
        raise ShardwrightError(
            f"the row counts do not add up, so nothing is published. This is a bug in shardwright: {report}"
        )

    store = builder.plan.store
    present = store.list(layout.DATA)
    for part in manifest.parts:
        if part.path not in present or present[part.path].size != part.bytes:
            raise ShardwrightError(
                f"{part.path} is missing from {store.location}, or is cut, so nothing is published.\n"
                "On a cluster, the output must be on a shared disk or an object store. Run the job again."
            )
