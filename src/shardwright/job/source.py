"""The `source` of a job."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from shardwright.job.settings import Count, Settings

DEFAULT_SPLIT = "train"
Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "arrow", "text"]


def _by_split(value: object) -> object:
    splits = value if isinstance(value, dict) else {DEFAULT_SPLIT: value}
    return {
        split: [
            os.fspath(path) if isinstance(path, os.PathLike) else path
            for path in (paths if isinstance(paths, list | tuple) else [paths])
        ]
        for split, paths in splits.items()
    }


SplitName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
Paths = Annotated[
    dict[SplitName, Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]],
    Field(min_length=1),
    BeforeValidator(_by_split, json_schema_input_type=str | list[str] | dict[str, str | list[str]]),
]


class SourceOptions(Settings):
    """What a file does not settle by itself."""

    delimiter: str | None = None
    """CSV: the character between cells."""
    header: bool | None = None
    """CSV: whether the first row names the columns."""
    names: list[str] | None = None
    """CSV: the columns' names."""
    skip_rows: Count | None = None
    """Lines to pass over at the top of each file."""
    decimal: Literal[".", ","] | None = None
    """CSV: the decimal mark."""
    encoding: str | None = None
    """The text encoding, where it is not UTF-8 or UTF-16."""
    field: str | None = None
    """JSON: the key that holds the rows."""
    sample_by: Literal["line", "paragraph", "document"] = "line"
    """Text: what makes one row."""


class Source(Settings):
    """The files to read."""

    paths: Paths
    """A file, folder, glob, URL or cache; a list of them; or a mapping from split to them."""
    format: Format | None = None
    """By default, from each file's name and content."""
    columns: Annotated[list[str], Field(min_length=1)] | None = None
    """Read only these."""
    types: dict[str, str] = Field(default_factory=dict)
    """Column types that override inference."""
    options: SourceOptions = Field(default_factory=SourceOptions)
    origin: bool = False
    """Add the columns _file and _line."""
    storage_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to fsspec."""
