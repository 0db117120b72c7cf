"""The `chat` step."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from shardwright.cache.blobs import blob_path
from shardwright.cache.manifest import StepReport
from shardwright.columns.convert import to_values, transposed
from shardwright.columns.labels import is_list
from shardwright.columns.shape import JSON
from shardwright.errors import JobError, StepError
from shardwright.job.settings import Positive, Settings
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.tokens.chat_notes import SYSTEM_ROLES, UNUSED_COLUMNS, ChatNotes
from shardwright.steps.tokens.conversation import (
    Message,
    Unusable,
    answers_to_learn,
    has_text,
    is_assistant,
    read_messages,
    read_tools,
    without_nulls,
)
from shardwright.steps.tokens.output import IDS, ColumnName, TokenColumns
from shardwright.steps.tokens.ragged import Ragged
from shardwright.steps.tokens.template_choice import choose_templates, compile_templates
from shardwright.steps.tokens.template_notes import never_stops, template_notes
from shardwright.steps.tokens.tokenizer import EngineChoice, Tokenizer

if TYPE_CHECKING:
    from shardwright.steps.tokens.engine import Engine
    from shardwright.steps.tokens.template import Template
    from shardwright.steps.tokens.turns import RenderedChat, TurnFinder

TOOLS = "tools"
# Part of the key. Raise it when the same conversations would give other ids or masks.
_VERSION = 2
# So many conversations are rendered, and then tokenized in one call.
_ROWS_AT_ONCE = 128
_compiled: dict[tuple[str, str, str], dict[str, TurnFinder]] = {}


class ChatSettings(Settings):
    """Replace a column of conversations by input_ids and assistant_masks."""

    tokenizer: str
    """A hub name, a folder or a tokenizer.json."""
    column: str = "messages"
    template: str | None = None
    """A Jinja template or the path of one; by default the tokenizer's own."""
    max_length: Positive | None = None
    into: ColumnName = IDS
    """The column for the ids. With another than input_ids, the mask is `<into>_mask`."""
    template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Values for the template, such as enable_thinking: false."""
    system: ColumnName | None = None
    """A column of system prompts."""
    train_on: Literal["all", "last"] = "all"
    """Which answers of a conversation are learnt."""
    engine: EngineChoice = "auto"


class _Chat(NamedTuple):
    messages: list[Message]
    tools: Any
    template: Template
    # The indices of the answers to learn.
    learnt: set[int]
    rendered: RenderedChat


class Chat(Step):
    """Replace conversations by `input_ids` and `assistant_masks`, which is 1 where the assistant speaks."""

    kind = "chat"
    is_slow = True
    settings_type = ChatSettings

    def __init__(self, settings: ChatSettings, base: str | Path) -> None:
        # The template's text reaches the workers as an asset.
        self._settings = settings.model_copy(update={"template": None, "template_kwargs": {}})
        self.makes_input_ids = settings.into == IDS
        self._output = TokenColumns(settings.column, settings.into, with_mask=True)
        for name in {"messages", "add_generation_prompt"}.intersection(settings.template_kwargs):
            raise JobError(f"template_kwargs cannot set {name}, which chat gives the template itself.")
        try:
            self._kwargs = json.dumps(settings.template_kwargs)
            self._shared_tools = read_tools(settings.template_kwargs.get(TOOLS))
        except (TypeError, ValueError, Unusable) as error:
            raise JobError(f"template_kwargs: {error}") from None
        self._tokenizer = Tokenizer(settings.tokenizer, base)
        self._templates = json.dumps(
            choose_templates(settings.template, settings.tokenizer, self._tokenizer.files.templates, base)
        ).encode()
        self._templates_asset = blob_path(self._templates)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_templates"}

    def fingerprint(self) -> object:
        settings = self._settings.model_dump(exclude={"tokenizer", "engine"}, exclude_defaults=True)
        return [_VERSION, settings, self._kwargs, self._tokenizer.checksum, self._templates_asset]

    def assets(self) -> Mapping[str, bytes]:
        return {**self._tokenizer.assets(), self._templates_asset: self._templates}

    def details(self, report: StepReport) -> dict[str, Any]:
        details = self._tokenizer.details() | self._output.details()
        if report.counts.get("tools_from_structs"):
            details["note"] = (
                "Tools were read as Arrow structs, which give all rows one order of keys and one type "
                "of number. To render them as written, give their columns the type json in source.types."
            )
        read_asset = self.assets().__getitem__
        finders = self._finders(self._tokenizer.engine(read_asset), read_asset)
        if notes := list(template_notes(finders, json.loads(self._kwargs))):
            details["notes"] = notes
        return details

    def check(self) -> None:
        finders = self._finders(self._tokenizer.check(), self.assets().__getitem__)
        try:
            never_stops(finders["default"])
        except Unusable as error:
            raise JobError(str(error)) from None

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        column, system = self._settings.column, self._settings.system
        if column not in schema.names and "conversations" in schema.names:
            raise StepError(f"there is no column {column!r}. For ShareGPT, set column: conversations.")
        require_columns(schema, [column] if system is None else [column, system])
        found = schema.field(column).type
        if not is_list(found) and found not in (JSON, pa.null(), pa.string(), pa.large_string()):
            raise StepError(f"the column {column!r} holds {found}, not lists of messages.")
        return self._output.schema(schema, self._tokenizer.facts.dtype)

    def start(self, context: StepContext) -> None:
        self._notes = ChatNotes(self._settings.column, self._settings.system, context.note)
        self._encoder = self._tokenizer.encoder(context, self._settings.engine)

    def finish(self, context: StepContext) -> Iterable[Batch]:
        context.used("engine", self._encoder.name)
        return ()

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        engine = self._encoder.reference
        finders = self._finders(engine, context.asset)
        table, column, system = batch.table, self._settings.column, self._settings.system
        read = {column, TOOLS, system, *UNUSED_COLUMNS}.intersection(table.schema.names)
        values = {name: _values(table[name]) for name in table.schema.names if name in read}
        limit = self._settings.max_length
        counts: Counter[str] = Counter()
        struct_calls = _has_struct_arguments(table[column].type)
        struct_tools = TOOLS in values and _holds_structs(table[TOOLS].type)
        rows, faults, contents = list(transposed(values, len(batch))), {}, []
        ids, masks = [], []
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            chats = {}
            for index, row in enumerate(rows[first : first + _ROWS_AT_ONCE], first):
                context.tick()
                try:
                    chats[index] = self._rendered(row, finders, context)
                except Unusable as error:
                    faults[index] = str(error)
            for (index, chat), (own_ids, mask) in zip(chats.items(), self._encoded(chats), strict=True):
                try:
                    self._count(chat, mask, counts)
                except Unusable as error:
                    faults[index] = str(error)
                    continue
                ids.append(own_ids[:limit])
                masks.append(mask[:limit])
                messages, row = chat.messages, rows[index]
                self._notes.on_rendering(chat.rendered, messages, chat.tools, chat.template)
                self._notes.on_row(row, messages, chat.template)
                calls = struct_calls and any(message.get("tool_calls") for message in messages)
                if calls or (struct_tools and row[TOOLS]):
                    counts["tools_from_structs"] += 1
                contents += [_content_text(message.get("content")) for message in messages]
        counts["special_token_spellings"] = engine.spellings(pa.array(contents, pa.large_string()))

        for index, cause in sorted(faults.items()):
            context.reject(batch, index, cause)
        for what, number in counts.items():
            context.count(what, number)
        if not ids:
            return []
        kept = batch.keep(~np.isin(np.arange(len(batch)), list(faults)))
        written = [Ragged.of(ids), Ragged.of(masks)]
        return [self._output.written(kept, self._tokenizer.facts.dtype, written, context)]

    def _messages(self, row: Mapping[str, Any], finder: TurnFinder) -> list[Message]:
        messages = read_messages(row[self._settings.column], finder.template.words)
        messages = [finder.contents.fitted(message, number) for number, message in enumerate(messages, 1)]
        prompt = None if self._settings.system is None else row[self._settings.system]
        if not has_text(prompt) or messages[0]["role"] in SYSTEM_ROLES:
            return messages
        return [finder.contents.fitted({"role": "system", "content": prompt}, 0), *messages]

    def _rendered(
        self, row: Mapping[str, Any], finders: Mapping[str, TurnFinder], context: StepContext
    ) -> _Chat:
        tools = read_tools(row.get(TOOLS))
        tools = self._shared_tools if tools is None else tools
        finder = finders["default" if tools is None else "tool_use"]
        messages = self._messages(row, finder)
        learnt = answers_to_learn(messages, self._settings.train_on == "last", context.note)
        rendered = finder.find(messages, tools, learnt, context.tick)
        try:
            rendered.text.encode()
        except UnicodeEncodeError:
            raise Unusable("the conversation holds a lone surrogate") from None
        return _Chat(messages, tools, finder.template, learnt, rendered)

    def _encoded(self, chats: Mapping[int, _Chat]) -> Iterable[tuple[NDArray[Any], NDArray[np.int8]]]:
        """The ids and the mask of each."""
        from shardwright.steps.tokens.mask import mask_rows

        if not chats:
            return ()
        texts = [chat.rendered.text for chat in chats.values()]
        ids = self._encoder.encode_all(texts)
        masks = mask_rows(self._encoder, texts, ids, [chat.rendered.spans for chat in chats.values()])
        return zip(ids.rows(), masks.rows(), strict=True)

    def _count(self, chat: _Chat, mask: NDArray[np.int8], counts: Counter[str]) -> None:
        """Raises Unusable if nothing within `max_length` is learnt."""
        limit = self._settings.max_length
        kept = mask[:limit]
        learnt = int(np.count_nonzero(kept))
        # Nothing predicts a row's first token.
        if learnt <= 1 and not kept[1:].any():
            cut = f" within max_length ({limit} of {len(mask)} tokens)" if mask[1:].any() else ""
            raise Unusable(f"there is nothing to learn: the assistant says nothing{cut}")
        counts["tokens"] += len(kept)
        counts["assistant_tokens"] += learnt
        counts["messages_not_rendered"] += chat.rendered.unrendered
        if unlearnt := sum(map(is_assistant, chat.messages)) - len(chat.learnt):
            counts["answers_not_learnt"] += unlearnt
        if chat.tools:
            counts["tools_not_rendered"] += TOOLS not in chat.template.names
        if limit is not None:
            counts["truncated"] += len(kept) < len(mask)
            counts["tokens_truncated"] += len(mask) - len(kept)

    def _finders(self, engine: Engine, read_asset: Callable[[str], bytes]) -> dict[str, TurnFinder]:
        key = (self._templates_asset, self._tokenizer.checksum, self._kwargs)
        if key not in _compiled:
            sources = json.loads(read_asset(self._templates_asset))
            values = self._tokenizer.facts.named_tokens | json.loads(self._kwargs)
            _compiled[key] = compile_templates(sources, values, engine)
        return _compiled[key]


def _has_struct_arguments(arrow: pa.DataType) -> bool:
    fields = (arrow.field(index) for index in range(arrow.num_fields))
    return any(
        (field.name in ("arguments", "input") and pa.types.is_struct(field.type))
        or _has_struct_arguments(field.type)
        for field in fields
    )


def _holds_structs(column: pa.DataType) -> bool:
    return isinstance(getattr(column, "value_type", None), pa.StructType)


def _values(column: pa.ChunkedArray) -> list[Any]:
    if column.type == JSON:
        return to_values(column)
    if all(map(_has_every_key, column.chunks)):
        return list(column.to_pylist())
    return [without_nulls(value) for value in column.to_pylist(maps_as_pydicts="lossy")]


def _has_every_key(array: pa.Array) -> bool:
    """Whether it is lists and structs of text, of which none is null."""
    if isinstance(array.type, pa.ListType | pa.LargeListType):
        return _has_every_key(array.flatten())
    if pa.types.is_struct(array.type):
        return all(map(_has_every_key, array.flatten()))
    return not array.null_count and array.type in (pa.string(), pa.large_string())


def _content_text(content: object) -> str:
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
