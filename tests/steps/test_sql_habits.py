"""SQL as people write it who come from Python, pandas or another database."""

import re
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import JobError, StepError
from shardwright.steps.expressions.program import RowFault, compile_expression
from shardwright.steps.sql import Add, SqlFilter
from support.jobs import build
from support.steps import job_of

TIMES = [datetime(2023, 12, 31, 12), datetime(2023, 12, 31, 23, 30), datetime(2024, 1, 1)]
TABLE = pa.table(
    {
        "v": [0, 5, 20],
        "ok": [True, False, True],
        "end": [1, 2, 3],
        "s": ["50% off", "500 off", "a_\\b"],
        "single": pa.array([0.7, 0.2, 0.9], pa.float32()),
        "half": pa.array([0.7, 0.2, 0.9], pa.float16()),
        "scores": pa.array([[0.7], [0.2], []], pa.list_(pa.float32())),
        "seen": TIMES,
        "oslo": pa.array([t.replace(tzinfo=UTC) for t in TIMES], pa.timestamp("ms", "Europe/Oslo")),
        "fine": pa.array([0, 1, 2], pa.timestamp("ns")),
        "day": [date(2023, 1, 1), date(2024, 1, 1), None],
        "clock": [time(1), time(2), time(3)],
        "visits": [[when] for when in TIMES],
        "wait": [timedelta(days=1)] * 3,
        "waits": [[timedelta(days=1)]] * 3,
    }
)


def values_of(sql, table=TABLE):
    return compile_expression(sql, table.schema).run(table).to_pylist()


@pytest.mark.parametrize(
    ("sql", "advice"),
    [
        ("3 < length(s) < 8", "3 < x AND x < 8"),
        ("8>=v>=3", "3 < x AND x < 8"),
        ("0 < end < 2", "3 < x AND x < 8"),
        ("v = end = 1", "3 < x AND x < 8"),
        ("ok AND NOT ('a' < s < 'b')", "3 < x AND x < 8"),
        ("CASE WHEN 1 < v < 9 THEN 1 END", "3 < x AND x < 8"),
        ("array_filter(scores, lambda x: 0.1 < x < 0.5)", "3 < x AND x < 8"),
        ("v > 1 & v < 9", "Write AND"),
        ("v > 1 && v < 9", "Write AND"),
        ("v BETWEEN 1 AND 9 & v < 4", "Write AND"),
        ("s LIKE 'a%' & v IN (1, 2)", "Write AND"),
        ("v == 1 | v == 2", "Write OR"),
        ("ok = true | ok = false", "Write OR"),
        ("s = 'a' || s = 'b'", "Write OR"),
        ("ok IS NULL | ok IS NULL", "Write OR"),
        ("v > 1 & (v < 9)", "AND, OR and NOT"),
        ("~(v > 1)", "AND, OR and NOT"),
        ("v ** 2", "power"),
        ("scores[0] > 0.5", r"first item is \[1\]"),
        ("s LIKE 'a!' ESCAPE '!'", "ends in its escape"),
        ("s LIKE 'a' ESCAPE '!!'", "single character"),
        ("seen > '01/02/2024'", "2024-01-31"),
        ("seen > 2024-01-01", "date in quotes"),
        ("2024 <= day", "date in quotes"),
        ("day < 20240101", "date in quotes"),
        ("oslo > 1704067200", "date in quotes"),
        ("day BETWEEN 2023-01-01 AND 2023-12-31", "date in quotes"),
        ("seen > '2024-01-01T00:00Z'", "no zone"),
        ("wait < INTERVAL '200000 days'", "292 years"),
    ],
)
def test_habit_that_would_keep_or_drop_every_row_is_refused_with_the_right_spelling(sql, advice):
    with pytest.raises((JobError, StepError), match=advice):
        values_of(sql)


@pytest.mark.parametrize(
    ("sql", "holds"),
    [
        ("(v > 1) & (v < 9)", "010"),
        ("v & 4 = 4", "011"),
        ("v > 1 = ok", "001"),
        ("(v > 1) = 1", "011"),
        ("v IN (0, 5) = false", "001"),
        ("s || 'x' = '500 offx' OR v BETWEEN 9 AND 99 AND v > 1", "011"),
        ("CASE WHEN v > 1 THEN v < 9 ELSE v = 0 END = true", "110"),
        ("s <> '1 < 2 < 3' -- a > 1 & a < 9", "111"),
        ("CAST(scores AS ARRAY<DOUBLE>)[1] > 0.5", "10-"),
        ("single IN (0.7, 0.9)", "101"),
        ("single NOT IN (0.7, 1)", "011"),
        ("half IN (0.7)", "100"),
        ("single = ANY([0.2])", "010"),
        ("array_contains(scores, 0.7)", "100"),
        ("array_length(array_filter(scores, lambda x: x IN (0.2))) = 1", "010"),
        ("s LIKE '50!%%' ESCAPE '!'", "100"),
        (r"s NOT ILIKE 'A\_\\_' ESCAPE '\' AND v >= 0", "110"),
        (r"s LIKE 'a_\%'", "001"),
        ("seen >= '2024-01-01'", "001"),
        ("'2023-12-31 23:30' = seen", "010"),
        ("seen BETWEEN '2023-12-31T13:00:00' AND '2024-01-01'", "011"),
        ("seen IN ('2024-01-01', '2023-12-31 12:00')", "101"),
        ("oslo >= '2024-01-01'", "011"),
        ("oslo >= TIMESTAMP '2024-01-01 00:00:00'", "011"),
        ("oslo >= '2024-01-01T00:00:00Z'", "001"),
        ("oslo >= '2024-01-01 00:30:00.000001'", "001"),
        ("fine > '1970-01-01' AND fine < '9999-12-31'", "011"),
        ("fine = '1970-01-01 00:00:00.000000002'", "001"),
        ("day < '2024-01-01 00:00:01'", "11-"),
        ("seen >= 1704067200000000 AND seen > 0", "001"),
        ("clock > '02:00'", "001"),
        ("array_length(array_filter(visits, lambda x: x >= '2024-01-01')) = 1", "001"),
        ("seen + INTERVAL '200000 days' >= '2571-08-01'", "001"),
        ("seen + INTERVAL '1 month' - wait * v >= '2024-01-26'", "110"),
    ],
)
def test_condition_holds_for_the_rows_that_were_meant(sql, holds):
    assert values_of(sql) == [{"1": True, "0": False, "-": None}[mark] for mark in holds]


@settings(max_examples=60)
@given(st.text("a%_!\\'.\né", max_size=5), st.lists(st.text("aA%_!\\'.\né", max_size=4), min_size=1))
def test_escaped_pattern_matches_its_own_text_alone(text, others):
    pattern = re.sub("[%_!]", r"!\g<0>", text).replace("'", "''")
    found = values_of(f"s LIKE '{pattern}' ESCAPE '!'", pa.table({"s": [text, *others]}))
    assert found == [True, *(other == text for other in others)]


def test_backslash_before_a_wildcard_gets_a_note_until_escape_settles_it(tmp_path):
    def notes(condition):
        return build(job_of(tmp_path, [[{"s": "50% off"}]], [{"filter": condition}])).notes

    [note] = notes(r"s LIKE '50\% off'")
    assert "ESCAPE '\\'" in note
    assert notes(r"s LIKE '50\% off' ESCAPE '\' OR s LIKE 'C:\%' ESCAPE '' OR s LIKE 'a\b'") == []


@settings(max_examples=60)
@given(st.integers(-(2**63), 2**63 - 1) | st.integers(106_740, 106_760) | st.integers(-(10**6), 10**6))
def test_multiple_of_an_interval_is_exact_or_fails(n):
    table, exact = pa.table({"n": [n, None]}), n * 86_400 * 10**9
    program = compile_expression("INTERVAL '1 day' * n", table.schema)
    if abs(exact) < 2**63:
        assert program.run(table).cast(pa.int64()).to_pylist() == [exact, None]
    else:
        with pytest.raises(RowFault, match="overflows"):
            program.run(table)


@pytest.mark.parametrize(
    "sql",
    [
        "seen + v * 100000 * INTERVAL '1 day' > seen",
        "fine + INTERVAL '300 years'",
        "wait * 100000000 + wait * 100000000",
        "wait * 1e30",
        "array_transform(waits, lambda x: x * 10000000000)",
    ],
)
def test_times_never_wrap(sql):
    with pytest.raises(RowFault, match="overflows"):
        values_of(sql)


def test_only_expressions_that_were_corrected_lose_their_stored_rows():
    for sql in ("v > 1 AND s IN ('1.5')", "score * 0.5 > 1"):
        assert SqlFilter(sql, Path()).fingerprint() == sql
        assert Add({"a": sql}, Path()).fingerprint() == [("a", sql)]
    for sql in (
        "3 < v < 8",
        "single IN (0.7)",
        "INTERVAL '1 day' * v > wait",
        "scores[0] > 1",
        "a > 2024-1-1",
    ):
        assert SqlFilter(sql, Path()).fingerprint() != sql
