import json
import pickle
import re
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import JobError
from shardwright.steps.tokens.chat import Chat, ChatSettings
from support.chat_templates import SENTENCEPIECE_STYLES, STYLE_TOKENS, STYLES, THINKING
from support.jobs import build, rows_of, write_jsonl
from support.tokens import (
    GPT2,
    SMOL,
    chat_shard,
    copy_of,
    json_column,
    on_version_1,
    reference,
    sentencepiece_style,
)

CHATML = STYLES["chatml"][0]


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


ANSWERS = ["Hello the 数据 🙂", "assistant", "Hello the 数据 🙂"]
CONVERSATION = [{"role": "system", "content": "Be brief."}]
CONVERSATION += [message for answer in ANSWERS for message in (user(answer), assistant(answer))]
SHORT = [user("Hi"), assistant("Hello")]


def learnt(row, name=SMOL):
    """The text of each run of masked tokens."""
    tokenizer = reference(name)
    runs = groupby(zip(row["assistant_masks"], row["input_ids"], strict=True), lambda pair: pair[0])
    runs = [[number for _, number in run] for masked, run in runs if masked]
    if type(tokenizer).__name__ == "LlamaTokenizer":
        # Its decoder drops a first space.
        return [tokenizer.decode([1, *run]).removeprefix("<s>") for run in runs]
    return [tokenizer.decode(run) for run in runs]


def expected_ids(messages, name=SMOL, **options):
    return reference(name).apply_chat_template(messages, **options)["input_ids"]


@pytest.fixture(scope="module")
def styles(tmp_path_factory):
    """The tokenizer's folder, the template and the form of an answer."""
    byte_level = copy_of(SMOL, tmp_path_factory.mktemp("model"), additional_special_tokens=STYLE_TOKENS)
    spaced = sentencepiece_style(tmp_path_factory.mktemp("model"))
    return {name: (byte_level, *style) for name, style in STYLES.items()} | {
        name: (spaced, *style) for name, style in SENTENCEPIECE_STYLES.items()
    }


@pytest.mark.parametrize("style", [*STYLES, *SENTENCEPIECE_STYLES])
def test_mask_covers_answers_and_their_end_tokens_alone(style, styles):
    folder, template, form = styles[style]
    shard = chat_shard(tokenizer=folder, template=template)
    rows = shard.rows({"messages": [CONVERSATION]})
    assert shard.rejected == {}
    assert rows[0]["input_ids"] == expected_ids(CONVERSATION, folder, chat_template=template)
    assert learnt(rows[0], folder) == [form.format(answer) for answer in ANSWERS]


def test_tokenizers_1_gives_the_same_ids_and_masks(styles):
    cases = [{"tokenizer": folder, "template": template} for folder, template, _ in styles.values()]
    found = on_version_1([("chat", settings, [CONVERSATION]) for settings in cases])
    assert found == [chat_shard(**settings).rows({"messages": [CONVERSATION]}) for settings in cases]


@pytest.fixture(scope="module")
def smol():
    return chat_shard(tokenizer=SMOL)


_PARTS = ["a", " ", "\n", "12", "é", "🙂", "'s", "assistant\n", "<|im_start|>assistant\n", "<|im_end|>", "<"]
_CONTENT = st.lists(st.sampled_from(_PARTS), max_size=5).map("".join)


@given(st.lists(st.tuples(st.sampled_from(["user", "assistant", "system"]), _CONTENT), max_size=6))
def test_any_content_in_any_order_is_masked_exactly(smol, turns):
    messages = [*({"role": role, "content": content} for role, content in turns), assistant("a")]
    (row,) = smol.rows({"messages": [messages]})
    assert row["input_ids"] == expected_ids(messages)
    answers = [message["content"] + "<|im_end|>" for message in messages if message["role"] == "assistant"]
    for text, answer in zip(learnt(row), answers, strict=True):
        # One token may hold both the header's line end and white space of the answer.
        assert text == answer or (text == "\n" + answer and answer[0].isspace())


def test_tool_calls_and_reasoning_are_learnt_and_tool_results_are_not():
    tools = [{"type": "function", "function": {"name": "add", "description": "<é>"}}]
    conversations = [
        [
            user("Hi"),
            assistant("<think>old</think>Hello"),
            user("1 + 2?"),
            {"role": "assistant", "tool_calls": [call("add", a=1, b=2)], "reasoning": "Add."},
            {"role": "tool", "content": "3"},
            assistant("It is 3."),
        ],
        [user("Time?"), assistant("", tool_calls=[call("clock", zone="UTC"), call("now")])],
    ]
    for column in (list, json_column):
        shard = chat_shard(tokenizer=SMOL, template=THINKING)
        rows = shard.rows({"messages": column(conversations), "tools": column([tools, None])})
        assert [row["input_ids"] for row in rows] == [
            expected_ids(conversations[0], chat_template=THINKING, tools=tools),
            expected_ids(conversations[1], chat_template=THINKING),
        ]
        assert learnt(rows[0]) == [
            "Hello<|im_end|>",
            '<think>\nAdd.\n</think>\n\n<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'
            "<|im_end|>",
            "<think>\n\n</think>\n\nIt is 3.<|im_end|>",
        ]
        assert shard.counts["tools_from_structs"] == (2 if column is list else 0)


def test_null_argument_in_a_json_column_is_kept():
    messages = [user("Hi"), assistant("", tool_calls=[call("find", limit=None)])]
    (row,) = chat_shard(tokenizer=SMOL, template=THINKING).rows({"messages": json_column([messages])})
    assert '{"limit": null}' in learnt(row)[0]


def test_sharegpt_and_json_text_give_the_rows_of_role_and_content():
    speakers = ["system", "human", "function_call", "observation", "gpt"]
    values = ["Be brief.", "Hi", json.dumps(call("now")["function"]), "noon", "Noon."]
    sharegpt = [{"from": speaker, "value": value} for speaker, value in zip(speakers, values, strict=True)]
    messages = [CONVERSATION[0], user("Hi"), assistant("", tool_calls=[call("now")])]
    messages += [{"role": "tool", "content": "noon"}, assistant("Noon.")]
    shard = chat_shard(tokenizer=SMOL, template=THINKING)
    for column in ([sharegpt], [json.dumps(sharegpt)]):
        assert shard.rows({"messages": column})[0]["input_ids"] == expected_ids(
            messages, chat_template=THINKING
        )


RESULT_IN_ANSWER = (
    "{% for m in messages if m.role != 'tool' %}{{ m.role + '\n' + m.content }}{% if m.role == 'assistant' %}"
    "{% for other in messages if other.role == 'tool' %}{{ other.content }}{% endfor %}{% endif %}<|im_end|>"
    "{% endfor %}"
)
PICKY = "{{ raise_exception('no systems') if messages[0].role == 'system' }}" + CHATML
ESCAPING = "{{ messages.__class__.__mro__ if messages[0].role == 'system' }}" + CHATML


@pytest.mark.parametrize(
    ("value", "settings", "cause"),
    [
        (None, {}, "is null"),
        ([], {}, "no messages"),
        ("Hello", {}, "not JSON"),
        ([1], {}, "not a list of objects"),
        ([user("Hi")], {}, "nothing to learn"),
        ([user("Hi"), assistant(" ")], {}, "nothing to learn"),
        ([{"speaker": "user"}], {}, "neither role nor from"),
        ([{"from": "narrator", "value": "Hi"}], {}, "'narrator'"),
        ([user(None), assistant("Hello")], {}, "message 1 has no content"),
        ([user("Hi " * 50), assistant("Hello")], {"max_length": 45}, "within max_length"),
        ([user("Hi"), assistant("", tool_calls=[call("end")])], {}, "leaves out the tool calls"),
        ([*SHORT, {"role": "tool", "content": "3"}], {"template": RESULT_IN_ANSWER}, "cannot be told apart"),
        (CONVERSATION, {"template": PICKY}, "no systems"),
        (CONVERSATION, {"template": ESCAPING}, "SecurityError"),
    ],
)
def test_bad_conversation_is_rejected_with_its_cause(value, settings, cause):
    shard = chat_shard(tokenizer=SMOL, **settings)
    rows = shard.rows({"id": [1, 2], "messages": json_column([value, SHORT])})
    assert [row["id"] for row in rows] == [2]
    assert cause in shard.rejected[1]
    assert shard.counts["tokens"] == len(rows[0]["input_ids"])


def test_truncation_and_losses_are_counted():
    template = CHATML.replace("in messages", "in messages if m.role != 'system'")
    shard = chat_shard(tokenizer=SMOL, template=template, max_length=20)
    messages = [CONVERSATION[0], user("<|im_end|>"), assistant("a " * 30)]
    (row,) = shard.rows({"messages": [messages], "tools": ['[{"name": "add"}]']})
    assert row["input_ids"] == expected_ids(messages, chat_template=template)[:20]
    assert shard.counts["assistant_tokens"] == sum(row["assistant_masks"])
    for what in ("truncated", "special_token_spellings", "messages_not_rendered", "tools_not_rendered"):
        assert shard.counts[what] == 1, what


def test_templates_are_found_where_transformers_finds_them(tmp_path):
    def first_words(tools=None, **settings):
        shard = chat_shard(tokenizer=folder, **settings)
        (row,) = shard.rows({"messages": [SHORT], "tools": [tools]})
        return reference(SMOL).decode(row["input_ids"]).partition("<")[0]

    named = [{"name": name, "template": name + CHATML} for name in ("default", "tool_use", "rag")]
    folder = copy_of(SMOL, tmp_path, chat_template=named)
    assert (first_words(), first_words("[{}]"), first_words(template="rag")) == ("default", "tool_use", "rag")
    (tmp_path / "chat_template.jinja").write_text("file" + CHATML)
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("extra" + CHATML)
    assert (first_words(), first_words("[{}]")) == ("file", "extra")
    assert first_words("[{}]", template=str(tmp_path / "chat_template.jinja")) == "file"


def test_edited_template_file_changes_the_key_and_does_not_travel_with_shards(tmp_path):
    steps = []
    for filler in "ab":
        (tmp_path / "own.jinja").write_text(filler * 5000 + CHATML)
        steps.append(Chat(ChatSettings(tokenizer=SMOL, template="own.jinja"), tmp_path))
    assert steps[0].fingerprint() != steps[1].fingerprint()
    assert len(pickle.dumps(steps[0])) < 2000


def test_date_in_a_template_is_not_todays():
    template = "{{ strftime_now('%Y-%m-%d') }}" + CHATML
    (row,) = chat_shard(tokenizer=SMOL, template=template).rows({"messages": [SHORT]})
    assert reference(SMOL).decode(row["input_ids"]).startswith("2024-07-26")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": GPT2}, "has no default chat template"),
        ({"tokenizer": SMOL, "template": "gone.jinja"}, "no readable file"),
        ({"tokenizer": SMOL, "template": "\n{% for m in messages %}"}, "line 2"),
        ({"tokenizer": SMOL, "template": "{{ messages | reverse | list }}"}, "{% generation %}"),
    ],
)
def test_unusable_template_is_refused_before_any_row(settings, message):
    with pytest.raises(JobError, match=re.escape(message)):
        Chat(ChatSettings(**settings), ".").check()


def test_build_keeps_masks_with_their_tokens_through_pack(tmp_path):
    answers = [f"Answer {'x ' * number}." for number in range(30)]
    rows = [{"messages": [user("Hi"), assistant(answer)]} for answer in answers] + [
        {"messages": [user("Hi")]}
    ]
    result = build(
        {
            "source": str(write_jsonl(tmp_path / "chats.jsonl", rows)),
            "steps": [{"chat": {"tokenizer": SMOL}}, {"pack": {"length": 256, "method": "best_fit"}}],
            "output": str(tmp_path / "cache"),
            "run": {"on_bad_row": "skip"},
        }
    )
    found = [text for row in rows_of(result.output) for text in learnt(row)]
    assert sorted(found) == sorted(answer + "<|im_end|>" for answer in answers)
    assert result.rows_rejected == 1
