import bz2
import gzip
import lzma
import threading

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import BadFile
from shardwright.sources.io.compression import decompress
from support.sources import blocks_of, load, write

ROWS = [{"n": n} for n in range(40)]
DATA = "".join(f'{{"n": {n}}}\n' for n in range(40)).encode()
CODECS = {
    "gz": gzip.compress,
    "zst": zstandard.ZstdCompressor(write_checksum=True).compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
}
each_codec = pytest.mark.parametrize("ending", CODECS)


@each_codec
@pytest.mark.parametrize("block", [5, 1 << 20])
def test_every_member_is_read_whatever_the_name_says(tmp_path, ending, block):
    members = b"".join(map(CODECS[ending], [DATA[:13], b"", DATA[13:]]))
    with blocks_of(block):
        for name in (f"a.jsonl.{ending}", "a.jsonl", "a.jsonl.gz", "a"):
            loaded = load(write(tmp_path / name, members + bytes(8)), shard_size=10)
            assert (loaded.rows, loaded.pieces) == (ROWS, 1)


@each_codec
@pytest.mark.parametrize("format_name", ["jsonl", "txt"])
def test_file_cut_at_any_byte_is_an_error_and_never_fewer_rows(tmp_path, ending, format_name):
    data = CODECS[ending](DATA)
    for size in range(1, len(data)):
        with pytest.raises(BadFile):
            load(write(tmp_path / f"a.{format_name}.{ending}", data[:size]), skip=True)


@each_codec
def test_flipped_bit_or_trailing_rubbish_is_an_error(tmp_path, ending):
    data = CODECS[ending](DATA)
    for damaged in (
        data[:40] + bytes([data[40] ^ 4]) + data[41:],
        data + b"rubbish at the end",
        b"\xaa" + data[1:],
    ):
        with pytest.raises(BadFile):
            load(write(tmp_path / f"a.txt.{ending}", damaged), skip=True)


def test_truncation_names_the_line_at_which_the_data_stops(tmp_path):
    with pytest.raises(BadFile, match="line 41: the gzip data is cut short"):
        load(write(tmp_path / "a.jsonl.gz", gzip.compress(DATA) + gzip.compress(DATA)[:11]))


@given(st.integers(1, 60), st.integers(1, 90), st.sampled_from(["corrupt", "cut short", "gone"]))
def test_all_that_precedes_a_fault_is_given_and_only_the_callers_thread_reads(chunk, block, fault):
    data = gzip.compress(DATA) * 2 + {"corrupt": b"rubbish" * 9, "cut short": b"\x1f\x8b", "gone": b""}[fault]
    threads, given_back = set(), []

    def chunks():
        for at in range(0, len(data), chunk):
            threads.add(threading.current_thread())
            yield data[at : at + chunk]
        if fault == "gone":
            raise BadFile(fault)

    with blocks_of(block), pytest.raises(BadFile, match=fault):
        given_back.extend(decompress("gzip", chunks()))
    assert b"".join(given_back) == DATA * 2
    assert threads == {threading.current_thread()}


def test_plain_twice_compressed_and_long_window_files_are_read(tmp_path):
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=31)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab"
    for data in (
        DATA,
        gzip.compress(gzip.compress(DATA)),
        skippable + stream.compress(DATA) + stream.flush(),
    ):
        assert load(write(tmp_path / "a.jsonl.zst", data)).rows == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"7z\xbc\xaf\x27\x1c", "7z archive"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 3\n", "git lfs pull"),
        ("<!DOCTYPE html>\n<html>\n", "web page"),
    ],
)
def test_what_is_no_data_is_named_and_not_read_as_rows(tmp_path, content, message):
    with pytest.raises(BadFile, match=message):
        load(write(tmp_path / "a.csv", content), skip=True)
