"""From a job's settings to its steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from shardwright.errors import JobError
from shardwright.job.model import Job
from shardwright.steps.base import Step

# Each class is called with its settings and the job's folder. Only the modules in use are imported.
_CLASSES = {
    "filter": "sql.SqlFilter",
    "add": "sql.Add",
    "select_columns": "columns.SelectColumns",
    "remove_columns": "columns.RemoveColumns",
    "rename_columns": "columns.RenameColumns",
    "map": "user.map.Map",
    "filter_fn": "user.filter.FunctionFilter",
    "dedup": "dedup.step.Dedup",
    "split": "split.Split",
    "tokenize": "tokens.tokenize.Tokenize",
    "chat": "tokens.chat.Chat",
    "pack": "tokens.pack.Pack",
}


def make_steps(job: Job) -> list[Step]:
    """The job's steps in order, and last those that check its `schema`."""
    steps: list[Step] = []
    for entry in job.steps:
        settings = getattr(entry, entry.kind)
        kind = "filter_fn" if entry.kind == "filter" and not isinstance(settings, str) else entry.kind
        module, _, name = _CLASSES[kind].rpartition(".")
        with _placed(job, len(steps)):
            steps.append(getattr(import_module(f"shardwright.steps.{module}"), name)(settings, job.base))
    if job.checks is not None:
        from shardwright.steps.schema.step import schema_steps

        with _placed(job, len(steps)):
            steps += schema_steps(job.checks, job.base)
    return steps


def check_steps(job: Job, steps: Sequence[Step]) -> None:
    for index, step in enumerate(steps):
        with _placed(job, index):
            step.check()


@contextmanager
def _placed(job: Job, index: int) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        raise JobError(f"{job.place_of_step(index)}: {error}") from None
