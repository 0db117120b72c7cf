"""What this machine, or the container, lets a run use. Dask knows too, but is slow to import."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from shardwright.errors import JobError

if TYPE_CHECKING:
    from shardwright.job.model import RunSettings

_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def _quota(*files: str) -> list[int]:
    """The numbers in these files of the process's control group; none if it has no such limit."""
    with suppress(OSError, ValueError):
        numbers = [int(n) for file in files for n in Path("/sys/fs/cgroup", file).read_text().split()]
        return numbers if min(numbers) > 0 else []
    return []


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _quota("cpu.max") or _quota("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def usable_memory() -> int:
    quotas = [*_quota("memory.max"), *_quota("memory.high"), *_quota("memory/memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().total), *quotas])


def worker_environments(settings: RunSettings) -> list[dict[str, str]]:
    """For each local worker that the run may start, the variables to add to its environment."""
    if not settings.gpus:
        return [{}] * (settings.workers or usable_cores())
    # A scheduler such as SLURM names the GPUs that this process was given.
    listed = os.environ.get(_VISIBLE_GPUS, ",".join(map(str, range(settings.gpus))))
    devices = [name for name in listed.replace(" ", "").split(",") if name not in ("", "-1")]
    if len(devices) < settings.gpus:
        raise JobError(f"run.gpus is {settings.gpus}, but {_VISIBLE_GPUS} names only {len(devices)}")
    return [{_VISIBLE_GPUS: device} for device in devices[: settings.gpus]]
