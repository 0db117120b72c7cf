import random
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.cache.blobs import BlobWriter
from shardwright.cache.maintenance import verify
from shardwright.cache.store import open_store
from shardwright.shard.side_tasks import CompareTask
from shardwright.steps.dedup import comparison, minhash, shuffle
from shardwright.steps.dedup.shuffle import WorkLimits
from shardwright.steps.dedup.words import hash_words
from support.jobs import build, rows_of, write_jsonl
from support.steps import job_of, planted_pairs, spaced, through, unspaced

NEAR = {"dedup": {"method": "near"}}
BOTH = pytest.mark.parametrize("step", ["dedup", NEAR], ids=["exact", "near"])
TINY = WorkLimits(load_bytes=2048, fan_out=3, small_job_bytes=0)


def rows(*texts):
    return [{"text": text} for text in texts]


def kept(job, split="train"):
    return [row["text"] for row in rows_of(build(job).output, split)]


@BOTH
def test_first_copy_stays_and_blank_text_is_never_one(tmp_path, step):
    files = [rows("b", "a", None, "", "b", "?!"), rows("", "a", None, "c", "...", "?!")]
    assert kept(job_of(tmp_path, files, [step])) == ["b", "a", None, "", "?!", "", None, "c", "..."]


@BOTH
def test_copy_in_another_split_is_no_copy(tmp_path, step):
    paths = {name: write_jsonl(tmp_path / f"{name}.jsonl", rows("a", "a")) for name in ("train", "test")}
    job = {"source": {"paths": paths}, "output": tmp_path / "cache", "steps": [step]}
    assert (kept(job), kept(job, "test")) == (["a"], ["a"])


@BOTH
def test_old_files_are_not_hashed_again_and_a_copy_comes_back(tmp_path, step, monkeypatch):
    from shardwright.steps.dedup.step import Dedup

    job = job_of(tmp_path, [rows("a", "b"), rows("c", "a")], [step])
    assert kept(job) == ["a", "b", "c"]
    hashed, real = [], Dedup.hash
    monkeypatch.setattr(
        Dedup, "hash", lambda *given: hashed.extend(given[1]["text"].to_pylist()) or real(*given)
    )
    write_jsonl(tmp_path / "data/002.jsonl", rows("b", "d"))
    assert build(job).shards == {"total": 3, "built": 1, "reused": 2}
    (tmp_path / "data/000.jsonl").unlink()
    assert kept(job) == ["c", "a", "b", "d"]
    assert hashed == ["b", "d"]


@BOTH
def test_report_counts_copies_and_shows_a_pair(tmp_path, step):
    [report] = build(job_of(tmp_path, [rows("x", "a"), rows("y", "z", "a")], [step])).report.steps
    assert (report.rows_in, report.dropped, report.rows_out) == (5, 1, 4)
    assert re.search(r"000\.jsonl\D+2\D.*001\.jsonl\D+3", str(report.details))


@BOTH
def test_nothing_to_compare_is_no_error(tmp_path, step):
    assert through(tmp_path / "nulls", rows(None, None), step) == rows(None, None)
    assert build(job_of(tmp_path / "none", [rows("a")], [{"filter": "false"}, step])).rows == 0


def test_exact_tells_apart_what_near_does_not(tmp_path):
    texts = rows("Hello, Wörld!", "hello  WÖRLD", "world hello", "hello wörld again", "👍", "👎")
    assert through(tmp_path / "exact", texts, "dedup") == texts
    assert through(tmp_path / "near", texts, NEAR) == [texts[0], *texts[2:]]


def test_exact_takes_any_column_and_near_says_that_it_needs_text(tmp_path):
    chats = rows([{"role": "user", "content": "a"}], [{"role": "a", "content": "user"}], 7, "7")
    assert through(tmp_path, chats * 2, "dedup") == chats
    with pytest.raises(sw.ShardwrightError, match="near copies are found in text"):
        through(tmp_path, chats, NEAR)


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 150), min_size=1, max_size=120), min_size=1, max_size=5))
def test_partitioned_exact_dedup_equals_a_set(files):
    texts = [[str(number) for number in numbers] for numbers in files]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "LIMITS", TINY)
        found = kept(job_of(Path(folder), [rows(*some) for some in texts], ["dedup"]))
    assert found == list(dict.fromkeys(text for some in texts for text in some))


# Where 0.1.0 stored one task of each kind for the job below. The last, quick one lacked the sample of copies.
RELEASED_TASK_KEYS = {
    "Judgement": "8e0314c59e5faa4882f962887f0edfd1",
    "Claim": "c72601b7b97e34cd3ab69fd7bb412fa4",
    "KeepFirst": "64a30d348db90ef542184aabec191660",
    "Scatter": "ea8ffeac01678c983b9ebae92590bf62",
    "CutBands": "b4120271a975f613d6de7989f782423b",
    "FindCandidates": "aa17b914d727f707e6a0d3b1f0854d5f",
    "Confirm": "c0d0f16bb373e7deb1cfd14adf39b3fe",
    "Answer": "b305b5a218bdbe30706263530c641aa2",
}


def test_comparisons_that_a_release_stored_keep_their_keys(tmp_path, monkeypatch):
    job = job_of(tmp_path, [rows(*(f"{spaced(range(60))} page {n % 20}" for n in range(30)))], [NEAR])
    # The keys name the blobs that are compared, which had no pages then.
    monkeypatch.setattr("shardwright.shard.workspace.PagedBlobWriter", BlobWriter)
    stored, run = set(), CompareTask.run
    monkeypatch.setattr(CompareTask, "run", lambda task, *given: stored.add(task.key) or run(task, *given))
    build(job)
    monkeypatch.setattr(comparison, "LIMITS", TINY)
    build(job, force=True)
    assert [name for name, key in RELEASED_TASK_KEYS.items() if key not in stored] == []


def test_near_copies_do_not_depend_on_shards_or_partitions(tmp_path, monkeypatch):
    texts = [spaced(words) for pair in planted_pairs(60, 0.7, 0.9, (60, 90)) for words in pair]
    texts += [f"{texts[0]} page {number} of many" for number in range(150)] + texts[:9]
    random.Random(0).shuffle(texts)
    whole = build(job_of(tmp_path / "whole", [rows(*texts)], [NEAR]))
    monkeypatch.setattr(comparison, "LIMITS", TINY)
    cut = build(job_of(tmp_path / "cut", [rows(*texts)], [NEAR], run={"shard_size": 20_000}))
    assert cut.shards["total"] > 3 and 70 < whole.rows < 115
    assert rows_of(cut.output) == rows_of(whole.output)
    assert str(cut.report.steps).replace("/cut/", "/whole/") == str(whole.report.steps)


@pytest.mark.parametrize("spell", [spaced, unspaced])
@pytest.mark.parametrize(
    ("threshold", "low", "high", "least", "most"),
    [
        (0.8, 0.9, 0.92, 0.97, 1),
        (0.8, 0.55, 0.6, 0, 0.01),
        (0.5, 0.65, 0.7, 0.97, 1),
        (0.5, 0.25, 0.3, 0, 0.01),
    ],
)
def test_share_of_planted_copies_removed(tmp_path, spell, threshold, low, high, least, most):
    firsts, copies = zip(*planted_pairs(300, low, high, (30, 300)), strict=True)
    files = [rows(*map(spell, firsts)), rows(*map(spell, copies))]
    found = kept(job_of(tmp_path, files, [{"dedup": {"method": "near", "threshold": threshold}}]))
    assert found[:300] == [spell(words) for words in firsts]
    assert least <= (600 - len(found)) / 300 <= most


def test_shared_boilerplate_neither_makes_copies_nor_hides_them(tmp_path):
    rng = random.Random(0)
    pages = [[*range(140), *rng.choices(range(1000, 9000), k=60)] for _ in range(600)]
    copies = [[*page[:170], 999, *page[171:]] for page in pages]
    found = kept(job_of(tmp_path, [rows(*map(spaced, pages)), rows(*map(spaced, copies))], [NEAR]))
    assert found == [spaced(page) for page in pages]


@BOTH
def test_many_copies_of_one_text_are_held_a_load_at_a_time(tmp_path, step, monkeypatch):
    largest, real = [], shuffle.repeated
    monkeypatch.setattr(comparison, "LIMITS", WorkLimits(load_bytes=1 << 16, small_job_bytes=0))
    monkeypatch.setattr(shuffle, "repeated", lambda keys: largest.append(keys.nbytes) or real(keys))
    texts = [f"one two three four five six{'!' * (number % 500)}" for number in range(30_000)]
    assert (
        kept(job_of(tmp_path, [pa.table({"text": texts})], [step])) == texts[: 500 if step == "dedup" else 1]
    )
    assert max(largest) < 1 << 16


WORDS = st.text("aB3éЖж", min_size=1, max_size=20) | st.sampled_from("数据ก🙂𠀀")


@given(st.lists(st.tuples(WORDS, st.sampled_from([" ", ", ", "\n", "\u00a0", "—", "\0"])), max_size=12))
def test_words_hash_alike_exactly_when_they_are_alike(pieces):
    text = "".join(word + gap for word, gap in pieces).encode()
    hashes = hash_words(text, np.array([0, len(text)]))[0].tolist()
    words = [word.lower() for word, _ in pieces]
    assert [hashes.index(found) for found in hashes] == [words.index(word) for word in words]


@given(st.lists(st.none() | st.text(max_size=60) | st.text("ab c", max_size=60), max_size=8))
def test_signature_does_not_depend_on_the_neighbours(texts):
    array = pa.array(["before", *texts], pa.string())[1:]
    alone = [minhash.sign(array[row : row + 1], lambda: None)[0].tolist() for row in range(len(texts))]
    assert minhash.sign(array, lambda: None).tolist() == alone


def test_text_of_many_pieces_still_finds_its_copy(tmp_path):
    rng = random.Random(0)
    text = unspaced(rng.choices(range(9000), k=800_000))
    assert through(tmp_path, rows(text, f"é {text}", text[:400_000]), NEAR) == rows(text, text[:400_000])


@pytest.mark.parametrize("limits", [comparison.LIMITS, WorkLimits(1 << 16, 8, 0)], ids=["small", "large"])
@BOTH
def test_one_more_row_adds_little_to_the_work_folder(tmp_path, monkeypatch, step, limits):
    def work_bytes():
        assert build(job).report.steps[0].dropped == 100
        assert not verify(open_store(tmp_path / "cache"), None, lambda: None).faults
        return sum(path.stat().st_size for path in (tmp_path / "cache/work").glob("*/*"))

    monkeypatch.setattr(comparison, "LIMITS", limits)
    texts = [random.Random(number).randbytes(24).hex(" ", 3) for number in range(2000)]
    job = job_of(tmp_path, [rows(*texts), rows(*texts[:100])], [step])
    before = work_bytes()
    # At the front, so that all rows get other numbers.
    write_jsonl(tmp_path / "data/0.jsonl", rows("one more row of six words"))
    assert work_bytes() < 1.1 * before
    monkeypatch.delattr(CompareTask, "run")
    assert build(job | {"steps": [step, {"add": {"n": "1"}}]}).rows == 2001
