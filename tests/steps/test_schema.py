import json
from datetime import date, datetime

import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.errors import JobError
from support.jobs import build, rows_of
from support.steps import job_of, through

SKIP = {"on_bad_row": "skip", "max_bad_rows": "100%"}
CONTRACT = {
    "columns": {
        "id": {"unique": True},
        "score": {
            "dtype": "float64",
            "nullable": False,
            "checks": {"in_range": {"min_value": 0, "max_value": 1}},
        },
    }
}


def passing(folder, values, **column):
    rows = pa.table({"a": values}) if isinstance(values, pa.Array) else [{"a": value} for value in values]
    return [row["a"] for row in through(folder, rows, schema={"columns": {"a": column}}, run=SKIP)]


def test_failed_check_names_file_line_column_check_and_value(tmp_path):
    files = [[{"id": 1, "score": 0.5}], [{"id": 2, "score": 0.0}, {"id": 3, "score": 1.5}]]
    message = r"001\.jsonl, line 2: column 'score' fails the check in_range\(0, 1\) with 1\.5"
    with pytest.raises(sw.ShardwrightError, match=message):
        build(job_of(tmp_path, files, schema=CONTRACT))
    assert not (tmp_path / "cache/manifest.json").exists()


@pytest.mark.parametrize(
    ("values", "column", "wanted"),
    [
        ([1, None, 2], {}, [1, 2]),
        ([1.0, float("nan")], {}, [1.0]),
        ([1, None, 2], {"nullable": True, "gt": 1}, [None, 2]),
        ([1, None, 2], {"nullable": True, "gt": {"min_value": 1, "ignore_na": False}}, [2]),
        ([None, None], {"nullable": True, "dtype": "str", "str_length": [1, 2]}, [None, None]),
        ([0, 1, 2], {"checks": [{"ge": 0.5}, {"ne": 2}]}, [1]),
        ([0, 1], {"in_range": {"min_value": 0, "max_value": 1, "include_min": False}}, [1]),
        ([1.0, 2.5], {"isin": [1, 2]}, [1.0]),
        ([1, 2], {"isin": [1, 2.5]}, [1]),
        (pa.array([1, 100], pa.int8()), {"lt": 1000, "notin": [100, 1000]}, [1]),
        (["en", "no"], {"notin": ["en"]}, ["no"]),
        (["a", "xb", "bx"], {"str_matches": "a|b"}, ["a", "bx"]),
        (["ab", "ac"], {"str_contains": "a(?!b)"}, ["ac"]),
        (["é", "ée"], {"str_length": {"max_value": 1}}, ["é"]),
        (pa.array([date(2019, 1, 1), date(2021, 1, 1)]), {"gt": "2020-01-01"}, [date(2021, 1, 1)]),
        ([[1], []], {"dtype": "list<int64>"}, [[1], []]),
        ([1, 0], {"gt": {"value": 0, "options": {"raise_warning": True}}}, [1, 0]),
        ([1.0, 1.5, 300.0], {"dtype": "int8", "coerce": True}, [1]),
        ([0, 1, 5], {"dtype": "bool", "coerce": True}, [False, True]),
        ([0.5, 1e300], {"dtype": "float32", "coerce": True}, [0.5]),
        ([1, "2.5", "n/a", [3]], {"dtype": "float64", "coerce": True, "gt": 0}, [1.0, 2.5]),
        (["2024-01-01", "x"], {"dtype": "datetime64[ns]", "coerce": True}, [datetime(2024, 1, 1)]),
    ],
)
def test_exactly_the_failing_rows_are_set_aside(tmp_path, values, column, wanted):
    assert passing(tmp_path, values, **column) == wanted


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"columns": {"bb": None}}, "no column 'bb'. Did you mean 'b'"),
        ({"columns": {"a": "float64"}}, "column 'a' is int64, and the schema asks for float64"),
        ({"columns": {"a": {"str_length": 1}}}, "that check is for text"),
        ({"columns": {"b": {"isin": [1]}}}, "1 is not text"),
        ({"columns": {"a": {}}, "strict": True}, "does not list the column 'b'"),
        ({"columns": {"b": {}, "a": {}}, "ordered": True}, "in the order a, b"),
        ({"columns": {"z.*": {"regex": True}}}, "no column matches"),
        ({"columns": {"b": {"str_matches": "("}}}, "not a regular expression"),
        ({"unique": ["a", "c"]}, "no column 'c'"),
    ],
)
def test_fault_of_a_whole_column_fails_even_a_skipping_run(tmp_path, schema, message):
    with pytest.raises(sw.ShardwrightError, match=message):
        through(tmp_path, [{"a": 1, "b": "x"}], schema=schema, run=SKIP)


def test_dtype_is_checked_on_the_final_type_and_not_on_a_shard(tmp_path):
    files = [[{"id": 1, "score": 1}], [{"id": 2, "score": 0.5}]]
    assert build(job_of(tmp_path, files, schema=CONTRACT)).rows == 2


def test_patterns_optional_columns_and_the_strict_filter(tmp_path):
    columns = {r"n\d": {"regex": True, "gt": 0}, "absent": {"required": False, "unique": True}}
    rows = [{"n1": 1, "n2": 1, "other": 0}, {"n1": 1, "n2": 0}, {"n1": 1, "n2": 1}]
    assert (
        through(tmp_path, rows, schema={"columns": columns, "strict": "filter"}, run=SKIP)
        == [{"n1": 1, "n2": 1}] * 2
    )


def test_unique_holds_across_files_and_names_the_later_row(tmp_path):
    job = job_of(tmp_path, [[{"id": 1}, {"id": 2}], [{"id": 3}, {"id": 1}]], schema={"unique": "id"})
    with pytest.raises(sw.ShardwrightError, match=r"001\.jsonl, line 2: column 'id' must be unique"):
        build(job)
    result = build(job | {"run": SKIP})
    assert (rows_of(result.output), result.rows_rejected) == ([{"id": 1}, {"id": 2}, {"id": 3}], 1)


def test_joint_unique_compares_whole_tuples(tmp_path):
    rows = [{"a": a, "b": b} for a, b in [("x", "yz"), ("xy", "z"), ("yz", "x"), ("x", None)]]
    assert through(tmp_path, rows * 2, schema={"unique": ["a", "b"]}, run=SKIP) == rows


def test_null_may_repeat_and_empty_text_may_not(tmp_path):
    assert passing(tmp_path, [None, "", None, ""], unique=True, nullable=True) == [None, "", None]


def test_row_that_fails_a_check_claims_no_value(tmp_path):
    rows = [{"id": 1, "score": 7.5}, {"id": 1, "score": 0.5}]
    assert through(tmp_path, rows, schema=CONTRACT, run=SKIP) == rows[1:]


def test_first_occurrence_stays_whichever_split_it_fell_into(tmp_path):
    rows = [{"id": number % 20, "line": number} for number in range(100)]
    result = build(job_of(tmp_path, [rows], [{"split": {"test": 0.5}}], schema={"unique": "id"}, run=SKIP))
    assert sorted(row["line"] for split in result.splits for row in rows_of(result.output, split)) == [
        *range(20)
    ]


@pytest.mark.parametrize("minimal", [True, False])
@pytest.mark.parametrize("flavour", ["pandas", "polars"])
def test_what_pandera_writes_is_read(tmp_path, flavour, minimal):
    pandera = pytest.importorskip(f"pandera.{flavour}")
    check, column = pandera.Check, pandera.Column
    schema = pandera.DataFrameSchema(
        {
            "n": column(
                int, [check.gt(0), check.gt(1, error="too small"), check.isin([1, 2, 3])], unique=True
            ),
            "t": column(str, [check.str_length(1, 3), check.str_matches("a")], nullable=True),
        },
        strict=True,
    )
    (tmp_path / "schema.yaml").write_text(schema.to_yaml(minimal=minimal))
    rows = [
        {"n": n, "t": t}
        for n, t in [(1, "a"), (2, None), (2, "a"), (3, "b"), (3, "aaaa"), (4, "a"), (3, "ab")]
    ]
    assert through(tmp_path, rows, schema=tmp_path / "schema.yaml", run=SKIP) == [rows[1], rows[-1]]


def test_misspelt_check_in_a_schema_file_is_refused_with_its_line(tmp_path):
    (tmp_path / "schema.yaml").write_text("columns:\n  a:\n    checks:\n      greater_then: 0\n")
    with pytest.raises(JobError, match=r"schema\.yaml, line 4: .*Did you mean 'greater_than'"):
        through(tmp_path, [{"a": 1}], schema=tmp_path / "schema.yaml")


def test_edited_schema_file_checks_the_rows_again(tmp_path):
    for least in (0, 1):
        (tmp_path / "schema.json").write_text(json.dumps({"columns": {"a": {"gt": least}}}))
        job = job_of(
            tmp_path, [] if least else [[{"a": 1}, {"a": 2}]], schema=tmp_path / "schema.json", run=SKIP
        )
        assert build(job).rows == 2 - least


PYTHON = {
    "pandas": """
import pandera.pandas as pa
schema = pa.DataFrameSchema(
    {"id": pa.Column(int, unique=True), "n": pa.Column(int, [pa.Check(lambda s: s % 2 == 0)], nullable=True)},
    checks=pa.Check(lambda frame: frame["id"] != frame["n"]),
)
""",
    "polars": """
import pandera.polars as pa, polars as pl
class schema(pa.DataFrameModel):
    id: int = pa.Field(unique=True)
    n: int = pa.Field(nullable=True, ge=0)

    @pa.check("n")
    def even(cls, data):
        return data.lazyframe.select(pl.col(data.key) % 2 == 0)

    @pa.dataframe_check
    def differ(cls, data):
        return data.lazyframe.select(pl.col("id") != pl.col("n"))
""",
}


@pytest.mark.parametrize("flavour", PYTHON)
def test_schema_in_python_runs_its_own_checks(tmp_path, flavour):
    (tmp_path / "checks.py").write_text(PYTHON[flavour])
    rows = [{"id": number, "n": n} for number, n in [(1, None), (2, 3), (3, 2), (4, 4), (3, 6)]]
    assert through(tmp_path, rows, schema=f"{tmp_path}/checks.py:schema", run=SKIP) == [rows[0], rows[2]]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("3", "is a int, where a DataFrameSchema"),
        ("pa.DataFrameSchema({'a': pa.Column(int, default=0)})", "change values"),
        ("pa.DataFrameSchema({'a': pa.Column(int, pa.Check(lambda s: s.mean() > 5))})", "batch as a whole"),
    ],
)
def test_python_schema_that_cannot_be_honoured_is_refused(tmp_path, code, message):
    (tmp_path / "checks.py").write_text(f"import pandera.pandas as pa\nschema = {code}\n")
    with pytest.raises(sw.ShardwrightError, match=message):
        through(tmp_path, [{"a": 1}, {"a": 2}], schema=f"{tmp_path}/checks.py:schema", run=SKIP)
