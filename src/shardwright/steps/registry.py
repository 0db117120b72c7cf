"""Every kind of step, and the way from a job's settings to its steps.

Loading a job imports this module, so it imports a step only when a job names it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING

from shardwright.errors import JobError

if TYPE_CHECKING:
    from shardwright.job.model import Job
    from shardwright.steps.base import Step

# The class for each key of the job file. Messages and the JSON Schema list the keys in this order.
STEPS = {
    "filter": "shardwright.steps.sql:SqlFilter",
    "add": "shardwright.steps.sql:Add",
    "select_columns": "shardwright.steps.columns:SelectColumns",
    "remove_columns": "shardwright.steps.columns:RemoveColumns",
    "rename_columns": "shardwright.steps.columns:RenameColumns",
    "map": "shardwright.steps.user.map:Map",
    "extract": "shardwright.steps.extract.step:Extract",
    "language": "shardwright.steps.language:Language",
    "quality": "shardwright.steps.quality.step:Quality",
    "redact": "shardwright.steps.redact.step:Redact",
    "dedup": "shardwright.steps.dedup.step:Dedup",
    "decontaminate": "shardwright.steps.decontaminate.step:Decontaminate",
    "sample": "shardwright.steps.sample:Sample",
    "split": "shardwright.steps.split:Split",
    "encode_labels": "shardwright.steps.labels:EncodeLabels",
    "tokenize": "shardwright.steps.tokens.tokenize:Tokenize",
    "chat": "shardwright.steps.tokens.chat:Chat",
    "mix": "shardwright.steps.mix.step:Mix",
    "pack": "shardwright.steps.tokens.pack:Pack",
}


def step_class(kind: str) -> type[Step]:
    module, _, name = STEPS[kind].partition(":")
    found: type[Step] = getattr(import_module(module), name)
    return found


class JobSteps(list["Step"]):
    """A job's steps in order, and last those that check its `schema`."""

    # The own steps of each named source.
    of_sources: dict[str, JobSteps]


def make_steps(job: Job) -> JobSteps:
    steps = JobSteps()
    steps.of_sources = {name: make_steps(job.of_source(name)) for name in job.sources}
    for entry in job.steps:
        with _naming_the_line(job, len(steps)):
            steps.append(step_class(entry.kind).from_settings(entry.settings, job.base))
        steps[-1].name, steps[-1].source_names = entry.name, tuple(job.sources)
        steps[-1].follow(steps[:-1])
    if job.checks is not None:
        from shardwright.steps.schema.step import schema_steps

        with _naming_the_line(job, len(steps)):
            steps += schema_steps(job.checks, job.base)
    return steps


def check_steps(job: Job, steps: JobSteps) -> None:
    """Raise JobError for the first fault in a step that shows without reading any data."""
    for name, own in steps.of_sources.items():
        check_steps(job.of_source(name), own)
    for index, step in enumerate(steps):
        with _naming_the_line(job, index):
            step.check()
            earlier = chain(*steps.of_sources.values(), steps[:index])
            if step.new_splits() and (repeating := [other.kind for other in earlier if other.repeats_rows]):
                raise JobError(
                    f"{step.kind} would move the rows that {repeating[0]} repeats out of train. "
                    f"Put {step.kind} before {repeating[0]}."
                )


@contextmanager
def _naming_the_line(job: Job, index: int) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise JobError(f"{job.place_of_step(index)}: {error}") from None
