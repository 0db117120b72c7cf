"""Bring finished parts to the present format and the job's compression, without running a step again."""

from __future__ import annotations

from shardwright.coordinator.builder import Builder
from shardwright.shard.records import Record
from shardwright.shard.side_tasks import ConvertTask
from shardwright.shard.task import Outcome, Task


def convert_parts(builder: Builder) -> None:
    """Only those that will be published. Earlier stages' parts are read as they are."""
    plan, dispatcher = builder.plan, builder.dispatcher
    compression = plan.job.output.compression
    tasks, holders = [], {}
    for shard in builder.shards:
        final = shard.records[-1].outputs
        parts = [part for output in final.values() for part in output.parts]
        if all(part.batch_checksums and part.compression == compression for part in parts):
            continue
        # A stage that changed nothing has passed on the parts of the one before, and has no stored record.
        records = [record for record in shard.records if record.outputs is final]
        stored = next(record for record in reversed(records) if record.key)
        size = sum(part.bytes for part in parts)
        tasks.append(ConvertTask(f"{shard.label}: convert", plan.store, stored, compression, size))
        holders[id(tasks[-1])] = records

    def done(task: Task, outcome: Outcome) -> None:
        if not isinstance(outcome, Record):
            raise outcome
        for record in holders[id(task)]:
            record.outputs = outcome.outputs

    if not tasks:
        return
    before = _files(builder)
    dispatcher.execute("converting finished parts", tasks, [task.size for task in tasks], done)
    after = _files(builder)
    # The replaced parts go with the last version that has them.
    dispatcher.inventory.used = dispatcher.inventory.used - before | after


def _files(builder: Builder) -> set[str]:
    return {path for shard in builder.shards for record in shard.records for path in record.files()}
