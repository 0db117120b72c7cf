import pickle
import random

import pyarrow as pa
import pytest

from shardwright.errors import JobError, ShardwrightError, StepError
from shardwright.steps.tokens import encoder
from shardwright.steps.tokens.tokenize import Tokenize, TokenizeSettings
from support.jobs import build, rows_of, write_jsonl
from support.tokens import (
    BERT,
    GPT2,
    SMOL,
    XLMR,
    Shard,
    copy_of,
    ids_of,
    json_column,
    on_version_1,
    reference,
    sentencepiece_style,
)

PIECES = [
    *(
        " ",
        "  ",
        "\n",
        "\n\n",
        "\t",
        "\r\n",
        "\u00a0",
        "\u200b",
        "\0",
        ".",
        "##",
        "'s",
        "12",
        "the",
        " Hello",
    ),
    *(
        "é",
        "e\u0301",
        "İ",
        "数据",
        "，",
        "🙂",
        "<s>",
        "</s>",
        "<mask>",
        "[MASK]",
        "<|endoftext|>",
        "<|im_end|>",
    ),
]
_random = random.Random(0)
TEXTS = ["", "a  12\n\n3", *("".join(_random.choices(PIECES, k=_random.randint(1, 12))) for _ in range(300))]
EOS = 50256


def step(**settings):
    return Tokenize(TokenizeSettings(**settings), ".")


@pytest.mark.parametrize("name", [GPT2, SMOL, BERT, XLMR])
def test_ids_equal_transformers(name):
    assert ids_of(TEXTS, tokenizer=name, eos=False) == reference(name)(TEXTS)["input_ids"]


@pytest.mark.parametrize("name", [GPT2, SMOL, BERT, XLMR])
def test_ids_equal_transformers_on_tokenizers_1(name):
    options = [{}, {"split_special_tokens": True, "add_special_tokens": False}]
    settings = {"tokenizer": name, "eos": False, "engine": "tokenizers"}
    found = on_version_1([("tokenize", settings | more, TEXTS) for more in options])
    assert found == [reference(name)(TEXTS, **more)["input_ids"] for more in options]


STORED_LIMITS = {
    "truncation": {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 64},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    },
}
CHANGES = {
    "prefix space": lambda folder: copy_of(GPT2, folder, add_prefix_space=True),
    "new special tokens": lambda folder: copy_of(
        GPT2, folder, pad_token="<mask>", extra_special_tokens=["<s>"]
    ),
    "added token flags": lambda folder: copy_of(
        GPT2,
        folder,
        added_tokens_decoder={EOS: {"content": "<|endoftext|>", "lstrip": True, "special": True}},
    ),
    "split special tokens": lambda folder: copy_of(GPT2, folder, split_special_tokens=True),
    "cased": lambda folder: copy_of(BERT, folder, do_lower_case=False, tokenize_chinese_chars=False),
    "stored padding and truncation": lambda folder: copy_of(BERT, folder, STORED_LIMITS),
    "llama": lambda folder: sentencepiece_style(folder),
    "legacy llama": lambda folder: sentencepiece_style(folder, legacy=True),
    "llama without prefix": lambda folder: sentencepiece_style(folder, add_prefix_space=False),
}


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    return {name: make(tmp_path_factory.mktemp("tokenizer")) for name, make in CHANGES.items()}


@pytest.mark.parametrize("change", CHANGES)
def test_config_that_changes_the_ids_is_honoured(changed, change):
    folder = changed[change]
    assert ids_of(TEXTS, tokenizer=folder, eos=False) == reference(folder)(TEXTS)["input_ids"]


def test_config_that_changes_the_ids_is_honoured_on_tokenizers_1(changed):
    found = on_version_1(
        [("tokenize", {"tokenizer": path, "eos": False}, TEXTS) for path in changed.values()]
    )
    for (change, folder), ids in zip(changed.items(), found, strict=True):
        assert ids == reference(folder)(TEXTS)["input_ids"], change


@pytest.mark.parametrize("name", [GPT2, BERT, "llama", "prefix space"])
def test_long_text_cut_into_pieces_keeps_its_ids(name, changed, monkeypatch):
    name = changed.get(name, name)
    monkeypatch.setattr(encoder, "CALL_CHARACTERS", 1500)
    texts = ["".join(TEXTS) * 4, "x" * 5000 + " don't" * 2000, "<|endoftext|>" * 500]
    calls = []
    call = encoder.Encoder._call
    monkeypatch.setattr(encoder.Encoder, "_call", lambda self, some: calls.append(some) or call(self, some))
    assert ids_of(texts, tokenizer=name, eos=False) == reference(name)(texts)["input_ids"]
    assert max(len(text) for call in calls for text in call) < len(texts[0]) / 3


def test_added_end_token_has_the_id_that_transformers_gives_it_despite_a_gap(tmp_path):
    added = {EOS + 40: {"content": "<end>", "special": True}}
    folder = copy_of(GPT2, tmp_path, added_tokens_decoder=added, eos_token="<end>")
    end = reference(folder).eos_token_id
    assert ids_of(["a<end>b"], tokenizer=folder) == [[64, end, 65, end]]


def test_end_token_is_added_once():
    assert ids_of(["a", "a<|endoftext|>", "", ""], tokenizer=GPT2) == [[64, EOS], [64, EOS], [EOS], [EOS]]
    assert ids_of(["a", ""], tokenizer=BERT, eos="[SEP]") == [[101, 1037, 102], [101, 102]]
    assert ids_of(["a", ""], tokenizer=BERT, eos="[MASK]") == [[101, 1037, 102, 103], [101, 102, 103]]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokenizer": BERT}, r'names no end token.*eos: "\[SEP\]"'),
        ({"tokenizer": GPT2, "eos": "<|endoftxt|>"}, r"Did you mean '<\|endoftext\|>'"),
        ({"tokenizer": BERT, "eos": False, "max_length": 2}, "leaves no room"),
    ],
)
def test_impossible_settings_are_refused_before_any_row(settings, message):
    with pytest.raises(JobError, match=message):
        step(**settings).check()


@pytest.mark.parametrize("side", ["right", "left"])
def test_truncation_spares_special_tokens_as_transformers_does(side, tmp_path):
    folder = copy_of(BERT, tmp_path, truncation_side=side)
    expected = reference(folder)(TEXTS, truncation=True, max_length=5)["input_ids"]
    assert ids_of(TEXTS, tokenizer=folder, eos=False, max_length=5) == expected


def test_end_token_never_takes_a_row_past_max_length():
    shard = Shard(step(tokenizer=GPT2, max_length=3))
    rows = shard.rows({"text": ["a b c d", "a b<|endoftext|>", "a b", "a b c<|endoftext|>"]})
    assert [row["input_ids"] for row in rows] == [[64, 275, EOS]] * 4
    assert (shard.counts["truncated"], shard.counts["tokens"]) == (2, 12)


@pytest.mark.parametrize("split", [False, True])
def test_spelt_special_token_is_counted_and_unknown_text_is_not(split):
    shard = Shard(step(tokenizer=BERT, eos=False, split_special_tokens=split))
    rows = shard.rows({"text": ["a [MASK] b [MASK]", "🙂", "M"]})
    assert shard.counts["special_token_spellings"] == 2
    assert (103 in rows[0]["input_ids"]) is not split


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["a", None, "b"], pa.large_string()),
        pa.array(["a", None, "b"]).dictionary_encode(),
        json_column(["a", 7, "b"]),
    ],
)
def test_row_without_text_is_rejected_and_others_keep_their_columns(column):
    shard = Shard(step(tokenizer=GPT2, eos=False))
    rows = shard.rows({"input_ids": ["old"] * 3, "text": column, "id": [1, 2, 3]})
    assert rows == [{"input_ids": [64], "id": 1}, {"input_ids": [65], "id": 3}]
    assert list(shard.rejected) == [2]


def test_column_that_is_not_text_is_refused():
    with pytest.raises(StepError, match="holds int64, not text"):
        step(tokenizer=GPT2).output_schema(pa.schema({"text": pa.int64()}))


@pytest.mark.parametrize(("name", "item"), [(GPT2, pa.uint16()), (XLMR, pa.int32())])
def test_ids_are_as_narrow_as_the_vocabulary_allows(name, item):
    schema = step(tokenizer=name).output_schema(pa.schema({"text": pa.string()}))
    assert schema == pa.schema({"input_ids": pa.list_(item)})


def test_step_sent_with_each_shard_holds_no_files():
    assert len(pickle.dumps(step(tokenizer=GPT2))) < 2000


def test_build_reports_the_tokenizer_and_rebuilds_when_its_files_change(tmp_path):
    job = {
        "source": str(write_jsonl(tmp_path / "a.jsonl", [{"text": "a b"}])),
        "steps": [{"tokenize": {"tokenizer": copy_of(GPT2, tmp_path / "model")}}],
        "output": str(tmp_path / "cache"),
    }
    report = build(job).report.steps[0]
    assert report.counts["tokens"] == 3
    assert (report.details["vocab_size"], report.details["eos_token_id"]) == (50257, EOS)
    assert build(job).shards["built"] == 0
    copy_of(GPT2, tmp_path / "model", add_prefix_space=True)
    assert build(job).report.steps[0].details["checksum"] != report.details["checksum"]
    assert rows_of(job["output"]) == [{"input_ids": [257, 275, EOS]}]


def test_null_text_fails_the_build_with_its_line(tmp_path):
    source = str(write_jsonl(tmp_path / "a.jsonl", [{"text": "a"}, {"text": None}]))
    job = {"source": source, "steps": [{"tokenize": {"tokenizer": GPT2}}], "output": str(tmp_path / "cache")}
    with pytest.raises(ShardwrightError, match=r"a\.jsonl, line 2: .*is null"):
        build(job)
