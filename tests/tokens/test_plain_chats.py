"""Plain conversations skip the tagged copy, and must come out as they do with it."""

from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shardwright.steps.tokens import turns
from shardwright.steps.tokens.conversation import Unusable
from shardwright.steps.tokens.template import Template
from support.chat_templates import CHATML_TURN, SENTENCEPIECE_STYLES, STYLE_TOKENS, STYLES, THINKING

TEMPLATES = {name: template for name, (template, _) in (STYLES | SENTENCEPIECE_STYLES).items()} | {
    "thinking": THINKING,
    "drops by content": "{% for m in messages if 'b' not in m.content %}" + CHATML_TURN + "{% endfor %}",
    "repeats by content": "{% for m in messages %}" + CHATML_TURN + "{% endfor %}"
    "{% if 'b' in messages[-1].content %}{{ messages[-1].content }}{% endif %}",
}
PARTS = ["a", "a", "b", " ", "\n", "assistant\n", "<think>\n", "</think>", "<|im_end|>"]
CONTENT = st.lists(st.sampled_from(PARTS), min_size=1, max_size=3).map("".join)
SAID = st.lists(st.tuples(st.sampled_from(["user", "assistant", "system"]), CONTENT), max_size=4)


def finder_of(style):
    template = Template(TEMPLATES[style], {"bos_token": "<s>", "eos_token": "<|im_end|>"})
    return turns.TurnFinder(template, [*STYLE_TOKENS, "<|im_end|>"], "<|im_end|>")


def outcome(finder, said):
    messages = [{"role": role, "content": content} for role, content in said]
    learnt = {index for index, (role, _) in enumerate(said) if role == "assistant"}
    try:
        return finder.find(messages, None, learnt, lambda: None)
    except Unusable as error:
        return str(error)


@pytest.mark.parametrize("style", TEMPLATES)
def test_same_spans_and_faults_as_with_a_tagged_copy(style):
    finder = finder_of(style)

    @settings(max_examples=15)
    @given(SAID, CONTENT)
    @example([("user", "b")], "a")
    @example([("user", "a")], "b")
    @example([("user", "a"), ("assistant", "<think>\na</think>a"), ("user", "a")], "<think>\na")
    def check(said, answer):
        said = [*said, ("assistant", answer)]
        with mock.patch.object(turns, "content_spans", return_value=None):
            expected = outcome(finder, said)
        assert outcome(finder, said) == expected

    check()


@pytest.mark.parametrize("style", ["chatml", "llama 3", "thinking", "generation blocks"])
def test_plain_conversation_needs_no_tagged_copy(style, monkeypatch):
    monkeypatch.delattr(turns, "TaggedConversation")
    rendered = outcome(finder_of(style), [("user", "Hi"), ("assistant", "Hello")])
    [(start, stop)] = rendered.spans
    assert "Hello" in rendered.text[start:stop]
