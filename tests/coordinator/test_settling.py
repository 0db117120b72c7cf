"""Steps see the final types, and the result does not depend on how the input is cut."""

import tempfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support.jobs import build, rows_of, write_jsonl
from support.values import JSON_VALUES, same

ROWS = st.lists(st.dictionaries(st.sampled_from("xyz"), JSON_VALUES, min_size=1), min_size=1, max_size=6)


def describe(row):
    return {"seen": repr(row), "copy": row.get("x")}


@settings(max_examples=40)
@given(ROWS, st.integers(0, 6), st.sampled_from([20, 10_000]), st.booleans())
def test_files_and_shards_change_nothing(rows, cut, shard_size, with_maps):
    steps = [{"map": describe}, {"map": describe}] * with_maps
    with tempfile.TemporaryDirectory() as folder:
        write_jsonl(f"{folder}/whole/a.jsonl", rows)
        write_jsonl(f"{folder}/cut/a.jsonl", rows[:cut])
        write_jsonl(f"{folder}/cut/b.jsonl", rows[cut:])
        build({"source": f"{folder}/whole", "output": f"{folder}/one", "steps": steps})
        build(
            {
                "source": f"{folder}/cut",
                "output": f"{folder}/two",
                "steps": steps,
                "run": {"shard_size": shard_size},
            }
        )
        one, two = sw.open_dataset(f"{folder}/one"), sw.open_dataset(f"{folder}/two")
        assert one.schema == two.schema
        assert same(list(two), list(one), exact=True)
        assert with_maps or same(list(one), rows)


def test_steps_may_read_a_column_that_the_first_file_lacks(project):
    write_jsonl("data/a.jsonl", [{"id": 0}])
    write_jsonl("data/b.jsonl", [{"id": 1, "lang": "fi"}, {"id": 2, "lang": "sv"}])
    steps = [
        {"map": lambda row: {"known": row["lang"] is not None}},
        {"filter": "lang IS NULL OR lang = 'fi'"},
    ]
    build({"source": "data", "output": "cache", "steps": steps})
    assert project.rows() == [{"id": 0, "lang": None, "known": False}, {"id": 1, "lang": "fi", "known": True}]


def test_filter_may_read_a_column_that_a_map_returns_only_late(project):
    project.data()
    steps = [{"map": lambda row: {"late": 1} if row["id"] == 25 else None}, {"filter": "late = 1"}]
    build({"source": "data", "output": "cache", "steps": steps})
    assert project.rows() == [{"id": 25, "text": "row 25", "late": 1}]


def test_column_that_no_file_has_is_an_error(project):
    project.data()
    with pytest.raises(sw.ShardwrightError, match="Did you mean 'text'"):
        build(project.job({"filter": "length(txet) > 1"}))


def test_row_is_not_rejected_for_a_type_that_it_was_only_guessed_to_have(project):
    project.write("data/a.csv", "code\n12\n")
    project.write("data/b.csv", "code\n007\n")
    steps = [{"map": lambda row: {"first": row["code"][0]}}]
    result = build({"source": "data", "output": "cache", "steps": steps, "run": {"on_bad_row": "skip"}})
    assert result.rows_rejected == 0
    assert project.rows() == [{"code": "12", "first": "1"}, {"code": "007", "first": "0"}]


def test_drift_late_in_one_shard_reaches_its_early_rows(project):
    rows = [{"n": 1, "pad": "x" * 1000}] * 20_000 + [{"n": 0.5, "pad": ""}]
    write_jsonl("data/a.jsonl", rows)
    build(
        {
            "source": "data",
            "output": "cache",
            "steps": [{"map": lambda row: {"pad": type(row["n"]).__name__}}],
        }
    )
    assert {row["pad"] for row in project.rows()} == {"float"}


def test_widening_a_maps_output_does_not_call_it_again(project):
    project.data()
    job = project.mapping("""
        def step(row):
            assert once(f"called-{row['id']}")
            return {"score": None if row["id"] < 10 else 1 if row["id"] < 20 else 0.5}
    """)
    build(job)
    assert [row["score"] for row in project.rows()] == [None] * 10 + [1.0] * 10 + [0.5] * 10


def test_every_data_file_opens_in_plain_pyarrow_with_the_one_schema(project):
    write_jsonl("data/a.jsonl", [{"id": 0}])
    write_jsonl("data/b.jsonl", [{"id": 0.5, "lang": "fi"}])
    parts = build(project.job())._manifest.parts
    table = pa.concat_tables(pa.ipc.open_file(project.cache / part.path).read_all() for part in parts)
    assert table.to_pylist() == [{"id": 0.0, "lang": None}, {"id": 0.5, "lang": "fi"}]


def test_json_column_is_reported_with_the_line_of_its_file(project):
    write_jsonl("data/a.jsonl", [{"v": 1}] * 3)
    write_jsonl("data/b.jsonl", [{"v": 2}] * 40 + [{"v": "x"}])
    [found] = build(project.job(run={"shard_size": 100})).report.json_columns
    assert (found.column, found.file, found.line) == ("v", "data/b.jsonl", 41)


def test_job_that_keeps_no_row_still_has_its_columns(project):
    project.data()
    build(project.job({"filter": "id < 0"}, {"rename_columns": {"text": "body"}}))
    assert sw.open_dataset("cache").schema.names == ["id", "body"]
    assert rows_of("cache") == []


def test_origin_counts_lines_across_the_cuts_of_a_file(project):
    project.data(1, 30)
    build(project.job(source={"paths": "data", "origin": True}, run={"shard_size": 100}))
    assert [row["_line"] for row in project.rows()] == list(range(1, 31))


def test_empty_file_passes_two_barriers(project):
    rows = project.data()
    project.write("data/empty.jsonl", "")
    build(project.job({"dedup": {}}, schema={"columns": {"id": {"unique": True}}}))
    assert project.rows() == rows
