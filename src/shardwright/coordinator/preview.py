"""The first rows of a job, by a real build of as little of its source as gives them."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

from shardwright.cache.store import Store, open_store
from shardwright.columns.convert import to_rows
from shardwright.columns.type_names import decode_schema
from shardwright.coordinator.builder import Builder
from shardwright.coordinator.concat import concat
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.notes import condense, stored_notes
from shardwright.coordinator.plan import assemble_plan, list_sources, references_of
from shardwright.coordinator.publishing import save_assets
from shardwright.errors import StepError
from shardwright.job.model import Job
from shardwright.job.units import counted
from shardwright.shard.records import Record
from shardwright.shard.sink import read_outputs
from shardwright.shard.task import Executor
from shardwright.steps.registry import check_steps, make_steps

_GROWTH = 8
# A filter that keeps next to nothing must not turn a preview into the whole job.
_MAX_ROWS = 200_000
_MAX_FILES = 64


def preview(job: Job, count: int, executor: Executor, monitor: Monitor) -> list[dict[str, Any]]:
    steps = make_steps(job)
    check_steps(job, steps)
    warnings = [step.enter_preview() for step in chain(*steps.of_sources.values(), steps)]
    for warning in dict.fromkeys(filter(None, warnings)):
        monitor.warn(warning)
    listings, references = list_sources(job, monitor), references_of(job, steps, monitor)
    splits = {name: listing.files[0].split if listing.files else "" for name, listing in listings.items()}
    every_file = {
        name: [f for f in listings[name].files if f.split == split] for name, split in splits.items()
    }
    most_files = max(map(len, every_file.values()))
    share = -(-count // len(listings))
    job = job.model_copy(
        update={
            "run": job.run.model_copy(
                update={"shard_size": sys.maxsize, "max_bad_rows": 1.0, "max_bad_files": 1.0}
            )
        }
    )
    files, max_rows = 1, 2 * count + 1
    while True:
        has_more = files < min(most_files, _MAX_FILES)
        with tempfile.TemporaryDirectory(prefix="shardwright-preview-") as scratch:
            few = {name: replace(listings[name], files=own[:files]) for name, own in every_file.items()}
            plan = assemble_plan(job, open_store(scratch), steps, few, references, None)
            save_assets(plan)
            builder = Builder(plan, executor, monitor, max_rows)
            builder.index_references()
            try:
                for stage in plan.stages:
                    builder.run_stage(stage)
            except StepError:
                # The column that it lacks may come later.
                if not has_more and max_rows >= _MAX_ROWS:
                    raise
                files, max_rows = _MAX_FILES, _MAX_ROWS
                continue
            found: dict[str, list[dict[str, Any]]] = {}
            # For each source that has given too few rows and has more: whether a file was cut short.
            lacking: list[bool] = []
            for name, split in splits.items():
                shards = [shard for shard in builder.shards if shard.source == name]
                if name == next(reversed(splits)):  # The leftovers of `pack` come last.
                    shards += [shard for shard in builder.shards if name and not shard.source]
                cut = next((n for n, s in enumerate(shards) if s.records[0].rows_read >= max_rows), None)
                # Rows after a file that was cut short are not the first ones.
                records = [shard.records[-1] for shard in shards[: None if cut is None else cut + 1]]
                found[name] = _first_rows(plan.store, records, split, count)
                if len(found[name]) < share and (cut is not None or files < len(every_file[name])):
                    lacking.append(cut is not None)
            rows, report = _evenly(list(found.values()), count), concat(builder).report
        if not lacking:
            break
        if max_rows >= _MAX_ROWS if any(lacking) else not has_more:
            read = counted(report.rows_read, "row")
            monitor.warn(f"the first {read} of the source give only {counted(len(rows), 'row')}")
            break
        files, max_rows = (files, max_rows * _GROWTH**2) if any(lacking) else (files * _GROWTH, max_rows)
    for note in condense(plan.listing.notes) + stored_notes(report):
        monitor.warn(note)
    return rows


def _evenly(sources: list[list[dict[str, Any]]], count: int) -> list[dict[str, Any]]:
    """`count` rows in source order, and as far as they have them, as many of one source as of another."""
    turns = [number for turn in zip_longest(*sources) for number, row in enumerate(turn) if row is not None]
    return [row for number, rows in enumerate(sources) for row in rows[: turns[:count].count(number)]]


def _first_rows(store: Store, records: Sequence[Record], split: str, count: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for record in records:
        if split in record.outputs:
            for batch in read_outputs(store, {split: record.outputs[split]}, decode_schema(record.schema)):
                rows += to_rows(batch.table.slice(0, count - len(rows)))
                if len(rows) == count:
                    return rows
    return rows
