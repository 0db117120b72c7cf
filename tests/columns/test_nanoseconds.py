"""Times with nanoseconds, above all where pandas is not installed."""

import os
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.columns.convert import from_values, to_values
from shardwright.columns.nanoseconds import _joined


def test_nanoseconds_survive_maps_filters_previews_reading_and_exports_without_pandas(tmp_path):
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/pandas.py").write_text("raise ModuleNotFoundError('no pandas', name='pandas')")
    tests = Path(__file__).parents[1]
    path = os.pathsep.join(
        filter(None, [str(tmp_path / "blocked"), str(tests), os.environ.get("PYTHONPATH")])
    )
    done = subprocess.run(
        [sys.executable, tests / "columns/without_pandas.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


def test_time_of_day_keeps_its_nanoseconds_with_pandas_too():
    column = pa.array([{"at": 1001}, {"at": 2000}, None], pa.struct({"at": pa.time64("ns")}))
    values = to_values(column)
    assert [str(value["at"]) for value in values[:2]] == ["00:00:00.000001001", "00:00:00.000002"]
    assert from_values(values, column.type) == column


COUNTS = st.integers(-(2**61), 2**61) | st.integers(-3000, 3000)


@settings(max_examples=100)
@given(COUNTS.filter(lambda count: count % 1000), COUNTS)
def test_times_compare_add_and_print_as_those_of_pandas_do(one, other):
    a, b = (_joined(datetime(1970, 1, 1, tzinfo=UTC), count) for count in (one, other))
    span = _joined(timedelta(), other)
    assert (a < b, a == b, a >= b, len({a, b})) == (
        one < other,
        one == other,
        one >= other,
        len({one, other}),
    )
    assert str(a) == str(pd.Timestamp(one, tz="UTC"))
    assert pickle.loads(pickle.dumps(a)) == a == a.astimezone().replace(fold=a.astimezone().fold)
    assert from_values([a + span, a - span], pa.timestamp("ns", "UTC")).cast(pa.int64()).to_pylist() == [
        one + other,
        one - other,
    ]
    assert from_values([a - b, -span, 2 * span], pa.duration("ns")).cast(pa.int64()).to_pylist() == [
        one - other,
        -other,
        2 * other,
    ]
