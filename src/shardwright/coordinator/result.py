"""What a run returns."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

from shardwright.cache import layout
from shardwright.cache.ledger import marked_damaged
from shardwright.cache.manifest import FORMAT_VERSION, Manifest
from shardwright.cache.versions import copy_newest
from shardwright.coordinator.notes import condense, stored_notes
from shardwright.coordinator.plan import Plan


@dataclass
class RunResult:
    """The fields of `shardwright run --json`."""

    name: str
    output: str
    version: int
    rows: int
    splits: dict[str, int]
    # `total`, `built` and `reused`.
    shards: dict[str, int]
    rows_rejected: int
    _manifest: Manifest = field(repr=False)
    _was_up_to_date: bool = field(default=False, repr=False)
    seconds: float = 0.0
    # None where no flow was run: there was nothing to do, or the run was direct.
    flow_run_id: str | None = None
    notes: list[str] = field(default_factory=list)
    files_rejected: int = 0

    def _as_json(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if not f.name.startswith("_")}


def result_of(plan: Plan, manifest: Manifest, total: int, built: int) -> RunResult:
    # The listing's are found afresh: a folder or a job can change in ways that need no new version.
    listed = [*plan.listing.notes, *(note for reference in plan.references for note in reference.hub_notes)]
    notes = condense(listed) + stored_notes(manifest.report)
    return RunResult(
        name=plan.job.name,
        output=plan.store.location,
        version=manifest.version,
        rows=manifest.report.rows_written,
        splits=manifest.split_rows,
        shards={"total": total, "built": built, "reused": total - built},
        rows_rejected=manifest.report.rows_rejected,
        files_rejected=manifest.report.files_rejected,
        _manifest=manifest,
        notes=[plan.job.redact(note) for note in notes],
    )


def finished_result(plan: Plan) -> RunResult | None:
    """The result, if there is nothing to do."""
    if plan.newest and plan.ledger and plan.is_done and _is_stored_as_asked(plan, plan.newest):
        # The last run may have been killed just after its commit. A reader with no write access
        # is none the worse if this fails.
        with suppress(PermissionError):
            copy_newest(plan.store)
        return replace(result_of(plan, plan.newest, plan.ledger.shards, 0), _was_up_to_date=True)
    return None


def _is_stored_as_asked(plan: Plan, newest: Manifest) -> bool:
    whole = plan.store.list(layout.INDEX).keys() - marked_damaged(plan.store)
    wanted = FORMAT_VERSION, plan.job.output.compression
    return (newest.format_version, newest.compression) == wanted and whole.issuperset(newest.index)
