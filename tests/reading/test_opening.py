import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from support.caches import ids_of, make_cache, numbered


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    splits = {"train": numbered([70, 0, 1, 129]), "test": numbered([5], first=1000)}
    return make_cache(tmp_path_factory.mktemp("cache"), splits, block_bytes=400)


def test_rows_come_in_order_by_every_route(cache):
    ds = sw.open_dataset(cache)
    rows = [{"id": number, "text": f"row {number}"} for number in range(200)]
    assert (len(ds), ds.path, ds.schema.names) == (200, cache, ["id", "text"])
    assert list(ds) == rows == [ds[index] for index in range(200)]
    assert (ds[-1], ds[np.int64(70)]) == (rows[-1], rows[70])
    assert [number for batch in ds.batches(64) for number in batch["id"]] == list(range(200))
    assert ds[[199, 0, 0]]["id"] == [199, 0, 0]


@pytest.mark.parametrize(
    "key", [slice(10, 90), slice(-3, None), slice(None, None, -7), slice(9, 2), slice(999)]
)
def test_slice_is_a_dict_of_lists_as_a_list_would_cut_them(cache, key):
    assert sw.open_dataset(cache, columns=["id"])[key] == {"id": list(range(200))[key]}


@pytest.mark.parametrize("index", [200, -201, 2**70])
def test_row_past_the_end_is_an_index_error(cache, index):
    with pytest.raises(IndexError, match="200 rows"):
        sw.open_dataset(cache)[index]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("test", range(1000, 1005)),
        ("train[:10]", range(10)),
        ("train[-5:]", range(195, 200)),
        ("train[:10%]", range(20)),
        ("train[-0.5%:]", [199]),
        ("train[25%:60]", range(50, 60)),
        ("train[150:9999]", range(150, 200)),
        ("train[7:3]", []),
        ("test[:2] + train[:1]", [1000, 1001, 0]),
    ],
)
def test_split_slices(cache, split, expected):
    ds = sw.open_dataset(cache, split=split)
    assert (ids_of(ds), len(ds)) == (list(expected), len(expected))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "trian"}, "Did you mean 'train'"),
        ({"split": "train[5]"}, "no slice"),
        ({"split": "train[:101%]"}, "more than a whole"),
        ({"columns": ["txet"]}, "Did you mean 'text'"),
        ({"version": 7}, "no version 7"),
    ],
)
def test_wrong_call_says_what_is_right(cache, arguments, message):
    with pytest.raises(sw.ShardwrightError, match=message):
        sw.open_dataset(cache, **arguments)


def test_default_split_is_never_a_guess(tmp_path):
    assert len(sw.open_dataset(make_cache(tmp_path / "one", {"dev": numbered([3])}))) == 3
    with pytest.raises(sw.ShardwrightError, match=r"'dev', 'test'"):
        sw.open_dataset(make_cache(tmp_path / "two", {"dev": numbered([3]), "test": numbered([4])}))


def test_open_dataset_stays_on_its_version(tmp_path):
    ds = sw.open_dataset(make_cache(tmp_path, numbered([3])))
    make_cache(tmp_path, numbered([5], first=10))
    assert ids_of(ds) == ids_of(sw.open_dataset(tmp_path, version=1)) == [0, 1, 2]
    assert len(sw.open_dataset(tmp_path)) == 5


def test_moved_read_only_cache_opens_without_the_orchestration(cache, tmp_path):
    moved = shutil.copytree(cache, tmp_path / "moved")
    for path in [*moved.rglob("*"), moved]:
        path.chmod(0o555)
    before = sorted(moved.rglob("*"))
    code = (
        "import json, sys, shardwright as sw\n"
        "rows = sum(len(b['id']) for b in sw.Loader(sw.open_dataset(sys.argv[1]).shuffle(), 8))\n"
        "print(json.dumps([rows, list(sys.modules)]))"
    )
    rows, modules = json.loads(subprocess.check_output([sys.executable, "-c", code, moved]))
    assert rows == 200
    assert not {"prefect", "dask", "distributed", "pydantic", "torch", "datasets"} & set(modules)
    assert sorted(moved.rglob("*")) == before


def test_dataset_that_was_read_still_pickles(cache):
    ds = sw.open_dataset(cache).shuffle().map(lambda row: {"twice": 2 * row["id"]})
    first = ds[0]
    assert pickle.loads(pickle.dumps(ds))[0] == first


def test_rows_without_columns_are_still_counted(cache):
    assert list(sw.open_dataset(cache, columns=[]).shuffle()) == [{}] * 200


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_lone_arrow_file_opens_in_any_of_its_forms(tmp_path, new, compression):
    table = pa.table(
        {
            "id": range(50),
            "kind": pa.array(["a", "b"] * 25).dictionary_encode(),
            "view": pa.array([f"a rather long text {n}" for n in range(50)], pa.string_view()),
            "meta": pa.array(['{"a":1}', "[2]"] * 25, pa.json_()),
        }
    )
    path = tmp_path / "rows.arrow"
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_batch(table.to_batches()[0].slice(0, 0))
        writer.write_table(table, max_chunksize=20)
    rows = [row | {"meta": json.loads(row["meta"])} for row in table.to_pylist()]
    ds = pickle.loads(pickle.dumps(sw.open_dataset(path)))
    assert list(ds) == rows == sorted(ds.shuffle(), key=lambda row: row["id"])
    assert list(ds.select(range(0, 50, 2))) == rows[::2]


@pytest.mark.parametrize("content", [b"", b"ARROW1", b'{"id": 1}\n'])
def test_file_that_is_not_arrow_is_named(tmp_path, content):
    (tmp_path / "rows.arrow").write_bytes(content)
    with pytest.raises(sw.ShardwrightError, match=r"rows\.arrow"):
        sw.open_dataset(tmp_path / "rows.arrow")
