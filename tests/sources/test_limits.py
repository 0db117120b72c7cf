import json
import tracemalloc
from itertools import islice

import pytest
import zstandard

from shardwright.errors import BadFile, DataError
from shardwright.job.source import Source
from shardwright.sources import limits
from shardwright.sources.piece import Piece
from shardwright.sources.reader import read_blocks
from support.jobs import build, rows_of
from support.sources import Loaded, blocks_of, listed, load, write


@pytest.mark.parametrize(
    ("name", "start", "filler", "options"),
    [
        ("a.jsonl", b'{"a": 1}\n{"a": "', b"x", {}),
        ("a.json", b'[{"a": 1},\n{"a": "', b"x", {}),
        ("a.csv", b"a\n", b"x", {}),
        ("a.csv", b'a\n"', b"xxxxxxx\n", {}),
        ("a.txt", b"a\n", b"x", {}),
        ("a.txt", b"\n", b"x" * 999 + b"\n", {"sample_by": "paragraph"}),
    ],
)
def test_small_file_that_inflates_to_an_endless_row_is_refused_in_bounded_memory(
    tmp_path, monkeypatch, name, start, filler, options
):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 2 << 20)
    frame = zstandard.compress(filler * ((1 << 20) // len(filler)))
    path = write(tmp_path / f"{name}.zst", zstandard.compress(start) + frame * 2000)
    tracemalloc.start()
    try:
        with (
            blocks_of(1 << 20),
            pytest.raises(BadFile, match="line 2: the row is larger than the limit of 2 MiB"),
        ):
            load(path, options=options, skip=True)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_line_of_thirty_million_characters_is_one_row_of_a_cut_file(tmp_path):
    rows = [{"text": "a"}, {"text": "é" * 30_000_000}, {"text": "b"}]
    path = write(tmp_path / "a.jsonl", "\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    assert load(path, shard_size=25_000_000).rows == rows


def nested(depth):
    return '{"a": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}\n"


def test_row_nested_past_the_limit_is_a_bad_row_and_one_at_the_limit_reads_back(tmp_path):
    depths = [limits.MAX_NESTING, limits.MAX_NESTING + 1, 100_000]
    path = write(tmp_path / "a.jsonl", "".join(map(nested, depths)))
    result = build(
        {"source": path, "output": tmp_path / "out", "run": {"on_bad_row": "skip", "max_bad_rows": 2}}
    )
    assert (rows_of(tmp_path / "out"), result.rows_rejected) == ([json.loads(nested(depths[0]))], 2)


def test_keys_that_keep_coming_are_refused_before_most_rows_are_stored(tmp_path):
    path = write(tmp_path / "a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(limits.MAX_COLUMNS + 1)))
    blocks = read_blocks(Piece(listed(path).files[0]), Source(paths=path), Loaded(skip=False))
    with blocks_of(10_000), pytest.raises(DataError, match=f"line {limits.MAX_COLUMNS + 1}"):
        list(islice(blocks, 5))


def test_keys_that_never_repeat_are_refused_at_their_line_unless_columns_are_chosen(tmp_path):
    path = write(tmp_path / "a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(limits.MAX_COLUMNS + 9)))
    with pytest.raises(DataError, match=f"line {limits.MAX_COLUMNS + 1}: .* columns"):
        load(path, skip=True)
    assert load(path, columns=["k1"]).rows[:2] == [{"k1": None}, {"k1": 1}]


@pytest.mark.parametrize(
    ("start", "cell", "cause"),
    [
        (b"", b",", "line 1: the source has more than the limit of 20,000 columns"),
        (b'"a"', b",", "line 1: the source has more than the limit of 20,000 columns"),
        (b"", b'"abcdefg",', "line 1: the source has more than the limit of 20,000 columns"),
        (b"a,b\n1,x\n", b",", "line 3: the row has over 20,000 cells"),
    ],
)
def test_line_of_millions_of_cells_is_refused_without_making_them(tmp_path, start, cell, cause):
    size = 10_000_000
    path = write(tmp_path / "a.csv", start + cell * (size // len(cell)) + b"\n1,2\n")
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=cause):
            load(str(path))
        assert tracemalloc.get_traced_memory()[1] < 8 * size
    finally:
        tracemalloc.stop()
