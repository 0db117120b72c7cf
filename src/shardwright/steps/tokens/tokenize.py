"""The `tokenize` step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.manifest import StepReport
from shardwright.columns.convert import to_values
from shardwright.columns.shape import JSON
from shardwright.errors import JobError, StepError
from shardwright.job.settings import Positive, Settings
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.tokens.documents import Numbers
from shardwright.steps.tokens.output import IDS, ColumnName, TokenColumns
from shardwright.steps.tokens.prompts import mask_after, prompted
from shardwright.steps.tokens.ragged import Ragged
from shardwright.steps.tokens.tokenizer import EngineChoice, Tokenizer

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
    prompt: ColumnName | None = None
    """A column whose tokens go first, and are not learnt."""
    into: ColumnName = IDS
    """The column for the ids. With another than input_ids, a mask is `<into>_mask`."""
    engine: EngineChoice = "auto"


class Tokenize(Step):
    """Replace a text column by `input_ids`, the ids that transformers gives."""

    kind = "tokenize"
    is_slow = True
    settings_type = TokenizeSettings

    def __init__(self, settings: TokenizeSettings, base: str | Path) -> None:
        if settings.prompt == settings.column:
            raise JobError(f"prompt and column are both {settings.column!r}. Name the answers as `column`.")
        self._settings = settings
        self.makes_input_ids = settings.into == IDS
        self._columns = [settings.column] if settings.prompt is None else [settings.column, settings.prompt]
        self._output = TokenColumns(settings.column, settings.into, with_mask=settings.prompt is not None)
        named_eos = settings.eos if isinstance(settings.eos, str) else None
        self._tokenizer = Tokenizer(settings.tokenizer, base, named_eos)
        config = self._tokenizer.files.config
        self._keeps_end = config.get("truncation_side") == "left"
        self._split_special = settings.split_special_tokens
        if "split_special_tokens" not in settings.model_fields_set:
            self._split_special = bool(config.get("split_special_tokens"))

    def fingerprint(self) -> object:
        # These two count only where they are set, so that caches from before them stay valid.
        settings = self._settings.model_dump(exclude={"tokenizer", "engine", "prompt", "into"})
        settings |= self._settings.model_dump(include={"prompt", "into"}, exclude_defaults=True)
        return [settings | {"split_special_tokens": self._split_special}, self._tokenizer.checksum]

    def check(self) -> None:
        self._frame(self._tokenizer.check())

    def assets(self) -> Mapping[str, bytes]:
        return self._tokenizer.assets()

    def details(self, report: StepReport) -> dict[str, Any]:
        return self._tokenizer.details() | self._output.details()

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        require_columns(schema, self._columns)
        for key, name in zip(("column", "prompt"), self._columns, strict=False):
            found = schema.field(name).type
            if (found.value_type if pa.types.is_dictionary(found) else found) not in _TEXT_TYPES:
                raise StepError(
                    f"the column {name!r} holds {found}, not text. Name another with `{key}`, "
                    "read it as string with source.types, or use the chat step for conversations."
                )
        return self._output.schema(schema, self._tokenizer.facts.dtype)

    def start(self, context: StepContext) -> None:
        self._encoder = self._tokenizer.encoder(context, self._settings.engine, self._split_special)

    def finish(self, context: StepContext) -> Iterable[Batch]:
        context.used("engine", self._encoder.name)
        return ()

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        engine = self._encoder.reference
        columns = [_texts(batch.table[name]) for name in self._columns]
        usable = np.logical_and.reduce([texts.is_valid().to_numpy() for texts in columns])
        if not usable.all():
            columns = [texts.filter(usable) for texts in columns]
        faults = {index: self._not_text(batch, index) for index in np.flatnonzero(~usable).tolist()}
        counts = Counter(special_token_spellings=sum(map(engine.spellings, columns)))

        written = []
        if usable.any():
            prompts = None
            if self._settings.prompt is None:
                rows = self._encoded(columns[0])
            else:
                rows, prompts = prompted(columns[1], columns[0], self._encoded)
                cut = self._loses_its_answer(rows, prompts, engine)
                faults |= dict.fromkeys(np.flatnonzero(usable)[cut].tolist(), self._nothing_to_learn())
                usable[list(faults)] = False
                rows, prompts = rows.spans(rows.offsets()[:-1][~cut], rows.lengths[~cut]), prompts[~cut]
            self._note_doubled_tokens(rows, engine, context)
            written = self._finished(rows, prompts, engine, counts)

        for index, cause in sorted(faults.items()):
            context.reject(batch, index, cause)
        for what, number in counts.items():
            context.count(what, number)
        if not usable.any():
            return []
        return [self._output.written(batch.keep(usable), self._tokenizer.facts.dtype, written, context)]

    def _encoded(self, texts: pa.ChunkedArray) -> Ragged:
        return self._encoder.encode_all(texts.to_pylist())

    def _not_text(self, batch: Batch, index: int) -> str:
        values = ((name, to_values(batch.table[name].slice(index, 1))[0]) for name in self._columns)
        name, value = next((name, value) for name, value in values if not isinstance(value, str))
        return f"the column {name!r} is {'null' if value is None else f'a {type(value).__name__}'}, not text"

    def _nothing_to_learn(self) -> str:
        settings = self._settings
        return (
            f"there is nothing to learn: the prompt in {settings.prompt!r} leaves no room "
            f"for {settings.column!r} within max_length ({settings.max_length})"
        )

    def _loses_its_answer(self, rows: Ragged, prompts: Numbers, engine: Engine) -> NDArray[np.bool_]:
        lost = self._lost(rows, engine)
        return (lost > 0) & (rows.lengths - lost <= prompts) & (not self._keeps_end)

    def _note_doubled_tokens(self, rows: Ragged, engine: Engine, context: StepContext) -> None:
        """They stay, as in transformers: in a web page, `<s>` is markup and no start token."""
        before, after = engine.frame if self._settings.add_special_tokens else ([], [])
        for verb, column, ids, holds in (
            ("starts", self._columns[-1], before[:1], rows.starting_with),
            ("ends", self._columns[0], after[-1:], rows.ending_in),
        ):
            if ids and holds(ids[0]).any():
                context.note(
                    f"text in column {column!r} {verb} with {engine.token(ids[0])!r}, which the "
                    "tokenizer adds too, so it is there twice. If the text has its special tokens, set "
                    "add_special_tokens: false; if that is plain text, set split_special_tokens: true."
                )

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

    def _lost(self, rows: Ragged, engine: Engine) -> Numbers:
        """How many tokens `max_length` takes from each row. It spares the special tokens."""
        if self._settings.max_length is None:
            return np.zeros_like(rows.lengths)
        before, after, eos = self._frame(engine)
        room = self._settings.max_length - len(before) - len(after)
        # A row that ends in the end token only needs room for another if it loses that one.
        limits = np.full(len(rows.lengths), room)
        if eos is not None:
            limits -= ~(rows.ending_in(eos) & (self._keeps_end | (rows.lengths <= room)))
        lost: Numbers = np.maximum(rows.lengths - limits, 0)
        return lost

    def _finished(
        self, rows: Ragged, prompts: Numbers | None, engine: Engine, counts: Counter[str]
    ) -> list[Ragged]:
        """The ids, truncated and with their special tokens, and if rows start with `prompts`, the mask."""
        before, after, eos = self._frame(engine)
        lost = self._lost(rows, engine)
        if self._settings.max_length is not None:
            counts.update(truncated=int(np.count_nonzero(lost)), tokens_truncated=int(lost.sum()))
        if lost.any():
            rows = rows.spans(rows.offsets()[:-1] + lost * self._keeps_end, rows.lengths - lost)
        every = np.ones(len(rows.lengths), np.bool_)
        rows = rows.inserting(before, every, at_end=False).inserting(after, every, at_end=True)
        if eos is not None:
            rows = rows.inserting([eos], ~rows.ending_in(eos), at_end=True)
        counts["tokens"] += len(rows.values)
        if prompts is None:
            return [rows]
        mask = mask_after(np.maximum(prompts - lost * self._keeps_end, 0) + len(before), rows.lengths)
        counts["assistant_tokens"] += int(np.count_nonzero(mask.values))
        return [rows, mask]


def _texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As plain strings, with null for what is not text."""
    if column.type == JSON:
        texts = [value if isinstance(value, str) else None for value in to_values(column)]
        return pa.chunked_array([pa.array(texts, pa.large_string())])
    return column if column.type == pa.string() else column.cast(pa.large_string())
