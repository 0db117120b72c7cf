"""A function is spared the columns that it does not name, and nothing else changes."""

import datetime
import json
from functools import partial, wraps

import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.steps.user import formats
from shardwright.steps.user.named_keys import named_keys
from support.jobs import build
from support.steps import job_of


def in_place(row):
    row["n"] = len(row["text"])
    del row["id"]
    return row


def leaks_from_within(row):
    return json.dumps((lambda: row)())


def renamed(row):
    other = row
    return other["text"]


def decorated(function):
    return wraps(function)(lambda *arguments: function(dict(*arguments)))


class Scorer:
    def __call__(self, row):
        return row["a"] + self["b"]


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        (lambda row: row["a"] + row["b"]["c"], {"a", "b"}),
        (lambda row: (row.get("a"), row.get("b", "")), {"a", "b"}),
        (lambda row: True, set()),
        (in_place, {"n", "text", "id"}),
        (Scorer(), {"a"}),
        (Scorer().__call__, {"a"}),
        (partial(lambda model, row, size: model["m"] + row["a"], {}, size=1), {"a"}),
        (lambda row, name="a": row[name], None),
        (lambda row, end="": row["a" + end], None),
        (lambda row, end="": row.get("a" + end), None),
        (lambda row: row["a" if row["b"] else "c"], None),
        (lambda row: row.get("a", row), None),
        (lambda row: {**row}, None),
        (lambda row: list(row.values()), None),
        (lambda row: f"{row}", None),
        (lambda row: locals(), None),
        (lambda row: eval("row"), None),
        (lambda *rows: rows[0]["a"], None),
        (lambda row: [row[name] for name in "ab"], None),
        (leaks_from_within, None),
        (renamed, None),
        (decorated(in_place), None),
        (json.dumps, None),
        (len, None),
    ],
)
def test_keys_are_known_only_where_every_use_names_one(function, keys):
    assert named_keys(function) == keys


TABLE = pa.table(
    {
        "text": ["one two", "three", "four five six", "seven"],
        "id": pa.array([0, 1, 2, 3], pa.int8()),
        "ids": pa.array([[1], [], None, [2, 3]], pa.list_(pa.uint16())),
        "day": [datetime.date(2020, 1, day) for day in range(1, 5)],
        "json": pa.array(["1", '"a"', None, "2"], pa.json_()),
    }
)
BATCHED = {"batched": True}
STEPS = [
    ("map", in_place, {}),
    ("map", lambda row: {"ids": [7]} if " " in row["text"] else None, {}),
    ("map", lambda row: {"n": 1 // (len(row["text"]) - 7)}, {}),
    ("map", lambda row: {"day": row["text"]}, {"remove_columns": ["day", "ids"]}),
    ("map", lambda rows: {"id": [0, 1, 2, 3], "n": list(map(len, rows["text"]))}, BATCHED),
    ("map", lambda rows: {"text": rows["text"][::-1]}, BATCHED),
    ("map", lambda rows: {"text": rows["text"][1:]}, BATCHED | {"remove_columns": TABLE.column_names}),
    ("filter", lambda row: " " in row["text"], {}),
    ("filter", lambda row: True, {}),
    ("filter", lambda rows: [" " in text for text in rows["text"]], BATCHED),
]


@pytest.mark.parametrize(("kind", "function", "settings"), STEPS)
def test_rows_are_those_of_a_function_that_sees_every_column(tmp_path, kind, function, settings):
    def result(name, fn):
        step = {kind: {"fn": fn, **settings}}
        job = job_of(tmp_path / name, [TABLE], [step], run={"on_bad_row": "skip", "max_bad_rows": 2})
        dataset = sw.open_dataset(build(job).output)
        return dataset.schema.names, list(dataset)

    assert named_keys(function) is not None
    assert result("some", function) == result("all", lambda given: function(given))


@pytest.mark.parametrize("batched", [False, True])
def test_other_columns_are_not_converted_and_keep_their_types(tmp_path, monkeypatch, batched):
    converted, to_values = [], formats.to_values
    monkeypatch.setattr(
        formats, "to_values", lambda column: converted.append(column.type) or to_values(column)
    )
    table = TABLE.drop_columns("json")
    step = {"map": {"fn": lambda given: {"copy": given["text"]}, "batched": batched}}
    [stored] = sw.open_dataset(build(job_of(tmp_path, [table], [step])).output).batches(9, format="arrow")
    assert pa.table(stored) == table.append_column("copy", table["text"])
    assert converted == [pa.string()]
