"""From a file or a dict to a validated job."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from shardwright.errors import JobError
from shardwright.job.model import Job


def load_job(job: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Job:
    """Read and validate a job. Each override is `dotted.key=value`, with the value in YAML."""
    if isinstance(job, Mapping):
        data, base = dict(job), Path.cwd()
    else:
        path = Path(job).absolute()
        data, base = {"name": path.stem} | yaml.safe_load(path.read_bytes()), path.parent
    try:
        loaded = Job.model_validate(data)
    except ValidationError as error:
        raise JobError(str(error)) from None
    loaded._base = base
    return loaded
