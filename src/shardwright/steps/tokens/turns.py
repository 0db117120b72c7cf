"""Where in a rendered conversation the assistant speaks.

Few templates say so, and many write a turn differently once others follow it, so the text of the
first messages is often no prefix of the whole. Instead, the template is watched while it loops
over the messages. Each answer is then checked on a copy of the conversation with a tag in every
message: the assistant's tags must lie inside the spans found, and all others outside. Plain
conversations need no copy, where it is known without one where each message's text stands.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from shardwright.steps.tokens.content import ContentFitter
from shardwright.steps.tokens.conversation import Message, Unusable, is_assistant
from shardwright.steps.tokens.tagging import CONTENT_TAG, TaggedConversation, content_spans, has_tag
from shardwright.steps.tokens.template import Rendering, Span, Template

Tick = Callable[[], None]
# The text written for each of the assistant's messages, by the message's index.
Turns = dict[int, Span]

_ADVICE = "Give a template that puts {% generation %} and {% endgeneration %} around them."


@dataclass(frozen=True, slots=True)
class RenderedChat:
    text: str
    # The answers to learn, each with its end-of-turn token, in order.
    spans: list[Span]
    # Messages whose content the template leaves out.
    unrendered: int
    # Whether it leaves out the reasoning of an answer to learn.
    drops_reasoning: bool


@dataclass(frozen=True, slots=True)
class _Frame:
    """The text that a template puts before and after each answer, which the model is not trained on."""

    # The longest that matches counts: a generation prompt may open a think block that earlier turns lack.
    headers: tuple[str, ...]
    # After the end-of-turn token.
    trailer: str
    ends_turn: bool


class TurnFinder:
    def __init__(self, template: Template, added_tokens: Collection[str], eos_token: str | None) -> None:
        self.template = template
        self.contents = ContentFitter(template)
        self._added = tuple(token for token in added_tokens if token.strip())
        self._eos = eos_token
        self._frames: dict[bool, _Frame] = {}

    def find(self, messages: list[Message], tools: Any, learnt: Collection[int], tick: Tick) -> RenderedChat:
        """The spans of the assistant's messages with the indices `learnt`. Raises Unusable unless certain."""
        rendering = self.template.render(messages, tools)
        marked = rendering.generated
        # A block inside a macro does not know where its text ends up.
        is_marked = marked and all(rendering.text.startswith(text, at) for at, text in marked)
        if tools is None and (contents := content_spans(self.template, messages, rendering.text)):
            if is_marked:
                return RenderedChat(rendering.text, _learnt_blocks(rendering, messages, learnt), 0, False)
            turns = self._trimmed(
                self._by_loop(rendering, messages, None, tick), rendering.text, self._frame(None)
            )
            if turns and _hold_only_their_answers(turns, contents, messages):
                return RenderedChat(rendering.text, [turns[index] for index in sorted(learnt)], 0, False)

        tagged = TaggedConversation(self.template, messages, tools)
        losses = tagged.unrendered(), tagged.drops_reasoning(learnt)
        if is_marked:
            return RenderedChat(rendering.text, _learnt_blocks(rendering, messages, learnt), *losses)

        frame = self._frame(tools)
        for locate in (self._by_loop, self._by_prefix):
            tagged_turns = self._trimmed(
                locate(tagged.rendering, tagged.messages, tools, tick), tagged.rendering.text, frame
            )
            if tagged_turns is None or not tagged.confirms(tagged_turns):
                continue
            turns = self._trimmed(locate(rendering, messages, tools, tick), rendering.text, frame)
            if turns is not None and turns.keys() == tagged_turns.keys():
                spans = sorted(span for index, span in turns.items() if index in learnt)
                return RenderedChat(rendering.text, spans, *losses)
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
            roles = ["user", "assistant"] * 2
            try:
                frame = self._learn_frame(roles, tools)
            except Unusable:
                frame = self._learn_frame(["system", *roles], tools)
            self._frames[bool(tools)] = frame
        return self._frames[bool(tools)]

    def _learn_frame(self, roles: list[str], tools: Any) -> _Frame:
        sample = [
            self.contents.fitted({"role": role, "content": CONTENT_TAG.format(at)}, at + 1)
            for at, role in enumerate(roles)
        ]
        rendering = self.template.render(sample, tools)
        answer = len(sample) - 3
        for locate in (self._by_loop, self._by_prefix):
            start, stop = (locate(rendering, sample, tools, lambda: None) or {}).get(answer, (0, 0))
            lead, content, closer = rendering.text[start:stop].partition(CONTENT_TAG.format(answer))
            if content and not has_tag(lead + closer):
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
            # A template may write the system prompt along with the first message.
            reach = stop if index <= 1 else start
            found = [
                (at, -len(header))
                for header in frame.headers
                if (at := text.find(header, start, min(stop, reach + len(header)))) >= 0
            ]
            if not found:
                return None
            at, negative_length = min(found)
            begin = at - negative_length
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


def _hold_only_their_answers(turns: Turns, contents: list[Span], messages: list[Message]) -> bool:
    """`contents` are where each message's text stands, in order."""
    last = len(contents) - 1
    return len(turns) == sum(map(is_assistant, messages)) and all(
        (contents[index - 1][1] if index else 0) <= start <= contents[index][0]
        and contents[index][1] <= stop
        and (index == last or stop <= contents[index + 1][0])
        for index, (start, stop) in turns.items()
    )


def _learnt_blocks(rendering: Rendering, messages: list[Message], learnt: Collection[int]) -> list[Span]:
    """The generation blocks that belong to the messages `learnt`."""
    blocks = [(at, at + len(text)) for at, text in rendering.generated]
    owners = [index for index, message in enumerate(messages) if is_assistant(message)]
    if len(owners) == len(learnt):
        return blocks
    turns = sorted((start, stop, index) for index, (start, stop) in rendering.turns.items())
    starts = [start for start, _, _ in turns]
    if turns and starts[0] <= blocks[0][0]:
        owners = [turns[bisect_right(starts, at) - 1][2] for at, _ in blocks]
    elif len(owners) != len(blocks):
        raise Unusable(
            "only some answers are to be learnt, and the template's generation blocks do not tell them apart"
        )
    return [block for block, owner in zip(blocks, owners, strict=True) if owner in learnt]


def _shared_start(one: str, other: str) -> str:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return one[: next(differing, len(other))]


def _prompt_start(asked: str, prompted: str, lead: str) -> int:
    shared = len(_shared_start(asked, prompted))
    if shared == len(asked) or not lead:
        return shared
    return max(prompted.rfind(lead[:1], 0, shared + 1), 0)
