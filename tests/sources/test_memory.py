import datetime as dt
import tracemalloc
from itertools import repeat

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.flows.run import Run
from support.jobs import PicklingExecutor, build, rows_of

ROWS = [{"id": 2**53 + 1, "text": "${HOME} é", "tags": ["a"]}, {"id": 2, "text": None, "tags": []}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDWRIGHT_CACHE", str(tmp_path / "home"))
    return tmp_path


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(Run, "executor", lambda *given: PicklingExecutor())


def job(source, **run):
    return {"source": source, "output": "out", "run": run}


@pytest.mark.parametrize(
    "make",
    [list, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table.from_pylist, pa.RecordBatch.from_pylist],
)
def test_each_kind_gives_its_rows_and_equal_data_is_reused(make, folder):
    build(job(make(ROWS)))
    assert rows_of("out") == ROWS
    assert build(job(make([dict(row) for row in ROWS])))._was_up_to_date
    assert not build(job(make([ROWS[0], ROWS[1] | {"id": 3}])))._was_up_to_date
    assert rows_of("out")[1]["id"] == 3


def test_the_advice_for_from_list_and_the_like_is_true(in_process):
    def gen():
        yield from ROWS

    columns = pa.Table.from_pylist(ROWS).to_pydict()
    sources = {"list": ROWS, "pandas": pd.DataFrame(ROWS), "generator": gen, "dict": pa.table(columns)}
    for name, source in (sources | {"polars": pl.DataFrame(ROWS)}).items():
        with pytest.raises(AttributeError, match=r"sw\.load_dataset"):
            getattr(sw.Dataset, f"from_{name}")
        assert list(sw.load_dataset(source)) == ROWS
    kwargs = {"generator": lambda count: ROWS[:count], "fn_kwargs": {"count": 1}}
    assert list(sw.load_dataset(kwargs)) == ROWS[:1]
    first, other, again = (sw.load_dataset(rows) for rows in (ROWS, ROWS[:1], list(ROWS)))
    assert first.path == again.path != other.path


def test_real_workers_get_the_data_and_no_copy_stays(folder):
    ds = sw.load_dataset({"train": ROWS, "test": pd.DataFrame(ROWS[1:])}, split="test")
    assert list(ds) == ROWS[1:]
    assert not any(b"${HOME}" in path.read_bytes() for path in folder.glob("home/*/work/blobs/*"))


def test_added_rows_build_only_the_end_and_rows_count_from_the_start():
    rows = [{"id": number, "text": "x" * 100} for number in range(100)]
    assert build(job(rows, shard_size=2000)).shards["total"] == 7
    assert build(job([*rows, {"id": 0}], shard_size=2000)).shards["built"] == 1
    with pytest.raises(sw.ShardwrightError, match=r"<list, part 7>, row 101: column 'id': a value of type"):
        build(job([*rows, {"id": lambda: 0}], shard_size=2000))
    build(job({"data": pa.Table.from_pylist(rows), "origin": True, "types": {"id": "int8"}}, shard_size=2000))
    assert [row["_line"] - row["id"] for row in rows_of("out")] == [1] * 100


def test_a_pandas_frame_keeps_its_index_and_its_mixed_values():
    frame = pd.DataFrame({"mixed": [1, "a", None], 7: [0.5, float("nan"), 1]}, index=["x", "y", "z"])
    frame["at"] = pd.to_datetime(["2024-01-02", None, None], utc=True)
    build(job(frame))
    assert rows_of("out")[:2] == [
        {"index": "x", "mixed": 1, "7": 0.5, "at": dt.datetime(2024, 1, 2, tzinfo=dt.UTC)},
        {"index": "y", "mixed": "a", "7": None, "at": None},
    ]
    build(job(pd.DataFrame({"a": [1, 2, 3]}).query("a != 2")))
    assert rows_of("out") == [{"a": 1}, {"a": 3}]
    with pytest.raises(sw.ShardwrightError, match="<DataFrame>: column 'a' of the data frame: a set"):
        build(job(pd.DataFrame({"a": [{1}]})))
    assert build(job({"data": pd.DataFrame({"a": [{1}], "b": [1]}), "columns": ["b"]})).rows == 1


def test_datasets_keep_their_order_splits_and_label_names(in_process):
    datasets = pytest.importorskip("datasets")
    whole = datasets.Dataset.from_dict({"id": list(range(600)), "label": ["no", "yes"] * 300})
    whole = whole.class_encode_column("label")
    given = datasets.DatasetDict(train=whole.shuffle(seed=1), test=whole.select([5, 1]))
    for split, theirs in given.items():
        ours = sw.load_dataset(given, split=split)
        assert (list(ours), ours.label_names) == (list(theirs), {"label": ["no", "yes"]})
    assert list(sw.load_dataset(whole.to_iterable_dataset().take(3))) == list(whole)[:3]
    doubled = given["test"].with_transform(lambda batch: {"id": [2 * n for n in batch["id"]]})
    assert list(sw.load_dataset(doubled)) == [{"id": 10}, {"id": 2}]
    view = ours.shuffle(3).map(lambda row: {"next": row["id"] + 1})
    assert list(sw.load_dataset(view)) == list(view)
    assert sw.load_dataset(ours.take(1)).label_names == ours.label_names
    with pytest.raises(sw.ShardwrightError, match="endless"):
        sw.load_dataset(ours.repeat(None))


def test_an_endless_stream_ends_at_the_timeout():
    batch = pa.record_batch({"a": [1]})
    with pytest.raises(sw.ShardwrightError, match=r"(?s)has not ended.*repeat\(None\)"):
        build(job(pa.RecordBatchReader.from_batches(batch.schema, repeat(batch)), timeout=0.1))


@pytest.mark.parametrize("data", [pd.Series([1]), iter(ROWS), pa.array([1])])
def test_other_data_is_told_what_is_taken(data):
    with pytest.raises(sw.ShardwrightError, match="Give a list of paths or of dicts"):
        build(job(data))


@pytest.mark.parametrize(
    "columns",
    [{"text": ["a b"]}, {"text": ["a b"], "n": [1]}, {"n": pd.Series([1])}, {"data": {"text": ["a b"]}}],
)
def test_a_dict_of_columns_is_told_to_become_a_table(columns, tmp_path):
    with pytest.raises(sw.ShardwrightError, match=r"pyarrow\.table\(columns\)"):
        build({"source": columns, "output": str(tmp_path)})
    with pytest.raises(sw.ShardwrightError, match=r"pyarrow\.table\(columns\)"):
        sw.load_dataset(columns, cache_dir=tmp_path)


def test_a_wrong_name_for_a_split_is_refused():
    with pytest.raises(sw.ShardwrightError, match="'a/b' cannot be a split's name"):
        build(job({"a/b": ROWS}))


def test_a_dataset_streams_through():
    build({"source": lambda: ({"text": f"{n}" * 50_000} for n in range(1000, 1500)), "output": "large"})
    tracemalloc.start()
    try:
        assert build(job(sw.open_dataset("large"), shard_size="4MB")).rows == 500
        assert tracemalloc.get_traced_memory()[1] < 50e6  # Of 100 MB.
    finally:
        tracemalloc.stop()


def test_named_sources_of_every_kind():
    sources = {"list": ROWS, "frame": {"data": pl.DataFrame(ROWS), "steps": [{"filter": "id = 2"}]}}
    build({"sources": sources | {"made": lambda: [{"id": 9}]}, "output": "out"})
    assert [(row["_source"], row["id"]) for row in rows_of("out")][1:] == [
        ("list", 2),
        ("frame", 2),
        ("made", 9),
    ]
