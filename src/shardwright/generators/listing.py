"""The shards of a generator or of data in memory, as a listing of files."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shardwright.job.model import Job
from shardwright.sources.piece import Listing, SourceFile


def list_generated(job: Job, tick: Callable[[], None]) -> Listing:
    files: Sequence[SourceFile]
    if job.source.generator is not None:
        from shardwright.generators.calls import list_calls

        files = list_calls(job.source, job.base, tick)
    else:
        from shardwright.generators.memory import list_shards

        files = list_shards(job, tick)
    return Listing(list(files), {}, [], {})
