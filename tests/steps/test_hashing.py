import json
from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.columns.block import ColumnBlock
from shardwright.columns.shape import JSON, Shape, schema_of
from shardwright.steps.hashing import hash_column, hash_rows

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


def as_json(values):
    return JSON.wrap_array(
        pa.array([None if value is None else json.dumps(value) for value in values], pa.string())
    )


def meaning(value):
    if isinstance(value, dict):
        return {key: meaning(item) for key, item in value.items() if item is not None}
    return [meaning(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)


@given(st.lists(VALUES, min_size=1, max_size=3))
def test_column_that_turns_into_json_keeps_its_hashes(values):
    block, shape = ColumnBlock({"a": values}, np.arange(len(values))), Shape()
    block.observe(shape)
    typed = block.to_table(schema_of(shape))["a"]
    assert hash_column(typed).tolist() == hash_column(as_json(values)).tolist()
    assert hash_column(typed[1:]).tolist() == hash_column(as_json(values[1:])).tolist()


@given(st.lists(VALUES, min_size=2, max_size=8))
def test_hashes_are_equal_only_for_equal_values(values):
    hashes = hash_column(as_json(values)).tolist()
    for one, first in zip(values, hashes, strict=True):
        assert [first == other for other in hashes] == [meaning(one) == meaning(other) for other in values]


@pytest.mark.parametrize(
    "arrays",
    [
        [pa.array([7], arrow) for arrow in (pa.int8(), pa.uint64(), pa.float32(), pa.decimal128(9, 2))],
        [pa.array([2**63], pa.uint64()), pa.array([2.0**63]), as_json([2**63])],
        [pa.array([0.5], pa.float16()), pa.array([Decimal("0.50")])],
        [pa.array([datetime(2024, 1, 1, 3)], pa.timestamp(unit)) for unit in ("s", "ms", "ns")],
        [pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), pa.array([{"b": None, "a": 1}])],
        [pa.array([[1, 2]], pa.list_(pa.int8(), 2)), pa.array([[1.0, 2.0]])],
    ],
)
def test_widening_a_type_keeps_the_hash(arrays):
    assert len({hash_column(array).tobytes() for array in arrays}) == 1


def test_values_do_not_hash_alike_in_other_places():
    assert len({*hash_column(pa.array([[1, 2], [2, 1], [1, 2, None], [], [None], [0]]))[:, 0]}) == 6
    assert len({*hash_rows(pa.table({"a": [1, 2, None, 1], "b": [2, 1, 1, None]}))[:, 0]}) == 4
