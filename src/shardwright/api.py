"""Building from Python."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardwright.cache.layout import digest
from shardwright.coordinator.result import RunResult
from shardwright.display.progress import show_progress
from shardwright.errors import JobError, printable_lines
from shardwright.flows.launch import build_directly, handle_signals, run_job
from shardwright.flows.run import Run
from shardwright.generators.listing import list_generated
from shardwright.job.loading import load_job
from shardwright.job.model import Job, locate
from shardwright.job.python_sources import InMemory, spell_out_source
from shardwright.job.secrets import public_url

if TYPE_CHECKING:
    from distributed import Client

    from shardwright.reading.dataset import Dataset

PathLike = str | os.PathLike[str]


def run(
    job: PathLike | Mapping[str, Any],
    *,
    force: bool = False,
    retry_rejects: bool = False,
    client: Client | None = None,
) -> RunResult:
    """Build and publish a job, given as a file or a dict, and return the fields of `run --json`.

    Finished work is reused unless `force` is set. With `retry_rejects`, the shards that set rows or
    a file aside are built again. With a Dask `client`, its cluster does the work in place of the
    job's, and it is left open. Raises ShardwrightError if the job is wrong or fails, and nothing is
    published then. Inside a Prefect flow, the run is a subflow.
    """
    loaded = load_job(job)
    if client is not None:
        if loaded.run.direct or loaded.run.gpus:
            raise JobError("run.direct and run.gpus are for local workers, so they cannot go with a client")
        if getattr(client, "status", None) != "running" or client.asynchronous:
            raise JobError("client must be an open distributed.Client that is not asynchronous")
    return run_job(Run(loaded, force=force, retry_rejects=retry_rejects, client=client))


def load_dataset(
    source: Any,
    split: str | None = None,
    cache_dir: PathLike | None = None,
    *,
    config: str | None = None,
    revision: str | None = None,
) -> Dataset:
    """Build a cache of `source` with no steps, unless it is up to date, and open it.

    `source` is what a job's `source` takes, such as paths, a generator function, a list of dicts, a data
    frame or a dataset; or a mapping from split to paths or data. "owner/name" is a dataset on the Hugging
    Face Hub if no such path exists. Each source has its own cache below `cache_dir`, which defaults to
    $SHARDWRIGHT_CACHE and then to ~/.cache/shardwright.
    """
    from shardwright.reading.opening import open_dataset

    source = _spelt_out(source, config, revision)
    home = os.fspath(cache_dir or _cache_home())
    job = load_job({"name": "load_dataset", "source": source, "output": home})
    output = f"{home}/{_cache_name(job)}"
    job = load_job({"name": job.name, "source": source, "output": output, "run": {"direct": True}})
    with handle_signals(), closing(Run(job)) as this, show_progress(this.monitor, _logged):
        result = build_directly(this)
        if result._was_up_to_date:
            this.monitor.info(f"reusing the cache at {result.output} (version {result.version})")
        for note in result.notes:
            this.monitor.warn(note)
    return open_dataset(job.location, split=split, version=result.version)


def _spelt_out(source: object, config: str | None, revision: str | None) -> dict[str, Any]:
    """`load_dataset`'s arguments as a job's `source`."""
    from shardwright.sources.hub.names import names_a_hub_dataset

    given = {key: value for key, value in (("config", config), ("revision", revision)) if value is not None}
    source = spell_out_source(source)
    if isinstance(source, Mapping) and (
        not source.keys().isdisjoint({"paths", "hub", "generator"})
        or isinstance(source.get("data"), InMemory)
    ):
        return {**source, **given}
    if isinstance(source, str) and names_a_hub_dataset(source, is_expected=bool(given)):
        return {"hub": source, **given}
    paths = dict(source) if isinstance(source, Mapping) else source
    return {"paths": paths, **given, **({"splits": "auto"} if config else {})}


def _cache_name(job: Job) -> str:
    from shardwright.sources.discovery.archive_paths import with_outer_path

    places = {
        split: [public_url(with_outer_path(path, lambda outer: locate(outer, job.base))) for path in paths]
        for split, paths in job.source.paths.items()
    }
    if job.source.is_generated:
        # Only the first shard counts, so that shards which are added later find the others built.
        for file in list_generated(job, lambda: None).files:
            places.setdefault(file.split, [file.stamp])
    return digest(places, job.source.model_dump(exclude={"paths", "storage_options"}))[:16]


def _cache_home() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "shardwright"
    return Path(os.environ.get("SHARDWRIGHT_CACHE") or shared).expanduser()


def _logged(level: int, text: str) -> bool:
    """Give it to the `shardwright` logger, if that has a level set or would show it."""
    logger = logging.getLogger("shardwright")
    if is_taken := bool(logger.level or (logger.isEnabledFor(level) and logger.hasHandlers())):
        logger.log(level, "%s", printable_lines(text))
    return is_taken
