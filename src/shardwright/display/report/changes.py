"""What differs between a version and the one before it."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from shardwright.cache.ledger import read_ledger
from shardwright.cache.manifest import Manifest
from shardwright.cache.store import Store
from shardwright.cache.versions import list_versions, read_manifest
from shardwright.errors import ShardwrightError
from shardwright.job.units import counted


@dataclass
class Changes:
    version: int
    # What was different in the job and its files.
    causes: list[str]
    # Each count that differs: its name, and its value before and now.
    counts: list[tuple[str, int, int]]


def changes_since_last(store: Store, manifest: Manifest) -> Changes | None:
    """None if no earlier version is kept."""
    # Plain HTTP cannot list.
    for version in reversed(list_versions(store) or [manifest.version - 1]):
        if 0 < version < manifest.version:
            with suppress(ShardwrightError):
                return _compare(store, read_manifest(store, version), manifest)
    return None


def _compare(store: Store, earlier: Manifest, manifest: Manifest) -> Changes:
    # An earlier release stored no reasons, and their counts must not pass for 0.
    steps = [*earlier.report.steps, *manifest.report.steps]
    by_reason = all(sum(step.reasons.values()) >= step.dropped for step in steps)
    before, now = _counts(earlier, by_reason), _counts(manifest, by_reason)
    counts = [(name, before[name], now[name]) for name in {**now, **before} if before[name] != now[name]]
    return Changes(earlier.version, _causes(store, earlier, manifest), counts)


def _counts(manifest: Manifest, by_reason: bool) -> Counter[str]:
    report = manifest.report
    counts = Counter({"rows read": report.rows_read, "rows written": report.rows_written})
    if len(manifest.splits) > 1:
        counts.update({f"rows in {split}": rows for split, rows in manifest.split_rows.items()})
    for source in report.sources:
        counts.update({f"rows of {source.name}": source.rows, f"tokens of {source.name}": source.tokens})
    counts["rows rejected"] = report.rows_rejected
    for step in report.steps:
        if by_reason:
            counts.update({f"dropped by {step.title}, {reason}": n for reason, n in step.reasons.items()})
        else:
            counts[f"dropped by {step.title}"] += step.dropped
    return counts


def _causes(store: Store, earlier: Manifest, manifest: Manifest) -> list[str]:
    before, now = read_ledger(store, earlier), read_ledger(store, manifest)
    if before is None or now is None:
        return []
    causes = [f"{counted(len(names), 'file')} {how}" for how, names in _diff(before.sources, now.sources)]
    causes += [f"{name} {how}" for how, names in _diff(before.settings, now.settings) for name in names]
    return causes + [
        f"column {name} {how}" for how, names in _diff(earlier.columns, manifest.columns) for name in names
    ]


def _diff(before: dict[str, str], now: dict[str, str]) -> list[tuple[str, list[str]]]:
    kinds = {
        "added": [name for name in now if name not in before],
        "changed": [name for name in now if before.get(name, now[name]) != now[name]],
        "removed": [name for name in before if name not in now],
    }
    return [(how, names) for how, names in kinds.items() if names]
