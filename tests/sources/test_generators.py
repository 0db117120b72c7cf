import datetime as dt
import sqlite3
import tracemalloc
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.cache.store import open_store
from shardwright.cli.job_commands import init
from shardwright.coordinator.forecast import forecast
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import make_plan
from shardwright.coordinator.preview import preview
from shardwright.errors import JobError
from shardwright.job.loading import load_job
from shardwright.shard.rejects import read_rejects
from support.jobs import PicklingExecutor, build, rows_of, write_jsonl

CODE = """
import itertools, os, signal, time

def rows(shard, count=2):
    with open("calls", "a") as calls:
        calls.write(f"{shard} ")
    for number in range(count):
        yield {"shard": shard, "number": number}

def endless(pause=0):
    for number in itertools.count():
        time.sleep(pause)
        yield {"number": number}

def faulty(how, times):
    for number in range(20_000):
        if number == 17_000 and how != "fine":
            with open(how, "a") as marks:
                marks.write("x")
            if os.path.getsize(how) <= times:
                if how == "raise":
                    raise ConnectionError("the line dropped")
                time.sleep(600) if how == "hang" else os.kill(os.getpid(), signal.SIGSEGV)
        yield {"how": how, "number": number}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gen.py").write_text(CODE)
    return tmp_path


def job(generator="gen.py:rows", steps=(), run=None, **source):
    return {"source": {"generator": generator, **source}, "steps": list(steps), "output": "out", "run": run}


def built(*items, **source):
    build(job(lambda: iter(items), **source))
    return rows_of("out")


def calls(folder):
    made = (folder / "calls").read_text().split()
    (folder / "calls").write_text("")
    return made


def test_founding_complaint_of_1024_shards_of_which_999_are_empty(folder):
    def gen(shard):
        if shard < 25:
            yield from ({"id": 100 * shard + number} for number in range(shard + 1))

    build(job(gen, shards=list(range(1024))))
    ds = sw.open_dataset("out", split="train").shuffle(seed=42)
    mixed = sw.interleave([ds, ds], probabilities=[1, 0], stopping_strategy="all_exhausted")
    loader = sw.Loader(mixed, batch_size=8, num_workers=8, format="python", drop_last=False)
    ids = [number for batch in loader for number in batch["id"]]
    assert sorted(ids) == [row["id"] for shard in range(25) for row in gen(shard)] != ids


def test_only_new_or_changed_shards_are_called(folder):
    build(job(shards=["a", "b"], origin=True))
    assert rows_of("out")[3] == {"shard": "b", "number": 1, "_file": '<gen.py:rows, shard "b">', "_line": 2}
    assert calls(folder) == ["a", "b"]
    more = job(shards=["c", "a", "b", "a"], origin=True)
    found = forecast(make_plan(load_job(more), Monitor(str)), Monitor(str))
    assert (found.total, len(found.to_build), calls(folder)) == (4, 2, [])
    assert build(more).rows == 8
    assert calls(folder) == ["c", "a"]
    (folder / "gen.py").write_text(CODE + "\ndef unrelated(): pass\n")
    assert build(more)._was_up_to_date
    for change in ({}, {"version": 2}, {"fn_kwargs": {"count": 1}}):
        build(job(shards=["a"], **change))
        assert calls(folder) == ["a"]
    (folder / "gen.py").write_text(CODE.replace("range(count)", "range(count + 1)"))
    assert build(job(shards=["a"])).rows == 3


def test_a_row_is_stored_as_it_was_when_yielded():
    def gen():
        row, array = {"turns": [], "meta": {}}, np.zeros(2, np.int64)
        for number in range(2):
            row["turns"].append({"n": number})
            row["meta"]["n"], row["array"], array[:] = number, array, number
            yield row
        for number in (2, 3):
            array[:] = number
            yield pa.record_batch({"late": array})

    build(job(gen))
    rows = rows_of("out")
    assert rows[0] == {"turns": [{"n": 0}], "meta": {"n": 0}, "array": [0, 0], "late": None}
    assert [row["late"] for row in rows] == [None, None, 2, 2, 3, 3]


def test_values_keep_their_types():
    row = {"on": dt.date(2024, 2, 29), "price": Decimal("1.10"), "raw": b"\xff", "small": np.float32(0.5)}
    assert built(row, {"text": "é"}) == [row | {"text": None}, dict.fromkeys(row) | {"text": "é"}]
    assert sw.open_dataset("out").schema.field("small").type == pa.float32()
    assert built({"a": "7", "b": object}, columns=["a"], types={"a": "int8"}) == [{"a": 7}]


def test_a_late_value_widens_the_type_and_doubles_no_row():
    def gen(shard):
        yield from ({"x": number} for number in range(20_000 * shard + 1))
        yield {"x": 0.5 if shard else 1}

    build(job(gen, shards=[0, 1]))
    assert sw.open_dataset("out").to_arrow()["x"].to_pylist() == [0, 1, *range(20_001), 0.5]


LEAVES = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.text("aé", max_size=2) | st.just(0.5)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("k"), inner)
)


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES, min_size=1), min_size=1, max_size=4))
def test_rows_come_out_as_from_a_jsonl_file_and_from_a_list(rows):
    write_jsonl("same.jsonl", rows)
    build({"source": "same.jsonl", "output": "file"}, force=True)
    build({"source": rows, "output": "list"})
    assert built(*rows) == rows_of("file") == rows_of("list")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("text", "the row is a str, where a dict is needed"),
        (None, "the row is a NoneType"),
        ({1: 2}, "the key 1 is not a string"),
        ({"a": [{1, 2}]}, "column 'a': a set has no order"),
        ({"a": range(2)}, "column 'a': a value of type range cannot be stored"),
        ({"a": "\ud800"}, "column 'a': the text has a lone surrogate"),
        ({"a": "x"}, "column 'a': 'x' does not fit int8"),
    ],
)
def test_a_bad_row_is_named_or_set_aside(bad, cause):
    items = [pa.table({"a": [1, 2]}), bad, {"a": 4}]
    with pytest.raises(sw.ShardwrightError, match=f"<<lambda>>, row 3: {cause}") as raised:
        built(*items, types={"a": "int8"})
    assert "Fix the file" not in str(raised.value)
    skipping = {"on_bad_row": "skip", "max_bad_rows": 1}
    result = build(job(lambda: iter(items), run=skipping, types={"a": "int8"}))
    assert rows_of("out") == [{"a": 1}, {"a": 2}, {"a": 4}]
    assert [entry["line"] for entry in read_rejects(result.report.rejects, open_store("out"), int)] == [3]


def test_a_generator_that_raises_is_named_or_its_shard_set_aside():
    source = {"shards": ["fine", "raise"], "fn_kwargs": {"times": 9}}
    with pytest.raises(sw.ShardwrightError) as raised:
        build(job("gen.py:faulty", **source))
    assert '<gen.py:faulty, shard "raise">, row 17001: the generator raised ConnectionError' in str(
        raised.value
    )
    assert 'raise ConnectionError("the line dropped")' in str(raised.value)
    result = build(job("gen.py:faulty", run={"on_bad_file": "skip"}, **source))
    assert (result.rows, result.report.files_rejected, result.shards["built"]) == (20_000, 1, 1)


def test_a_hang_a_crash_and_an_exception_are_retried_with_no_row_doubled():
    run = {"direct": True, "workers": 1, "retries": 1, "stall_timeout": 3, "on_bad_file": "skip"}
    sw.run(job("gen.py:faulty", run=run, shards=["raise", "crash", "hang"], fn_kwargs={"times": 1}))
    assert sw.open_dataset("out").to_arrow()["number"].to_pylist() == [*range(20_000)] * 3


def test_a_hang_is_named_by_shard_and_row():
    run = {"direct": True, "retries": 0, "stall_timeout": 3}
    with pytest.raises(
        sw.ShardwrightError, match=r'shard "hang">, row 17001: stalled.*in the generator'
    ) as raised:
        sw.run(job("gen.py:faulty", run=run, shards=["hang"], fn_kwargs={"times": 1}))
    assert "in faulty" in str(raised.value)


def test_an_endless_generator_ends_at_the_timeout_and_can_be_previewed():
    slow = job("gen.py:endless", run={"direct": True, "timeout": 6}, fn_kwargs={"pause": 0.01})
    assert preview(load_job(slow), 2, PicklingExecutor(), Monitor(str)) == [{"number": 0}, {"number": 1}]
    with pytest.raises(sw.ShardwrightError, match=r"(?s)row \d+: timed out.*1 attempt made.*repeat\(None\)"):
        sw.run(slow)


def test_memory_does_not_grow_with_the_rows():
    def gen():
        yield from ({"text": f"{number}" * 50_000} for number in range(1000, 1500))

    build(job(lambda: [{"text": "the imports are not counted"}]))
    tracemalloc.start()
    try:
        assert build(job(gen)).rows == 500
        assert tracemalloc.get_traced_memory()[1] < 30e6  # Of 100 MB.
    finally:
        tracemalloc.stop()


def test_a_secret_in_a_shard_is_not_stored(folder):
    items = ["postgres://me:hunter22@db/a", {"password": "hunter22"}]
    build(job(lambda item: [{"a": 1}], shards=items, origin=True))
    assert [row["_file"] for row in rows_of("out")] == [f"<<lambda>, shard number {n}>" for n in (0, 1)]
    assert not any(b"hunter22" in path.read_bytes() for path in (folder / "out").rglob("*") if path.is_file())


def started():
    yield {}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (started(), "Give the function itself"),
        ({"generator": "gen.py:row"}, "does not define 'row'. Did you mean 'rows'?"),
        ({"generator": "gen.py:rows"}, "missing a required argument: 'shard'.*source.shards is not set"),
        ({"generator": lambda: {"a": 1}}, "returned a dict. It must yield its rows"),
        ({"generator": "gen.py:rows", "shards": 4}, "shards: expected a list"),
        ({"generator": "gen.py:rows", "shards": "abc"}, "shards: expected a list"),
        ({"generator": "gen.py:rows", "paths": "a"}, "give one of"),
        ({"generator": "gen.py:rows", "format": "csv"}, "format is for files"),
        ({"paths": "a", "shards": [1]}, "shards is for a generator"),
        ({"generator": "gen.py:rows", "shards": [sqlite3.connect(":memory:")]}, "shards.0.*cannot be sent"),
    ],
)
def test_a_wrong_source_says_what_to_do(source, message):
    with pytest.raises(JobError, match=message):
        build({"source": source, "output": "out"})


def test_init_writes_a_job_for_a_generator(folder):
    (folder / "one.py").write_text("def rows():\n    yield {'a': 1}\n")
    init("one.py:rows", output="jobs/one.yaml")
    assert build("jobs/one.yaml").rows == 1
