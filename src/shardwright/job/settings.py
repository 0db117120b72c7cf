"""The base of every part of a job."""

import os
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from shardwright.job.units import parse_duration, parse_share_or_count, parse_size


class Settings(BaseModel):
    """Immutable, and refuses keys that it does not know. Docstrings become the JSON Schema's text."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def short_for(key: str, accepted: Any) -> BeforeValidator:
    """Lets a bare value stand for the mapping `{key: value}`."""

    def spell_out(value: object) -> object:
        if value is None or isinstance(value, dict | Settings):
            return value
        return {key: os.fspath(value) if isinstance(value, os.PathLike) else value}

    return BeforeValidator(spell_out, json_schema_input_type=accepted)


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number")
    return value


def _function(value: object) -> object:
    if isinstance(value, str):
        module, _, name = value.rpartition(":")
        if module and all(part.isidentifier() for part in name.split(".")):
            return value
    elif callable(value):
        return value
    found = repr(value) if isinstance(value, str) else "this"
    raise ValueError(f"{found} does not name a function: write file.py:name or package.module:name")


Function = Annotated[str | Callable[..., Any], PlainValidator(_function, json_schema_input_type=str)]
Whole = Annotated[int, BeforeValidator(_refuse_bool)]
Similarity = Annotated[float, Field(gt=0, le=1), BeforeValidator(_refuse_bool)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_refuse_bool)]
Positive = Annotated[int, Field(gt=0), BeforeValidator(_refuse_bool)]
Duration = Annotated[float, BeforeValidator(parse_duration, json_schema_input_type=float | str)]
Size = Annotated[int, BeforeValidator(parse_size, json_schema_input_type=int | str)]
ShareOrCount = Annotated[
    int | float, BeforeValidator(parse_share_or_count, json_schema_input_type=float | str)
]
