"""Build again what a run finds damaged in its own cache."""

from __future__ import annotations

from collections.abc import Callable

from shardwright.cache.damage import DamagedFile
from shardwright.cache.ledger import mark_damaged
from shardwright.coordinator.builder import Builder
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan
from shardwright.coordinator.publishing import save_assets
from shardwright.errors import ShardwrightError
from shardwright.shard.task import Executor

# Each repair stops the tasks under way. `verify` finds all of the damage in one pass.
_MOST_REPAIRS = 20


def with_repairs(
    build: Callable[[Builder], None], plan: Plan, executor: Executor, monitor: Monitor
) -> Builder:
    """The builder on which `build` has passed.

    A damaged file is marked, as by `verify`, and `build` starts over. It then reuses all
    finished work but that which wrote the file.
    """
    repaired: set[str] = set()
    built: set[str] = set()
    while True:
        builder = Builder(plan, executor, monitor)
        try:
            build(builder)
            break
        except DamagedFile as damage:
            builder.dispatcher.inventory.clear_repaired()
            mark_damaged(plan.store, damage.path)
            if damage.path in repaired:
                raise ShardwrightError(
                    f"{damage.name} {damage.fault}, also after it was built again. "
                    "Check the disk or the store, and then run the job again."
                ) from None
            if len(repaired) == _MOST_REPAIRS:
                raise
            monitor.warn(f"{damage.name} {damage.fault}. Building it again.")
            repaired.add(damage.path)
        built.update(shard.label for shard in builder.shards if shard.built)
        plan = builder.plan
        save_assets(plan)
    for shard in builder.shards:
        shard.built |= shard.label in built
    return builder
