"""The `dedup` step."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, Self

import pyarrow as pa
from pydantic import model_validator

from shardwright.columns.type_names import type_name
from shardwright.errors import StepError
from shardwright.job.settings import Settings, Similarity
from shardwright.steps.base import StepContext, require_columns
from shardwright.steps.dedup.duplicate_filter import DuplicateFilter
from shardwright.steps.dedup.minhash import Signatures, sign
from shardwright.steps.hashing import Hashes, hash_column, hash_text


class DedupSettings(Settings):
    """Keep the first copy of each text."""

    column: str = "text"
    method: Literal["exact", "near"] = "exact"
    threshold: Similarity = 0.8
    """For near: the Jaccard similarity of word 5-grams from which a text is a copy."""

    @model_validator(mode="after")
    def _threshold_needs_near(self) -> Self:
        if "threshold" in self.model_fields_set and "method" not in self.model_fields_set:
            raise ValueError("threshold needs method: near")
        return self


class Dedup(DuplicateFilter):
    """Within each split, keep the first copy in source order. Null or empty text is never a copy."""

    kind = "dedup"
    settings_type = DedupSettings

    def __init__(self, settings: DedupSettings, base: Path) -> None:
        self._column = settings.column
        self.threshold = settings.threshold if settings.method == "near" else None
        self.is_slow = settings.method == "near"

    def fingerprint(self) -> object:
        # Signatures that were stored without the symbols of short texts must not be reused.
        return [self._column, self.threshold, *([] if self.threshold is None else ["symbols"])]

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, [self._column])
        found = schema.field(self._column).type
        if self.threshold is not None and found not in (pa.string(), pa.large_string(), pa.null()):
            raise StepError(
                f"near copies are found in text, and the column {self._column!r} holds {type_name(found)}. "
                "Use method: exact, or add a column of text first."
            )
        return schema

    def hash(self, table: pa.Table, context: StepContext) -> tuple[Hashes, Signatures | None]:
        column = table[self._column]
        digests = hash_column(column)
        digests[(digests == hash_text("")).all(axis=1)] = 0
        return digests, None if self.threshold is None else sign(column, context.tick)
