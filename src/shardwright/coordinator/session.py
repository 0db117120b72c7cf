"""The steps of a run that are the same whoever executes the tasks."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import msgspec

from shardwright.cache.blobs import save_blob
from shardwright.cache.leases import Lease, hold_lease
from shardwright.cache.ledger import Ledger
from shardwright.cache.manifest import Manifest
from shardwright.cache.versions import publish
from shardwright.coordinator.builder import Builder
from shardwright.coordinator.concat import concat
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan, file_digest, list_source
from shardwright.coordinator.result import RunResult, result_of
from shardwright.errors import DataError, JobError, ShardwrightError
from shardwright.job.units import counted
from shardwright.shard.feeds import SourceChanged
from shardwright.shard.task import Executor
from shardwright.shard.workspace import explain_full_disk

_POLL_SECONDS = 0.2


@contextmanager
def claim_output(plan: Plan, monitor: Monitor) -> Iterator[Lease]:
    """Keep `gc` away from the cache for the length of a run."""
    store = plan.store
    monitor.begin(f"writing to {store.location}")
    with explain_full_disk(store), hold_lease(store, "run") as lease:
        monitor.begin(f"waiting for `gc` to finish with {store.location}")
        deadline = time.monotonic() + plan.job.run.stall_timeout
        while lease.others("gc"):
            if time.monotonic() > deadline:
                raise ShardwrightError(f"`gc` is still at work on {store.location}. Run the job after it.")
            time.sleep(_POLL_SECONDS)
            monitor.tick()
        try:
            yield lease
        finally:
            with suppress(OSError):
                store.clear_drafts()


def build_shards(plan: Plan, executor: Executor, monitor: Monitor, max_rows: int | None = None) -> Builder:
    """A file that changes while it is read leads to a new plan, as often as `retries` allows."""
    assets = {path: data for step in plan.steps for path, data in step.assets().items()}
    for data in assets.values():
        save_blob(plan.store, data)
    replans = plan.job.run.retries
    while True:
        monitor.begin(f"reading {plan.store.location}")
        builder = Builder(plan, executor, monitor, max_rows)
        builder.dispatcher.inventory.used.update(assets)
        builder.dispatcher.inventory.written(assets)
        try:
            builder.build()
        except SourceChanged as change:
            if not replans:
                raise ShardwrightError(f"{change}. Run the job again when it is complete.") from None
            monitor.warn(f"{change}: planning again")
            replans -= 1
            plan = replace(plan, listing=list_source(plan.job, monitor))
        except ShardwrightError as error:
            raise _with_kept(error, builder) from None
        else:
            return builder


def _with_kept(error: ShardwrightError, builder: Builder) -> ShardwrightError:
    finished = {unit.shard for unit in builder.units if unit.record and unit.record.complete}
    if finished and not isinstance(error, JobError):
        kept = f"{counted(len(finished), 'finished shard')} {'is' if len(finished) == 1 else 'are'} kept."
        if not isinstance(error, DataError):
            return type(error)(f"{error}\n{kept}")
        error.advice = f"{error.advice} {kept}".lstrip()
    return error


def publish_build(builder: Builder, manifest: Manifest, monitor: Monitor) -> RunResult:
    plan, inventory = builder.plan, builder.dispatcher.inventory
    monitor.begin(f"publishing to {plan.store.location}")
    shards = [shard for shard in builder.shards if shard.piece]
    ledger = Ledger(
        work=sorted(inventory.used - {part.path for part in manifest.parts}),
        shards=len(shards),
        settings=plan.settings,
        sources={file.name: file_digest(file) for file in plan.listing.files},
        imports=dict(sorted(pair for s in shards for record in s.records for pair in record.imports.items())),
    )
    manifest.ledger = save_blob(plan.store, msgspec.json.encode(ledger))
    inventory.written([manifest.ledger])
    inventory.clear_repaired()
    published = publish(plan.store, manifest, always=plan.force)
    return result_of(plan, published, len(shards), sum(shard.built for shard in shards))


def build_here(plan: Plan, executor: Executor, monitor: Monitor) -> RunResult:
    """A whole run without Prefect."""
    with claim_output(plan, monitor) as lease:
        lease.clear_expired()
        builder = build_shards(plan, executor, monitor)
        return publish_build(builder, concat(builder), monitor)
