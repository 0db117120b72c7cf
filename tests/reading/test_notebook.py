"""What people do with a dataset in a notebook, against what `datasets` gives."""

import math
import pickle
import re
from html.parser import HTMLParser

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.formatters import DisplayFormatter

import shardwright as sw
from shardwright.columns.convert import from_values
from shardwright.columns.shape import JSON
from shardwright.reading import dataset as dataset_module
from shardwright.reading.storage.blocks import ReadAhead
from support.caches import ids_of, make_cache, numbered
from support.jobs import build

ROWS = [
    {
        "id": n,
        "text": None if n % 11 == 3 else f"row {n % 7}",
        "score": n / 8,
        "tags": ["a"] * (n % 3),
        "meta": {"lang": ["en", "de"][n % 2], "site": {"rank": n}},
    }
    for n in range(100)
]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    table = pa.Table.from_pylist(ROWS)
    folder = tmp_path_factory.mktemp("notebook")
    return sw.open_dataset(make_cache(folder, [table[:37], table[37:]], block_bytes=500))


@pytest.fixture(scope="module")
def theirs():
    return datasets.Dataset.from_list(ROWS)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Longer than one batch of a map."""
    return sw.open_dataset(make_cache(tmp_path_factory.mktemp("long"), numbered([3000]), block_bytes=2000))


@pytest.mark.parametrize(
    "habit",
    [
        "d.column_names, d.num_rows, len(d['text']), list(d['tags']), repr(d['text']), str(d.take(2)['id'])",
        "d['text'][3], d['text'][-1], d['text'][2:9:3], d['text'][[5, 1]], d['id'][np.int64(4)]",
        "d['id'] == list(range(100)), d['id'] == d['id'], d['id'] != d['score'], 'row 2' in d['text']",
        "list(d['meta']['lang']), d['meta']['site']['rank'][:3], d['meta']['site'][7]",
        "np.array(d['score']).tolist(), pd.Series(d['id']).sum(), list(reversed(d['id'])), d['id'].index(9)",
        "d.unique('text'), d.unique('id'), d.select([9, 3, 9]).unique('score')",
        "d.filter(lambda row: row['text'])[:], len(d.filter(lambda row: None))",
        "d.filter(lambda batch: np.array(batch['id']) % 3 == 0, batched=True)[:]",
        "d.map(lambda row: {'n': len(row['tags'])}).filter(lambda row: row['n']).unique('n')",
        "[{k: len(v) for k, v in d.train_test_split(size).items()} for size in (0.07, 0.333, 0.001, 1, 99)]",
        "len(d.train_test_split()['test']), len(d.take(0).train_test_split(0.5)['train'])",
        "d.to_pandas().to_json(), d.to_pandas().dtypes.tolist(), d.take(0).to_pandas().shape",
        "d.to_polars().to_dicts(), d.to_polars().schema",
    ],
)
def test_habit_gives_what_datasets_gives(ds, theirs, habit):
    assert eval(habit, {"d": ds, "np": np, "pd": pd}) == eval(habit, {"d": theirs, "np": np, "pd": pd})


VIEWS = [
    lambda ds: ds.shuffle(1, buffer_size=9),
    lambda ds: ds.skip(30),
    lambda ds: ds.take(0),
    lambda ds: ds.repeat(2),
    lambda ds: ds.map(lambda row: {"score": row["score"] + 1}),
    lambda ds: ds.filter("id % 5 > 0"),
    lambda ds: sw.interleave([ds, ds.shuffle()], [1, 2]),
]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(VIEWS), max_size=3), st.integers(0, 14), st.integers(0, 3))
def test_every_view_agrees_with_its_list_of_rows(ds, views, least, seed):
    for view in views:
        ds = view(ds)
    rows = list(ds)
    assert ds.to_arrow().to_pylist() == ds.to_polars().to_dicts() == rows
    assert ds.to_pandas()["id"].tolist() == ds["id"] == ids_of(rows)
    assert ds.unique("text") == list(dict.fromkeys(row["text"] for row in rows))
    kept = [row for row in rows if row["score"] >= least and row["text"] not in (None, "row 1")]
    filtered = ds.filter(f"score >= {least} AND text <> 'row 1'")
    assert list(filtered) == list(ds.filter(lambda row: row in kept)) == kept
    assert sorted(filtered.shuffle(seed)["id"]) == sorted(ids_of(kept))
    sides = ds.train_test_split(0.3, seed)
    assert sorted([*sides["train"]["id"], *sides["test"]["id"]]) == sorted(ids_of(rows))


def test_views_keep_the_names_of_labels(tmp_path):
    features = datasets.Features({"label": datasets.ClassLabel(names=["bad", "good"])})
    datasets.Dataset.from_dict({"label": [0, 1, 1, 0]}, features).to_parquet(tmp_path / "a.parquet")
    build({"source": str(tmp_path / "a.parquet"), "output": str(tmp_path / "cache")})
    ds = sw.open_dataset(tmp_path / "cache")
    for view in ds.filter("label = 1"), ds.filter(bool), *ds.train_test_split(1).values():
        assert view.label_names == {"label": ["bad", "good"]}


def test_split_is_seeded_and_leaks_in_no_epoch(ds):
    sides = ds.shuffle(5).train_test_split(20, seed=1)
    held_out = set(sides["test"]["id"])
    assert held_out == set(ds.shuffle(5).train_test_split(20, seed=1)["test"]["id"])
    assert held_out != set(ds.shuffle(5).train_test_split(20, seed=2)["test"]["id"])
    loader = sw.Loader(sides["train"].shuffle(), 100)
    first, second = ([n for batch in loader for n in batch["id"]] for _ in range(2))
    assert first != second and set(first) == set(second) == set(range(100)) - held_out


@pytest.mark.parametrize("size", [0, 1.0, -1, 100, 0.999, math.nan, True, "0.1", None])
def test_split_that_leaves_a_side_empty_is_refused(ds, size):
    with pytest.raises(ValueError, match="test_size"):
        ds.train_test_split(size)


def test_filter_calls_its_function_once_for_each_row_and_never_again(ds):
    seen = []
    odd = ds.filter(lambda row: seen.append(row["id"]) or row["id"] % 2)
    assert ids_of(pickle.loads(pickle.dumps(odd))) == ids_of(odd) == list(range(1, 100, 2))
    assert seen == list(range(100))
    with pytest.raises(sw.ShardwrightError, match="another order"):
        sw.Loader(ds.filter("id % 2 = 0")).load_state_dict(sw.Loader(odd).state_dict())


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("scor > 1", "Did you mean 'score'"),
        ("score + 1", "true or false"),
        ("score > avg(score)", "other rows"),
        ("text > 1", "text is string"),
        ("id * 200000000000000000 > 0", "row 47 of the dataset.*overflows"),
        (lambda row: row, "returned a dict"),
        (lambda row: (tag for tag in row["tags"]), "returned a generator"),
        ([True] * 100, "SQL condition or a function"),
    ],
)
def test_wrong_filter_is_explained(ds, condition, message):
    with pytest.raises(sw.ShardwrightError, match=message):
        ds.filter(condition)


def test_filter_function_that_fails_or_miscounts_drops_no_row_in_silence(ds):
    with pytest.raises(StopIteration, match="row 60 "):
        ds.filter(lambda row: row["id"] < 60 or next(iter(())))
    for answers in [True], True:
        with pytest.raises(sw.ShardwrightError, match="for each row"):
            ds.filter(lambda batch, answers=answers: answers, batched=True)


def test_map_whose_types_and_columns_vary_by_batch_loses_no_value(long):
    def uneven(row):
        return {"x": 0.5 if row["id"] == 2999 else 1} | ({"early": 1} if row["id"] == 0 else {})

    mapped = long.map(uneven)
    assert mapped.to_arrow()["x"].to_pylist() == [1.0] * 2999 + [0.5]
    assert mapped["early"] == mapped.to_arrow()["early"].to_pylist() == [1] + [None] * 2999
    assert mapped.unique("early") == [1, None] and mapped["early"][-1] is None
    assert mapped.filter("early = 1 OR x < 1")["id"] == [0, 2999]


def test_column_of_objects_does_not_stop_the_others(ds):
    mapped = ds.map(lambda row: {"thing": ds})
    assert mapped.column_names[-1] == "thing" and len(mapped.filter("id < 3")) == 3


def test_unique_keeps_apart_what_python_calls_equal(tmp_path):
    values = [1, True, 1.0, "1", None, [1], {"a": [1], "b": 2}]
    table = pa.table({"any": from_values([*values, {"b": 2, "a": [1]}, *values], JSON), "x": [math.nan] * 15})
    ds = sw.open_dataset(make_cache(tmp_path, [table, table]))
    assert repr(ds.unique("any")) == repr(values)
    assert repr(ds.unique("x")) == repr(ds.map(lambda row: None).unique("x")) == "[nan]"


@pytest.mark.parametrize(
    "column",
    [
        *(
            pa.array(["a", None, "a", ""], arrow)
            for arrow in (pa.string(), pa.string_view(), pa.binary_view())
        ),
        *(pa.array([1, None, 1, 0], arrow) for arrow in (pa.uint8(), pa.date32(), pa.decimal128(3))),
        pa.array([1.0, None, 1.0, 0.0], pa.float16()),
        pa.array([True, None, True, False]),
        pa.array(["a", None, "a", ""]).dictionary_encode(),
        pa.array([[1], None, [1], []]),
        pa.array([{"a": 1}, None, {"a": 1}, {"a": None}]),
    ],
    ids=lambda column: str(column.type),
)
def test_unique_takes_no_null_for_an_empty_value(tmp_path, column):
    table = pa.table({"x": column})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    assert sw.open_dataset(tmp_path / "a.arrow").unique("x") == [column[i].as_py() for i in (0, 1, 3)]


def test_wrong_name_is_explained(ds):
    for call, message in [
        (lambda: ds["txt"], "Did you mean 'text'"),
        (lambda: ds.unique("txt"), "Did you mean 'text'"),
        (lambda: ds[["id", "text"]], "select_columns"),
        (lambda: ds[np.array(ds["id"]) > 3], "flatnonzero"),
        (lambda: ds["train"], "split='train'"),
        (lambda: ds["meta"]["site"]["rnk"], "Did you mean 'rank'"),
        (lambda: ds["text"]["x"][0], "no dicts"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    "call",
    [
        "['id']",
        ".num_rows",
        ".to_arrow()",
        ".to_pandas()",
        ".to_polars()",
        ".unique('id')",
        ".filter('id>1')",
        ".filter(bool)",
        ".train_test_split(1)",
    ],
)
def test_endless_dataset_is_refused_not_read_for_ever(ds, call):
    with pytest.raises(sw.ShardwrightError, match=r"endless.*take\(n\)"):
        eval(f"d{call}", {"d": ds.repeat()})


def test_every_method_of_datasets_is_there_or_says_what_to_use(ds):
    names = {name for kind in (datasets.Dataset, datasets.IterableDataset) for name in dir(kind)}
    missing = {name for name in names - set(dir(ds)) if not name.startswith("_")}
    assert {"sort", "features", "from_dict", "set_epoch"} <= missing
    for name in missing:
        for owner in ds, sw.Dataset:
            with pytest.raises(AttributeError, match="Instead, ") as raised:
                getattr(owner, name)
        for used in re.findall(r"\b(ds|sw)\.(\w+)", str(raised.value)):
            assert hasattr({"ds": ds, "sw": sw}[used[0]], used[1])


def test_other_attribute_errors_stay_as_they_are(ds):
    with pytest.raises(AttributeError, match="'Dataset' object has no attribute 'shufle'"):
        ds.shufle()
    with pytest.raises(AttributeError, match="'dict' object has no attribute 'text'"):
        assert ds.map(lambda row: row.text).column_names


class Page(HTMLParser):
    """A dataset as IPython would send it to a notebook."""

    def __init__(self, ds):
        super().__init__()
        self.tags, self.texts = set(), []
        self.source = DisplayFormatter().format(ds)[0]["text/html"]
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_table_keeps_text_as_text(tmp_path):
    markup = "</td><script>alert(1)</script> &amp; $5 or $6"
    table = pa.table({markup: [markup, "\x1b[2J\u202e", "x" * 10**6], "nested": [{markup: [markup]}] * 3})
    page = Page(sw.open_dataset(make_cache(tmp_path, table)))
    assert page.tags == {"div", "table", "thead", "tbody", "tr", "th", "td", "br", "small", "p"}
    assert page.texts.count(markup) == 2 and r"\x1b[2J\u202e" in page.texts
    assert "mathjax_ignore" in page.source and len(page.source) < 5000


@pytest.fixture
def loads(monkeypatch):
    """The blocks that are loaded."""
    loaded = []
    for kind in {ReadAhead, *ReadAhead.__subclasses__()}:
        if load := vars(kind).get("load"):
            monkeypatch.setattr(kind, "load", lambda self, i, load=load: loaded.append(i) or load(self, i))
    return loaded


def test_table_and_column_read_only_the_rows_that_they_show(long, loads):
    assert "10 of 3,000 rows, 2 of 2 columns" in Page(long.skip(0)).texts
    assert long["text"][2000] == "row 2000"
    assert len(loads) == 2
    seen = []
    assert "endless" in Page(long.shuffle().repeat().map(seen.append)).texts[-1]
    assert len(seen) == 10 and "0 of 0 rows, 2 of 2 columns" in Page(long.take(0)).texts


def test_shuffle_after_a_sparse_filter_keeps_its_blocks_within_the_buffer(long, monkeypatch):
    monkeypatch.setattr(dataset_module, "_BUFFER_BYTES", long._rows.bytes // 4)
    monkeypatch.setattr(dataset_module, "_BLOCK_BYTES", 2000)
    # Both keep a tenth of the bytes, but only the second needs every block for them.
    assert not long.filter("id < 300").shuffle()._order.has_lanes
    assert long.filter("id % 10 = 0").shuffle()._order.has_lanes
