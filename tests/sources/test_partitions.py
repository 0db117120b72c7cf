"""Folders such as `lang=en` as columns, in tables that pyarrow and polars wrote."""

import datetime
from urllib.parse import quote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support.jobs import build, rows_of
from support.sources import load, scratch, write

ROWS = [
    {"id": 0, "code": "007", "year": 2024, "city": "São Paulo/SP", "ok": True},
    {"id": 1, "code": "12", "year": -5, "city": "a=b 50%25+c", "ok": False},
    {"id": 2, "code": "12", "year": None, "city": None, "ok": None},
]


def with_pyarrow(rows, folder, keys):
    pq.write_to_dataset(pa.Table.from_pylist(rows), folder, keys)


def with_polars(rows, folder, keys):
    pl.DataFrame(rows).write_parquet(folder, partition_by=keys)


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def job(paths="table", **source):
    return {"source": {"paths": paths, "partitions": True, **source}, "output": "out"}


@pytest.mark.parametrize("writer", [with_pyarrow, with_polars])
def test_partitioned_table_gives_the_rows_that_were_written(project, writer):
    writer(ROWS, "table", ["code", "year", "city", "ok"])
    result = build(job())
    assert by_id(rows_of("out")) == ROWS
    assert sw.open_dataset("out").schema.field("year").type == pa.int64()
    assert result.notes == []


@settings(max_examples=15)
@given(st.lists(st.text(max_size=12).map("x{}".format), min_size=1, max_size=3))
def test_any_text_comes_back_from_its_folders_name(values):
    rows = [{"id": id, "key": value.replace("\0", "")} for id, value in enumerate(values)]
    with scratch() as folder:
        with_pyarrow(rows, folder, ["key"])
        assert by_id(load(str(folder), partitions=True).rows) == rows


@pytest.mark.parametrize(
    "values", [["1", "2"], ["1", "2.5"], ["01", "2"], ["true", "False"], ["1", "x"], ["2024-01-02", "1e3"]]
)
def test_values_are_typed_as_the_cells_of_a_csv_file(tmp_path, values):
    for id, value in enumerate(values):
        write(tmp_path / "table" / f"key={quote(value)}" / "a.csv", f"id\n{id}\n")
    flat = write(tmp_path / "flat.csv", "id,key\n" + "".join(f"{id},{v}\n" for id, v in enumerate(values)))
    folders, cells = load(str(tmp_path / "table"), partitions=True), load(str(flat))
    assert (by_id(folders.rows), folders.types) == (cells.rows, cells.types)


def test_note_on_a_vanished_column_names_the_key_that_brings_it_back(project):
    with_pyarrow(ROWS, "table", ["code"])
    assert "Set source.partitions: true" in build(job(partitions=False)).notes[0]
    assert build(job()).notes == []
    assert by_id(rows_of("out")) == ROWS


def test_columns_and_types_apply_and_a_value_that_does_not_fit_is_a_bad_row(project):
    project.write("table/day=2024-03-01/n=1/a.jsonl", '{"id": 1, "x": 0}\n')
    build(job(columns=["day", "id"], types={"day": "date32"}))
    assert rows_of("out") == [{"day": datetime.date(2024, 3, 1), "id": 1}]
    build(job(columns=["n"]))
    assert rows_of("out") == [{"n": 1}]
    project.write("table/day=soon/n=1/a.jsonl", '{"id": 2}\n')
    with pytest.raises(sw.ShardwrightError, match=r"day=soon/n=1/a\.jsonl, line 1: column 'day'"):
        build(job(types={"day": "date32"}))


def test_value_in_the_file_outranks_the_folders_and_a_clash_is_noted(project):
    project.write("table/lang=de/a.jsonl", '{"id": 1, "lang": "fr"}\n{"id": 2}\n')
    project.write("table/lang=en/a.jsonl", '{"id": 3}\n')
    project.write("table/loose.jsonl", '{"id": 4}\n')
    assert "differs from the name of its folder" in build(job()).notes[0]
    assert [row["lang"] for row in rows_of("out")] == ["fr", "de", "en", None]


def test_path_may_name_a_partition_but_folders_above_the_table_give_no_column(project):
    project.write("seed=1/table/lang=en/a.jsonl", '{"id": 1}\n')
    for path in ("seed=1/table", "seed=1/table/lang=en", "seed=1/table/lang=en/a.jsonl", "seed=1/table/*/*"):
        build(job(path))
        assert rows_of("out") == [{"id": 1, "lang": "en"}]
    # The same file, whose finished shard lacks a column.
    build(job("seed=*"))
    assert rows_of("out") == [{"id": 1, "seed": 1, "lang": "en"}]


def test_new_partition_builds_alone_unless_it_changes_the_type(project):
    for name in ("n=1", "n=2"):
        project.write(f"table/{name}/a.jsonl", '{"id": 1}\n')
        assert build(job()).shards["built"] == 1
    project.write("table/n=other/a.jsonl", '{"id": 1}\n')
    build(job())
    assert [row["n"] for row in rows_of("out")] == ["1", "2", "other"]


def test_key_that_finds_no_partition_is_noted(project):
    project.write("table/a.jsonl", '{"id": 1}\n')
    assert "no file is in a folder named like lang=en" in build(job()).notes[0]


def test_truncated_file_of_a_partition_is_an_error(project, tmp_path):
    with_polars(ROWS, tmp_path / "table", ["code"])
    file = next((tmp_path / "table").glob("code=007/*"))
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(sw.ShardwrightError, match=r"code=007/.*not valid Parquet"):
        build(job(str(tmp_path / "table")))
