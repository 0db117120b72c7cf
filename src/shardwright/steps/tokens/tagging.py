"""A copy of a conversation with a tag in each message, which shows where a template puts each."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any

from shardwright.steps.tokens.conversation import (
    REASONING,
    Message,
    Unusable,
    has_text,
    is_assistant,
    is_plain,
)
from shardwright.steps.tokens.template import Span, Template

# Digits pass through every filter unchanged.
CONTENT_TAG = "7301948265{}5628491037"
_CALL_TAG = "8412059376{}6739502148"
_REASONING_TAG = "9523160487{}7840613259"
_INLINE_REASONING = re.compile(r"\s*<think>\s*+(?!</think>)")
_LAYOUTS_KEPT = 256
_CONTENT_TAGS = re.compile(CONTENT_TAG.format(r"(\d+?)"))


def has_tag(text: str) -> bool:
    return _CONTENT_TAGS.search(text) is not None


def content_spans(template: Template, messages: list[Message], text: str) -> list[Span] | None:
    """Where each content stands in `text`, found without a tagged copy of the conversation.

    None unless the messages are plain text, and `text` is what their roles give with these put in.
    """
    if not all(map(is_plain, messages)):
        return None
    if (layout := _layout(template, tuple([message["role"] for message in messages]))) is None:
        return None
    pieces = layout.copy()
    pieces[1::2] = [message["content"] for message in messages]
    if "".join(pieces) != text:
        return None
    ends = list(accumulate(map(len, pieces)))
    return list(zip(ends[:-1:2], ends[1::2], strict=True))


@lru_cache(_LAYOUTS_KEPT)
def _layout(template: Template, roles: tuple[str, ...]) -> list[str] | None:
    """The template's own text, in turn with a stand-in for each message. None unless each is there once."""
    sample = [{"role": role, "content": CONTENT_TAG.format(index)} for index, role in enumerate(roles)]
    try:
        pieces = _CONTENT_TAGS.split(template.render(sample, None).text)
    except Unusable:
        return None
    return pieces if pieces[1::2] == list(map(str, range(len(roles)))) else None


class TaggedConversation:
    """A conversation rendered with a unique number in each message's text, reasoning and calls."""

    def __init__(self, template: Template, messages: list[Message], tools: Any) -> None:
        self.messages = [_tagged(message, index) for index, message in enumerate(messages)]
        self.rendering = template.render(self.messages, tools)
        self._originals = messages
        matches = _CONTENT_TAGS.finditer(self.rendering.text)
        self._tags = [(int(match[1]), match.start()) for match in matches if int(match[1]) < len(messages)]

    def unrendered(self) -> int:
        """How many messages lost their content. Raises Unusable if the assistant lost an answer or a call."""
        shown = {index for index, _ in self._tags}
        count = 0
        for index, (tagged, message) in enumerate(zip(self.messages, self._originals, strict=True)):
            lost = index not in shown and tagged.get("content") != message.get("content")
            count += lost
            if not is_assistant(message):
                continue
            calls = message.get("tool_calls")
            only_reasons = not has_text(message.get("content")) and self.drops_reasoning([index])
            if (lost or only_reasons) and not calls:
                raise Unusable(f"the chat template leaves out the assistant's answer in message {index + 1}")
            named = sum(a != b for a, b in zip(tagged.get("tool_calls", ()), calls or (), strict=True))
            if named and self.rendering.text.count(_CALL_TAG.format(index)) < named:
                raise Unusable(f"the chat template leaves out the tool calls of message {index + 1}")
        return count

    def drops_reasoning(self, indices: Collection[int]) -> bool:
        return any(
            _reasons(self._originals[index]) and _REASONING_TAG.format(index) not in self.rendering.text
            for index in indices
        )

    def confirms(self, turns: Mapping[int, Span]) -> bool:
        """Whether each span, of the assistant's message of that index, holds that message and no other."""
        ordered = sorted((start, stop, index) for index, (start, stop) in turns.items())
        starts = [start for start, _, _ in ordered]
        for index, at in self._tags:
            place = bisect_right(starts, at) - 1
            holder = ordered[place][2] if place >= 0 and at < ordered[place][1] else None
            if holder != (index if is_assistant(self.messages[index]) else None):
                return False
        # A tool's result may repeat the name of the call, so that tag is only looked for.
        return all(
            self.rendering.text.find(_CALL_TAG.format(index), *turns.get(index, (0, 0))) >= 0
            for index, (tagged, message) in enumerate(zip(self.messages, self._originals, strict=True))
            if is_assistant(message) and tagged.get("tool_calls") != message.get("tool_calls")
        )


def _reasons(message: Message) -> bool:
    return has_text(message.get("reasoning_content")) or _inline_reasoning(message.get("content")) is not None


def _inline_reasoning(content: Any) -> int | None:
    """Where the reasoning in a think block at the start of an answer starts."""
    text = (
        content[0].get("text")
        if isinstance(content, list) and content and isinstance(content[0], dict)
        else content
    )
    return match.end() if isinstance(text, str) and (match := _INLINE_REASONING.match(text)) else None


def _tagged(message: Message, index: int) -> Message:
    tagged, content = dict(message), message.get("content")
    if is_assistant(message):
        tag = _REASONING_TAG.format(index)
        tagged |= {key: f"{message[key]}{tag}" for key in REASONING if has_text(message.get(key))}
        if (at := _inline_reasoning(content)) is None:
            pass
        elif isinstance(content, str):
            content = content[:at] + tag + content[at:]
        elif isinstance(content, list):
            first, *rest = content
            content = [first | {"text": first["text"][:at] + tag + first["text"][at:]}, *rest]
    tag = CONTENT_TAG.format(index)
    if isinstance(content, str) and content:
        tagged["content"] = content + tag
    elif isinstance(content, list):
        tagged["content"] = [_appended(part, "text", tag) for part in content]
    if calls := message.get("tool_calls"):
        tag = _CALL_TAG.format(index)
        tagged["tool_calls"] = [
            call | {"function": _appended(call["function"], "name", tag)}
            if "function" in call
            else _appended(call, "name", tag)
            for call in calls
        ]
    return tagged


def _appended(record: Any, key: str, tag: str) -> Any:
    holds_text = isinstance(record, dict) and isinstance(record.get(key), str)
    return record | {key: record[key] + tag} if holds_text else record
