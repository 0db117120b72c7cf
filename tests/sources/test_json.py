import json
import math
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.errors import BadFile, BadRow
from shardwright.sources.formats.json import lines as json_lines
from support.sources import blocks_of, load, scratch, write

KEYS = st.sampled_from(["a", "b", "c", "", "é.x"])
TEXTS = st.text(max_size=6) | st.sampled_from(["2020-01-01", "2020-01-01T00:00:00", "}\n{", "\\ud83d", "1"])
INTEGERS = st.integers(-3, 3) | st.sampled_from([2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63) - 1, 10**30])
LEAVES = st.none() | st.booleans() | INTEGERS | st.floats() | TEXTS
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=5
)
# Rows that mostly agree on their types, so that the fast parser gets its turn.
STEADY = st.fixed_dictionaries(
    {},
    optional={
        "a": st.none() | INTEGERS | st.floats(),
        "b": TEXTS,
        "c": st.lists(
            st.none() | st.fixed_dictionaries({}, optional={"a": st.integers(0, 3) | st.floats()}), max_size=2
        ),
    },
)
ROWS = st.lists(STEADY, max_size=12) | st.lists(st.dictionaries(KEYS, VALUES, max_size=3), max_size=8)


def jsonl(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


def holds(read, written):
    """Equal, but for absent keys read as null, and integers among floats."""
    if isinstance(written, dict):
        return isinstance(read, dict) and all(
            holds(read.get(key), written.get(key)) for key in {*read, *written}
        )
    if isinstance(written, list):
        return isinstance(read, list) and len(read) == len(written) and all(map(holds, read, written))
    if type(written) is int and type(read) is float:
        return read == written
    return repr(read) == repr(written)


def assert_reads_back(loaded, rows):
    assert len(loaded.rows) == len(rows)
    for read, written in zip(loaded.rows, rows, strict=True):
        assert holds(read, written)
        for name, type_name in loaded.types.items():
            if type_name == "json":
                assert repr(read[name]) == repr(written.get(name))


@settings(max_examples=120)
@given(ROWS, st.integers(1, 300), st.integers(5, 400), st.integers(0, 12), st.booleans())
def test_no_cut_into_blocks_shards_or_files_changes_a_value_or_a_type(rows, block, shard, edge, ascii_only):
    with scratch() as folder:
        whole = load(write(folder / "whole.jsonl", jsonl(rows, ensure_ascii=ascii_only)))
        write(folder / "parts/a.jsonl", jsonl(rows[:edge], ensure_ascii=ascii_only))
        write(folder / "parts/b.jsonl", jsonl(rows[edge:], ensure_ascii=ascii_only).rstrip("\n"))
        with blocks_of(block):
            parts = load(folder / "parts", shard_size=shard)
    assert_reads_back(whole, rows)
    assert repr(parts.rows) == repr(whole.rows)
    assert parts.types == whole.types


@settings(max_examples=100)
@given(
    ROWS, st.integers(1, 100), st.sampled_from(["array", "in a row", "field"]), st.sampled_from([None, 0, 2])
)
def test_other_layouts_read_back_wherever_a_block_ends(rows, block, layout, indent):
    options = {"field": "x"} if layout == "field" else {}
    if layout == "in a row":
        text = jsonl(rows, indent=indent, ensure_ascii=False)
    else:
        text = json.dumps(
            {"v": 1.5, "x": rows, "z": [{}]} if options else rows, indent=indent, ensure_ascii=False
        )
    with scratch() as folder, blocks_of(block):
        assert_reads_back(load(write(folder / "a.jsonl", text), shard_size=50, options=options), rows)


GOOD = b'{"i": 1, "f": 0.5, "s": "x", "l": [true, null], "o": {"n": null}}\n'
SCRAPS = [
    *rb'{ } [ ] " , : \ - 0 . e x null tru NaN -0 1e400 9007199254740993 \ud83d \u0000 "i":2, }{'.split(),
    *(b"", b"\n", b"\r", b" ", b"\0", b"\xff", b"\xed\xa0\xbd", b"\xef\xbb\xbf", b"}\n{"),
]
DAMAGE = st.tuples(st.integers(0, 2 * len(GOOD)), st.integers(0, 4), st.sampled_from(SCRAPS))


@settings(max_examples=250)
@given(st.lists(DAMAGE, min_size=1, max_size=2), st.sampled_from([300, 10_000]))
def test_fast_parser_accepts_nothing_that_the_exact_one_reads_otherwise(damage, shard):
    damaged = bytearray(GOOD * 2)
    for at, length, scrap in damage:
        damaged[at : at + length] = scrap
    with scratch() as folder:
        path = write(folder / "a.jsonl", GOOD * 16 + damaged + GOOD)
        exact = load(path, skip=True)
        with blocks_of(10_000):
            fast = load(path, skip=True, shard_size=shard)
    assert (repr(fast.rows), fast.lines, fast.rejects, fast.counts) == (
        repr(exact.rows),
        exact.lines,
        exact.rejects,
        exact.counts,
    )


def test_rare_keys_keep_their_rows_and_types(tmp_path):
    rows = [{f"k{n % 30}": [n, [n], {"x": n}, n if n < 60 else "x", None][n % 5]} for n in range(90)]
    loaded = load(write(tmp_path / "a.jsonl", jsonl(rows)))
    assert_reads_back(loaded, rows)
    assert list(loaded.types.values())[:5] == ["int64", "list<int64>", "struct<x: int64>", "json", "null"]


def test_clean_lines_never_reach_the_slow_parser(tmp_path):
    rows = [{"id": n, "day": "2020-01-01", "tags": [{"w": n / 2}]} for n in range(1, 5000)]
    with mock.patch.object(json_lines, "_parse_exactly", side_effect=AssertionError):
        assert load(write(tmp_path / "a.jsonl", jsonl(rows).replace("\n", "\r\n"))).rows == rows


@pytest.mark.parametrize("shard_size", [1, 2, 3, 17, 1000])
def test_bad_lines_keep_their_numbers_however_the_file_is_cut(tmp_path, shard_size):
    text = (
        b'\xef\xbb\xbf{"a": 1}\r\n\n{"a": "cut\n[1]\n{"a": 2}{"a": 3}\n{"a": "\xe9"}\n{"a": 4,}\n  \n{"a": 5'
    )
    loaded = load(write(tmp_path / "a.jsonl", text), shard_size=shard_size, skip=True)
    assert loaded.pieces == math.ceil(len(text) / shard_size)
    assert list(zip(loaded.lines, loaded.rows, strict=True)) == [(1, {"a": 1}), (5, {"a": 2}), (5, {"a": 3})]
    assert loaded.rejects == [
        (3, "the line ends inside a string"),
        (4, "a row must be a JSON object, and this is an array"),
        (6, "the text is not valid UTF-8 (byte 0xE9)"),
        (7, mock.ANY),
        (9, "the line ends before its JSON value does"),
    ]


@pytest.mark.parametrize("first", ['{"a": "cut', '{"a":', '{"a": [', '{"a": 1', "oops", "[1]"])
def test_broken_first_line_costs_only_that_line(tmp_path, first):
    loaded = load(write(tmp_path / "a.jsonl", first + "\n" + '{"a": 1}\n' * 4), skip=True)
    assert ([line for line, _ in loaded.rejects], loaded.rows) == ([1], [{"a": 1}] * 4)


def test_lines_of_arrays_are_not_flattened_into_rows(tmp_path):
    with pytest.raises(BadRow, match=r"line 1: .*this is an array"):
        load(write(tmp_path / "a.jsonl", '[{"role": "user"}]\n[{"role": "user"}]\n'))


@pytest.mark.parametrize("wrap", ["{}\n", "[{}]"])
def test_only_lone_surrogates_are_repaired_and_each_is_counted(tmp_path, wrap):
    row = r'{"a": "\ud83d\ude80 \\ud83d \\\ud83d \ude80\ud83d", "\udc00": 1}'
    loaded = load(write(tmp_path / "a.json", wrap.format(row)))
    assert loaded.rows == [{"a": "\U0001f680 \\ud83d \\\ufffd \ufffd\ufffd", "\ufffd": 1}]
    assert loaded.counts == {"surrogates_repaired": 4}


@pytest.mark.parametrize("block", [3, 1000])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'[\n{"a": 1},\n{"a": 2}\n', "line 4: the file ends before"),
        (b'[\n{"a": 1},\n{"a": "x', "line 3: the file ends inside a string"),
        (b'[\n{"a": 1}\n{"a": 2}]', "line 3: not valid JSON: expecting ',' or ']' at column 1"),
        (b'[\n{"a": 1},\n{"a":\n  oops}]', "line 4: not valid JSON: expecting value at column 3"),
        (b'[\n{"a": 1},\n{"a":\n"\xe9"}]', "line 4: the text is not valid UTF-8"),
        (b'[\n{"a": 1}\n]\n[\n]', "line 4: more follows the array"),
    ],
)
def test_broken_array_is_an_error_with_its_line_and_never_fewer_rows(tmp_path, text, message, block):
    with blocks_of(block), pytest.raises(BadFile, match=message):
        load(write(tmp_path / "a.json", text), skip=True)


def test_rows_of_an_array_have_the_lines_on_which_they_start(tmp_path):
    assert load(write(tmp_path / "a.json", json.dumps([{"a": 1}, {"a": 2}], indent=1))).lines == [2, 5]


def test_array_of_strings_is_a_text_column(tmp_path):
    assert load(write(tmp_path / "a.json", '["x", "y"]')).rows == [{"text": "x"}, {"text": "y"}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document", [{"version": 2, "data": [{"a": 1}, {"a": 2}]}, {"cars": [{"a": 1}, {"a": 2}]}]
)
def test_rows_under_one_key_are_found_and_the_user_is_told(tmp_path, document, indent):
    loaded = load(write(tmp_path / "a.json", json.dumps(document, indent=indent)), shard_size=9)
    assert loaded.rows == [{"a": 1}, {"a": 2}]
    assert "read from the key" in loaded.notes[0]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.json", [{"messages": [{"role": "user"}]}]),
        ("a.jsonl", [{"data": [{"a": 1}]}]),
        ("a.json", [{"data": [{"a": 1}]}] * 2),
    ],
)
def test_row_that_holds_a_list_of_objects_is_not_unwrapped(tmp_path, name, rows):
    assert load(write(tmp_path / name, jsonl(rows))).rows == rows


def test_object_with_two_lists_names_the_option_and_a_wrong_field_names_the_keys(tmp_path):
    path = write(tmp_path / "a.json", json.dumps({"train": [{"a": 1}], "test": [{"a": 2}]}))
    assert "source.options.field" in load(path).notes[0]
    assert load(path, options={"field": "test"}).rows == [{"a": 2}]
    with pytest.raises(BadFile, match="no key 'dev', only 'train', 'test'"):
        load(path, options={"field": "dev"})
