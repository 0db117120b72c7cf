import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.errors import JobError
from support.jobs import build, write_jsonl

FORMATS = ["python", "arrow", "polars", "pandas", "numpy"]


def mapped(project, fn, **settings):
    build({"source": "data", "output": "cache", "steps": [{"map": {"fn": fn, **settings}}]})
    return project.rows()


def test_returned_dict_and_changed_argument_both_update_the_row(project):
    project.data(1, 2)

    def step(row):
        row["text"] = row["text"].upper()
        return {"double": 2 * row["id"]}

    assert mapped(project, step) == [{"id": n, "text": f"ROW {n}", "double": 2 * n} for n in range(2)]


def test_batched_map_may_add_a_column_by_changing_its_argument(project):
    rows = project.data()

    def step(batch):
        batch["len"] = [len(text) for text in batch["text"]]

    assert mapped(project, step, batched=True) == [row | {"len": len(row["text"])} for row in rows]


def test_change_deep_inside_a_value_is_not_lost(project):
    write_jsonl("data/a.jsonl", [{"meta": {"tags": ["a"]}}])
    assert mapped(project, lambda row: row["meta"]["tags"].append("b")) == [{"meta": {"tags": ["a", "b"]}}]


def test_batches_are_full_whatever_the_blocks(project):
    write_jsonl("data/a.jsonl", [{"text": "x" * 3000}] * 4100)
    rows = mapped(project, lambda b: {"n": [len(b["text"])]}, batched=True, remove_columns=["text"])
    assert [row["n"] for row in rows] == [1000, 1000, 1000, 1000, 100]


def test_batch_of_large_rows_is_cut_by_bytes(project):
    write_jsonl("data/a.jsonl", [{"text": "x" * 9_000_000}] * 5)
    rows = mapped(project, lambda b: {"n": [len(b["text"])]}, batched=True, remove_columns=["text"])
    assert [row["n"] for row in rows] == [3, 2]


def test_columns_of_unequal_length_name_the_remedy(project):
    project.data(1)
    with pytest.raises(sw.ShardwrightError, match="remove_columns"):
        mapped(project, lambda batch: {"word": " ".join(batch["text"]).split()}, batched=True)


@pytest.mark.parametrize("format", FORMATS)
def test_untouched_columns_keep_their_values_and_types_in_every_format(project, format):
    table = pa.table(
        {
            "big": [2**60 + 1, None],
            "small": pa.array([1, 2], pa.int8()),
            "ratio": pa.array([float("inf"), None], pa.float32()),
            "when": pa.array([datetime.datetime(2020, 1, 1), None], pa.timestamp("ms")),
            "nested": pa.array([[1, None], None], pa.list_(pa.int16())),
            "any": pa.array(['{"a":1}', '"x"'], pa.json_()),
        }
    )
    (project.folder / "data").mkdir()
    pq.write_table(table, "data/a.parquet")
    build({"source": "data", "output": "plain"})
    rows = mapped(project, lambda batch: {"new": [7, 8]}, batched=True, format=format)
    assert rows == [row | {"new": new} for row, new in zip(sw.open_dataset("plain"), [7, 8], strict=True)]
    assert sw.open_dataset("cache").schema.remove(6) == table.schema


@pytest.mark.parametrize(
    ("format", "fn"),
    [
        ("pandas", lambda frame: frame[frame["id"] > 0]),
        ("polars", lambda frame: frame.slice(1)),
        ("arrow", lambda table: table.slice(1)),
        ("numpy", lambda batch: {name: values[batch["id"] > 0] for name, values in batch.items()}),
        ("python", lambda batch: {name: values[1:] for name, values in batch.items()}),
    ],
)
def test_dropping_rows_alters_no_value(project, format, fn):
    rows = [
        {"id": 0, "n": 1, "any": 1},
        {"id": 1, "n": None, "any": {"a": 1}},
        {"id": 2, "n": 2**60 + 1, "any": "1"},
    ]
    write_jsonl("data/a.jsonl", rows)
    assert mapped(project, fn, batched=True, format=format) == rows[1:]


def test_class_is_built_once_with_its_arguments(project):
    project.data()
    project.code("""
        class Tag:
            def __init__(self, tag):
                assert once("built")
                self.tag = tag
            def __call__(self, row):
                return {"tag": self.tag}
    """)
    assert {row["tag"] for row in mapped(project, "steps.py:Tag", fn_kwargs={"tag": "x"})} == {"x"}


def test_function_filter_counts_what_it_drops(project):
    rows = project.data()
    steps = [
        {"filter": {"fn": lambda row: row["id"] % 2}},
        {"filter": {"fn": lambda batch: batch["id"] > 10, "batched": True, "format": "numpy"}},
    ]
    result = build({"source": "data", "output": "cache", "steps": steps})
    assert project.rows() == rows[11::2]
    assert [step.dropped for step in result.report.steps] == [15, 5]


@pytest.mark.parametrize("name", ["tokenize.py", "my-steps.py", "pkg/inner/steps.py"])
def test_step_file_may_have_any_name(project, name):
    project.data(1, 1)
    project.write(name, "import tokenize\ndef step(row): return {'ok': hasattr(tokenize, 'generate_tokens')}")
    assert mapped(project, f"{name}:step")[0]["ok"]


@pytest.mark.parametrize("reference", ["pkg.steps:step", "pkg/steps.py:step"])
def test_package_may_use_relative_imports(project, reference):
    project.data(1, 1)
    project.write("pkg/__init__.py", "")
    project.write("pkg/helper.py", f"VALUE = {reference!r}")
    project.write("pkg/steps.py", "from .helper import VALUE\ndef step(row): return {'v': VALUE}")
    assert mapped(project, reference)[0]["v"] == reference


@pytest.mark.parametrize(
    ("reference", "message"),
    [("steps.py:claen", "Did you mean 'clean'"), ("nope.py:f", "no file"), ("no.such:f", "no module")],
)
def test_wrong_reference_is_refused_before_any_work(project, reference, message):
    project.data()
    project.code("def clean(row): ...")
    with pytest.raises(JobError, match=message):
        mapped(project, reference)
    assert not project.cache.exists()


@pytest.mark.parametrize("batched", [False, True])
def test_exception_names_the_line_and_shows_only_the_users_frames(project, batched):
    project.data(2, 50)
    code = """
        def inner(ids):
            if 71 in ids:
                raise ValueError("no good")
        def step(rows):
            inner(rows["id"] if isinstance(rows["id"], list) else [rows["id"]])
    """
    with pytest.raises(sw.ShardwrightError) as caught:
        build(project.mapping(code, batched, run={"shard_size": 300}))
    message = str(caught.value)
    assert message.startswith("data/1.jsonl, line 22: step 1 (map steps.py:step) raised ValueError: no good")
    frames = [line for line in message.splitlines() if line.startswith("  File")]
    assert [frame.rpartition(" ")[2] for frame in frames] == ["step", "inner"]
    assert not (project.cache / "manifest.json").exists()


def test_values_that_fit_neither_arrow_nor_json_are_refused(project):
    project.data(2, 1)
    with pytest.raises(sw.ShardwrightError, match="column 'x'"):
        mapped(project, lambda row: {"x": b"bytes" if row["id"] else "text"})


@pytest.mark.parametrize(
    ("fn", "settings"),
    [
        (lambda row: row["flags"].__setitem__(0, True), {}),
        (lambda b: {"flags": b.flags_.map(lambda flags: [True])}, {"batched": True, "format": "pandas"}),
    ],
)
def test_change_from_one_to_true_is_not_taken_for_no_change(project, fn, settings):
    write_jsonl("data/a.jsonl", [{"flags": [1], "flags_": [1]}])
    assert mapped(project, fn, **settings)[0]["flags"][0] is True


def test_cleaning_a_json_column_gives_a_plain_one_however_rare_the_dirt(project):
    write_jsonl("data/a.jsonl", [{"n": "n/a"}] + [{"n": 1}] * 3000)
    mapped(project, lambda row: {"n": None if row["n"] == "n/a" else row["n"]})
    assert sw.open_dataset("cache").schema.field("n").type == pa.int64()


@pytest.mark.parametrize("files", [1, 2])
def test_times_keep_their_instant_and_their_nanoseconds(project, monkeypatch, files):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")  # As importing pandera does.
    project.data(files, 2 // files)

    def times(number):
        zoned = datetime.datetime.fromisoformat(f"2020-01-01T00:00+0{number + 1}:00")
        return {"zoned": zoned, "fine": pd.Timestamp(number + 1, unit="ns")}

    rows = mapped(project, lambda row: times(row["id"]), remove_columns=["id", "text"])
    assert rows == [times(0), times(1)]


def test_tensors_and_masked_arrays_are_stored_as_their_values(project):
    import torch

    project.data(1, 1)
    values = {"t": torch.ones(2), "scalar": torch.tensor(3), "m": np.ma.masked_less([1, 2], 2), "nat": pd.NaT}
    [row] = mapped(project, lambda row: values, remove_columns=["id", "text"])
    assert row == {"t": [1.0, 1.0], "scalar": 3, "m": [None, 2], "nat": None}


@pytest.mark.parametrize(("format", "line"), [("python", "line 3:"), ("arrow", "may be that of another")])
def test_row_after_a_map_that_drops_rows_is_not_mistaken_for_another(project, format, line):
    project.data(1, 3)
    drop = {"map": {"fn": lambda b: {c: b[c][1:] for c in ("id", "text")}, "batched": True, "format": format}}
    with pytest.raises(sw.ShardwrightError) as caught:
        build(
            {
                "source": "data",
                "output": "cache",
                "steps": [drop, {"map": lambda r: {"x": 1 / (r["id"] - 2)}}],
            }
        )
    assert line in str(caught.value) and '"row 2"' in str(caught.value)


def test_generator_filter_is_refused_instead_of_keeping_every_row(project):
    project.data()
    project.code("def keep(row): yield False")
    with pytest.raises(sw.ShardwrightError, match="generator"):
        build(project.job({"filter": {"fn": "steps.py:keep"}}))
