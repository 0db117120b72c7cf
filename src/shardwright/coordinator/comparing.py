"""Run a global filter's comparison, and keep only its outcome.

The results of its tasks grow with all rows, and one more row changes them. Kept, they would make each
small change add as much to the cache as the first build did.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import msgspec

from shardwright.cache.layout import BLOBS, digest
from shardwright.coordinator.dispatch import Dispatcher
from shardwright.shard.records import BUILD_VERSION, Record
from shardwright.steps.base import GlobalFilter, Removals, ShardHashes


def compare(step: GlobalFilter, hashes: Sequence[ShardHashes], dispatcher: Dispatcher) -> Removals:
    inventory = dispatcher.inventory
    key = digest(BUILD_VERSION, "removals", step.kind, step.fingerprint(), hashes)
    [record] = inventory.find([key])
    if record is None:
        used_before = set(inventory.used)
        encoded = msgspec.json.encode(step.compare(hashes, dispatcher))
        named = set(re.findall(rf'"({BLOBS}/[^"]+)"', encoded.decode())) & inventory.used
        record = Record(key, result=msgspec.json.decode(encoded), blobs=sorted(named))
        inventory.unsaved.append(record)
        inventory.obsolete |= inventory.used - used_before
        inventory.used = used_before
    inventory.use(record)
    return msgspec.convert(record.result, Removals)
