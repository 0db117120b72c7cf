"""Prompts that are not learnt, and several columns of ids in a row."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.steps.tokens.tokenize import Tokenize, TokenizeSettings
from support.jobs import build, rows_of, write_jsonl
from support.tokens import SMOL, Shard, reference, sentencepiece_style


def shard_of(**settings):
    return Shard(Tokenize(TokenizeSettings(**settings), "."))


def parts(row):
    pairs = list(zip(row["input_ids"], row["assistant_masks"], strict=True))
    assert row["assistant_masks"] == sorted(row["assistant_masks"])
    return [[number for number, masked in pairs if masked == wanted] for wanted in (0, 1)]


@pytest.fixture(scope="module")
def spaced(tmp_path_factory):
    return sentencepiece_style(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def shards(spaced):
    return {name: shard_of(tokenizer=name, prompt="prompt") for name in (SMOL, spaced)}


_TEXT = st.lists(st.sampled_from(["t", "he", " ", "\n", "a", "é", "12", ":"]), max_size=4).map("".join)


@settings(max_examples=40)
@given(st.lists(st.tuples(_TEXT.map("Q".__add__), _TEXT), min_size=1, max_size=4))
def test_prompt_keeps_its_ids_and_the_answer_gains_no_space(shards, pairs):
    for name, shard in shards.items():
        tokenizer = reference(name)
        rows = shard.rows(dict(zip(("prompt", "text"), map(list, zip(*pairs, strict=True)), strict=True)))
        for row, (prompt, answer) in zip(rows, pairs, strict=True):
            asked, learnt = parts(row)
            assert (row["prompt"], asked) == (prompt, tokenizer(prompt)["input_ids"])
            assert learnt[-1] == tokenizer.eos_token_id
            assert tokenizer.decode(row["input_ids"], skip_special_tokens=True) == prompt + answer
            # trl tokenizes the two as one text.
            joined = tokenizer(prompt + answer)["input_ids"]
            assert joined[: len(asked)] != asked or row["input_ids"][:-1] == joined


def test_row_that_lacks_a_text_or_room_for_its_answer_is_a_bad_row():
    shard = shard_of(tokenizer=SMOL, prompt="prompt", max_length=5)
    rows = shard.rows({"prompt": [None, "a b c d", "a b", "a"], "text": [" x", " x", " x y z", None]})
    assert [list(map(reference(SMOL).decode, parts(row))) for row in rows] == [["a b", " x y<|im_end|>"]]
    assert "'prompt' is null" in shard.rejected[1]
    assert "nothing to learn" in shard.rejected[2]
    assert "'text' is null" in shard.rejected[4]
    assert [shard.counts[what] for what in ("tokens", "assistant_tokens", "truncated")] == [5, 3, 1]
    assert shard.rows({"prompt": ["a b c d"], "text": [" x"]}) == []


def test_truncation_on_the_left_takes_from_the_prompt(tmp_path):
    folder = sentencepiece_style(tmp_path, truncation_side="left")
    (row,) = shard_of(tokenizer=folder, prompt="q", max_length=5).rows({"q": ["1234"], "text": ["56"]})
    assert list(map(reference(folder).convert_ids_to_tokens, parts(row))) == [
        ["<s>", "4"],
        ["5", "6", "</s>"],
    ]


def run(folder, row, *steps):
    source = str(write_jsonl(folder / "a.jsonl", [row]))
    return build({"source": source, "steps": list(steps), "output": str(folder / "cache")})


def tokenize(**settings):
    return {"tokenize": {"tokenizer": SMOL, **settings}}


def test_preference_pair_keeps_both_answers(tmp_path):
    steps = [tokenize(prompt="q", column=name, into=name, eos=False) for name in ("chosen", "rejected")]
    result = run(tmp_path, {"q": "a", "chosen": " b", "rejected": " c d"}, *steps)
    chosen, rejected = reference(SMOL)(["a b", "a c d"])["input_ids"]
    masks = {"chosen_mask": [0, 1], "rejected_mask": [0, 1, 1]}
    assert rows_of(result.output) == [{"q": "a", "chosen": chosen, "rejected": rejected, **masks}]
    assert result.report.notes == []


def test_ids_are_never_replaced_in_silence(tmp_path):
    row = {"text": "a", "title": "b", "attention_mask": [1]}
    (note,) = run(tmp_path, row, tokenize(), tokenize(column="title")).report.notes
    assert "step 2 (tokenize): it replaced the column 'input_ids'" in note
    assert "`into`" in note and "'attention_mask'" in note
    with pytest.raises(sw.ShardwrightError, match="column 'title' already"):
        run(tmp_path, row, tokenize(into="title"))


@pytest.mark.parametrize(
    ("text", "settings", "is_noted"),
    [
        ("<s>the", {}, True),
        ("<s>the", {"add_special_tokens": False}, False),
        ("<s>the", {"split_special_tokens": True}, False),
        ("the <s> a</s>", {}, False),
    ],
)
def test_start_token_that_is_there_twice_gets_a_note(spaced, text, settings, is_noted):
    shard = shard_of(tokenizer=spaced, **settings)
    (row, _) = shard.rows({"text": [text, ""]})
    assert (row["input_ids"][:2] == [1, 1]) == is_noted
    assert ["add_special_tokens: false" in note for note in shard.notes] == [True] * is_noted


def test_job_without_the_newer_keys_has_the_key_that_its_cache_was_built_with():
    stored = {"column", "add_special_tokens", "eos", "max_length", "split_special_tokens"}
    assert Tokenize(TokenizeSettings(tokenizer=SMOL), ".").fingerprint()[0].keys() == stored
    newer = Tokenize(TokenizeSettings(tokenizer=SMOL, prompt="q", into="ids"), ".")
    assert newer.fingerprint()[0].keys() == stored | {"prompt", "into"}
