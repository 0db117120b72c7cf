import pytest

import shardwright as sw
from support.steps import through

ROWS = [{"a": 1, "b": "x", "c": None}]


def test_select_gives_the_order_asked_for(tmp_path):
    assert list(through(tmp_path, ROWS, {"select_columns": ["b", "a"]})[0].items()) == [("b", "x"), ("a", 1)]


def test_remove_takes_a_single_name(tmp_path):
    assert through(tmp_path, ROWS, {"remove_columns": "b"}) == [{"a": 1, "c": None}]


def test_two_columns_can_swap_names(tmp_path):
    assert through(tmp_path, ROWS, {"rename_columns": {"a": "b", "b": "a"}}) == [
        {"b": 1, "a": "x", "c": None}
    ]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"select_columns": ["bb"]}, "no column 'bb'. Did you mean 'b'"),
        ({"remove_columns": ["z"]}, "no column 'z'"),
        ({"remove_columns": ["a", "b", "c"]}, "no column would be left"),
        ({"rename_columns": {"a": "b"}}, "a column 'b' already"),
        ({"rename_columns": {"a": "z", "b": "z"}}, "two columns the name 'z'"),
    ],
)
def test_no_column_is_lost_or_overwritten_silently(tmp_path, step, message):
    with pytest.raises(sw.ShardwrightError, match=message):
        through(tmp_path, ROWS, step)
