import os
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.cache.findings import read_findings
from shardwright.cache.store import open_store
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.preview import preview
from shardwright.display.summary import run_summary
from shardwright.job.loading import load_job
from shardwright.steps.mix import budgets, choice
from shardwright.steps.tokens.pack import Pack
from support.jobs import PicklingExecutor, build, rows_of, write_jsonl

LONGEST = 30


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def documents(name, count, **more):
    lengths = random.Random(name).choices(range(1, LONGEST + 1), k=count)
    return [{"id": f"{name}{n}", "input_ids": [n] * length, **more} for n, length in enumerate(lengths)]


def tokens(rows):
    return sum(len(row["input_ids"]) for row in rows)


WEB, BOOKS = documents("web", 200), documents("books", 20)


def two_sources(budgets, *, before=(), after=(), seed=0, **more):
    for name, rows in {"web.jsonl": WEB, "books.jsonl": BOOKS}.items():
        if not os.path.exists(name):
            write_jsonl(name, rows)
    steps = [*before, {"mix": {"tokens": budgets, "seed": seed}}, *after]
    return {"sources": {"web": "web.jsonl", "books": "books.jsonl"}, "steps": steps, "output": "out", **more}


def by_column(rows, budgets, **more):
    write_jsonl("in.jsonl", rows)
    return {"source": "in.jsonl", "steps": [{"mix": {"tokens": budgets, "by": "g"}}], "output": "out", **more}


def of_source(name, output="out"):
    return [row for row in rows_of(output) if row["_source"] == name]


def test_group_with_more_is_cut_and_one_with_fewer_is_repeated_to_within_a_document():
    wanted = int(2.5 * tokens(BOOKS))
    result = build(two_sources({"web": "1k", "books": wanted}))
    web, books = of_source("web"), of_source("books")
    assert 1000 <= tokens(web) < 1000 + LONGEST and wanted <= tokens(books) < wanted + LONGEST
    numbers = [row["input_ids"][0] for row in web]
    assert numbers == sorted(set(numbers)) and numbers[0] < 20 and numbers[-1] > 180
    ids = [row["id"] for row in books]
    assert ids[:40] == [row["id"] for row in BOOKS] * 2 and len(set(ids[40:])) == len(ids[40:])

    [step] = result.report.steps
    assert (step.dropped, step.added) == (200 - len(web), len(books) - 20)
    assert step.reasons == {"over_budget": step.dropped}
    assert [list(line.values()) for line in step.details["table"]] == [
        [name, tokens(had), tokens(got), tokens(got) / tokens(had)]
        for name, had, got in [("web", WEB, web), ("books", BOOKS, books)]
    ]
    assert [(own.rows, own.tokens) for own in result.report.sources] == [
        (len(rows), tokens(rows)) for rows in (web, books)
    ]
    [found] = read_findings(open_store("out"), result._manifest)
    assert found.sources["books"].after.tokens == tokens(books)
    assert result.shards == {"total": 2, "built": 2, "reused": 0}
    assert ["books", f"{tokens(BOOKS):,}", f"{tokens(books):,}"] in [
        line.split()[:3] for line in run_summary(result).splitlines()
    ]


def test_rows_and_their_order_depend_on_the_seed_and_not_on_the_shards(monkeypatch):
    wanted = {"web": 2 * tokens(WEB) + 500, "books": 100}
    build(two_sources(wanted))
    monkeypatch.setattr(choice, "_SHARDS_PER_TASK", 2)
    assert build(two_sources(wanted, output="cut", run={"shard_size": 4000})).shards["total"] > 4
    assert rows_of("cut") == rows_of("out")
    build(two_sources(wanted, output="other", seed=1))
    assert of_source("books", "other") != of_source("books")


def test_new_budget_or_seed_runs_no_earlier_step_again_and_keeps_the_smaller_choice():
    def mark(row):
        with open("calls", "a") as calls:
            calls.write(".")
        return row

    def run(budgets, **more):
        job = two_sources(budgets, before=[{"map": {"fn": mark, "checkpoint": False}}], **more)
        return build(job), {row["id"] for row in of_source("web")}

    _, small = run({"web": 500, "books": 900})
    result, large = run({"web": 1500, "books": 900})
    assert small < large and (result.version, result.shards["built"]) == (2, 1)
    assert run({"web": 1500, "books": 900}, seed=5)[1] != large
    with open("calls") as calls:
        assert len(calls.read()) == len(WEB) + len(BOOKS)


def test_other_splits_are_neither_cut_nor_repeated():
    split = {"split": {"validation": 0.3, "by": "id"}}
    build(two_sources({"web": 100, "books": 2000}, before=[split]))
    build(two_sources({}) | {"steps": [split], "output": "plain"})
    assert rows_of("out", "validation") == rows_of("plain", "validation")
    assert 2000 <= tokens(of_source("books")) < 2000 + LONGEST


@pytest.mark.parametrize("in_a_source", [False, True])
def test_split_after_mix_is_refused_since_it_would_move_repeats_out_of_train(in_a_source):
    job = two_sources({"web": 5}, after=[{"split": {"test": 0.1}}])
    if in_a_source:
        job["sources"]["web"] = {"paths": "web.jsonl", "steps": [job["steps"].pop(0)]}
    with pytest.raises(sw.ShardwrightError, match="Put split before mix"):
        build(job)


def test_pack_gets_every_repeat():
    output = {"path": "out", "compression": "zstd"}
    result = build(
        two_sources({"web": 300, "books": 4 * tokens(BOOKS)}, after=[{"pack": {"length": 64}}], output=output)
    )
    assert tokens(rows_of("out")) == sum(
        line["tokens_taken"] for line in result.report.steps[0].details["table"]
    )
    assert result.report.sources[1].tokens == 4 * tokens(BOOKS)


def test_whole_passes_over_the_same_rows_run_later_steps_once(monkeypatch):
    given, apply = [], Pack.apply
    monkeypatch.setattr(Pack, "apply", lambda *call: given.append(len(call[1])) or apply(*call))
    build(two_sources({"web": 0, "books": 50 * tokens(BOOKS)}, after=[{"pack": {"length": tokens(BOOKS)}}]))
    assert tokens(rows_of("out")) == 50 * tokens(BOOKS) and sum(given) <= 2 * len(BOOKS)


def test_mix_in_a_sources_own_steps_repeats_within_that_source():
    write_jsonl("a.jsonl", documents("a", 3, g="x"))
    write_jsonl("b.jsonl", documents("b", 1))
    own = {"mix": {"by": "g", "tokens": {"x": 2 * tokens(documents("a", 3))}}}
    result = build({"sources": {"a": {"paths": "a.jsonl", "steps": [own]}, "b": "b.jsonl"}, "output": "out"})
    assert [row["id"] for row in rows_of("out")] == ["a0", "a1", "a2", "a0", "a1", "a2", "b0"]
    assert [(source.rows_read, source.rows) for source in result.report.sources] == [(3, 6), (1, 1)]


@pytest.mark.parametrize(("one", "other"), [(7, 8), (True, False), (None, "x"), (0.5, 2.0), ("é", "")])
def test_any_column_makes_groups_and_one_without_a_budget_is_kept_with_a_note(one, other):
    rows = [{"g": group, "input_ids": [1, 2]} for group in [one, other] * 3]
    result = build(by_column(rows, {one: 4}))
    assert Counter(row["g"] for row in rows_of("out")) == {one: 2, other: 3}
    assert any("no budget are kept whole (6 tokens)" in note for note in result.notes)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from([0, 1, 2, 50])), max_size=25),
    st.floats(0, 3),
    st.floats(0, 3),
)
def test_each_row_comes_as_often_as_another_of_its_group_or_once_more(tmp_path_factory, drawn, a, b):
    rows = [
        {"id": n, "g": g, "input_ids": [5] * size} for n, (g, size) in enumerate([("a", 3), ("b", 1), *drawn])
    ]
    groups = {name: [row for row in rows if row["g"] == name] for name in "ab"}
    wanted = {"a": round(a * tokens(groups["a"])), "b": round(b * tokens(groups["b"]))}
    output = str(tmp_path_factory.mktemp("mix"))
    build(by_column(rows, wanted, output=output))
    times = Counter(row["id"] for row in rows_of(output))
    for name, own in groups.items():
        passes = wanted[name] // tokens(own)
        assert {times[row["id"]] for row in own} <= {passes, passes + 1}
        over = sum(times[row["id"]] * len(row["input_ids"]) for row in own) - wanted[name]
        assert 0 <= over < max([1, *(len(row["input_ids"]) for row in own if times[row["id"]] > passes)])


def test_choice_is_even_over_the_rows():
    ranks = choice.Share(0, 0, seed=12345).ranks(100_000)
    taken = (ranks < np.uint64(2**62)).reshape(10, -1).mean(axis=1)
    assert len(set(ranks.tolist())) == len(ranks) and np.abs(taken - 0.25).max() < 0.02


@pytest.mark.parametrize(
    ("written", "count"),
    [("250k", 250_000), ("50M", 5 * 10**7), ("1.1B", 11 * 10**8), ("2T", 2 * 10**12), (1e6, 10**6), (0, 0)],
)
def test_counts(written, count):
    assert load_job(two_sources({"web": written})).steps[0].settings.tokens == {"web": count}


@pytest.mark.parametrize("written", ["8GB", -1, 0.8, "80%", True, None, "1e999"])
def test_what_is_no_count_is_refused(written):
    with pytest.raises(sw.ShardwrightError, match="is not a number of tokens, such as"):
        load_job(two_sources({"web": written}))


def test_mistakes_are_named(monkeypatch):
    rows = documents("a", 5, g="english") + documents("b", 5, g="french")
    pack = {"pack": {"length": 8}}
    for make, message in [
        (lambda: two_sources({"webb": 5}), "there is no source 'webb'. There are: web, books"),
        (lambda: two_sources({"books": "1B"}), "would take more than 1,000 passes"),
        (lambda: two_sources({"web": 5}, before=[pack]), "steps up to pack"),
        (lambda: by_column(rows, {"englsh": 5}), "whose g is 'englsh'. Did you mean 'english'"),
        (lambda: by_column([{"g": 1, "text": "a"}], {1: 5}), "Put a tokenize or chat step before mix"),
        (lambda: by_column([{"g": [1], "input_ids": [1]}], {1: 5}), "not names or numbers of groups"),
    ]:
        with pytest.raises(sw.ShardwrightError, match=message):
            build(make())
    monkeypatch.setattr(budgets, "MAX_GROUPS", 1)
    with pytest.raises(sw.ShardwrightError, match="more than 1 different values"):
        build(by_column(rows, {"french": 5}))


def test_preview_leaves_the_budgets_out_and_says_so():
    monitor, said = Monitor(str), []
    monitor.listeners.append(lambda level, text: said.append(text))
    rows = preview(load_job(two_sources({"web": "8B", "books": "2B"})), 2, PicklingExecutor(), monitor)
    assert [row["id"] for row in rows] == ["web0", "books0"]
    assert any("without its budgets" in line for line in said)
