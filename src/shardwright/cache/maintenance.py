"""`verify` and `gc`."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from shardwright.cache import layout
from shardwright.cache.blobs import measure_file
from shardwright.cache.leases import hold_lease
from shardwright.cache.ledger import damage_marker, mark_damaged, read_ledger
from shardwright.cache.manifest import DamagedManifest, Manifest
from shardwright.cache.store import Store
from shardwright.cache.versions import list_versions, read_manifest, stale_copy

_THREADS = 4
# Files that no version names may be a stopped run's finished shards.
UNPUBLISHED_SECONDS = 24 * 3600


@dataclass
class Verification:
    version: int
    files: int = 0
    bytes: int = 0
    # What is wrong, by path.
    faults: dict[str, str] = field(default_factory=dict)
    # Whether the next run will know of the damage, which takes write access.
    marked: bool = True


def verify(store: Store, version: int | None, tick: Callable[[], None]) -> Verification:
    """Check every file of a version against its checksum, and mark the wrong ones for the next run."""
    try:
        manifest = read_manifest(store, version)
    except DamagedManifest:
        if not (number := version or max(list_versions(store), default=0)):
            raise
        return Verification(number, faults={layout.manifest_path(number): "its checksum is wrong"})
    result = Verification(manifest.version)
    if not manifest.checksum:
        result.faults[layout.manifest_path(manifest.version)] = "its checksum is wrong"
    elif version is None and not _copy_is_current(store, manifest):
        result.faults[layout.NEWEST] = "it is not a copy of the newest manifest"

    needed = _named_files(manifest)
    ledger = read_ledger(store, manifest)
    work = [path for path in ledger.work if not path.startswith(layout.RECORDS)] if ledger else []
    paths = list(dict.fromkeys([*needed, *work, *filter(None, [manifest.ledger])]))
    wrong = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for path, found in zip(paths, pool.map(lambda path: _measure(store, path, tick), paths), strict=True):
            if found is None:
                if path in needed:  # A cache that was copied without its work files is whole.
                    result.faults[path] = "it is missing"
                continue
            size, checksum = found
            result.files, result.bytes = result.files + 1, result.bytes + size
            if checksum != layout.checksum_of(path):
                wrong.append(path)
                cut = needed.get(path) not in (None, size)
                result.faults[path] = (
                    f"it has {size} bytes, not {needed[path]}" if cut else "its checksum is wrong"
                )
    try:
        for path in wrong:
            mark_damaged(store, path)
    except (OSError, NotImplementedError):
        result.marked = False
    return result


def _copy_is_current(store: Store, manifest: Manifest) -> bool:
    # A run may have published meanwhile.
    return stale_copy(store) is None or read_manifest(store).version != manifest.version


def _named_files(manifest: Manifest) -> dict[str, int | None]:
    return {**manifest.row_files(), **dict.fromkeys(rejects.path for rejects in manifest.report.rejects)}


def _measure(store: Store, path: str, tick: Callable[[], None]) -> tuple[int, str] | None:
    try:
        return measure_file(store, path, tick)
    except FileNotFoundError:
        return None


@dataclass
class GcResult:
    versions_kept: list[int]
    versions_removed: list[int] = field(default_factory=list)
    files_removed: int = 0
    bytes_freed: int = 0
    # Nothing is removed while a run is at work, since it may be reusing any file.
    run_at_work: bool = False


def collect_garbage(store: Store, keep: int, tick: Callable[[], None]) -> GcResult:
    """Remove all but the newest `keep` versions, and the files that only they needed."""
    newest = read_manifest(store)  # Refuses a folder that is no cache, or one of a later format.
    with hold_lease(store, "gc") as lease:
        if lease.others("run"):
            return GcResult(list_versions(store), run_at_work=True)
        versions = list_versions(store)
        needs: dict[int, set[str]] = {}
        for version in versions or [newest.version]:
            with suppress(DamagedManifest):
                needs[version] = _all_files(store, read_manifest(store, version if versions else None))
            tick()
        keeping = list(needs)[-keep:]
        result = GcResult(keeping, [version for version in versions if version not in keeping])
        kept = set().union(*(needs[version] for version in keeping))
        outdated = set().union(*needs.values()) - kept

        doomed = {}
        for folder in (layout.RECORDS, layout.TEMPORARY, layout.BLOBS, layout.INDEX, layout.DATA):
            for path, entry in store.list(folder).items():
                # With no run at work, every draft is a dead run's.
                is_old = folder == layout.TEMPORARY or time.time() - entry.modified > UNPUBLISHED_SECONDS
                if layout.is_own(path) and path not in kept and (is_old or path in outdated):
                    doomed[path] = entry.size
            tick()
        markers = store.list(layout.DAMAGED).keys() & map(damage_marker, doomed)
        # Manifests go first, so that no version that can be opened ever lacks a file.
        manifests = map(layout.manifest_path, result.versions_removed)
        for path in [*manifests, *doomed, *markers]:
            store.delete([path])
            tick()
        lease.clear_expired()
        result.files_removed, result.bytes_freed = len(doomed), sum(doomed.values())
    return result


def _all_files(store: Store, manifest: Manifest) -> set[str]:
    ledger = read_ledger(store, manifest)
    return {*_named_files(manifest), manifest.ledger, *(ledger.work if ledger else ())}
