"""What the flow's own process writes to the cache: its lease, the steps' assets and the new version."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from shardwright.cache.blobs import save_blob
from shardwright.cache.findings import encode_findings
from shardwright.cache.leases import Lease, hold_lease
from shardwright.cache.ledger import Ledger
from shardwright.cache.manifest import Manifest
from shardwright.cache.versions import publish
from shardwright.coordinator.builder import Builder
from shardwright.coordinator.contents import CONTENTS_PATH
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan
from shardwright.coordinator.result import RunResult, result_of
from shardwright.errors import ShardwrightError
from shardwright.shard.records import SourceChecksum, save_record
from shardwright.shard.workspace import explain_full_disk
from shardwright.sources.piece import SourceFile

_POLL_SECONDS = 0.2


@contextmanager
def claim_output(plan: Plan, monitor: Monitor) -> Iterator[Lease]:
    """Keep `gc` away from the cache for the length of a run."""
    store = plan.store
    monitor.begin(f"writing to {store.location}")
    with explain_full_disk(store), hold_lease(store, "run") as lease:
        # This also fails on a store that could not take the commit, before any work is done.
        if not store.is_create_exclusive():
            monitor.warn(
                f"{store.location} ignores If-None-Match, so of two runs that publish at once, "
                "one may replace the other's version"
            )
        monitor.begin(f"waiting for `gc` to finish with {store.location}")
        deadline = time.monotonic() + plan.job.run.stall_timeout
        while lease.others("gc"):
            if time.monotonic() > deadline:
                raise ShardwrightError(f"`gc` is still at work on {store.location}. Run the job after it.")
            time.sleep(_POLL_SECONDS)
            monitor.tick()
        try:
            save_assets(plan)
            yield lease
        finally:
            with suppress(OSError):
                store.clear_drafts()


def save_assets(plan: Plan) -> None:
    for data in plan.assets.values():
        save_blob(plan.store, data)


@contextmanager
def remembering_contents(builder: Builder) -> Iterator[None]:
    """Afterwards store the checksums of the files that were read whole, even if the run has failed."""
    try:
        yield
    finally:
        plan = builder.plan
        checksums: dict[SourceFile, list[SourceChecksum]] = {}
        partly_read = set()
        for unit in (unit for part in builder.parts for unit in part.source_units):
            assert unit.shard.piece is not None
            if unit.record and unit.record.source_checksum:
                checksums.setdefault(unit.shard.piece.file, []).append(unit.record.source_checksum)
            elif not unit.shard.piece.is_portion:  # The first portion has the whole file's.
                partly_read.add(unit.shard.piece.file)
        names = {file.name for file in plan.listing.files}.union(plan.ledger.sources if plan.ledger else ())
        plan.contents.learn(
            {file: each for file, each in checksums.items() if file not in partly_read}, names
        )
        plan.contents.save()


def delete_obsolete(builder: Builder, lease: Lease, monitor: Monitor) -> None:
    """Another run that builds may be using the same files. They are then left to `gc`, as after a failure."""
    inventory = builder.dispatcher.inventory
    # Records sort after blobs. They go first, so that none names a blob that is gone.
    paths = sorted(inventory.obsolete - inventory.used, reverse=True)
    with suppress(OSError):
        if paths and not any(holder.builds for holder in lease.live_holders().values()):
            for path in paths:
                builder.plan.store.delete([path])
                monitor.tick()


def publish_version(builder: Builder, manifest: Manifest, monitor: Monitor) -> RunResult:
    plan, inventory = builder.plan, builder.dispatcher.inventory
    monitor.begin(f"publishing to {plan.store.location}")
    for shard in builder.shards:
        for checkpoint in shard.checkpoints:
            inventory.use(checkpoint)
    inventory.used.add(CONTENTS_PATH)
    for record in inventory.unsaved:
        save_record(plan.store, record)
        monitor.tick()
    if builder.findings:
        manifest.report.findings = save_blob(plan.store, encode_findings(builder.findings))
        inventory.used.add(manifest.report.findings)
        inventory.written([manifest.report.findings])
    shards = [shard for shard in builder.shards if shard.reads_source]
    ledger = Ledger(
        work=sorted(inventory.used - {part.path for part in manifest.parts}),
        shards=len(shards),
        settings=plan.settings,
        sources={file.name: plan.file_digest(file) for file in plan.listing.files},
        imports=dict(sorted(pair for s in shards for record in s.records for pair in record.imports.items())),
        hub=[*plan.listing.hub, *(hub for reference in plan.references for hub in reference.listing.hub)],
    )
    manifest.ledger = save_blob(plan.store, msgspec.json.encode(ledger))
    inventory.written([manifest.ledger])
    inventory.clear_repaired()
    published = publish(plan.store, manifest, monitor.tick, always=plan.force)
    return result_of(plan, published, len(shards), sum(shard.built for shard in shards))
