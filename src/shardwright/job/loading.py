"""From a file or a dict to a validated job."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from shardwright.errors import JobError, printable
from shardwright.job.checks import SchemaSettings
from shardwright.job.document import Document
from shardwright.job.model import Job
from shardwright.job.overrides import apply_override
from shardwright.job.python_sources import spell_out_sources
from shardwright.job.secrets import public_url
from shardwright.job.validation import validate
from shardwright.job.yaml_reader import read_document


def load_job(job: str | os.PathLike[str] | Mapping[str, Any], overrides: Sequence[str] = ()) -> Job:
    """Read and validate a job. Each override is `dotted.key=value`. Raises JobError, with the line."""
    if isinstance(job, Mapping):
        document, base = Document("the job"), Path.cwd()
        document.data = document.adopt(spell_out_sources(job))
    elif isinstance(job, str | os.PathLike):
        path = Path(os.path.expanduser(job)).absolute()
        document, base = _read(path, os.fspath(job), "source: and output:"), path.parent
        document.data = {"name": path.stem} | document.data
    else:
        raise JobError(f"a job is the path of a YAML file or a dict, not a {type(job).__name__}")
    for override in overrides:
        apply_override(document, override)
    loaded = validate(Job, document)
    loaded._base = base
    steps = [("steps", index, step.kind) for index, step in enumerate(loaded.steps)]
    loaded._step_places = [document.place(path) for path in [*steps, ("schema",)]]
    for name, source in loaded.sources.items():
        steps = [("steps", index, step.kind) for index, step in enumerate(source.steps)]
        loaded._source_step_places[name] = [document.place(("sources", name, *path)) for path in steps]
    return loaded


def load_checks(path: str, base: Path) -> SchemaSettings:
    """Read and validate a schema that has a YAML or JSON file of its own."""
    return validate(SchemaSettings, _read(base / os.path.expanduser(path), path, "columns:"))


def _read(path: Path, name: str, keys: str) -> Document:
    document = read_document(path, printable(public_url(name)))
    if not isinstance(document.data, dict):
        found = "is empty" if document.data is None else "holds no keys"
        raise JobError(f"{document.name} {found}. It needs {keys} at the start of a line, and a space after.")
    return document
