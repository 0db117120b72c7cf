"""A whole job."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, PrivateAttr, WrapValidator, field_validator, model_validator

from shardwright.job.checks import SchemaSettings
from shardwright.job.secrets import environment_secrets, find_secrets, redact
from shardwright.job.settings import Count, Duration, Positive, Settings, ShareOrCount, Size, short_for
from shardwright.job.source import Source, SplitName
from shardwright.job.steps import StepEntry


class Output(Settings):
    """Where the cache goes."""

    path: Annotated[str, Field(min_length=1)]
    """A folder or an fsspec URL."""
    storage_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to fsspec."""
    compression: Literal["none", "lz4", "zstd"] = "none"
    """Of the parts. Changing it rewrites them, and runs no step again."""


class ClusterClass(Settings):
    """A Dask cluster that is started for the run, and closed after it."""

    path: Annotated[str, Field(alias="class", min_length=1)]
    """Its import path, such as dask_jobqueue.SLURMCluster."""
    kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to the class."""
    adapt: dict[str, Any] | None = None
    """Passed to its adapt(). Without this, it is scaled to `workers`."""


class RunSettings(Settings):
    """How the work is done."""

    workers: Positive | None = None
    """Local Dask worker processes; by default one for each usable core."""
    gpus: Positive | None = None
    """In place of `workers`: this many local workers, each of which sees one GPU."""
    cluster: str | ClusterClass | None = None
    """The address of a running Dask scheduler to use instead, or a cluster to start."""
    resources: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """The Dask resources that a shard needs on a cluster, such as {GPU: 1}."""
    queue_timeout: Duration = 3600
    """The limit on a wait in which a busy or growing cluster starts none of the run's tasks."""
    direct: bool = False
    """Build in child processes, with no Prefect and no Dask."""
    retries: Count = 2
    """Further attempts for a shard."""
    timeout: Duration = 7200
    """The limit on one attempt."""
    stall_timeout: Duration = 300
    """The limit on an attempt's time without progress."""
    memory_limit: Size | None = None
    """For each worker; by default its share of RAM."""
    on_bad_row: Literal["fail", "skip"] = "fail"
    on_bad_file: Literal["fail", "skip"] = "fail"
    max_bad_rows: ShareOrCount = 0.1
    """A share or a count; past it a skipping run fails."""
    max_bad_files: ShareOrCount | None = None
    """The same for files. By default, a skipping run fails only if it could read none."""
    shard_size: Size = 128_000_000
    """Larger files are cut into shards, where the format allows."""

    @model_validator(mode="after")
    def _gpus_are_local(self) -> Self:
        if self.gpus and self.cluster and not self.direct:
            raise ValueError("gpus is for local workers. On a cluster, use resources, such as {GPU: 1}")
        return self

    def allowed_bad_rows(self, rows_read: int) -> float:
        return 0 if self.on_bad_row == "fail" else _amount(self.max_bad_rows, rows_read)

    def allowed_bad_files(self, files: int) -> float:
        if self.on_bad_file == "fail":
            return 0
        return max(files - 1, 0) if self.max_bad_files is None else _amount(self.max_bad_files, files)


def _amount(share_or_count: float, whole: int) -> float:
    return share_or_count if isinstance(share_or_count, int) else round(share_or_count * whole, 6)


class Schedule(Settings):
    """When `shardwright serve` runs the job."""

    cron: str | None = None
    timezone: str | None = None
    """An IANA name; by default UTC."""
    interval: Duration | None = None

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str | None) -> str | None:
        from cronsim import CronSim, CronSimError

        if cron is not None:
            try:
                CronSim(cron, datetime.now(UTC))
            except CronSimError as error:
                raise ValueError(f"{cron!r} is not a cron line such as '0 3 * * *': {error}") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _is_timezone(cls, name: str | None) -> str | None:
        if name is not None:
            try:
                ZoneInfo(name)
            except (KeyError, ValueError, OSError):
                raise ValueError(f"{name!r} is not a time zone such as Europe/Oslo") from None
        return name

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("give either cron or interval")
        return self


class NamedSource(Source):
    """One of several sources."""

    steps: list[StepEntry] = Field(default_factory=list, exclude=True)
    """What is done to its rows before the job's steps."""

    @field_validator("steps", mode="before")
    @classmethod
    def _empty_is_absent(cls, steps: object) -> object:
        return [] if steps is None else steps

    def for_workers(self) -> Self:
        return super().for_workers().model_copy(update={"steps": []})


NamedSources = dict[SplitName, Annotated[NamedSource, short_for("paths", str | list[str] | NamedSource)]]


_NO_SOURCE = object()


def _empty_if_absent(source: object, validate: Callable[[object], Source]) -> Source:
    """Beside `sources`, a job's `source` is one that has no files."""
    return Source.model_construct() if source is _NO_SOURCE else validate(source)


class Job(Settings):
    """A shardwright job."""

    name: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] = "job"
    """By default, the stem of the job file."""
    source: Annotated[Source, short_for("paths", str | list[str] | Source), WrapValidator(_empty_if_absent)]
    sources: NamedSources = Field(default_factory=dict, min_length=1)
    """In place of source: several by name, whose rows come in this order and get the column _source."""
    steps: list[StepEntry] = Field(default_factory=list)
    """What is done to the rows, in order."""
    checks: Annotated[str, Field(min_length=1)] | SchemaSettings | None = Field(default=None, alias="schema")
    """pandera's YAML form, inline or as a path, or file.py:name for a schema or model."""
    output: Annotated[Output, short_for("path", str | Output)]
    run: RunSettings = Field(default_factory=RunSettings)
    schedule: Annotated[Schedule | None, short_for("cron", str | Schedule | None)] = None

    _base: Path = PrivateAttr(default_factory=Path.cwd)
    _step_places: list[str] = PrivateAttr(default_factory=list)
    _source_step_places: dict[str, list[str]] = PrivateAttr(default_factory=dict)
    # Of the named source for which `of_source` made this job.
    _source_name: str = PrivateAttr(default="")

    @model_validator(mode="before")
    @classmethod
    def _one_kind_of_source(cls, job: object) -> object:
        if not isinstance(job, dict) or "sources" not in job:
            return job
        if "source" in job:
            raise ValueError("give either source or sources")
        return job | {"source": _NO_SOURCE}

    def of_source(self, name: str) -> Self:
        """The job that reads one of the named sources and runs that one's steps."""
        source = self.sources[name]
        job = self.model_copy(update={"source": source, "sources": {}, "steps": source.steps, "checks": None})
        job._step_places, job._source_name = self._source_step_places.get(name, []), name
        return job

    @property
    def source_name(self) -> str:
        return self._source_name

    @model_validator(mode="before")
    @classmethod
    def _empty_is_absent(cls, job: object) -> object:
        """`steps:` with all below it commented out."""
        if not isinstance(job, dict):
            return job
        return {key: value for key, value in job.items() if value is not None or key not in ("steps", "run")}

    def place_of_step(self, index: int) -> str:
        """Where a step was written, such as `job.yaml, line 7`. Those past the last are the schema's."""
        return self._step_places[min(index, len(self.steps))] if self._step_places else self.name

    @property
    def base(self) -> Path:
        """The folder at which relative paths start."""
        return self._base

    @property
    def location(self) -> str:
        """The output as an absolute path or a URL."""
        return locate(self.output.path, self.base)

    def redact(self, text: str) -> str:
        """`text` with none of this job's credentials, nor any from the environment."""
        return redact(text, self.own_secrets() | environment_secrets())

    def own_secrets(self) -> set[str]:
        return find_secrets(_plain(self))


def _plain(value: object) -> object:
    # Not model_dump, which would look into the user's own objects in fn_kwargs.
    if isinstance(value, Settings):
        return {name: _plain(item) for name, item in value}
    if isinstance(value, dict):
        return {name: _plain(item) if isinstance(item, Settings) else item for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) if isinstance(item, Settings) else item for item in value]
    return value


def locate(path: str, base: Path) -> str:
    """`path` made absolute from `base`; a URL stays as it is."""
    path = path.removeprefix("file://")
    return path if "://" in path else os.path.normpath(base / os.path.expanduser(path))
