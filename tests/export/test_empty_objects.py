from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.export.exporting import export
from support.jobs import build, rows_of
from support.steps import job_of


def exported(folder, rows):
    export(build(job_of(folder, [rows])).output, folder / "out", "parquet")
    return folder / "out"


def test_empty_objects_at_any_depth_come_back_from_parquet(tmp_path):
    import datasets

    rows = [
        {"text": "a", "meta": {}, "calls": [{"name": "now", "arguments": {}}], "deep": {"a": [[{}, None]]}},
        {"text": "b", "meta": None, "calls": [], "deep": {"a": None}},
    ]
    out = exported(tmp_path, rows)
    assert rows_of(build({"source": out / "data", "output": tmp_path / "again"}).output) == rows
    assert list(datasets.Dataset(pq.read_table(out / "data"))) == rows


def test_values_that_json_lacks_keep_their_types_beside_an_empty_object(tmp_path):
    table = pa.table(
        {"x": [[{"day": date.min, "meta": {}}], None], "none": pa.array([[], []], pa.list_(pa.int8(), 0))}
    )
    assert pq.read_table(exported(tmp_path, table) / "data").to_pydict() == {
        "x": [[{"day": date.min, "meta": "{}"}], None],
        "none": [[], []],
    }


def test_rows_without_any_column_are_not_exported_as_no_rows(tmp_path):
    with pytest.raises(sw.ShardwrightError, match="as jsonl"):
        exported(tmp_path, [{}, {}])
