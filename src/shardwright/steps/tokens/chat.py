"""The `chat` step."""

from __future__ import annotations

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.cache.blobs import blob_path
from shardwright.cache.manifest import StepReport
from shardwright.columns.convert import to_values
from shardwright.columns.shape import JSON
from shardwright.errors import JobError, StepError
from shardwright.job.settings import Positive, Settings
from shardwright.steps.base import Batch, Step, StepContext, require_columns
from shardwright.steps.tokens.conversation import Unusable, read_messages, read_tools, without_nulls
from shardwright.steps.tokens.ragged import Ragged
from shardwright.steps.tokens.tokenizer import Tokenizer, replace_column, with_columns

if TYPE_CHECKING:
    from shardwright.steps.tokens.engine import Engine
    from shardwright.steps.tokens.turns import TurnFinder

TOOLS = "tools"
_SAMPLE = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello."}]
_compiled: dict[tuple[str, str], dict[str, TurnFinder]] = {}


class ChatSettings(Settings):
    """Replace a column of conversations by input_ids and assistant_masks."""

    tokenizer: str
    """A hub name, a folder or a tokenizer.json."""
    column: str = "messages"
    template: str | None = None
    """A Jinja template or the path of one; by default the tokenizer's own."""
    max_length: Positive | None = None


class Chat(Step):
    """Replace conversations by `input_ids` and `assistant_masks`, which is 1 where the assistant speaks."""

    kind = "chat"
    settings_type = ChatSettings

    def __init__(self, settings: ChatSettings, base: str | Path) -> None:
        self._column = settings.column
        self._max_length = settings.max_length
        self._tokenizer = Tokenizer(settings.tokenizer, base)
        self._templates = json.dumps(
            _choose_templates(settings, self._tokenizer.files.templates, base)
        ).encode()
        self._templates_asset = blob_path(self._templates)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_templates"}

    def fingerprint(self) -> object:
        return [self._column, self._max_length, self._tokenizer.checksum, self._templates_asset]

    def assets(self) -> Mapping[str, bytes]:
        return {**self._tokenizer.assets(), self._templates_asset: self._templates}

    def details(self, report: StepReport) -> dict[str, Any]:
        details = self._tokenizer.details()
        if report.counts.get("tools_from_structs"):
            details["note"] = (
                "Tools were read as Arrow structs, which give all rows one order of keys and one type "
                "of number. To render them as written, give their columns the type json in source.types."
            )
        return details

    def check(self) -> None:
        finder = self._finders(self._tokenizer.check(), self.assets().__getitem__)["default"]
        warn = logging.getLogger("shardwright").warning
        if "strftime_now" in finder.template.names:
            warn("The chat template asks for the date. It gets 26 July 2024, so that builds repeat.")
        try:
            if finder.template.render(_SAMPLE, None).generated:
                return
        except Unusable:
            return  # It may only want more than the sample has; the rows will tell.
        try:
            if not finder.ends_turns():
                warn("The chat template ends an answer with no token, so a model will not learn to stop.")
        except Unusable as error:
            raise JobError(str(error)) from None

    def output_schema(self, schema: pa.Schema) -> pa.Schema:
        if self._column not in schema.names and "conversations" in schema.names:
            raise StepError(f"there is no column {self._column!r}. For ShareGPT, set column: conversations.")
        require_columns(schema, [self._column])
        found = schema.field(self._column).type
        lists = isinstance(found, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if not lists and found not in (JSON, pa.null(), pa.string(), pa.large_string()):
            raise StepError(f"the column {self._column!r} holds {found}, not lists of messages.")
        masks = pa.field("assistant_masks", pa.list_(pa.int8()))
        return replace_column(schema, self._column, [self._tokenizer.ids_field, masks])

    def apply(self, batch: Batch, context: StepContext) -> Iterable[Batch]:
        engine = self._tokenizer.engine(context.asset)
        finders = self._finders(engine, context.asset)
        table = batch.table
        all_tools = _values(table[TOOLS]) if TOOLS in table.schema.names else [None] * len(batch)
        counts: Counter[str] = Counter()
        structs = {field.name for field in table.schema if _holds_structs(field.type)}
        rows, faults, contents = [], {}, []
        for index, (value, tools) in enumerate(zip(_values(table[self._column]), all_tools, strict=True)):
            context.tick()
            try:
                messages, tools = read_messages(value), read_tools(tools)
                finder = finders["default" if tools is None else "tool_use"]
                rows.append(self._encode(messages, tools, finder, engine, counts, context.tick))
                calls = any(message.get("tool_calls") for message in messages)
                if (calls and self._column in structs) or (tools and TOOLS in structs):
                    counts["tools_from_structs"] += 1
                contents += [_content_text(message.get("content")) for message in messages]
            except Unusable as error:
                faults[index] = str(error)
        counts["special_token_spellings"] = engine.spellings(pa.array(contents, pa.large_string()))

        for index, cause in faults.items():
            context.reject(batch, index, cause)
        for what, number in counts.items():
            context.count(what, number)
        if not rows:
            return []
        kept = batch.keep(~np.isin(np.arange(len(batch)), list(faults)))
        ids, masks = (Ragged.of(column).to_arrow() for column in zip(*rows, strict=True))
        new = {"input_ids": ids, "assistant_masks": masks}
        return [kept.holding(with_columns(kept.table, self.output_schema(table.schema), new))]

    def _encode(
        self,
        messages: list[dict[str, Any]],
        tools: Any,
        finder: TurnFinder,
        engine: Engine,
        counts: Counter[str],
        tick: Callable[[], None],
    ) -> tuple[NDArray[Any], NDArray[np.int8]]:
        from shardwright.steps.tokens.mask import mask_spans

        rendered = finder.find(messages, tools, tick)
        try:
            rendered.text.encode()
        except UnicodeEncodeError:
            raise Unusable("the conversation holds a lone surrogate") from None
        ids = engine.encode(rendered.text, tick)
        mask = mask_spans(engine, rendered.text, ids, rendered.spans, tick)
        kept = mask[: self._max_length]
        # Nothing predicts a row's first token.
        if not kept[1:].any():
            cut = f" within max_length ({self._max_length} of {len(ids)} tokens)" if mask[1:].any() else ""
            raise Unusable(f"there is nothing to learn: the assistant says nothing{cut}")
        counts.update(tokens=len(kept), assistant_tokens=int(np.count_nonzero(kept)))
        counts.update(messages_not_rendered=rendered.unrendered)
        if tools:
            counts.update(tools_not_rendered=int(TOOLS not in finder.template.names))
        if self._max_length is not None:
            counts.update(truncated=int(len(kept) < len(ids)), tokens_truncated=len(ids) - len(kept))
        return ids[: self._max_length], kept

    def _finders(self, engine: Engine, read_asset: Callable[[str], bytes]) -> dict[str, TurnFinder]:
        key = (self._templates_asset, self._tokenizer.checksum)
        if key not in _compiled:
            sources = json.loads(read_asset(self._templates_asset))
            _compiled[key] = _compile(sources, self._tokenizer.facts.named_tokens, engine)
        return _compiled[key]


def _compile(sources: Mapping[str, str], tokens: Mapping[str, str], engine: Engine) -> dict[str, TurnFinder]:
    from jinja2 import TemplateSyntaxError

    from shardwright.steps.tokens.template import Template
    from shardwright.steps.tokens.turns import TurnFinder

    try:
        finders = {
            use: TurnFinder(Template(source, tokens), engine.added, tokens.get("eos_token"))
            for use, source in sources.items()
        }
    except TemplateSyntaxError as error:
        raise JobError(f"the chat template, line {error.lineno}: {error.message}") from None
    return {"tool_use": finders["default"], **finders}


def _choose_templates(settings: ChatSettings, own: Mapping[str, str], base: str | Path) -> dict[str, str]:
    """The template for all rows as `default`, and as `tool_use` any other for rows with tools."""
    choice = settings.template
    names = f" It has the templates {', '.join(own)}." if own else ""
    if choice is None:
        if "default" not in own:
            raise JobError(
                f"{settings.tokenizer} has no default chat template. Give one as `template`.{names}"
            )
        return {use: own[use] for use in ("default", "tool_use") if use in own}
    if "{{" in choice or "{%" in choice:
        return {"default": choice}
    if choice in own:
        return {"default": own[choice]}
    try:
        return {"default": Path(base, os.path.expanduser(choice)).read_text("utf-8")}
    except (OSError, ValueError) as error:
        raise JobError(
            f"template: {choice!r} is no Jinja text, no template of {settings.tokenizer}, "
            f"and no readable file ({error}).{names}"
        ) from None


def _holds_structs(column: pa.DataType) -> bool:
    return isinstance(getattr(column, "value_type", None), pa.StructType)


def _values(column: pa.ChunkedArray) -> list[Any]:
    if column.type == JSON:
        return to_values(column)
    return [without_nulls(value) for value in column.to_pylist(maps_as_pydicts="lossy")]


def _content_text(content: object) -> str:
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, default=str)
