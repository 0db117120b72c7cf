"""Find and commit the numbered manifests of a cache."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from shardwright.cache import layout
from shardwright.cache.index import write_index
from shardwright.cache.manifest import (
    DamagedManifest,
    Manifest,
    decode_manifest,
    encode_manifest,
    own_checksum,
)
from shardwright.cache.store import Store
from shardwright.errors import ShardwrightError

# Each lost race means that another run has committed, so this many is beyond any real contention.
_COMMIT_TRIES = 100


def list_versions(store: Store) -> list[int]:
    """Oldest first. Plain HTTP cannot list, so it shows none."""
    if store.location.startswith(("http://", "https://")):
        return []
    sizes = {layout.version_of(path): entry.size for path, entry in store.list(layout.MANIFESTS).items()}
    # An empty file is a commit under way on a disk without hard links. If it has been copied
    # already, it is damaged, and must not let the version before it pass for the newest.
    copied = None if all(sizes.values()) else _copied_version(store)
    return sorted(version for version, size in sizes.items() if version and (size or version == copied))


def _copied_version(store: Store) -> int | None:
    try:
        return _read(store, layout.NEWEST).version
    except (FileNotFoundError, DamagedManifest):
        return None


def _read(store: Store, path: str) -> Manifest:
    return decode_manifest(store.read(path), f"{store.location}/{path}")


def find_newest(store: Store) -> Manifest | None:
    """The newest version, or None if nothing was published."""
    found = _newest_file(store)
    return found and decode_manifest(found[1], f"{store.location}/{found[0]}")


def _newest_file(store: Store) -> tuple[str, bytes] | None:
    for _ in range(_COMMIT_TRIES):
        try:
            versions = list_versions(store)
        except PermissionError:  # A bucket may allow reading and not listing.
            versions = []
        path = layout.manifest_path(versions[-1]) if versions else layout.NEWEST
        try:
            return path, store.read(path)
        except (FileNotFoundError, NotADirectoryError):
            if not versions:
                break
            # Since the listing, a run has published and `gc` has taken this one.
    return None


def read_manifest(store: Store, version: int | None = None) -> Manifest:
    """The given version, or the newest."""
    if version is not None:
        try:
            return _read(store, layout.manifest_path(version))
        except FileNotFoundError:
            kept = ", ".join(map(str, list_versions(store))) or "none that can be listed"
            raise ShardwrightError(f"{store.location} has no version {version}. It has: {kept}.") from None
    if (manifest := find_newest(store)) is None:
        raise ShardwrightError(
            f"{store.location} holds no published cache. Check the path, or build it with `shardwright run`."
        )
    return manifest


def has_own_manifest(store: Store) -> bool:
    """Whether there is a `manifest.json` that starts as a cache's does. It may be damaged further on."""
    try:
        return store.read(layout.NEWEST, 0, len(layout.MANIFEST_START)).startswith(layout.MANIFEST_START)
    except (FileNotFoundError, PermissionError):  # A bucket answers 403 for what does not exist.
        return False


def find_intact(store: Store) -> Manifest | None:
    """The newest version, unless its manifest is damaged: a build then starts as if there were none."""
    try:
        newest = find_newest(store)
    except DamagedManifest:
        if not list_versions(store) and not has_own_manifest(store):
            raise  # Someone else's manifest.json, which must not be overwritten.
        return None
    return newest if newest and newest.checksum else None


def publish(
    store: Store, manifest: Manifest, tick: Callable[[], None] = lambda: None, *, always: bool = False
) -> Manifest:
    """Make `manifest` the newest version and return it, numbered.

    Readers see the old version or the new one, never a mix. Unless `always` is set, a newest
    version that is the same in all but its number and time stays the newest.
    """
    manifest = write_index(store, manifest, tick, rewrite=always)
    store.sync_folders(layout.DATA, layout.INDEX, layout.BLOBS, "work", "")
    for _ in range(_COMMIT_TRIES):
        taken = list(filter(None, map(layout.version_of, store.list(layout.MANIFESTS))))
        newest = find_intact(store)
        if (
            newest
            and not always
            and newest.checksum == _stamped(manifest, newest.version, newest.created).checksum
        ):
            break
        version = max([newest.version if newest else 0, *taken]) + 1
        newest = _stamped(manifest, version, datetime.now(UTC).isoformat(timespec="microseconds"))
        # Create-if-absent is the commit: of two racing runs, exactly one gets this number.
        if store.create(layout.manifest_path(version), encode_manifest(newest)):
            break
    else:
        raise ShardwrightError(f"other runs kept publishing to {store.location}. Run the job again.")
    copy_newest(store)
    store.sync_folders(layout.MANIFESTS, "", "..")
    return newest


def _stamped(manifest: Manifest, version: int, created: str) -> Manifest:
    stamped = msgspec.structs.replace(manifest, version=version, created=created)
    stamped.checksum = own_checksum(stamped)
    return stamped


def copy_newest(store: Store) -> None:
    """Bring `manifest.json`, which readers that cannot list depend on, up to date."""
    for _ in range(_COMMIT_TRIES):
        # A racing run may overwrite our copy with an older one. It then looks again, as we do here.
        if (newest := stale_copy(store)) is None:
            return
        store.replace(layout.NEWEST, newest)


def stale_copy(store: Store) -> bytes | None:
    """What `manifest.json` should hold, if it holds something else."""
    if (found := _newest_file(store)) is None:
        return None
    try:
        return None if store.read(layout.NEWEST) == found[1] else found[1]
    except FileNotFoundError:
        return found[1]
