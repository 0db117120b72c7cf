"""The plan of a job with named sources. Each source has a plan of its own, as if it were a job."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain

from shardwright.cache import layout
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import Plan
from shardwright.shard.stages import Stage, make_stages
from shardwright.sources.piece import Listing, SourceFile


@dataclass
class NamedPlan(Plan):
    """Its listing holds the files of all sources, and its steps are the job's."""

    def __post_init__(self) -> None:
        self.listing = _joined([own.listing for own in self.sources.values()])
        for own in self.sources.values():
            own.store, own.ledger, own.secrets = self.store, self.ledger, self.secrets
            own.contents, own.later_slow_steps = self.contents, self.slow_steps

    def compare_contents(self, monitor: Monitor) -> None:
        for own in self.sources.values():
            self.contents.recognise(own.listing.files, own.job.source, monitor, self.listing.files)

    def estimate_shards(self) -> int:
        return sum(own.estimate_shards() for own in self.sources.values())

    @cached_property
    def stages(self) -> list[Stage]:
        """The job's. They follow the last stage of each source."""
        first, *rest = make_stages(self.steps)
        # Where no stage follows anyway, one with no steps gives all rows one schema.
        return [replace(first, is_first=False, follows_sources=True), *(rest or [Stage({}, False, True, "")])]

    @cached_property
    def assets(self) -> dict[str, bytes]:
        steps = chain(*self.steps.of_sources.values(), self.steps)
        return {path: data for step in steps for path, data in step.assets().items()}

    @cached_property
    def settings(self) -> dict[str, str]:
        settings = {name: value for own in self.sources.values() for name, value in own.settings.items()}
        return settings | self.step_settings

    @cached_property
    def digest(self) -> str:
        sources = [(name, own.digest) for name, own in self.sources.items()]
        return layout.digest(self.settings, sources, *self.step_names)

    def changed_files(self) -> list[SourceFile]:
        return [file for own in self.sources.values() for file in own.changed_files()]


def _joined(listings: list[Listing]) -> Listing:
    joined = Listing([], {}, [], {})
    for listing in listings:
        for field in fields(Listing):
            ours, theirs = getattr(joined, field.name), getattr(listing, field.name)
            (ours.update if isinstance(ours, dict) else ours.extend)(theirs)
    # One source may read what another leaves out.
    for file in joined.files:
        joined.left_out.pop(file.name, None)
    return joined
