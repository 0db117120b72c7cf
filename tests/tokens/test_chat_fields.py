"""Content in parts, and the fields of a conversation beside role and content."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import JobError
from shardwright.steps.tokens.chat import Chat, ChatSettings
from support.chat_templates import STYLES, THINKING
from support.jobs import build, write_jsonl
from support.tokens import SMOL, chat_shard, json_column, reference


def real(name):
    """A model's own template, as trl ships it."""
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text()


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def text(value):
    return [{"type": "text", "text": value}]


def expected(messages, template=None, **values):
    return reference(SMOL).apply_chat_template(messages, chat_template=template, **values)["input_ids"]


def learnt(row):
    pairs = zip(row["input_ids"], row["assistant_masks"], strict=True)
    return reference(SMOL).decode([number for number, masked in pairs if masked])


def encoded(messages, columns=(), **settings):
    """The row, or the cause of its rejection, and the notes as one text."""
    shard = chat_shard(tokenizer=SMOL, **settings)
    rows = shard.rows(
        {"messages": json_column([messages]), **{name: [one] for name, one in dict(columns).items()}}
    )
    return rows[0] if rows else shard.rejected[1], "\n".join(shard.notes)


QUESTION, ANSWER = says("user", "Hi"), says("assistant", "Hello")
TURNS = [
    ("system", "Be brief."),
    ("user", "A colour?"),
    ("assistant", "Green."),
    ("user", "More."),
    ("assistant", "Red."),
]
FORMS = [
    text,
    lambda value: [{"type": "text", "value": value}],
    lambda value: [{"type": "output_text", "text": value[:4]}, {"text": value[4:]}],
    lambda value: [value],
    lambda value: text(value)[0],
    str,
]


@pytest.mark.parametrize("name", ["qwen3", "qwen2_5", "llama3", "llama3_1", "phi3", "gemma3", "qwen3_vl"])
def test_text_in_any_form_gives_the_ids_of_plain_text(name):
    shard = chat_shard(tokenizer=SMOL, template=real(name))
    conversations = [[says(role, form(said)) for role, said in TURNS] for form in FORMS]
    rows = shard.rows({"messages": json_column(conversations)}) + shard.rows({"messages": conversations[:2]})
    assert (shard.rejected, shard.notes) == ({}, set())
    assert rows == [rows[-3]] * len(rows)
    assert rows[0]["input_ids"] == expected(conversations[-1], real(name))
    assert "Green." in learnt(rows[0]) and "More." not in learnt(rows[0])


def test_template_that_reads_parts_gets_them_as_transformers_gives_them():
    messages = [
        says("user", [{"type": "image"}, *text("What? "), *text(" Say.")]),
        says("assistant", text("A cat.")),
    ]
    for name in ("gemma3", "qwen3_vl"):
        assert encoded(messages, template=real(name))[0]["input_ids"] == expected(messages, real(name))
    listed = [says("user", text("Hi")), says("assistant", text("Hello"))]
    assert encoded([QUESTION, ANSWER], template=real("smolvlm"))[0]["input_ids"] == expected(
        listed, real("smolvlm")
    )


CALL = {"name": "add", "arguments": {"a": 1}}
CALLED = says("assistant", "", tool_calls=[{"type": "function", "function": CALL}])


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (says("assistant", 56), says("assistant", "56")),
        (says("Assistant ", "Hello"), ANSWER),
        (says("gpt", "Hello"), ANSWER),
        (
            says("assistant", [{"type": "reasoning", "value": "Hm."}, *text("Hello")]),
            ANSWER | {"reasoning_content": "Hm."},
        ),
        (ANSWER | {"reasoning_content": "", "thinking": "Hm."}, ANSWER | {"reasoning_content": "Hm."}),
        (says("assistant", [{"type": "tool_call", "value": json.dumps(CALL)}]), CALLED),
        (says("assistant", [{"type": "tool_use", "name": "add", "input": {"a": 1}}]), CALLED),
        (says("function_call", json.dumps(CALL)), CALLED),
        (says("assistant", None, function_call=CALL), CALLED),
    ],
)
def test_answer_as_another_tool_writes_it_is_learnt(given, meant):
    start = [QUESTION, ANSWER]
    row, notes = encoded([*start, says("Human", "Hi"), given], template=real("qwen3"))
    assert row["input_ids"] == expected([*start, QUESTION, meant], real("qwen3"))
    assert (row, notes) == encoded([*start, QUESTION, meant], template=real("qwen3"))


@pytest.mark.parametrize("name", ["qwen3", "llama3"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([{"type": "image_url", "image_url": {"url": "a.png"}}, *text("Look.")], "type 'image_url'"),
        ([{"type": "text", "body": "Hello"}], "has no text"),
        ({"answer": "Hello"}, "neither text nor a list of parts"),
        ([1, 2], "neither text nor a list of parts"),
        (text(" "), "nothing to learn"),
        ([], "nothing to learn"),
    ],
)
def test_answer_that_the_template_would_garble_is_a_bad_row(name, content, cause):
    assert cause in encoded([QUESTION, says("assistant", content)], template=real(name))[0]


def test_answer_of_which_the_template_loses_all_or_a_call_is_a_bad_row():
    assert (
        "leaves out the assistant's answer" in encoded([QUESTION, says("assistant", "", thinking="Hm.")])[0]
    )
    first_only = THINKING.replace("in m.tool_calls", "in (m.tool_calls or [])[:1]")
    twice = CALLED | {"tool_calls": CALLED["tool_calls"] * 2}
    assert "leaves out the tool calls" in encoded([QUESTION, twice], template=first_only)[0]


_OFF = [
    {"weight": 0},
    {"weight": "0"},
    {"loss": False},
    {"loss_weight": 0.0},
    {"train": "False"},
    {"masked": True},
]
_ON = [{}, {"weight": 1}, {"weight": None}, {"loss": True}, {"masked": False}]


@pytest.fixture(scope="module")
def shards():
    templates = [real("qwen3"), real("qwen3_training"), STYLES["collected first"][0]]
    return {
        (template, which): chat_shard(tokenizer=SMOL, template=template, train_on=which)
        for template in templates
        for which in ("all", "last")
    }


@settings(max_examples=20)
@given(st.lists(st.sampled_from(_OFF + _ON), min_size=1, max_size=3))
def test_only_the_wanted_answers_are_learnt_and_all_are_in_the_ids(shards, marks):
    messages = [
        one for at, mark in enumerate(marks) for one in (QUESTION, says("assistant", f"A{at}.", **mark))
    ]
    for (template, which), shard in shards.items():
        wanted = [
            at for at, mark in enumerate(marks) if mark in _ON and (which == "all" or at == len(marks) - 1)
        ]
        rows = shard.rows({"messages": json_column([messages])})
        assert (len(rows), shard.notes) == (bool(wanted), set())
        for row in rows:
            assert row["input_ids"] == expected(messages, template)
            assert [at for at in range(3) if f"A{at}.<|im_end|>" in learnt(row)] == wanted
            assert learnt(row).count("<|im_end|>") == len(wanted)


def test_system_column_goes_first_unless_it_is_empty():
    for prompt, start in (("Be a pirate.", [says("system", "Be a pirate.")]), ("", []), (None, [])):
        row, notes = encoded([QUESTION, ANSWER], {"rules": prompt}, system="rules")
        assert (row["input_ids"], notes) == (expected([*start, QUESTION, ANSWER]), "")


def test_template_kwargs_reach_the_template_and_the_mask():
    tools = [{"name": "add"}]
    values = {"enable_thinking": False, "tools": tools}
    row, _ = encoded([QUESTION, ANSWER], template=real("qwen3"), template_kwargs=values)
    assert row["input_ids"] == expected([QUESTION, ANSWER], real("qwen3"), **values)
    # With thinking off, the empty think block is part of the generation prompt.
    assert learnt(row) == "Hello<|im_end|>"
    assert learnt(encoded([QUESTION, ANSWER], template=real("qwen3"))[0]).startswith("<think>")
    with pytest.raises(JobError, match="cannot set messages"):
        Chat(ChatSettings(tokenizer=SMOL, template_kwargs={"messages": []}), ".")


REASONED = [QUESTION, says("assistant", "Hello", reasoning_content="Hm.")]
INLINE = [QUESTION, says("assistant", "<think>Hm.</think>Hello")]
OWN_SYSTEM = [says("system", "Be brief."), QUESTION, ANSWER]
QUOTED = says("assistant", "", tool_calls=[{"function": CALL | {"arguments": '{"a": 1}'}}])


@pytest.mark.parametrize(
    ("messages", "columns", "settings", "note"),
    [
        ([QUESTION, ANSWER], {"system": "Be brief."}, {}, "set system: system"),
        ([QUESTION, ANSWER], {"system_prompt": "Be brief."}, {}, "set system: system_prompt"),
        ([QUESTION, ANSWER], {"system": text("Be brief.")}, {}, "set system: system"),
        ([QUESTION, ANSWER], {"system": text("Be brief.")}, {"system": "system"}, ""),
        ([QUESTION, ANSWER], {"system": "", "prompt": "Hi"}, {}, ""),
        ([ANSWER], {"prompt": [QUESTION]}, {}, "'prompt' is not used"),
        ([QUESTION, CALLED, says("tool", [{"text": "a"}]), ANSWER], {}, {"template": "qwen2_5"}, "as Python"),
        ([QUESTION, CALLED, says("tool", text("a")), ANSWER], {}, {"template": "qwen2_5"}, ""),
        (OWN_SYSTEM, {"system": "Be brief."}, {}, ""),
        (OWN_SYSTEM, {"system": "Be long."}, {"system": "system"}, "system message of its own"),
        ([QUESTION, ANSWER], {"functions": "[{}]"}, {}, "Rename it to 'tools'"),
        ([QUESTION, ANSWER], {"tools": "[{}]"}, {}, "does not use the column 'tools'"),
        ([QUESTION, ANSWER | {"weight": 0.5}], {}, {}, "'weight' is neither 0 nor 1"),
        ([QUESTION, says("agent", "Yes"), ANSWER], {}, {}, "role 'agent'"),
        ([QUESTION, ANSWER], {"System": "Be brief."}, {}, "set system: System"),
        ([QUESTION, ANSWER | {"trainable": False}], {}, {}, "'trainable' of answers"),
        ([QUESTION, ANSWER | {"trainable": True}], {}, {}, ""),
        ([QUESTION, ANSWER | {"mask": 0}], {}, {}, "'mask' of answers"),
        ([QUESTION, ANSWER | {"train_detail": [{"train": False}]}], {}, {}, "'train_detail' of answers"),
        ([QUESTION, ANSWER | {"thought": "Hm."}], {}, {}, "as reasoning_content"),
        ([QUESTION, ANSWER | {"finish_reason": "stop", "reasoning_tokens": 0, "thought": ""}], {}, {}, ""),
        ([QUESTION, says("assistant", json.dumps(text("a")))], {}, {}, "parts saved as text"),
        ([says("user", repr([{"text": "a", "type": "text"}])), ANSWER], {}, {}, "parts saved as text"),
        ([QUESTION, says("assistant", '[{"text": "Oslo", "type": "city"}]')], {}, {}, ""),
        (REASONED, {}, {}, "leaves out reasoning"),
        (REASONED, {}, {"template": "qwen3"}, ""),
        (REASONED * 2, {}, {"template": "qwen3"}, "train_on: last"),
        (REASONED * 2, {}, {"template": "qwen3", "train_on": "last"}, ""),
        (INLINE, {}, {"template": "deepseek_r1_distill"}, "leaves out reasoning"),
        (INLINE, {}, {"template": "qwen3"}, ""),
        ([QUESTION, QUOTED], {}, {"template": "qwen2_5"}, "arguments as JSON text"),
        ([QUESTION, QUOTED], {}, {"template": "qwen3"}, ""),
    ],
)
def test_what_does_not_reach_the_ids_gets_a_note_and_clean_rows_get_none(messages, columns, settings, note):
    settings = {key: real(value) if key == "template" else value for key, value in settings.items()}
    row, notes = encoded(messages, columns, **settings)
    assert isinstance(row, dict), row
    assert note in notes and bool(note) == bool(notes)


def test_tools_and_calls_as_json_text_are_not_said_to_be_structs():
    talk = [{"from": "human", "value": "Hi"}, {"from": "function_call", "value": json.dumps(CALL)}]
    shard = chat_shard(tokenizer=SMOL, template=THINKING)
    for messages in (
        talk,
        [QUESTION, CALLED | {"tool_calls": json.dumps(CALLED["tool_calls"])}],
        [QUESTION, QUOTED],
    ):
        assert shard.rows({"messages": [messages], "tools": [['{"name": "add"}']]})
    assert shard.counts["tools_from_structs"] == 0


def test_notes_come_again_when_the_shards_are_reused(tmp_path):
    pair = {"chosen": REASONED, "rejected": [QUESTION, says("assistant", "No")]}
    write_jsonl(tmp_path / "in/a.jsonl", [pair])
    steps = [{"chat": {"tokenizer": SMOL, "column": name, "into": f"{name}_ids"}} for name in pair]
    job = {"source": str(tmp_path / "in"), "steps": steps, "output": str(tmp_path / "cache")}
    (note,) = build(job).report.notes
    assert "a.jsonl: step 1 (chat): the chat template leaves out reasoning in column 'chosen'" in note
    write_jsonl(tmp_path / "in/b.jsonl", [pair | {"chosen": [QUESTION, ANSWER]}])
    again = build(job)
    assert (again.shards["reused"], again.report.notes) == (1, [note])
    assert list(again._manifest.columns) == [
        "chosen_ids",
        "chosen_ids_mask",
        "rejected_ids",
        "rejected_ids_mask",
    ]


@pytest.mark.parametrize(
    ("template", "values", "note"),
    [
        (real("qwen3"), {"enable_thinkng": False}, "Did you mean 'enable_thinking'?"),
        (real("qwen3"), {"enable_thinking": False}, None),
        (real("llama3_2"), {}, "Set date_string in template_kwargs"),
        (real("llama3_2"), {"date_string": "1 May 2025"}, None),
        ("{% for m in messages %}{{ '\n' + m.role + ': ' + m.content }}{% endfor %}", {}, "learn to stop"),
    ],
    ids=["misspelt key", "known key", "no date", "date", "no end of turn"],
)
def test_fault_of_a_template_is_a_note_on_every_run(tmp_path, template, values, note):
    source = write_jsonl(tmp_path / "a.jsonl", [{"messages": [QUESTION, ANSWER]}])
    template = template.replace("<|eot_id|>", "<|im_end|>")
    step = {"chat": {"tokenizer": SMOL, "template": template, "template_kwargs": values}}
    for _ in range(2):
        notes = build({"source": str(source), "output": str(tmp_path / "cache"), "steps": [step]}).notes
        assert [note in found for found in notes] == ([True] if note else [])
