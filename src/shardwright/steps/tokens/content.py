"""Give a message's content the form that a template can write.

Some templates take only text, and print a list as Python would, or skip it. Some take only lists of
parts. What a template takes is found by trying it on a sample, once for each role.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from shardwright.steps.tokens.conversation import Message, Unusable, as_calls, is_assistant, with_reasoning
from shardwright.steps.tokens.tagging import CONTENT_TAG
from shardwright.steps.tokens.template import Template

Part = dict[str, Any]

_TEXT_TYPES = ("text", "input_text", "output_text")
_REASONING_TYPES = ("reasoning", "thinking")
_CALL_TYPES = ("tool_call", "tool_use")
# Their content may be any data, which is the template's to write.
_RESULT_ROLES = ("tool", "function", "ipython", "observation")
_CALL = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {}}}
_TAGS = [CONTENT_TAG.format(number) for number in range(2)]
# Roles and types come from the data, so there may be no end of them.
_TRIALS_KEPT = 256


class ContentFitter:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._trials: dict[tuple[str, str], bool] = {}

    def fitted(self, message: Message, number: int) -> Message:
        """Raises Unusable if the template would lose some of the content, or write it as Python."""
        role, content = message["role"], message.get("content")
        if content is None or (content == "" and not self._takes_only_parts(role)):
            return message
        if isinstance(content, str):
            return message | {"content": [_text(content)]} if self._takes_only_parts(role) else message
        items = content if isinstance(content, list) else [content]
        if role in _RESULT_ROLES and not (items and all(map(_is_typed_text, items))):
            return message
        if isinstance(content, int | float):
            return self.fitted(message | {"content": json.dumps(content)}, number)
        if isinstance(content, dict) and "type" not in content and self._writes(role, content, ""):
            return message
        parts = []
        for item in items:
            if (text := item if isinstance(item, str) else _said(item, _TEXT_TYPES)) is not None:
                parts.append(_text(text))
            elif isinstance(item, dict) and self._writes_part(role, item):
                parts.append(item)
            else:
                message = _with_part_as_key(message, item, number)
        return message | {"content": self._joined(role, parts)}

    def _joined(self, role: str, parts: list[Part]) -> str | list[Part]:
        if any(part.get("type") != "text" for part in parts) or (parts and self._takes_parts(role, 2)):
            return parts
        text = "".join(part["text"] for part in parts)
        return [_text(text)] if self._takes_only_parts(role) else text

    def _takes_only_parts(self, role: str) -> bool:
        return not self._takes_parts(role, 0) and self._takes_parts(role, 1)

    def _takes_parts(self, role: str, count: int) -> bool:
        """Whether it writes so many text parts. A count of 0 stands for plain text."""
        if (found := self._trials.get((role, f"{count} texts"))) is None:
            tags = _TAGS[: max(count, 1)]
            texts = self._samples(role, list(map(_text, tags)) if count else tags[0]).values()
            takes = any(all(tag in text for tag in tags) and not _holds_a_dump(text) for text in texts)
            found = self._remember(role, f"{count} texts", takes)
        return found

    def _writes_part(self, role: str, part: Part) -> bool:
        kind = f"type {part.get('type')} with {list(part)}"
        if (found := self._trials.get((role, kind))) is None:
            beside = _text(_TAGS[0])
            writes = (
                part.get("type") != "text"
                and self._takes_parts(role, 1)
                and self._writes(role, [beside, part], [beside])
            )
            found = self._remember(role, kind, writes)
        return found

    def _writes(self, role: str, content: Any, less: Any) -> bool:
        """Whether `content` gives more text than `less` does, and not by being printed as Python."""
        printed = repr(content[-1] if isinstance(content, list) else content)
        without = self._samples(role, less)
        return any(
            len(text) > len(without.get(form, text)) and printed not in text
            for form, text in self._samples(role, content).items()
        )

    def _remember(self, role: str, what: str, found: bool) -> bool:
        if len(self._trials) < _TRIALS_KEPT:
            self._trials[role, what] = found
        return found

    def _samples(self, role: str, content: Any) -> dict[bool, str]:
        """A short conversation with this message, by whether the others have lists of parts."""
        texts = {}
        for listed in (False, True):
            other: Any = [_text("a")] if listed else "a"
            question, answer = ({"role": speaker, "content": other} for speaker in ("user", "assistant"))
            own: Message = {"role": role, "content": content}
            if role in _RESULT_ROLES:
                sample = [
                    question,
                    answer | {"tool_calls": [_CALL]},
                    own | {"name": "f", "tool_call_id": _CALL["id"]},
                    answer,
                ]
            else:
                sample = {"user": [own, answer], "assistant": [question, own]}.get(
                    role, [own, question, answer]
                )
            with suppress(Unusable):
                texts[listed] = self._template.render(sample, None).text
        return texts


def _text(text: str) -> Part:
    return {"type": "text", "text": text}


def _is_typed_text(part: Any) -> bool:
    return _said(part, _TEXT_TYPES) is not None and "type" in part


def _holds_a_dump(text: str) -> bool:
    return any(f"{quote}text{quote}: {quote}{_TAGS[0]}" in text for quote in "'\"")


def _said(part: Any, types: tuple[str, ...]) -> str | None:
    """The text of a part of one of these types. One with no type and no other key is text."""
    if (
        not isinstance(part, dict)
        or part.get("type", "text" if part.keys() == {"text"} else None) not in types
    ):
        return None
    texts = (part.get(key) for key in ("text", "value", "content", *_REASONING_TYPES))
    return next((text for text in texts if isinstance(text, str)), None)


def _with_part_as_key(message: Message, part: Any, number: int) -> Message:
    """Templates look for reasoning and tool calls beside the content."""
    kind = part.get("type") if isinstance(part, dict) else None
    if is_assistant(message) and (reasoning := _said(part, _REASONING_TYPES)) is not None:
        return with_reasoning(
            message | {"thinking": ""}, f"{message.get('reasoning_content', '')}{reasoning}"
        )
    if is_assistant(message) and kind in _CALL_TYPES:
        named = {"name": part.get("name"), "arguments": part.get("arguments", part.get("input", {}))}
        call = named if "name" in part else part.get("value", part.get("function"))
        if call:
            return message | {"tool_calls": [*message.get("tool_calls", ()), *as_calls(call, number)]}
    which = f"message {number}" if number else "the system prompt"
    if kind is None:
        raise Unusable(f"the content of {which} is neither text nor a list of parts. Make it text in a map")
    fault = "has no text" if kind in _TEXT_TYPES else "the chat template leaves out"
    raise Unusable(f"the content of {which} is a list of parts, with one of type {kind!r} that {fault}")
