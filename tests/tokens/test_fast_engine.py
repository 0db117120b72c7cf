"""fastokens against `tokenizers`, on made-up tokenizers whose merges show where words are cut."""

import gettext
import json
import random
import unicodedata
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.steps.tokens import encoder, tokenizer
from shardwright.steps.tokens.engine import Engine
from shardwright.steps.tokens.fast_engine import SPLITS, FastEngine, is_tested_kind
from shardwright.steps.tokens.ragged import Ragged
from support.jobs import build, rows_of, write_jsonl

BYTES = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
PIECES = [
    *" \n\r\t\0\x04\x0b\x0c\x1c\x85\xa0\u180e\u2003\u200b\u3000\ufeff\U000e0041\U00040000",
    *"./$'Aéİǅʰ²Ⅳकि\u0301あ，🙂",
    *("  ", "\n\n", "\r\n", "'s", "'S", "'ll", "'Ll", "'ſ", "12", "the", " Hello", "数据"),
    *("<|end|>", "<|left|>", "<|right|>"),
]
NFC = {"type": "NFC"}


def byte_level(use_regex=True, add_prefix_space=False):
    flags = {"use_regex": use_regex, "add_prefix_space": add_prefix_space, "trim_offsets": True}
    return {"type": "ByteLevel", **flags}


def sequence(*parts):
    return {"type": "Sequence", "pretokenizers": list(parts)}


def split_by(patterns):
    flags = {"type": "Split", "behavior": "Isolated", "invert": False}
    return sequence(*({"pattern": {"Regex": pattern}, **flags} for pattern in patterns), byte_level(False))


KINDS = {
    "GPT-2": byte_level(),
    "prefix space": byte_level(add_prefix_space=True),
    "digits": sequence({"type": "Digits", "individual_digits": True}, byte_level()),
    **{name: split_by(patterns) for name, patterns in SPLITS.items()},
}


def spec_of(merges, pre_tokenizer=KINDS["GPT-2"], normalizer=None, without="", **model):
    merges = [pair for pair in merges if not set(without) & set("".join(pair))]
    tokens = dict.fromkeys([*(byte for byte in BYTES if byte not in without), *map("".join, merges)])
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    added = [
        {"content": "<|end|>", "special": True},
        {"content": "<|left|>", "special": True, "lstrip": True, "normalized": True},
        {"content": "<|right|>", "rstrip": True, "normalized": True},
    ]
    vocab = {token: number for number, token in enumerate(tokens)}
    spec = {
        "version": "1.0",
        "added_tokens": [{"id": number, **flags, **token} for number, token in enumerate(added, len(vocab))],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, **model},
    }
    return json.dumps(spec).encode()


@cache
def awkward_texts():
    choices = random.Random(0).choices
    short = ["".join(choices(PIECES, k=length)) for length in (0, 2, 4, 8, 30) * 120]
    runs = ["".join(piece * choices([1, 1, 3, 70])[0] for piece in choices(PIECES, k=12)) for _ in range(20)]
    plain = ["".join(choices([piece for piece in PIECES if piece.isascii()], k=80)) for _ in range(20)]
    return short + runs + plain


@cache
def real_texts():
    """The translations that come with a dependency, in dozens of languages."""
    texts = []
    for path in sorted(Path(find_spec("humanize").origin).parent.glob("locale/*/*/*.mo")):
        with path.open("rb") as file:
            texts.append("\n".join(gettext.GNUTranslations(file)._catalog.values())[-600:])
    assert len(texts) > 25
    return texts


@cache
def learnt_merges():
    """Learnt on text that is not cut into words, so they cross every border between words."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    texts = [text.replace("<|", "") for text in awkward_texts() + real_texts()]
    learner.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=2500, show_progress=False))
    return json.loads(learner.to_str())["model"]["merges"]


def assert_agree(spec, texts, split_special=False):
    """Returns the texts that fastokens was not given, or did not take."""
    assert is_tested_kind(spec)
    fast, reference = FastEngine(spec, "int32"), Engine(spec, "int32")
    left = []
    for text, ids in zip(texts, reference.encode_batch(texts, split_special).rows(), strict=True):
        if (found := fast.encode_batch([text], split_special)) is None:
            left.append(text)
        else:
            assert found.values.tolist() == ids.tolist(), text
    return left


@pytest.mark.parametrize(
    ("kind", "normalizer"), [*((kind, None) for kind in KINDS), ("GPT-2", NFC), ("Qwen 2", NFC)]
)
def test_each_kind_agrees_on_awkward_and_real_text(kind, normalizer):
    texts = awkward_texts() + real_texts()
    spec = spec_of(learnt_merges(), KINDS[kind], normalizer)
    assert assert_agree(spec, texts, split_special=bool(normalizer)) == [t for t in texts if "'ſ" in t]


@cache
def every_class_of_character():
    """Both ends of each run of one category, and all that match an ASCII letter if case is ignored."""
    characters = list(map(chr, range(0x20000)))
    runs = [list(run) for category, run in groupby(characters, unicodedata.category) if category != "Cs"]
    ends = sorted({*filter(str.isspace, characters), *(run[at] for run in runs for at in (0, -1))})
    folding = [c for c in characters[128:] if c.casefold()[0].isascii() and c != "ſ"]
    texts = [f"a{c}1{c}.{c}\t{c}" for c in ends] + [f"a'{c}a'l{c}a'r{c}a" for c in folding]
    return ["".join(texts[start : start + 50]) for start in range(0, len(texts), 50)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_agrees_on_every_class_of_character(kind):
    merges = [*([byte, "a"] for byte in BYTES), *([first, byte] for first in "a1.ĉ" for byte in BYTES)]
    assert assert_agree(spec_of(merges, KINDS[kind]), every_class_of_character()) == []


@st.composite
def any_merges(draw):
    """In any order, and with several ways to make a token, as where a vocabulary was converted."""
    tokens, merges = ["a", "b", "Ġ", "Ã", "©"], {}
    for first, second in draw(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99)), max_size=25)):
        pair = tokens[first % len(tokens)], tokens[second % len(tokens)]
        if len("".join(pair)) < 12:
            tokens.append("".join(pair))
            merges[pair] = None
    return draw(st.permutations(list(merges)))


@settings(max_examples=30)
@given(any_merges(), st.sampled_from(["GPT-2", "Llama 3"]), st.booleans(), st.integers(0, 1000))
def test_any_merges_agree(merges, kind, ignore_merges, seed):
    choices = random.Random(seed).choices
    texts = ["".join(choices("abé ", [9, 6, 3, 1], k=length)) for length in (2, 3, 5, 20, 200) * 8]
    assert assert_agree(spec_of(merges, KINDS[kind], ignore_merges=ignore_merges), texts) == []


@pytest.mark.parametrize(
    "change",
    [
        {"normalizer": {"type": "Lowercase"}},
        {"pre_tokenizer": None},
        {"pre_tokenizer": byte_level(use_regex=False)},
        {"pre_tokenizer": split_by([r"\w+"])},
        {"end_of_word_suffix": "</w>"},
        {"byte_fallback": True},
    ],
)
def test_kind_that_is_not_tested_is_left_to_the_reference(change):
    assert not is_tested_kind(spec_of([], **change))


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Builds with a tokenizer that has no token for the byte 4, and returns the rows and the result."""
    monkeypatch.setattr(tokenizer, "_differed", set())
    (tmp_path / "tokenizer.json").write_bytes(spec_of(learnt_merges(), without="Ą"))

    def run(kind, texts, output, **more):
        if not (source := tmp_path / "a.jsonl").exists():
            chats = ([{"role": "assistant", "content": f"a{text}"}] * 2 for text in texts)
            write_jsonl(source, [{"text": t, "messages": m} for t, m in zip(texts, chats, strict=True)])
        template = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
        own = {"eos": False} if kind == "tokenize" else {"template": template}
        step = {kind: {"tokenizer": str(tmp_path / "tokenizer.json"), **own, **more}}
        result = build({"source": str(source), "steps": [step], "output": str(tmp_path / output)})
        return rows_of(tmp_path / output), result

    return run


def engine_of(result):
    return result._manifest.report.steps[0].details["engine"].split()[0]


@pytest.mark.parametrize("kind", ["tokenize", "chat"])
def test_report_names_the_engine_and_a_change_rebuilds_nothing(job, kind):
    fast, fast_result = job(kind, awkward_texts()[:200], "fast")
    slow, slow_result = job(kind, None, "slow", engine="tokenizers")
    assert fast == slow
    assert (engine_of(fast_result), engine_of(slow_result)) == ("fastokens", "tokenizers")
    assert job(kind, None, "fast", engine="tokenizers")[1].shards["built"] == 0


@pytest.mark.parametrize(("kind", "normalizer"), [("Qwen 2", NFC), ("prefix space", None), ("digits", None)])
def test_masks_are_the_same_where_the_tokenizer_changes_the_text(job, tmp_path, kind, normalizer):
    (tmp_path / "tokenizer.json").write_bytes(spec_of(learnt_merges(), KINDS[kind], normalizer))
    # NFC makes the first of these longer, and the second as much shorter.
    texts = [*awkward_texts()[:200], "\u0958 the e\u0301e\u0301e\u0301"]
    assert job("chat", texts, "fast")[0] == job("chat", None, "slow", engine="tokenizers")[0]


@pytest.mark.parametrize("kind", ["tokenize", "chat"])
def test_difference_late_in_a_shard_takes_back_the_rows_before_it(job, kind, monkeypatch):
    """The first sample is spent on the right rows, so some wrong ones are given before the next."""
    texts = ["right " * 20] * 200 + ["wrong " * 20] * 1000
    expected, _ = job(kind, texts, "slow", engine="tokenizers")
    encode_batch, wrong_calls = FastEngine.encode_batch, []

    def faulty(self, texts, split_special):
        rows = encode_batch(self, texts, split_special)
        wrong_calls.extend([1] * ("wrong" in texts[0]))
        return Ragged(rows.values + ("wrong" in texts[0]), rows.lengths)

    monkeypatch.setattr(FastEngine, "encode_batch", faulty)
    monkeypatch.setattr(encoder, "CALL_CHARACTERS", 2000)
    monkeypatch.setattr("shardwright.steps.tokens.tokenize.Tokenize.batch_rows", 50)
    monkeypatch.setattr("shardwright.steps.tokens.chat.Chat.batch_rows", 50)
    rows, result = job(kind, None, "fast")
    assert len(wrong_calls) > 4
    assert rows == expected
    assert engine_of(result) == "tokenizers"
    assert result._manifest.report.steps[0].rows_in == len(texts)
    assert any("gave other ids" in note for note in result.notes)
