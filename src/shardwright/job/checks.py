"""The `schema` of a job: pandera's YAML form."""

from typing import Any

from pydantic import Field

from shardwright.job.settings import Settings


class SchemaSettings(Settings):
    """Checks on the output."""

    columns: dict[str, Any] = Field(default_factory=dict)
