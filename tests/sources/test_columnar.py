import errno
import gzip
import io
from datetime import date
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.errors import BadFile
from shardwright.job.source import Source
from shardwright.sources.cutting import cut
from shardwright.sources.formats import columnar
from shardwright.sources.reader import count_lines, read_blocks
from support.sources import Loaded, blocks_of, listed, load, write

TABLE = pa.table({"n": range(100), "a.b": [date(2020, 1, 1)] * 100, "a": [{"b": "x" * 50}] * 100})


def saved(layout, table=TABLE):
    sink = io.BytesIO()
    if layout == "parquet":
        pq.write_table(table, sink, row_group_size=7)
    else:
        with (pa.ipc.new_file if layout == "file" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table, max_chunksize=50)
    return sink.getvalue()


each_layout = pytest.mark.parametrize("layout", ["parquet", "file", "stream"])


@each_layout
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_rows_and_their_numbers_survive_cutting_compression_and_a_wrong_name(tmp_path, layout, pack):
    with blocks_of(100):
        loaded = load(write(tmp_path / "a.json", pack(saved(layout))), shard_size=1)
    assert (loaded.rows, loaded.lines) == (TABLE.to_pylist(), list(range(1, 101)))
    assert loaded.pieces == (15 if (layout, pack) == ("parquet", bytes) else 1)


@each_layout
def test_truncated_file_is_a_bad_file(tmp_path, layout):
    data = saved(layout)
    for size in (3, len(data) // 2, len(data) - 8, len(data) - 1):
        with pytest.raises(BadFile):
            load(
                write(tmp_path / f"a.{'parquet' if layout == 'parquet' else 'arrow'}", data[:size]),
                shard_size=9,
            )


@each_layout
def test_columns_are_chosen_by_whole_name_and_repeated_names_are_kept(tmp_path, layout):
    assert load(write(tmp_path / "a", saved(layout)), columns=["a.b", "n"]).rows[0] == {
        "a.b": date(2020, 1, 1),
        "n": 0,
    }
    twins = pa.table([[1], ["x"]], names=["a", "a"])
    assert load(write(tmp_path / "b", saved(layout, twins))).rows == [{"a": 1, "a_2": "x"}]


@each_layout
def test_invalid_text_does_not_reach_the_cache(tmp_path, layout):
    with pytest.raises(BadFile, match="UTF8"):
        load(write(tmp_path / "a", saved(layout, pa.table({"a": pa.array([b"\xff"]).view(pa.string())}))))


def test_streams_joined_end_to_end_are_all_read(tmp_path):
    assert len(load(write(tmp_path / "a.arrow", saved("stream") * 2)).rows) == 200


def test_row_group_that_inflates_hugely_comes_in_small_blocks(tmp_path):
    pq.write_table(pa.table({"text": ["x" * 10_000] * 2000}), tmp_path / "a.parquet")
    source = Source(paths=tmp_path)
    [piece] = cut(listed(tmp_path).files[0], source, 1 << 30)
    with blocks_of(200_000):
        held = [
            block.columns["text"].get_total_buffer_size()
            for block in read_blocks(piece, source, Loaded(False))
        ]
    assert max(held) < 400_000 < 20_000_000 < sum(held)


def test_failing_disk_is_left_for_a_retry_and_not_blamed_on_the_file(tmp_path):
    class Failing(io.BytesIO):
        def read(self, size=-1):
            raise OSError(errno.EIO, "Input/output error")

    path = write(tmp_path / "a.parquet", saved("parquet"))
    with (
        mock.patch.object(columnar, "open_seekable", return_value=Failing(saved("parquet"))),
        pytest.raises(OSError, match="Input/output"),
    ):
        load(path)


@pytest.mark.parametrize(
    ("name", "content"), [("a.parquet", saved("parquet")), ("a.txt", "some text\n" * 99 + "end")]
)
def test_counted_lines_add_up_to_the_files(tmp_path, name, content):
    source = Source(paths=write(tmp_path / name, content))
    pieces = cut(listed(tmp_path).files[0], source, 333)
    assert len(pieces) > 1
    assert sum(count_lines(piece, source, Loaded(False)) for piece in pieces) == 100
