"""What only Python can give as a source: a function, or data in memory."""

import os
import sys
from collections.abc import Collection, Generator, Iterable, Mapping
from typing import Any

from shardwright.errors import JobError

_DATA = (
    "pyarrow.Table",
    "pyarrow.RecordBatch",
    "pyarrow.RecordBatchReader",
    "pandas.DataFrame",
    "polars.DataFrame",
    "polars.LazyFrame",
    "datasets.Dataset",
    "datasets.IterableDataset",
    "shardwright.reading.dataset.Dataset",
)
_LISTS = ("builtins.list", "builtins.tuple", "numpy.ndarray", "pandas.Series")
COLUMNS_ADVICE = "For a dict of columns, give pyarrow.table(columns)."


class InMemory:
    """Hides the data from all that walks a job: it is not copied, and a `${NAME}` in it stays as it is."""

    def __init__(self, data: Any) -> None:
        splits = data if isinstance(data, Mapping) else {"train": data}
        self.splits: dict[str, Any] = {str(name): rows for name, rows in splits.items()}


def is_instance(value: object, *classes: str) -> bool:
    """Imports nothing: no object can be of a class whose module is not loaded."""
    for dotted in classes:
        module, _, name = dotted.rpartition(".")
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def is_data(value: object) -> bool:
    """Whether it is rows in memory, or a mapping from split to them."""
    if isinstance(value, Mapping):
        parts = list(value.values())
        return any(map(_is_rows, parts)) and all(_is_rows(part) or _is_empty(part) for part in parts)
    return _is_rows(value)


def _are_columns(values: Collection[Any]) -> bool:
    """Columns that hold only text cannot be told from the paths of splits."""
    are_lists = all(is_instance(value, *_LISTS) for value in values)
    return are_lists and not all(isinstance(item, str | os.PathLike) for value in values for item in value)


def _is_empty(value: object) -> bool:
    return isinstance(value, list) and not value


def _is_rows(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(row, Mapping) for row in value)
    return is_instance(value, *_DATA)


def spell_out_source(source: Any) -> Any:
    """The mapping that a function or data stands for. Any other source stays as it is."""
    if isinstance(source, Generator):
        raise JobError(
            "the source is a generator object, which cannot be sent to a worker or run again. "
            "Give the function itself (fn, not fn()), or a list of its rows."
        )
    if isinstance(source, Mapping) and is_data(source.get("data")):
        return {**source, "data": InMemory(source["data"])}
    if isinstance(source, Mapping) and isinstance(source.get("data"), Mapping):
        raise JobError(f"the source's data must be rows, or a mapping from split to rows. {COLUMNS_ADVICE}")
    if isinstance(source, Mapping) and not source.keys().isdisjoint({"paths", "steps", "shards"}):
        return source
    if is_data(source):
        return {"data": InMemory(source)}
    if isinstance(source, Mapping) and _are_columns(source.values()):
        raise JobError(f"the source's lists hold neither paths nor rows. {COLUMNS_ADVICE}")
    if callable(source):
        return {"generator": source}
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | list | tuple | set | Mapping):
        raise JobError(
            f"the source is of type {type(source).__name__}. Give a list of paths or of dicts, a data "
            "frame, an Arrow table, a dataset, or a function that yields dicts."
        )
    return source


def spell_out_sources(job: Mapping[str, Any]) -> dict[str, Any]:
    job = _with_steps_spelt_out(job)
    if "source" in job:
        job["source"] = spell_out_source(job["source"])
    if isinstance(job.get("sources"), Mapping):
        sources = {name: spell_out_source(source) for name, source in job["sources"].items()}
        job["sources"] = {
            name: _with_steps_spelt_out(own) if isinstance(own, Mapping) else own
            for name, own in sources.items()
        }
    return job


def _with_steps_spelt_out(holder: Mapping[str, Any]) -> dict[str, Any]:
    """A step's `against` is a source too."""

    def spelt(settings: Any) -> Any:
        if isinstance(settings, Mapping) and "against" in settings:
            return {**settings, "against": spell_out_source(settings["against"])}
        return settings

    if not isinstance(steps := holder.get("steps"), list | tuple):
        return dict(holder)
    steps = [{k: spelt(v) for k, v in step.items()} if isinstance(step, Mapping) else step for step in steps]
    return {**holder, "steps": steps}
