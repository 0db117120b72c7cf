"""Building from Python."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardwright.cache.layout import digest
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import make_plan
from shardwright.coordinator.result import RunResult, finished_result
from shardwright.coordinator.watching import watched
from shardwright.display.summary import remarks
from shardwright.errors import printable_lines
from shardwright.flows.launch import run_job
from shardwright.job.loading import load_job
from shardwright.job.model import Job, locate
from shardwright.job.secrets import public_url

if TYPE_CHECKING:
    from shardwright.reading.dataset import Dataset

PathLike = str | os.PathLike[str]

# One core reads this much in less time than Prefect and Dask take to start.
_SMALL_BYTES = 256_000_000
_SMALL_FILES = 2000


def run(job: PathLike | Mapping[str, Any], *, force: bool = False) -> RunResult:
    """Build and publish a job, given as a file or a dict, and return the fields of `run --json`.

    Finished work is reused unless `force` is set. Raises ShardwrightError if the job is wrong or
    fails, and nothing is published then. Inside a Prefect flow, the run is a subflow.
    """
    return run_job(load_job(job), force=force)


def load_dataset(
    source: PathLike | Sequence[PathLike] | Mapping[str, Any],
    split: str | None = None,
    cache_dir: PathLike | None = None,
) -> Dataset:
    """Build a cache of `source` with no steps, unless it is up to date, and open it.

    `source` is what a job's `source` takes, or a mapping from split to paths. Each source has its own
    cache below `cache_dir`, which defaults to $SHARDWRIGHT_CACHE and then to ~/.cache/shardwright.
    """
    from shardwright.reading.opening import open_dataset

    if isinstance(source, Mapping) and "paths" not in source:
        source = {"paths": dict(source)}
    job = load_job({"name": "load_dataset", "source": source, "output": "unknown"})
    paths = {
        name: [public_url(locate(path, job.base)) for path in paths]
        for name, paths in job.source.paths.items()
    }
    name = digest(paths, job.source.model_dump(exclude={"paths", "storage_options"}))[:16]
    job = load_job(
        {"name": job.name, "source": source, "output": f"{os.fspath(cache_dir or _cache_home())}/{name}"}
    )
    monitor = Monitor(job.redact)
    monitor.listeners.append(_log)
    result = watched(lambda: _build_if_small(job, monitor), monitor, job.run.stall_timeout) or run_job(job)
    return open_dataset(job.location, split=split, version=result.version)


def _cache_home() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "shardwright"
    return Path(os.environ.get("SHARDWRIGHT_CACHE") or shared).expanduser()


def _build_if_small(job: Job, monitor: Monitor) -> RunResult | None:
    plan = make_plan(job, monitor)
    if result := finished_result(plan):
        monitor.info(f"reusing the cache at {result.output} (version {result.version})")
        return result
    changed = plan.changed_files()
    if len(changed) > _SMALL_FILES or sum(file.size for file in changed) > _SMALL_BYTES:
        return None
    from shardwright.coordinator.session import build_here
    from shardwright.shard.task import InlineExecutor

    result = build_here(plan, InlineExecutor(monitor.tick), monitor)
    for remark in filter(None, [plan.describe_left_out(), *remarks(result._manifest.report, result.output)]):
        monitor.warn(remark)
    return result


def _log(level: int, text: str) -> None:
    """To the `shardwright` logger, and to stderr if that would show it nowhere."""
    logger = logging.getLogger("shardwright")
    if logger.level or (logger.isEnabledFor(level) and logger.hasHandlers()):
        logger.log(level, "%s", printable_lines(text))
    else:
        print(f"shardwright: {printable_lines(text)}", file=sys.stderr)
