"""What the Prefect UI lets an operator change for one run. Its form is drawn from this model's schema."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_serializer
from pydantic.json_schema import SkipJsonSchema

from shardwright.job.units import DURATION_PATTERN, SHARE_OR_COUNT_PATTERN, SIZE_PATTERN

# Kept out of the schema, or the UI would ask for each field whether it is None.
_Unset = SkipJsonSchema[None]
_Positive = Annotated[int, Field(ge=1)]
_Count = Annotated[int, Field(ge=0)]
# The patterns also keep out a `$`, with which an override could read the environment into an error.
_Duration = Annotated[str, Field(pattern=f"^({DURATION_PATTERN})?$")] | Annotated[float, Field(gt=0)]
_Size = Annotated[str, Field(pattern=f"^({SIZE_PATTERN})?$")] | _Positive
_ShareOrCount = Annotated[str, Field(pattern=f"^({SHARE_OR_COUNT_PATTERN})?$")] | _Count


def _optional(description: str) -> Any:
    return Field(default_factory=lambda: None, description=description)


class RunOverrides(BaseModel):
    """Keys of the job's `run`, for this run alone. What is left empty stays as in the job file."""

    model_config = ConfigDict(extra="forbid")

    workers: _Positive | _Unset = _optional("Worker processes.")
    retries: _Count | _Unset = _optional("Further attempts for a shard.")
    timeout: _Duration | _Unset = _optional("The limit on one attempt, such as 2h.")
    stall_timeout: _Duration | _Unset = _optional("The limit on time without progress, such as 5m.")
    queue_timeout: _Duration | _Unset = _optional("The limit on a wait for a busy cluster, such as 1h.")
    memory_limit: _Size | _Unset = _optional("For each worker, such as 4GB.")
    on_bad_row: Literal["fail", "skip"] | _Unset = _optional("skip sets such rows aside.")
    on_bad_file: Literal["fail", "skip"] | _Unset = _optional("skip sets such files aside.")
    max_bad_rows: _ShareOrCount | _Unset = _optional("A share such as 5%, or a count.")
    max_bad_files: _ShareOrCount | _Unset = _optional("The same for files.")
    shard_size: _Size | _Unset = _optional("Larger files are cut, such as 128MB.")

    @model_serializer
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value not in (None, "")}

    def as_overrides(self) -> list[str]:
        return [f"run.{key}={json.dumps(value)}" for key, value in self.given().items()]
