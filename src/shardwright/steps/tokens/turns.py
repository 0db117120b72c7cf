"""Where in a rendered conversation the assistant speaks.

Few templates say so, and many write a turn differently once others follow it, so the text of the
first messages is often no prefix of the whole. Instead, the template is watched while it loops
over the messages. Each answer is then proved on a copy of the conversation with a tag in every
message: the assistant's tags must lie inside the spans found, and all others outside.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from shardwright.steps.tokens.conversation import Message, Unusable, called_names, is_assistant
from shardwright.steps.tokens.template import Rendering, Span, Template

Tick = Callable[[], None]
# The text written for each of the assistant's messages, by the message's index.
Turns = dict[int, Span]

# Digits pass through every filter unchanged.
_TAG = "7301948265{}5628491037"
_TAGS = re.compile(_TAG.format(r"(\d+?)"))
_ADVICE = "Give a template that puts {% generation %} and {% endgeneration %} around them."


@dataclass(frozen=True, slots=True)
class Spoken:
    text: str
    # What the assistant says, each with its end-of-turn token, in order.
    spans: list[Span]
    # Messages whose content the template leaves out.
    unrendered: int


@dataclass(frozen=True, slots=True)
class _Frame:
    """What a template writes around an answer, and the model need not."""

    # Longest first. A generation prompt may open a think block that earlier turns lack.
    headers: tuple[str, ...]
    # After the end-of-turn token.
    trailer: str
    ends_turn: bool


class TurnFinder:
    def __init__(self, template: Template, added_tokens: Collection[str], eos_token: str | None) -> None:
        self.template = template
        self._added = tuple(token for token in added_tokens if token.strip())
        self._eos = eos_token
        self._frames: dict[bool, _Frame] = {}

    def find(self, messages: list[Message], tools: Any, tick: Tick) -> Spoken:
        """Raises Unusable unless the spans are certain."""
        rendering = self.template.render(messages, tools)
        tagged = [_tagged(message, index) for index, message in enumerate(messages)]
        proof = self.template.render(tagged, tools)
        tags = [(int(match[1]), match.start()) for match in _TAGS.finditer(proof.text)]
        shown = {index for index, _ in tags}
        unrendered = sum(tagged[index] is not messages[index] for index in set(range(len(tagged))) - shown)
        if rendering.generated and all(
            rendering.text.startswith(text, at) for at, text in rendering.generated
        ):
            spans = [(at, at + len(text)) for at, text in rendering.generated]
            _check_calls(
                messages, dict.fromkeys(range(len(messages)), (0, len(rendering.text))), rendering.text
            )
            return Spoken(rendering.text, spans, unrendered)

        frame = self._frame(tools)
        for locate in (self._by_loop, self._by_prefix):
            proved = self._trimmed(locate(proof, tagged, tools, tick), proof.text, frame)
            if proved is None or not _tags_agree(tags, proved, messages):
                continue
            turns = self._trimmed(locate(rendering, messages, tools, tick), rendering.text, frame)
            if turns is not None and turns.keys() == proved.keys():
                _check_calls(messages, turns, rendering.text)
                return Spoken(rendering.text, sorted(turns.values()), unrendered)
        raise Unusable(
            f"the assistant's turns cannot be told apart in what the chat template wrote. {_ADVICE}"
        )

    def ends_turns(self) -> bool:
        """Whether the template closes an answer with anything that a model could learn to stop on."""
        return self._frame(None).ends_turn

    def _by_loop(self, rendering: Rendering, messages: list[Message], tools: Any, tick: Tick) -> Turns | None:
        return {
            index: span for index, span in rendering.turns.items() if is_assistant(messages[index])
        } or None

    def _by_prefix(
        self, rendering: Rendering, messages: list[Message], tools: Any, tick: Tick
    ) -> Turns | None:
        """For a template that collects its text before it writes any. Takes quadratic time."""
        turns = {}
        for index, message in enumerate(messages):
            if is_assistant(message):
                tick()
                before = self.template.render(messages[:index], tools).text if index else ""
                after = self.template.render(messages[: index + 1], tools).text
                if not (after.startswith(before) and rendering.text.startswith(after)):
                    return None
                turns[index] = (len(before), len(after))
        return turns

    def _frame(self, tools: Any) -> _Frame:
        """Learnt from a sample conversation. A template for tools may need some."""
        if bool(tools) not in self._frames:
            self._frames[bool(tools)] = self._learn_frame(tools)
        return self._frames[bool(tools)]

    def _learn_frame(self, tools: Any) -> _Frame:
        roles = ["user", "assistant"] * 2
        sample: list[Message] = [{"role": role, "content": _TAG.format(at)} for at, role in enumerate(roles)]
        try:
            rendering = self.template.render(sample, tools)
        except Unusable:
            sample.insert(0, {"role": "system", "content": "Answer."})
            rendering = self.template.render(sample, tools)
        answer = len(sample) - 3
        for locate in (self._by_loop, self._by_prefix):
            start, stop = (locate(rendering, sample, tools, lambda: None) or {}).get(answer, (0, 0))
            lead, content, closer = rendering.text[start:stop].partition(sample[answer]["content"])
            if content and not _TAGS.search(lead + closer):
                break
        else:
            raise Unusable(f"the chat template does not show where the assistant's turns are. {_ADVICE}")

        asked, prompted = (
            self.template.render(sample[:answer], tools, prompt).text for prompt in (False, True)
        )
        # Some templates end in a token that the generation prompt replaces, so it is found from its lead.
        prompt = prompted[_prompt_start(asked, prompted, lead) :]
        header = _shared_start(prompt, lead)
        headers = (prompt, header) if header.strip() else (lead.rstrip(" "),)
        end = self._end_of_turn(closer)
        follows = self._eos is not None and rendering.text.endswith(self._eos)
        return _Frame(headers, closer[end:], ends_turn=bool(closer[:end].strip()) or follows)

    def _end_of_turn(self, closer: str) -> int:
        """How much of the text after an answer the model must write to end its turn."""
        if self._eos and self._eos in closer:
            return closer.index(self._eos) + len(self._eos)
        found = [(closer.index(token), -len(token)) for token in self._added if token in closer]
        if found:
            start, negative_length = min(found)
            return start - negative_length
        return len(closer.rstrip()) or len(closer)

    def _trimmed(self, turns: Turns | None, text: str, frame: _Frame) -> Turns | None:
        """`turns` without their frame, or None if one has another."""
        if turns is None:
            return None
        trimmed = {}
        for index, (start, stop) in turns.items():
            # Before a first message, a template may write its default system prompt.
            reach = stop if index == 0 else start
            places = [(text.find(header, start, reach + len(header)), header) for header in frame.headers]
            begin = next((at + len(header) for at, header in places if at >= 0), None)
            if begin is None:
                return None
            said = text[begin:stop]
            if frame.trailer and said.endswith(frame.trailer):
                said = said.removesuffix(frame.trailer)
            elif said.rstrip().endswith(self._added):
                said = said.rstrip()
            elif self._eos and text.startswith(self._eos, stop):
                said += self._eos
            elif frame.trailer.strip():
                return None
            trimmed[index] = (begin, begin + len(said))
        return trimmed


def _shared_start(one: str, other: str) -> str:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return one[: next(differing, len(other))]


def _prompt_start(asked: str, prompted: str, lead: str) -> int:
    shared = len(_shared_start(asked, prompted))
    if shared == len(asked) or not lead:
        return shared
    return max(prompted.rfind(lead[:1], 0, shared + 1), 0)


def _tagged(message: Message, index: int) -> Message:
    """With a tag after its text; the message itself if it has none."""
    content, tag = message.get("content"), _TAG.format(index)
    if isinstance(content, str) and content:
        return {**message, "content": content + tag}
    if isinstance(content, list):
        texts = [isinstance(part, dict) and isinstance(part.get("text"), str) for part in content]
        parts = [
            {**part, "text": part["text"] + tag} if text else part
            for part, text in zip(content, texts, strict=True)
        ]
        if any(texts):
            return {**message, "content": parts}
    return message


def _tags_agree(tags: Sequence[tuple[int, int]], turns: Turns, messages: Sequence[Message]) -> bool:
    """Whether each span holds its own message's tags, and no other."""
    ordered = sorted((start, stop, index) for index, (start, stop) in turns.items())
    starts = [start for start, _, _ in ordered]
    for index, at in tags:
        place = bisect_right(starts, at) - 1
        holder = ordered[place][2] if place >= 0 and at < ordered[place][1] else None
        if index < len(messages) and holder != (index if is_assistant(messages[index]) else None):
            return False
    return True


def _check_calls(messages: Sequence[Message], turns: Turns, text: str) -> None:
    """A template that knows no tools would teach the model to say nothing instead of calling one."""
    for index, message in enumerate(messages):
        start, stop = turns.get(index, (0, 0))
        for name in called_names(message) if is_assistant(message) else ():
            if text.find(name, start, stop) < 0:
                raise Unusable(f"the chat template leaves out the call of {name!r} in message {index + 1}")
