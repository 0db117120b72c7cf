"""A whole step in one file, which the product does not know of."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from shardwright.job.settings import Positive, Settings
from shardwright.steps.base import Batch, Step, StepContext, require_columns


class MinLengthSettings(Settings):
    """Drop short texts."""

    column: str = "text"
    characters: Positive = 3
    """The fewest that a text may have."""


class MinLength(Step):
    kind = "min_length"
    settings_type = MinLengthSettings
    short_for = "characters"

    def __init__(self, settings: MinLengthSettings, base: Path) -> None:
        self._settings = settings

    def fingerprint(self) -> object:
        return self._settings.model_dump()

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, [self._settings.column])
        return schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        lengths = pc.utf8_length(batch.table[self._settings.column]).fill_null(0)
        return [context.drop(batch, lengths.to_numpy() < self._settings.characters, "too_short")]
