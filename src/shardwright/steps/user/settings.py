"""The settings that `map` and `filter: {fn}` share."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shardwright.job.settings import Function, Positive, Settings

BatchFormat = Literal["python", "arrow", "polars", "pandas", "numpy"]


def _paths(value: object) -> object:
    paths = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(path) if isinstance(path, os.PathLike) else path for path in paths]


Paths = Annotated[
    list[Annotated[str, Field(min_length=1)]], BeforeValidator(_paths, json_schema_input_type=str | list[str])
]


def _checkpoint(value: object) -> object:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError(f"{value!r} is not auto, true or false")
    return value


class CallSettings(Settings):
    """A call of the user's function."""

    fn: Function
    """file.py:name or package.module:name."""
    batched: bool = False
    """Give the function a batch of rows instead of one."""
    batch_size: Positive = 1000
    """The most rows in a batch."""
    format: BatchFormat = "python"
    """What a batch is made of."""
    fn_kwargs: dict[str, Any] = Field(default_factory=dict, repr=False)
    """Passed to the function, or to the class when it is built."""
    version: str | int | float | None = None
    """Change it to rebuild after a change that the code does not show."""
    depends_on: Paths = Field(default_factory=list)
    """Files, folders or globs that the function reads. A change in their content builds the step again."""
    checkpoint: Annotated[Literal["auto"] | bool, BeforeValidator(_checkpoint)] = "auto"
    """Store the step's result, so that a change after it does not run it again. auto: if it is slow."""

    @model_validator(mode="after")
    def _format_needs_batches(self) -> Self:
        if self.format != "python" and not self.batched:
            raise ValueError(f"format: {self.format} needs batched: true")
        return self
