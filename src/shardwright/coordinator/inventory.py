"""Which finished work in the cache a run may reuse."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import msgspec

from shardwright.cache import layout
from shardwright.cache.ledger import damage_marker, marked_damaged
from shardwright.coordinator.plan import Plan
from shardwright.shard.checkpoints import is_checkpoint
from shardwright.shard.records import Record, load_record
from shardwright.steps.user.local_modules import imports_unchanged

_REMOTE_READS_AT_ONCE = 16


class Inventory:
    def __init__(self, plan: Plan, tick: Callable[[], None]) -> None:
        self._store, self._settings, self._tick = plan.store, plan.job.run, tick
        self._base, self._retry_rejects = plan.job.base, plan.retry_rejects
        self._force = plan.force
        self.list_work()
        self._damaged = marked_damaged(self._store)
        self._checked_imports: dict[tuple[tuple[str, str], ...], bool] = {}
        self._repaired: set[str] = set()
        # Why each record that exists was not reused.
        self.refusals: dict[str, str] = {}
        # Every record and file that this run's result stands on.
        self.used = set(plan.assets)
        # Records that this process made. They are stored on publishing, since `plan` must write nothing.
        self.unsaved: list[Record] = []
        # Records and blobs to delete after publishing, unless they are used. A run is forced for a change
        # that no key shows, so what was built before it with other steps is out of date too.
        self.obsolete = set(self._store.list(layout.RECORDS) if plan.force else ())
        self.written(plan.assets)

    def list_work(self) -> None:
        self._records = {} if self._force else self._store.list(layout.RECORDS)
        self._files = self._store.list(layout.DATA) | self._store.list(layout.BLOBS) if self._records else {}

    def has(self, key: str) -> bool:
        """Whether there is such a record, which `find` may yet refuse."""
        return layout.record_path(key) in self._records

    def find(self, keys: Sequence[str], released_keys: Sequence[str] = ()) -> list[Record | None]:
        if self._store.local_path(""):
            return list(map(self._find_either, keys, released_keys or keys))
        with ThreadPoolExecutor(_REMOTE_READS_AT_ONCE) as pool:
            return list(pool.map(self._find_either, keys, released_keys or keys))

    def _find_either(self, key: str, released_key: str) -> Record | None:
        # A record under the present key is the later one, so if that is refused there is no going back.
        if self.has(key):
            return self._find(key)
        if record := self._find(released_key):
            self.unsaved.append(record := msgspec.structs.replace(record, key=key))
        return record

    def _find(self, key: str) -> Record | None:
        record = load_record(self._store, key) if self.has(key) else None
        self._tick()
        if record and (refusal := self._refusal(record)):
            self.refusals[key] = refusal
            if record.rejects and self._retry_rejects:  # A checkpoint may not be stored again.
                self.obsolete.add(layout.record_path(key))
            return None
        return record

    def _refusal(self, record: Record) -> str | None:
        # A line that cannot be parsed is no reason to run a slow step again.
        if self._retry_rejects and (record.rejected_by_steps if is_checkpoint(record) else record.rejects):
            return "its rejects are tried again"
        if record.rows_rejected and self._settings.on_bad_row == "fail":
            return "it has bad rows, which are no longer skipped"
        if record.file_rejected and self._settings.on_bad_file == "fail":
            return "it is a bad file, which is no longer skipped"
        for path, size in record.files().items():
            if path in self._damaged or path not in self._files or size not in (None, self._files[path].size):
                return "its output is damaged or missing"
        imports = tuple(record.imports.items())
        if imports not in self._checked_imports:
            self._checked_imports[imports] = imports_unchanged(record.imports, self._base)
        return None if self._checked_imports[imports] else "a module that a step loads has changed"

    def written(self, paths: Iterable[str]) -> None:
        self._repaired |= self._damaged.intersection(paths)

    def use(self, record: Record) -> None:
        self.used.update([layout.record_path(record.key), *record.files()])

    def clear_repaired(self) -> None:
        self._store.delete([damage_marker(path) for path in self._repaired])
