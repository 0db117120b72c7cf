"""What a job is made of today, and whether the newest version already is that."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from shardwright.cache import layout
from shardwright.cache.hub_snapshot import HubSnapshot
from shardwright.cache.ledger import Ledger, marked_damaged, read_ledger
from shardwright.cache.manifest import Manifest
from shardwright.cache.store import Store, open_store
from shardwright.cache.versions import find_intact
from shardwright.coordinator.contents import Contents
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.references import Reference, list_references
from shardwright.errors import JobError, printable
from shardwright.generators.listing import list_generated
from shardwright.job.model import Job, RunSettings
from shardwright.job.source import CHOOSING_KEYS, Source
from shardwright.job.units import counted, format_size
from shardwright.shard.records import BUILD_VERSION
from shardwright.shard.stages import Stage, make_stages
from shardwright.sources.cutting import cut, cut_into_portions
from shardwright.sources.discovery.listing import list_files
from shardwright.sources.formats.detection import FORMAT_BY_NAME, format_by_ending
from shardwright.sources.piece import Listing, Piece, SourceFile
from shardwright.steps.base import Step
from shardwright.steps.registry import JobSteps, make_steps
from shardwright.steps.user.local_modules import imports_unchanged

_NAMES_SHOWN = 5
# Spreading stores a file's rows once more. Among this many files of its size, workers are busy without it.
_ENOUGH_FILES = 16


@dataclass
class Plan:
    job: Job
    store: Store
    steps: JobSteps
    listing: Listing
    newest: Manifest | None
    force: bool = False
    retry_rejects: bool = False
    # The plan of each named source, in a `NamedPlan`.
    sources: dict[str, Plan] = field(default_factory=dict, kw_only=True)
    # Of all steps, a named source's too.
    references: list[Reference] = field(default_factory=list, kw_only=True)
    # For a named source: the job's `slow_steps`, which run on its shards too.
    later_slow_steps: list[str] = field(default_factory=list, kw_only=True)
    _pieces: list[Piece] | None = field(default=None, init=False)

    def cut_files(self, monitor: Monitor) -> list[Piece]:
        """The pieces that can be read by themselves, in source order. The files are looked at only once."""
        if self._pieces is None:
            monitor.begin("looking at the large files")
            self._pieces = []
            for file in self.listing.files:
                self._pieces += cut(file, self.job.source, self.job.run.shard_size)
                monitor.tick()
        return self._pieces

    @property
    def slow_steps(self) -> list[str]:
        """Those that its rows go through, by their names in `settings`."""
        steps = enumerate(self.steps, start=1)
        own = [f"{self._prefix}{_setting_name(number, step)}" for number, step in steps if step.is_slow]
        return own + self.later_slow_steps

    def is_worth_spreading(self, file: SourceFile) -> bool:
        return file.size * _ENOUGH_FILES > self._source_size and bool(self.slow_steps)

    @cached_property
    def _source_size(self) -> int:
        return sum(file.size for file in self.listing.files)

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.store, forget=self.force)

    def compare_contents(self, monitor: Monitor) -> None:
        """Call this before any key is made, or a file with a new mtime or ETag counts as changed."""
        self.contents.recognise(self.listing.files, self.job.source, monitor)

    def file_digest(self, file: SourceFile) -> str:
        return self.contents.file_digest(file)

    @cached_property
    def stages(self) -> list[Stage]:
        return make_stages(self.steps, are_last=not self.job.source_name)

    @cached_property
    def assets(self) -> dict[str, bytes]:
        """Files that steps give their workers through the cache, such as a tokenizer, by their path there."""
        return {path: data for step in self.steps for path, data in step.assets().items()}

    @cached_property
    def ledger(self) -> Ledger | None:
        return read_ledger(self.store, self.newest) if self.newest else None

    @cached_property
    def secrets(self) -> frozenset[str]:
        """The job's own. A worker knows those of its environment, and the flow's are not sent to it."""
        return frozenset(self.job.own_secrets())

    @cached_property
    def portable_source(self) -> Source:
        """For each task to take along."""
        return self.job.source.for_workers()

    @cached_property
    def portable_settings(self) -> RunSettings:
        """For each task to take along: without the cluster, whose arguments may hold anything."""
        return self.job.run.model_copy(update={"cluster": None})

    @cached_property
    def source_key(self) -> str:
        options = self.job.source.model_dump(exclude={*CHOOSING_KEYS, "storage_options"})
        return layout.digest(BUILD_VERSION, options)

    def reader_revisions(self, file: SourceFile) -> list[tuple[str, int]]:
        """Of the formats that it may have, by its name. Those that were never revised are in no key."""
        if self.job.source.is_generated:
            return []
        named = format_by_ending(file.name) or FORMAT_BY_NAME.get(self.job.source.format or "")
        formats = [named] if named else FORMAT_BY_NAME.values()
        return [(format.name, format.revision) for format in formats if format.revision]

    @cached_property
    def settings(self) -> dict[str, str]:
        """A digest of all that shapes the rows, but for the files, by the name that `plan` gives it."""
        largest = max((file.size for file in self.listing.files), default=0)
        settings = {"the source's options": self.source_key}
        for revision in sorted(
            {found for file in self.listing.files for found in self.reader_revisions(file)}
        ):
            settings[f"the reader of {revision[0]}"] = str(revision[1])
        settings |= self.step_settings
        settings["run.shard_size"] = str(self.job.run.shard_size if self.job.run.shard_size < largest else "")
        return {f"{self._prefix}{name}": value for name, value in settings.items()}

    @cached_property
    def step_settings(self) -> dict[str, str]:
        steps = enumerate(self.steps, start=1)
        return {_setting_name(number, step): layout.digest(step.fingerprint()) for number, step in steps}

    @property
    def built_settings(self) -> dict[str, str]:
        """What `settings` was for the newest version."""
        built = self.ledger.settings if self.ledger else {}
        return {name: value for name, value in built.items() if name.startswith(self._prefix)}

    @property
    def _prefix(self) -> str:
        return f"{self.job.source_name}: " if self.job.source_name else ""

    @cached_property
    def digest(self) -> str:
        files = [
            (file.split, file.name, self.file_digest(file), *file.context) for file in self.listing.files
        ]
        # A new commit gives a version that records it, even if it has changed no file that is read.
        commits = [(hub.dataset, hub.revision, hub.config, hub.commit) for hub in self.listing.hub]
        paths = list(self.job.source.paths)
        return layout.digest(self.job.name, paths, self.settings, files, *commits, *self.step_names)

    @property
    def step_names(self) -> list[tuple[int, str]]:
        """Another name gives a new version, from the same shards."""
        return [(index, step.name) for index, step in enumerate(self.steps) if step.name]

    @cached_property
    def is_done(self) -> bool:
        """Whether the newest version is what a build would give, and is whole."""
        newest = self.newest
        if self.force or not newest or newest.plan != self.digest or not self.ledger:
            return False
        report, settings = newest.report, self.job.run
        if report.rejects and self.retry_rejects:
            return False
        if report.files_rejected > settings.allowed_bad_files(report.files):
            return False
        if report.rows_rejected > settings.allowed_bad_rows(report.rows_read):
            return False
        if not imports_unchanged(self.ledger.imports, self.job.base):
            return False
        present = self.store.list(layout.DATA)
        if any(part.path not in present or present[part.path].size != part.bytes for part in newest.parts):
            return False
        if report.rejects and {blob.path for blob in report.rejects} - self.store.list(layout.BLOBS).keys():
            return False
        damaged = marked_damaged(self.store)
        return not damaged or damaged.isdisjoint([*self.ledger.work, *(part.path for part in newest.parts)])

    def changed_files(self) -> list[SourceFile]:
        """Those that the newest version was not built from, as they are now and with these settings."""
        same_settings = self.built_settings == self.settings and not self.force
        known = self.ledger.sources if self.ledger and same_settings else {}
        if self.retry_rejects and self.newest:
            again = {rejects.file for rejects in self.newest.report.rejects}
            known = {name: digest for name, digest in known.items() if name not in again}
        return [file for file in self.listing.files if known.get(file.name) != self.file_digest(file)]

    def estimate_shards(self) -> int:
        """How many there are to build, from the sizes of the files alone."""
        size = self.job.run.shard_size
        return sum(
            len(cut_into_portions(file, self.job.source, size) if self.is_worth_spreading(file) else ())
            or 1 + file.size // size
            for file in self.changed_files()
        )

    def describe_files(self) -> str:
        files = self.listing.files
        size = sum(file.size for file in files)
        found = f"{counted(sum(file.file_count for file in files), 'file')} ({format_size(size)})"
        found = counted(len(files), "shard") if self.job.source.is_generated else found
        return f"{found}, {sum(file.file_count for file in self.changed_files()):,} new or changed"

    def describe_left_out(self) -> str | None:
        left_out = self.listing.left_out
        if not left_out:
            return None
        named = [printable(f"{name} ({why})") for name, why in islice(left_out.items(), _NAMES_SHOWN)]
        more = f" and {len(left_out) - len(named):,} more" if len(left_out) > len(named) else ""
        return f"left out {counted(len(left_out), 'file')}: {', '.join(named)}{more}"


def _setting_name(number: int, step: Step) -> str:
    return f"step {number} ({step.kind})"


def list_source(job: Job, monitor: Monitor) -> Listing:
    monitor.begin("listing the source files")
    if job.source.is_generated:
        return list_generated(job, monitor.tick)
    return list_files(job.source, job.base, job.location, monitor.tick, lambda: _last_snapshots(job))


def list_sources(job: Job, monitor: Monitor) -> dict[str, Listing]:
    """By the source's name, which is empty for a job's one `source`."""
    listings = {}
    for name in job.sources:
        try:
            listings[name] = list_source(job.of_source(name), monitor)
        except JobError as error:
            raise JobError(f"sources.{name}: {error}") from None
    return listings or {"": list_source(job, monitor)}


def references_of(job: Job, steps: JobSteps, monitor: Monitor) -> list[Reference]:
    return list_references(job, steps, lambda own: list_source(own, monitor), monitor.tick)


def assemble_plan(
    job: Job,
    store: Store,
    steps: JobSteps,
    listings: dict[str, Listing],
    references: list[Reference],
    newest: Manifest | None,
    force: bool = False,
    retry_rejects: bool = False,
) -> Plan:
    common = newest, force, retry_rejects
    if not job.sources:
        return Plan(job, store, steps, listings[""], *common, references=references)
    from shardwright.coordinator.named_plan import NamedPlan

    sources = {
        name: Plan(job.of_source(name), store, steps.of_sources[name], listing, *common)
        for name, listing in listings.items()
    }
    return NamedPlan(
        job, store, steps, Listing([], {}, [], {}), *common, sources=sources, references=references
    )


def _last_snapshots(job: Job) -> list[HubSnapshot]:
    store = open_store(job.location, job.output.storage_options)
    ledger = (newest := find_intact(store)) and read_ledger(store, newest)
    return ledger.hub if ledger else []


def make_plan(
    job: Job,
    monitor: Monitor,
    *,
    force: bool = False,
    retry_rejects: bool = False,
    steps: JobSteps | None = None,
) -> Plan:
    """Lists the files and reads the newest manifest. Writes nothing."""
    monitor.begin("preparing the steps")
    steps = make_steps(job) if steps is None else steps
    store = open_store(job.location, job.output.storage_options)
    listings, references = list_sources(job, monitor), references_of(job, steps, monitor)
    monitor.begin(f"reading {store.location}")
    plan = assemble_plan(job, store, steps, listings, references, find_intact(store), force, retry_rejects)
    plan.compare_contents(monitor)
    return plan
