"""Notes on what a conversation holds and its ids do not."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from shardwright.errors import excerpt
from shardwright.steps.tokens.conversation import (
    ANSWER_KEYS,
    USUAL_ROLES,
    Message,
    has_text,
    is_assistant,
    is_plain,
)

if TYPE_CHECKING:
    from shardwright.steps.tokens.template import Template
    from shardwright.steps.tokens.turns import RenderedChat

SYSTEM_ROLES = ("system", "developer")
_SYSTEM_COLUMNS = (
    *("system", "system_prompt", "system_message", "system_instruction", "sys_prompt"),
    *("System", "systemPrompt", "systemInstruction"),
)
# Columns that other tools give to the template, and how to do that here.
_ADVICE = {
    "functions": "Rename it to 'tools'",
    "chat_template_kwargs": "Give the values as `template_kwargs`",
    "documents": "Write them into the messages in a map",
}
UNUSED_COLUMNS = (*_SYSTEM_COLUMNS, *_ADVICE, "prompt")
# Keys of an answer that say how to learn it, or hold reasoning, under names that have no agreed meaning.
_MARK = re.compile(r"(^|_)(train(able|ing)?|learn(able)?|loss|mask(ed)?|weights?)($|_)", re.I)
_THOUGHT = re.compile(r"(^|_)(think(ing)?|thoughts?|reasoning|analysis|rationale|cot)($|_)", re.I)
_PRINTED_PARTS = re.compile(r"""\[\s*\{\s*(["'])(type\1:\s*\1text\1|text\1:.*\1type\1:\s*\1text\1)""")


class ChatNotes:
    """For one shard."""

    def __init__(self, column: str, system: str | None, note: Callable[[str], None]) -> None:
        self._column, self._system, self._note = column, system, note
        # Every row may have roles of its own, such as names.
        self._has_named_a_role = False

    def on_row(self, row: Mapping[str, Any], messages: list[Message], template: Template) -> None:
        if len(row) > 1:
            self._on_other_columns(row, messages, template)
        for message in messages:
            self._on_message(message, template)

    def _on_other_columns(self, row: Mapping[str, Any], messages: list[Message], template: Template) -> None:
        for name in _SYSTEM_COLUMNS if self._system is None else [self._system]:
            if _whole_text(row.get(name)).strip() in _whole_text(messages[0].get("content")):
                continue
            if self._system is None:
                self._note(
                    f"the column {name!r} is not used. If it holds system prompts, set system: {name}; "
                    "if not, list it in remove_columns before this step."
                )
            else:
                self._note(
                    f"the column {name!r} is not used where a conversation starts with a system message of "
                    "its own. To use both, join them in a map."
                )
        for name, advice in _ADVICE.items():
            is_meant = name != self._column and (name != "documents" or name in template.names)
            if is_meant and has_text(row.get(name)):
                self._note(f"the column {name!r} does not reach the template. {advice}, or remove it first.")
        if messages[0]["role"] == "assistant" and self._column != "prompt" and has_text(row.get("prompt")):
            self._note(
                f"conversations in column {self._column!r} start with an answer, and the column 'prompt' is "
                "not used. Put its messages first in a map."
            )

    def _on_message(self, message: Message, template: Template) -> None:
        role = message["role"]
        if role not in USUAL_ROLES and role not in template.words and not self._has_named_a_role:
            self._has_named_a_role = True
            self._note(
                f"messages with the role {excerpt(role)!r} in column {self._column!r} are not learnt. "
                "In a map, give answers the role 'assistant' and questions the role 'user'."
            )
        where = f"in column {self._column!r}"
        content = message.get("content")
        if isinstance(content, str) and _PRINTED_PARTS.match(content):
            self._note(
                f"some content {where} is a list of parts saved as text, and is used with its brackets and "
                "keys. If only its text is meant, parse it in a map."
            )
        for key in sorted(message.keys() - ANSWER_KEYS) if is_assistant(message) else ():
            if key in template.words or (value := message[key]) in ("", [], {}):
                continue
            if _MARK.search(key) and (value != 1 or "mask" in key.lower()):
                self._note(
                    f"the key {excerpt(key)!r} of answers {where} is ignored, so they are learnt in full. "
                    "In a map, remove it, and give weight: 0 to those that are not to be learnt."
                )
            elif (
                _THOUGHT.search(key) and isinstance(value, str | list) and "reasoning_content" not in message
            ):
                self._note(
                    f"the key {excerpt(key)!r} of answers {where} does not reach the template. If it holds "
                    "reasoning, give its text as reasoning_content in a map; if not, remove it."
                )

    def on_rendering(
        self, rendered: RenderedChat, messages: list[Message], tools: Any, template: Template
    ) -> None:
        where = f"in column {self._column!r}"
        if rendered.drops_reasoning:
            self._note(
                f"the chat template leaves out reasoning {where}, so answers are learnt without it. "
                "Many keep it only in the last answer: set train_on: last. Or give a `template` or "
                "`template_kwargs` that keep it."
            )
        if rendered.unrendered:
            self._note(
                f"the chat template leaves out the text of some messages {where}, such as a system prompt "
                "or words beside a tool call. Give a `template` that writes it."
            )
        if not tools and all(map(is_plain, messages)):
            return
        data = (message["content"] for message in messages if isinstance(message.get("content"), dict | list))
        if any("'" in (printed := repr(content)) and printed in rendered.text for content in data):
            self._note(
                f"the chat template writes some content {where} as Python. Make it JSON text in a map."
            )
        if tools and "tools" not in template.names:
            self._note("the chat template does not use the column 'tools'. Give a `template` that does.")
        calls = (call.get("function", call) for message in messages for call in message.get("tool_calls", ()))
        for arguments in (call.get("arguments") for call in calls if isinstance(call, dict)):
            if (
                isinstance(arguments, str)
                and arguments.lstrip().startswith("{")
                and json.dumps(arguments, ensure_ascii=False) in rendered.text
            ):
                self._note(
                    f"tool calls {where} have their arguments as JSON text, which the chat template puts in "
                    "quotes. Parse them in a map."
                )


def _whole_text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(map(_whole_text, content))
    if isinstance(content, dict):
        return _whole_text(content.get("text", content.get("value")))
    return content if isinstance(content, str) else ""
