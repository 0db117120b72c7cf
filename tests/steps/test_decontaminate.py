import os
import random
import re
import string
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.cache.findings import read_findings
from shardwright.cache.layout import BLOBS
from shardwright.cache.store import open_store
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.preview import preview
from shardwright.job.loading import load_job
from shardwright.steps.decontaminate import examples, index, letters
from shardwright.steps.decontaminate import step as step_module
from support.jobs import PicklingExecutor, build, rows_of, write_jsonl

BAKER = (
    "Zoë’s bakery on Großstraße sells 1,200 half-moon rolls a day at $0.75 each. "
    "If she pays 3/4 of that to the miller, how much is left?"
)
TRAIN = "A slow train leaves the coast at noon and climbs for six hours towards the mountain pass in snow"
SHORT = "Which planet has most moons?"
CLEAN = "Nothing in this line comes from any test, though it has far more than thirteen words in all."


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def found_in(texts, questions, ngram=13):
    """The numbers of the texts that have one of the questions."""
    passages = index.passages_of(questions, np.arange(len(questions)), ngram)
    if not len(passages):
        return set()
    built = index.Index(index.encode_index(passages, np.zeros(len(questions), int), lambda: None))
    return {number for hits in built.search(texts, lambda: None) for number in hits.texts.tolist()}


def job(texts, against="test.jsonl", **settings):
    if texts:
        write_jsonl("in.jsonl", [{"text": text} for text in texts])
    step = {"decontaminate": {"against": against, **settings}}
    return {"source": "in.jsonl", "steps": [step], "output": "out"}


def kept():
    return [row["text"] for row in rows_of("out")]


def details_of(result):
    found = read_findings(open_store("out"), result._manifest)[0]
    return {row.line: row.detail for row in found.samples["contaminated"]}


REWRITES = {
    "as it is": str,
    "upper case": str.upper,
    "punctuation deleted": lambda text: re.sub(r"[^\w\s]", "", text),
    "punctuation as spaces": lambda text: re.sub(r"[^\w\s]", " ", text),
    "other punctuation": lambda text: text.replace("’", "ʼ").replace(" ", " — ").replace(".", "…"),
    "other spaces": lambda text: text.replace(" ", "\u00a0\r\n\t"),
    "no spaces": lambda text: text.replace(" ", ""),
    "a space after each letter": " ".join,
    "soft hyphens": lambda text: text.replace("a", "a\u00ad"),
    "markdown": lambda text: " ".join(f"_**{word}**_" for word in text.split()),
    "accents apart": lambda text: unicodedata.normalize("NFD", text),
    "accents left out": lambda text: text.replace("ë", "e"),
    "full width": lambda text: "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text),
}


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
def test_question_is_found_in_any_case_spacing_and_punctuation(rewrite):
    for question in BAKER, SHORT:
        assert found_in([f"Before. {rewrite(question)} After.", rewrite(CLEAN)], [question]) == {0}


def test_thirteen_words_match_and_twelve_do_not_nor_does_a_match_span_rows_or_cut_a_word():
    words = TRAIN.split()
    texts = [" ".join(part) for part in (words[2:15], words[2:14], words[14:], words[:7], words[7:])]
    assert found_in([*texts, f"x{texts[0]}", f"{texts[0]}x"], [TRAIN]) == {0}


def test_short_example_must_be_whole_and_one_under_five_words_never_matches():
    texts = [
        SHORT,
        "Which planet has most rings?",
        "It is the sun",
        "what is 12 plus 30",
        "what is 12 plus 31",
    ]
    assert found_in(texts, [SHORT, "It is the sun", "What is 12 plus 30?"]) == {0, 3}


def test_scripts_without_spaces_match_within_a_sentence_but_not_on_a_few_characters():
    question = "小明每天早上从家里走到学校需要二十分钟如果他骑自行车只需要八分钟那么他节省了多少时间"
    korean = "철수는 사과 다섯 개를 가지고 있습니다"
    texts = [f"题目{question[3:30]}答案", question[:14], unicodedata.normalize("NFD", korean), "你好世界啊"]
    assert found_in(texts, [question, korean, "你好世界啊"]) == {0, 2}


def by_definition(texts, questions, ngram):
    passages = set()
    for words in (re.findall("[a-z]+", question.lower()) for question in questions):
        passages.update("".join(words[n : n + ngram]) for n in range(len(words) - ngram + 1))
        passages.update(["".join(words)] * (len(words) >= min(5, ngram)))
    found = set()
    for number, words in enumerate(re.findall("[a-z]+", text.lower()) for text in texts):
        runs = {"".join(words[a:b]) for a in range(len(words)) for b in range(a + 1, len(words) + 1)}
        found |= {number} if runs & passages else set()
    return found


_texts = st.lists(
    st.lists(st.sampled_from(["a ", "A", "b,", "ab ", " ", "abababab\0"]), max_size=16).map("".join),
    min_size=1,
    max_size=6,
)


@settings(max_examples=150)
@given(_texts, _texts, st.integers(1, 7), st.sampled_from([2, 16, 1 << 10]))
def test_search_agrees_with_the_definition_however_the_text_is_cut(texts, questions, ngram, chunk):
    texts = [*texts, f"b {questions[0]}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "CHUNK", chunk)
        patch.setattr(letters, "CHUNK", chunk)
        assert found_in(texts, questions, ngram) == by_definition(texts, questions, ngram)


def test_every_planted_question_is_found_among_many_and_no_other_text():
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 8))) for _ in range(300)]
    questions = [" ".join(rng.choices(words, k=rng.randint(5, 60))) for _ in range(1500)]
    texts = [" ".join(rng.choices(words, k=80)) for _ in range(3000)]
    texts[::2] = [f"{text} {question} {text}" for text, question in zip(texts[::2], questions, strict=True)]
    assert found_in(texts, questions) == set(range(0, 3000, 2))


def test_hits_are_counted_for_each_file_and_the_dropped_row_names_its_example():
    almost = TRAIN.replace("snow", "rain")
    write_jsonl("evals/test.jsonl", [{"question": q, "answer": CLEAN} for q in (almost, TRAIN, "Too short")])
    write_jsonl("evals/test_b.jsonl", [{"choices": ["no", BAKER]}, {"choices": [almost]}])
    write_jsonl("evals/val.jsonl", [{"question": SHORT}])
    Path("evals/notes.pdf").write_bytes(b"%PDF")
    result = build(
        job([CLEAN, BAKER, None, f"{TRAIN}. {TRAIN}", ""], "evals", columns=["question", "choices"])
    )
    assert kept() == [CLEAN, None, ""]
    [step] = result.report.steps
    assert step.reasons == {"contaminated": 2} and not step.counts
    assert [tuple(line.values()) for line in step.details["table"]] == [
        ("evals/test.jsonl", 3, 1),
        ("evals/test_b.jsonl", 2, 2),
        ("evals/val.jsonl", 1, 0),
    ]
    details = details_of(result)
    assert details[2].startswith("evals/test_b.jsonl, line 1: Zoë’s bakery on")
    assert details[4].startswith("evals/test.jsonl, line 2: A slow train")
    left_out, short = result.notes
    assert "against: left out evals/notes.pdf" in left_out
    assert "1 example in evals/test.jsonl cannot be looked for" in short


def test_index_is_built_once_and_again_only_when_the_examples_change(monkeypatch):
    calls, real = [], step_module.index_examples
    monkeypatch.setattr(step_module, "index_examples", lambda *given: calls.append(1) or real(*given))
    write_jsonl("test.jsonl", [{"q": TRAIN}])
    cut = job([TRAIN, CLEAN, BAKER] * 3) | {"run": {"shard_size": 400}}
    assert build(cut).shards["built"] > 1 and kept() == [CLEAN, BAKER] * 3
    os.utime("test.jsonl", (5, 5))
    assert build(cut).version == 1
    assert build(job([TRAIN, CLEAN, BAKER])).version == 2 and len(calls) == 1
    write_jsonl("test.jsonl", [{"q": BAKER}])
    build(job(None))
    assert kept() == [TRAIN, CLEAN] and len(calls) == 2


def test_damaged_index_is_built_again():
    write_jsonl("test.jsonl", [{"q": TRAIN}])
    build(job([CLEAN]))
    [path] = [path for path in Path("out", BLOBS).iterdir() if b"NUMPY" in path.read_bytes()]
    with open(path, "r+b") as blob:
        blob.write(b"damage")
    step_module._indexes.clear()
    build(job([CLEAN, TRAIN]))
    assert kept() == [CLEAN]


def generate():
    yield {"q": TRAIN}


@pytest.mark.parametrize(
    ("against", "place"),
    [
        ("test.zip", "test.zip/two.txt, line 2"),
        ({"paths": "test.csv", "options": {"encoding": "cp1252"}}, "test.csv, line 2"),
        ("cache", "cache"),
        ([{"q": "${NOT_A_VARIABLE}"}, {"q": TRAIN}], "row 2"),
        (generate, "row 1"),
    ],
)
def test_against_is_any_source(against, place):
    with zipfile.ZipFile("test.zip", "w") as archive:
        archive.writestr("one.txt", f"{SHORT}\n")
        archive.writestr("two.txt", f"{BAKER}\n{TRAIN}\n")
    with open("test.csv", "w", encoding="cp1252") as file:
        file.write(f"né,q\n1,{TRAIN}\n")
    if against == "cache":
        build({"source": [{"q": TRAIN}], "output": "cache"})
    assert place in details_of(build(job([CLEAN, TRAIN], against)))[2]
    assert kept() == [CLEAN]


def test_conversations_are_searched_in_a_sources_own_steps_and_in_a_preview():
    write_jsonl("test.jsonl", [{"q": TRAIN}])
    write_jsonl("in.jsonl", [{"chat": [{"role": "user", "content": text}]} for text in (TRAIN, CLEAN)])
    own = {"paths": "in.jsonl", "steps": job(None, column="chat")["steps"]}
    rows = preview(load_job({"sources": {"a": own}, "output": "out"}), 5, PicklingExecutor(), Monitor(str))
    assert [row["chat"][0]["content"] for row in rows] == [CLEAN]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"against": "missing.jsonl"}, "against: .*missing.jsonl"),
        ({"columns": ["questoin"]}, "against: no file has a column 'questoin'. Did you mean 'question'"),
        ({"columns": ["question", "number"]}, "the column 'number' holds no text"),
        ({"columns": ["answer"]}, "no text of 5 words or more"),
        (
            {"against": ["test.jsonl", "other.jsonl"], "columns": "question"},
            "other.jsonl has none of `columns`",
        ),
        (
            {"against": "broken.jsonl"},
            "(?s)broken.jsonl, line 2: .*Fix the file, which is read for .*against",
        ),
        ({"column": "body"}, "there is no column 'body'"),
        ({"ngram": 2}, "more than 10 words"),
    ],
)
def test_fault_in_the_examples_stops_even_a_run_that_skips_bad_rows(settings, message, monkeypatch):
    monkeypatch.setattr(examples, "MAX_PASSAGES", 10 if "ngram" in settings else 100)
    write_jsonl("test.jsonl", [{"question": TRAIN, "answer": "six", "number": 6}])
    write_jsonl("other.jsonl", [{"prompt": BAKER}])
    with open("broken.jsonl", "w") as file:
        file.write('{"question": "a"}\n{"question": \n{"question": "b"}\n')
    with pytest.raises(sw.ShardwrightError, match=message):
        build(job([CLEAN], **settings) | {"run": {"on_bad_row": "skip", "on_bad_file": "skip"}})
