import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from pydantic import ValidationError

from shardwright.errors import JobError
from shardwright.job.source import Source
from support.jobs import build, rows_of, write_jsonl
from support.sources import blocks_of, load, write

FITS = [
    ("string", [1, 2.0, "x", True, {"a": [1]}], ["1", "2.0", "x", "true", '{"a": [1]}'], []),
    ("int8", [1, 2.0, "007"], [1, 2, 7], [128, 2.5, "0x10", True, [1], float("nan")]),
    ("uint64", [2**64 - 1, 0], [2**64 - 1, 0], [-1, 2**64]),
    ("float32", [0.5, 2**24 + 1, "1e3"], [0.5, 2.0**24, 1000.0], [1e39, "1_0", 10**400]),
    ("float16", [0.5], [0.5], [1e5]),
    ("bool", [True, "No", 1], [True, False, True], [2, "maybe"]),
    ("date32", ["2020-02-29"], [date(2020, 2, 29)], ["2021-02-29", "01/02/2020", 1.5]),
    ("time32[s]", ["01:02:03"], [time(1, 2, 3)], ["01:02:03.5", "noon"]),
    (
        "timestamp[s]",
        ["2020-01-02 03:04:05"],
        [datetime(2020, 1, 2, 3, 4, 5)],
        ["2020-01-02T03:04:05.5", "2020-01-02T03:04:05Z"],
    ),
    ("timestamp[us, UTC]", ["2020-01-02T03:00:00+02:00"], [datetime(2020, 1, 2, 1, tzinfo=UTC)], ["soon"]),
    (
        "decimal(4, 2)",
        ["1.10", 2.5, 3],
        [Decimal("1.10"), Decimal("2.50"), Decimal(3)],
        ["1.001", 100, "nan"],
    ),
    ("binary", ["é"], ["é".encode()], [[1]]),
    ("list<int32>", [[1, None], []], [[1, None], []], [[2**31], "1", [[1]]]),
    ("list<float32, 2>", [[1, 0.5]], [[1.0, 0.5]], [[1], [1e39, 1.0]]),
    ("struct<a: int8, b: list<string>>", [{"a": 1}], [{"a": 1, "b": None}], [{"a": 1, "c": 2}]),
    ("json", [1, 1.0, {"a": 1}, {"b": 2}], [1, 1.0, {"a": 1}, {"b": 2}], []),
]


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize(("spelling", "given", "wanted", "misfits"), FITS, ids=[case[0] for case in FITS])
def test_value_takes_its_declared_type_or_is_a_bad_row(tmp_path, spelling, given, wanted, misfits, block):
    path = write_jsonl(tmp_path / "a.jsonl", [{"v": value} for value in [None, *misfits, *given]])
    with blocks_of(block):
        loaded = load(path, types={"v": spelling}, skip=True)
    assert [row["v"] for row in loaded.rows] == [None, *wanted]
    assert [line for line, _ in loaded.rejects] == list(range(2, len(misfits) + 2))


def test_cells_declared_as_text_keep_their_spelling_and_others_may_spell_json(tmp_path):
    path = write(tmp_path / "a.csv", 'a;b;c;d\n1.50;[1, 2];"{""k"": 1}";1,5\n1;[];1;1.000\n')
    types = {"a": "string", "b": "list<int8>", "c": "json", "d": "float64"}
    loaded = load(path, types=types, options={"decimal": ","}, skip=True)
    assert loaded.rows == [{"a": "1.50", "b": [1, 2], "c": {"k": 1}, "d": 1.5}]
    assert loaded.rejects == [(3, "column 'd': '1.000' does not fit float64")]


@pytest.mark.parametrize("block", [30, 1000])
def test_row_that_is_set_aside_leaves_no_trace_in_the_other_columns(tmp_path, block):
    rows = [{"id": "x", "n": 0.5, "extra": 1}, *[{"id": "1", "n": 1}] * 9]
    with blocks_of(block):
        loaded = load(write_jsonl(tmp_path / "a.jsonl", rows), types={"id": "int64"}, skip=True)
    assert loaded.types == {"id": "int64", "n": "int64"}


def test_columns_come_in_the_order_asked_for_also_where_a_file_lacks_them(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"z": 1}])
    write(tmp_path / "b.csv", "a,b,z\nx,2,y\n")
    assert (
        json.dumps(load(tmp_path, columns=["b", "a"]).rows) == '[{"b": null, "a": null}, {"b": 2, "a": "x"}]'
    )


@pytest.mark.parametrize("settings", [{"columns": ["txt"]}, {"types": {"txt": "string"}}])
def test_misspelt_column_is_refused_and_not_filled_with_nulls(tmp_path, settings):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "x"}])
    with pytest.raises(JobError, match="'txt', which no file has"):
        build({"source": {"paths": tmp_path, **settings}, "output": tmp_path / "out"})


def test_origin_counts_the_lines_of_the_whole_file_when_it_is_cut(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.jsonl", '{"a": 1}\n\n{"a": 2}\n{"a": 3}\n')
    build({"source": {"paths": "a.jsonl", "origin": True}, "output": "out", "run": {"shard_size": 7}})
    assert [tuple(row.values()) for row in rows_of("out")] == [
        (1, "a.jsonl", 1),
        (2, "a.jsonl", 3),
        (3, "a.jsonl", 4),
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"types": {"a": "flaot32"}}, "Did you mean float32"),
        ({"types": {"a": "list<json>"}}, "whole column"),
        ({"types": {"a": "timestamp[s, Mars/Base]"}}, "not a time zone"),
        ({"types": {"a": "int8"}, "columns": ["b"]}, "not among the columns"),
        ({"columns": ["a", "a"]}, "listed twice"),
        ({"options": {"delimiter": "||"}}, "not one ASCII character"),
        ({"options": {"encoding": "base64"}}, "not a text encoding"),
    ],
)
def test_wrong_setting_is_refused_before_any_file_is_read(settings, message):
    with pytest.raises(ValidationError, match=message):
        Source(paths="a", **settings)
