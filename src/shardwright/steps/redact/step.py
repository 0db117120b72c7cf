"""Replace personal data in a column of text by fixed placeholders."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from shardwright.job.settings import Settings
from shardwright.steps.base import Batch, Step, StepContext
from shardwright.steps.redact.patterns import KINDS
from shardwright.steps.text_steps import require_text, with_column

_KindName = Literal["email", "ip", "phone"]
_KindNames = Annotated[
    list[_KindName],
    Field(min_length=1),
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=_KindName | list[_KindName],
    ),
]


class RedactSettings(Settings):
    """Replace email addresses, public IP addresses and phone numbers by [EMAIL], [IP] and [PHONE]."""

    kinds: _KindNames = Field(["email", "ip", "phone"])
    column: str = "text"


class Redact(Step):
    kind = "redact"
    is_slow = True
    settings_type = RedactSettings
    short_for = "kinds"

    def __init__(self, settings: RedactSettings, base: Path) -> None:
        self._column = settings.column
        self._kinds = [name for name in KINDS if name in settings.kinds]

    def fingerprint(self) -> object:
        return [self._column, self._kinds]

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_text(schema, self._column)
        return schema

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        column = batch.table[self._column]
        if column.null_count == len(column):
            return [batch]
        texts, counts = self._redact(column.cast(pa.large_string()).combine_chunks())
        for name, count in counts.items():
            context.count("IPs_redacted" if name == "ip" else f"{name}s_redacted", count)
        return [batch.holding(with_column(batch.table, self._column, texts.cast(column.type)))]

    def redactor(self) -> Callable[[list[str]], list[str]]:
        return lambda texts: self._redact(pa.array(texts, pa.large_string()))[0].to_pylist()

    def _redact(self, texts: pa.Array) -> tuple[pa.Array, dict[str, int]]:
        counts: dict[str, int] = {}
        for name in self._kinds:
            hinted = pc.match_substring_regex(texts, KINDS[name].hint).fill_null(False)
            results = [KINDS[name].replace(text) for text in texts.filter(hinted).to_pylist()]
            counts[name] = sum(count for _, count in results)
            if counts[name]:
                texts = pc.replace_with_mask(
                    texts, hinted, pa.array([text for text, _ in results], texts.type)
                )
        return texts, counts
