from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.errors import JobError, StepError
from shardwright.steps.expressions.program import RowFault, compile_expression
from shardwright.steps.sql import SqlFilter
from support.jobs import build, rows_of
from support.steps import job_of, through

TABLE = pa.table(
    {
        "n": [49, 3, None],
        "small": pa.array([100, -128, 0], pa.int8()),
        "text": ["né", "a 0.5", None],
        "day": ["2024-02-29", None, "1999-01-01"],
        "nothing": pa.nulls(3),
        "meta": [{"lang": "en"}, None, {"lang": "no"}],
        "mixed": pa.json_().wrap_array(pa.array(['{"a":"x","b":{"c":2}}', "5", None])),
        "now": [1, 2, 3],
    }
)


@pytest.mark.parametrize(
    ("sql", "values", "arrow"),
    [
        ("length(text)", [2, 5, None], pa.int64()),
        ("n * 0.1", [49 * 0.1, 3 * 0.1, None], pa.float64()),
        ("1.0 / 3", [1 / 3] * 3, pa.float64()),
        ("n / 49", [1.0, 3 / 49, None], pa.float64()),
        ("small * small", [10000, 16384, 0], pa.int64()),
        ("-small", [-100, 128, 0], pa.int64()),
        ("2000000000 * 2", [4 * 10**9] * 3, pa.int64()),
        ("power(n, 20)", [49.0**20, 3.0**20, None], pa.float64()),
        ("CAST(n AS SMALLINT)", [49, 3, None], pa.int16()),
        ("CASE WHEN n < 4 THEN n * 3000000000000000000 END", [None, 9 * 10**18, None], pa.int64()),
        ("text = 'a 0.5'", [False, True, None], pa.bool_()),
        ("text = 'select now() over'", [False, False, None], pa.bool_()),
        ("n + 1_000", [1049, 1003, None], pa.int64()),
        ("[1, 2]", [[1, 2]] * 3, pa.list_(pa.int64())),
        ("now + 1", [2, 3, 4], pa.int64()),
        ("upper(text)", ["NÉ", "A 0.5", None], pa.string()),
        ("string_to_array(text, ' ')", [["né"], ["a", "0.5"], None], pa.list_(pa.string())),
        ("CAST(day AS DATE)", [date(2024, 2, 29), None, date(1999, 1, 1)], pa.date32()),
        ("meta.lang", ["en", None, "no"], pa.string()),
        ("length(nothing) > 1", [None] * 3, pa.bool_()),
        ("coalesce(lower(nothing), 'x')", ["x"] * 3, pa.string()),
        ("CASE WHEN nothing LIKE 'a%' THEN 1 ELSE 2 END", [2] * 3, pa.int64()),
        ("mixed->>'a'", ["x", None, None], pa.string()),
        ("CAST(mixed.b.c AS BIGINT)", [2, None, None], pa.int64()),
        ("TRY_CAST(mixed AS DOUBLE)", [None, 5.0, None], pa.float64()),
        ("mixed IS NULL", [False, False, True], pa.bool_()),
        ("mixed", ['{"a":"x","b":{"c":2}}', "5", None], pa.json_()),
    ],
)
def test_value_and_type_do_not_depend_on_the_batch(sql, values, arrow):
    program = compile_expression(sql, TABLE.schema)
    assert (program.type, program.run(TABLE).type) == (arrow, arrow)
    assert program.run(TABLE).to_pylist() == values
    assert [program.run(TABLE.slice(row, 1))[0].as_py() for row in range(3)] == values


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("n > avg(n)", "row by row"),
        ("count(*) > 1", "row by row"),
        ("first(n) = n", "row by row"),
        ("row_number() OVER () < 5", "row by row"),
        ("lag(n) OVER (ORDER BY n) = n", "row by row"),
        ("n IN (SELECT a FROM read_csv('other.csv'))", "row by row"),
        ("unnest(n) > 1", "row by row"),
        ("random() < 0.5", "random"),
        ("day < CURRENT_DATE", "clock"),
        ("day < now ()", "clock"),
        ("date(day) IS NULL", "guess a date format"),
        ("columns('n') > 1", "several columns"),
        ("n > 1 text", "left over"),
        ("n > 10k", "left over"),
        ("n > 1 AS big", "left over"),
        ("text != NULL", "IS NOT NULL"),
        ("n >", "not an SQL expression"),
        ("lenght(text) > 1", "lenght"),
        ("text ~ '('", "regex"),
    ],
)
def test_what_depends_on_more_than_its_row_is_refused_without_data(sql, message):
    with pytest.raises(JobError, match=message):
        SqlFilter(sql, Path()).check()


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("txet = 'a'", "Did you mean 'text'"),
        ("text > 5", "text is string"),
        ("n", "not true or false"),
        ("mixed = '5'", "stored as JSON"),
        ("meta.lnag = 'en'", "field 'lnag'"),
    ],
)
def test_condition_that_does_not_fit_the_columns_is_explained(sql, message):
    with pytest.raises(StepError, match=message):
        SqlFilter(sql, Path()).output_schema(TABLE.schema)


INT64 = st.integers(-(2**63), 2**63 - 1) | st.integers(-(2**33), 2**33)


@settings(max_examples=200)
@given(INT64, INT64, st.sampled_from(["a + b", "a - b", "a * b", "abs(a)", "-a"]))
def test_integers_are_exact_or_fail_and_never_wrap(a, b, sql):
    table, exact = pa.table({"a": [a, 0], "b": [b, 0]}), eval(sql)
    program = compile_expression(sql, table.schema)
    if -(2**63) <= exact < 2**63:
        assert program.run(table).to_pylist() == [exact, 0]
    else:
        with pytest.raises(RowFault, match="overflows"):
            program.run(table)


@pytest.mark.parametrize(
    ("sql", "arrow", "small", "result"),
    [
        ("array_transform(a, lambda x: x + x)", pa.int64(), [1, None], [2, None]),
        ("array_transform(a, lambda x: x * x + 1)", pa.int8(), [3], [10]),
        ("array_filter(a, lambda x: x * 2 > 2)", pa.int64(), [1, 2], [2]),
        ("array_transform(a, lambda x: array_sum(x))", pa.list_(pa.int64()), [[1, 2]], [3]),
    ],
)
def test_integers_in_a_lambda_never_wrap(sql, arrow, small, result):
    large = [[2**62, 2**62]] if pa.types.is_list(arrow) else [2 ** (arrow.bit_width - 2)]
    table = pa.table({"a": pa.array([small, large], pa.list_(arrow))})
    program = compile_expression(sql, table.schema)
    assert program.run(table.slice(0, 1)).to_pylist() == [result]
    with pytest.raises(RowFault, match="overflows"):
        program.run(table)


def test_field_named_like_an_operator_is_a_field():
    table = pa.table({"meta": [{"Div": 1}]})
    assert compile_expression("meta.Div", table.schema).run(table).to_pylist() == [1]


def test_filter_drops_null_and_leaves_other_columns_alone(tmp_path):
    result = build(job_of(tmp_path, [TABLE], [{"filter": "n > 3.5"}]))
    assert sw.open_dataset(result.output).schema == TABLE.schema
    assert [row["mixed"] for row in rows_of(result.output)] == [{"a": "x", "b": {"c": 2}}]


def test_add_replaces_in_place_and_sees_earlier_columns(tmp_path):
    added = {"a": "a + 1", "twice": "a * 2", "one": 1, "rate": 1e-7, "ok": True, "from": "'web'"}
    [row] = through(tmp_path, [{"a": 1, "b": 0}], {"add": added})
    assert list(row.items()) == [
        *{"a": 2, "b": 0, "twice": 4, "one": 1, "rate": 1e-7, "ok": True, "from": "web"}.items()
    ]


def test_row_without_a_value_is_named_or_skipped(tmp_path):
    job = job_of(tmp_path, [[{"a": "1"}, {"a": "2"}, {"a": "x"}, {"a": "4"}]], [{"add": {"a": "a::BIGINT"}}])
    with pytest.raises(sw.ShardwrightError, match=r"000\.jsonl, line 3: 'a::BIGINT' fails"):
        build(job)
    result = build(job | {"run": {"on_bad_row": "skip", "max_bad_rows": 1}})
    assert (rows_of(result.output), result.rows_rejected) == ([{"a": 1}, {"a": 2}, {"a": 4}], 1)
