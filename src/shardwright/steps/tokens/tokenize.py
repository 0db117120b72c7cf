"""The `tokenize` step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardwright.cache.manifest import StepReport
from shardwright.columns.convert import to_values
from shardwright.columns.shape import JSON
from shardwright.columns.sizes import row_bytes, spans
from shardwright.errors import JobError, StepError
from shardwright.job.settings import Positive, Settings
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.tokens.ragged import Ragged
from shardwright.steps.tokens.tokenizer import Tokenizer, replace_column, with_columns

if TYPE_CHECKING:
    from shardwright.steps.tokens.engine import Engine

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.null(), JSON)


class TokenizeSettings(Settings):
    """Replace a text column by input_ids."""

    tokenizer: str
    """A hub name, a folder or a tokenizer.json."""
    column: str = "text"
    add_special_tokens: bool = True
    eos: bool | str = True
    """Add the end token unless it is already last; a string names it."""
    max_length: Positive | None = None
    split_special_tokens: bool = False
    """Keep text that spells a special token as text."""


class Tokenize(Step):
    """Replace a text column by `input_ids`, the ids that transformers gives."""

    kind = "tokenize"
    settings_type = TokenizeSettings

    def __init__(self, settings: TokenizeSettings, base: str | Path) -> None:
        self._settings = settings
        named_eos = settings.eos if isinstance(settings.eos, str) else None
        self._tokenizer = Tokenizer(settings.tokenizer, base, named_eos)
        config = self._tokenizer.files.config
        self._keeps_end = config.get("truncation_side") == "left"
        self._split_special = settings.split_special_tokens
        if "split_special_tokens" not in settings.model_fields_set:
            self._split_special = bool(config.get("split_special_tokens"))

    def fingerprint(self) -> object:
        settings = self._settings.model_dump(exclude={"tokenizer"})
        return [settings | {"split_special_tokens": self._split_special}, self._tokenizer.checksum]

    def check(self) -> None:
        self._frame(self._tokenizer.check())

    def assets(self) -> Mapping[str, bytes]:
        return self._tokenizer.assets()

    def details(self, report: StepReport) -> dict[str, Any]:
        return self._tokenizer.details()

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        name = self._settings.column
        require_columns(schema, [name])
        found = schema.field(name).type
        if (found.value_type if pa.types.is_dictionary(found) else found) not in _TEXT_TYPES:
            raise StepError(
                f"the column {name!r} holds {found}, not text. Name another with `column`, "
                "read it as string with source.types, or use the chat step for conversations."
            )
        return replace_column(schema, name, [self._tokenizer.ids_field])

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        from shardwright.steps.tokens.engine import CALL_CHARACTERS

        engine = self._tokenizer.engine(context.asset)
        texts = _texts(batch.table[self._settings.column])
        usable = texts.is_valid().to_numpy()
        texts = texts.drop_null()
        counts = Counter(special_token_spellings=engine.spellings(texts))
        chunks = []
        for start, stop in spans(row_bytes(pa.table({"text": texts})), CALL_CHARACTERS):
            context.tick()
            some = texts.slice(start, stop - start).to_pylist()
            if len(some) == 1:
                chunks.append(Ragged.of([engine.encode(some[0], context.tick, self._split_special)]))
            else:
                chunks.append(engine.encode_batch(some, self._split_special))
        ids = self._finished(Ragged.join(chunks), engine, counts).to_arrow() if chunks else None

        for index in np.flatnonzero(~usable).tolist():
            value = to_values(batch.table[self._settings.column].slice(index, 1))[0]
            found = "null" if value is None else f"a {type(value).__name__}"
            context.reject(batch, index, f"the column {self._settings.column!r} is {found}, not text")
        for what, number in counts.items():
            context.count(what, number)
        if ids is None:
            return []
        kept = batch.keep(usable)
        schema = self.output_schema(batch.table.schema)
        return [kept.holding(with_columns(kept.table, schema, {"input_ids": ids}))]

    def _frame(self, engine: Engine) -> tuple[list[int], list[int], int | None]:
        """The ids before and after every text, and the end token for a text that does not end in it."""
        settings = self._settings
        try:
            before, after = engine.frame if settings.add_special_tokens else ([], [])
        except ValueError as error:
            raise JobError(f"{settings.tokenizer}: {error}. Set add_special_tokens: false.") from None
        eos = None if settings.eos is False else self._tokenizer.facts.eos_token_id
        if eos is None and settings.eos is not False:
            example = engine.token(after[-1]) if after else next(iter(engine.added), "</s>")
            raise JobError(
                f"the tokenizer {settings.tokenizer} names no end token. "
                f'Name one, as in eos: "{example}", or set eos: false.'
            )
        if after and eos is not None:
            after, eos = after if after[-1] == eos else [*after, eos], None
        special = len(before) + len(after) + (eos is not None)
        if settings.max_length is not None and settings.max_length <= special:
            raise JobError(
                f"max_length: {settings.max_length} leaves no room beside {special} special tokens."
            )
        return before, after, eos

    def _finished(self, rows: Ragged, engine: Engine, counts: Counter[str]) -> Ragged:
        """Truncated, and with their special tokens, which truncation spares."""
        before, after, eos = self._frame(engine)
        if self._settings.max_length is not None:
            room = self._settings.max_length - len(before) - len(after)
            # A row that ends in the end token only needs room for another if it loses that one.
            limits = np.full(len(rows.lengths), room)
            if eos is not None:
                limits -= ~(rows.ending_in(eos) & (self._keeps_end | (rows.lengths <= room)))
            lost = np.maximum(rows.lengths - limits, 0)
            counts.update(truncated=int(np.count_nonzero(lost)), tokens_truncated=int(lost.sum()))
            if lost.any():
                rows = rows.spans(rows.offsets()[:-1] + lost * self._keeps_end, rows.lengths - lost)
        every = np.ones(len(rows.lengths), np.bool_)
        rows = rows.inserting(before, every, at_end=False).inserting(after, every, at_end=True)
        if eos is not None:
            rows = rows.inserting([eos], ~rows.ending_in(eos), at_end=True)
        counts["tokens"] += len(rows.values)
        return rows


def _texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As plain strings, with null for what is not text."""
    if column.type == JSON:
        texts = [value if isinstance(value, str) else None for value in to_values(column)]
        return pa.chunked_array([pa.array(texts, pa.large_string())])
    return column if column.type == pa.string() else column.cast(pa.large_string())
