"""Schemas that drift, through the whole build."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.jobs import build, rows_of, write_jsonl
from support.sources import blocks_of, load, scratch, write

KEYS = st.sampled_from("abc")
LEAVES = st.sampled_from([None, 1, 2.5, 2**60 + 1, 2**70, True, "x", "1"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2), max_leaves=3
)
STEPS = """
def describe(row):
    return {"seen": repr(row), "copy": row.get("a")}
"""


@settings(max_examples=60)
@given(
    st.lists(st.dictionaries(KEYS, VALUES, max_size=2), min_size=1, max_size=7),
    st.integers(0, 7),
    st.integers(20, 90),
    st.booleans(),
)
def test_steps_see_the_final_types_however_rows_fall_into_files_shards_and_blocks(rows, edge, size, mapped):
    rows = [{"id": number, **row} for number, row in enumerate(rows)]
    with scratch() as folder:
        wanted = load(write_jsonl(folder / "whole.jsonl", rows)).rows
        write_jsonl(folder / "parts/a.jsonl", rows[:edge])
        write_jsonl(folder / "parts/b.jsonl", rows[edge:])
        steps = [{"map": {"fn": f"{write(folder / 'steps.py', STEPS)}:describe"}}] if mapped else []
        with blocks_of(size // 2):
            build(
                {
                    "source": folder / "parts",
                    "steps": steps,
                    "output": folder / "out",
                    "run": {"shard_size": size},
                }
            )
        got = rows_of(folder / "out")
    if mapped:
        assert [row.pop("seen") for row in got] == list(map(repr, wanted))
        assert [row.pop("copy") is None for row in got] == [row.get("a") is None for row in wanted]
    assert repr(got) == repr(wanted)


@pytest.mark.parametrize("shard_size", [30_000, 1 << 30])
def test_report_names_the_first_line_that_made_a_column_json(tmp_path, monkeypatch, shard_size):
    monkeypatch.chdir(tmp_path)
    rows = [{"answer": 4, "weight": number + 0.5 if number % 2 else number} for number in range(5000)]
    rows[4321] = {"answer": "four", "weight": "heavy"}
    write_jsonl("a.jsonl", rows)
    with blocks_of(20_000):
        result = build({"source": "a.jsonl", "output": "out", "run": {"shard_size": shard_size}})
    found = [(column.column, column.file, column.line) for column in result.report.json_columns]
    assert found == [("answer", "a.jsonl", 4322), ("weight", "a.jsonl", 4322)]
    assert repr(rows_of("out")) == repr(rows)


def test_code_in_the_last_file_keeps_the_cells_of_the_first_as_they_were_spelt(tmp_path):
    write(tmp_path / "in/a.csv", "name,code\nx,1.50\n")
    write(tmp_path / "in/b.csv", "code,name\n007,y\n")
    build({"source": tmp_path / "in", "steps": [{"filter": "code <> '1.5'"}], "output": tmp_path / "out"})
    assert rows_of(tmp_path / "out") == [{"name": "x", "code": "1.50"}, {"name": "y", "code": "007"}]


def test_formats_mix_in_one_source(tmp_path):
    write(tmp_path / "in/a.csv", "n,tag\n1,2\n")
    write_jsonl(tmp_path / "in/b.jsonl", [{"n": 2.5, "tag": "x"}])
    pq.write_table(pa.table({"n": pa.array([3], pa.int8())}), tmp_path / "in/c.parquet")
    build({"source": tmp_path / "in", "output": tmp_path / "out"})
    assert (
        repr([tuple(row.values()) for row in rows_of(tmp_path / "out")])
        == "[(1.0, '2'), (2.5, 'x'), (3.0, None)]"
    )
