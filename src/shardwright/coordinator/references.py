"""The sources that steps read for themselves, such as `decontaminate`'s `against`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from shardwright.cache.layout import digest
from shardwright.errors import BadFile, JobError, printable
from shardwright.job.model import Job
from shardwright.job.source import CHOOSING_KEYS, Source
from shardwright.sources.io.checksum import RangeChecksum
from shardwright.sources.io.storage import is_remote
from shardwright.sources.piece import Listing, SourceFile
from shardwright.steps.reference import ReferenceStep
from shardwright.steps.registry import JobSteps


class Reference(NamedTuple):
    step: ReferenceStep
    listing: Listing
    # Where the job names it, for messages.
    place: str

    @property
    def hub_notes(self) -> list[tuple[str, str]]:
        """Those on a dataset as a whole, such as that the Hub could not be asked for its newest commit."""
        files = {file.name for file in self.listing.files}
        return [note for note in self.listing.notes if self.listing.hub and note[0] not in files]


def list_references(
    job: Job, steps: JobSteps, list_source: Callable[[Job], Listing], tick: Callable[[], None]
) -> list[Reference]:
    """Gives each such step its `reference_digest`, so this comes before any use of a fingerprint."""
    found = [
        reference
        for name, own in steps.of_sources.items()
        for reference in list_references(job.of_source(name), own, list_source, tick)
    ]
    for index, step in enumerate(steps):
        if not isinstance(step, ReferenceStep):
            continue
        source, place = step.reference, f"{job.place_of_step(index)}: {step.reference_key}"
        try:
            listing = list_source(job.model_copy(update={"source": source}))
            files = [(file.name, _content(file, source, tick), *file.context) for file in listing.files]
        except JobError as error:
            raise JobError(f"{place}: {error}") from None
        step.reference_digest = digest(source.model_dump(exclude={*CHOOSING_KEYS, "storage_options"}), files)
        found.append(Reference(step, listing, place))
    return found


def _content(file: SourceFile, source: Source, tick: Callable[[], None]) -> str:
    """A local file counts by its bytes, so that a fresh checkout of it builds nothing again."""
    if source.is_generated or is_remote(file.url):
        return f"{file.size} {file.stamp}"
    try:
        return RangeChecksum(file, 0, file.size).finish(source, tick)
    except (OSError, BadFile) as error:
        raise JobError(f"{printable(file.name)} cannot be read: {error}") from None
