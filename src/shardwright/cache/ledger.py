"""A version's ledger: the inputs that it was built from, and the work files that a later run can reuse."""

from __future__ import annotations

import msgspec

from shardwright.cache import layout
from shardwright.cache.blobs import blob_path
from shardwright.cache.hub_snapshot import HubSnapshot
from shardwright.cache.manifest import Manifest
from shardwright.cache.store import Store


class Ledger(msgspec.Struct, omit_defaults=True):
    # Records, blobs and the parts of earlier stages.
    work: list[str]
    shards: int
    # A digest of each setting and of each file, under the name that `plan` shows when it changes.
    settings: dict[str, str]
    sources: dict[str, str]
    # The user's modules that no import statement leads to: a digest by path.
    imports: dict[str, str]
    hub: list[HubSnapshot] = []


def read_ledger(store: Store, manifest: Manifest) -> Ledger | None:
    """A version's ledger, or None if it is missing or damaged. Reading the rows does not need it."""
    try:
        data = store.read(manifest.ledger) if manifest.ledger else b""
    except FileNotFoundError:
        return None
    return msgspec.json.decode(data, type=Ledger) if blob_path(data) == manifest.ledger else None


def damage_marker(path: str) -> str:
    return f"{layout.DAMAGED}/{path.rpartition('/')[2]}"


def mark_damaged(store: Store, path: str) -> None:
    store.replace(damage_marker(path), b"damaged\n")


def marked_damaged(store: Store) -> set[str]:
    """The files that `verify` or a run found wrong, and that no run has written since."""
    return {layout.path_of(marker.rpartition("/")[2]) for marker in store.list(layout.DAMAGED)}
