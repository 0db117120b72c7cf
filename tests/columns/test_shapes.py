import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.columns.block import ColumnBlock
from shardwright.columns.convert import to_values
from shardwright.columns.observe import UnstorableValue
from shardwright.columns.shape import JSON, MAX_FIELDS, Shape, first_json_line, schema_of
from shardwright.columns.sizes import row_bytes, spans
from support.values import JSON_VALUES, same


def shape_of(values, first_line=1):
    shape = Shape()
    ColumnBlock({"x": values}, np.arange(first_line, first_line + len(values))).observe(shape)
    return shape


def type_of(*columns):
    shape = Shape()
    for column in columns:
        shape.widen(shape_of(column))
    return schema_of(shape).field("x").type


@given(st.lists(JSON_VALUES, min_size=1, max_size=8), st.integers(0, 8))
def test_type_does_not_depend_on_the_cut_and_holds_every_value(values, cut):
    schema = schema_of(shape_of(values))
    assert type_of(*filter(None, [values[:cut], values[cut:]])) == schema.field("x").type
    stored = ColumnBlock({"x": values}, np.arange(len(values))).to_table(schema)["x"]
    assert same(to_values(stored), values, exact=stored.type == JSON)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (([1], [0.5]), pa.float64()),
        (([2**60], [0.5]), pa.float64()),
        (([2**60 + 1], [0.5]), JSON),
        (([2**63],), JSON),
        (([True], [1]), JSON),
        (([None], [[]], [[{"a": 1}]]), pa.list_(pa.struct([("a", pa.int64())]))),
        ((pa.array([1], pa.int8()), pa.array([1], pa.uint32())), pa.int64()),
        ((pa.array([2**64 - 1], pa.uint64()), [1]), JSON),
        ((pa.array([2**63 - 1]), [0.5]), JSON),
        ((pa.array(["a"], pa.large_string()), pa.array(["a"]).dictionary_encode()), pa.string()),
        ((pa.array([[1]], pa.list_(pa.int8(), 1)),), pa.list_(pa.int8(), 1)),
        ((pa.array([[1]], pa.list_(pa.int8(), 1)), [[1, 2]]), pa.list_(pa.int64())),
        (([np.ones(2, "f4")],), pa.list_(pa.float32())),
        (([datetime.date.min],), pa.date32()),
        (([decimal.Decimal("1.5")], [decimal.Decimal("10.25")]), pa.decimal128(4, 2)),
        (([{f"k{n}": 1} for n in range(MAX_FIELDS + 1)],), JSON),
    ],
)
def test_widening(columns, expected):
    assert type_of(*columns) == expected


@pytest.mark.parametrize("value", [{1: "a"}, {"a"}, object()])
def test_value_that_would_be_altered_is_refused(value):
    with pytest.raises(UnstorableValue):
        shape_of([value])


def test_json_column_names_the_line_that_caused_it():
    shape = shape_of([{"a": [1]}, None, {"a": [2.5]}, {"a": [3, "x"]}, 7], first_line=10)
    assert first_json_line(shape.fields["x"]) == 13


def test_batches_are_cut_by_bytes_inside_nested_values():
    table = pa.table({"x": [[{"s": "a" * size}] for size in (10, 5000, 10, 10, 5000)]}).slice(1)
    assert list(spans(row_bytes(table), 1000)) == [(0, 1), (1, 3), (3, 4)]
