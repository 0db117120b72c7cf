"""Keep a share of the rows, by a hash of each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import pyarrow as pa
from pydantic import BeforeValidator

from shardwright.job.settings import Settings, Similarity, Whole
from shardwright.job.steps import Names
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.split import draw, parse_percent, row_hashes


class SampleSettings(Settings):
    """Keep a share of the rows of each split."""

    fraction: Annotated[Similarity, BeforeValidator(parse_percent, json_schema_input_type=Similarity | str)]
    by: Names | None = None
    """The column whose hash decides; by default the whole row."""
    seed: Whole = 0


class Sample(Step):
    """A larger fraction keeps all that a smaller one does. The choice is independent of `split`'s."""

    kind = "sample"
    settings_type = SampleSettings
    short_for = "fraction"

    def __init__(self, settings: SampleSettings, base: Path) -> None:
        self._fraction = settings.fraction
        self._by = list(dict.fromkeys(settings.by or ()))
        self._seed = settings.seed
        self._place = ""

    def follow(self, earlier: Sequence[Step]) -> None:
        # With the first one's draws, a second sample of the same fraction would keep every row.
        # A source's own steps are not among `earlier`.
        before = sum(isinstance(step, Sample) for step in earlier)
        self._place = f"{before} after sources" if self.source_names else str(before)

    def fingerprint(self) -> object:
        return [self._fraction, self._by, str(self._seed), self._place]

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._by)
        return schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        hashes = row_hashes(batch.table, self._by, has_sources=bool(self.source_names))
        # No split's name has a space.
        taken = draw(hashes, f"{self._seed}/sample {self._place}", self._fraction)
        return [context.drop(batch, ~taken, "not_sampled")]
