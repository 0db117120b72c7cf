"""Remote files are fetched ahead of their reader: several ranges at once, and none that it will not read."""

import io
import random
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.cache.filesystems import open_filesystem
from shardwright.sources.io import ranged_file, storage
from shardwright.sources.io.ranged_file import RangedFile
from support.sources import load

DATA = random.Random(0).randbytes(200)
places = st.integers(0, 220)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(places, places), max_size=4), st.lists(st.tuples(places, st.integers(-1, 50))))
def test_reads_are_those_of_a_local_file_whatever_is_expected(expected, reads):
    with pytest.MonkeyPatch.context() as patch, RangedFile(lambda a, b: DATA[a:b], len(DATA)) as remote:
        patch.setattr(ranged_file, "PAGE_BYTES", 7)
        remote.expect(expected)
        local = io.BytesIO(DATA)
        for offset, size in reads:
            ours, theirs = ((file.seek(offset), file.read(size), file.tell()) for file in (remote, local))
            assert ours == theirs


@pytest.fixture
def parquet(s3, monkeypatch):
    """A file of about 40 pages in a bucket, of which `wide` has three quarters."""
    monkeypatch.setattr(ranged_file, "PAGE_BYTES", 20_000)
    rng, buffer = random.Random(0), io.BytesIO()
    rows = [{"narrow": rng.randbytes(1000), "wide": rng.randbytes(3000)} for _ in range(200)]
    pq.write_table(pa.Table.from_pylist(rows), buffer, row_group_size=100, write_statistics=False)
    filesystem, root = open_filesystem(s3.url, s3.options)
    filesystem.pipe_file(f"{root}/a.parquet", buffer.getvalue())
    return f"{s3.url}/a.parquet", rows


def test_parquet_is_fetched_by_several_requests_at_once_and_only_its_wanted_columns(s3, parquet, monkeypatch):
    (url, rows), fetch, ahead, together = parquet, storage.fetch_range, [], threading.Barrier(8)

    def watched(filesystem, path, start, stop):
        if threading.current_thread() is not threading.main_thread():
            ahead.append(start)
            if len(ahead) <= together.parties:
                together.wait(30)
        return fetch(filesystem, path, start, stop)

    monkeypatch.setattr(storage, "fetch_range", watched)
    loaded = load(url, columns=["narrow"], storage_options=s3.options)
    assert loaded.rows == [{"narrow": row["narrow"]} for row in rows]
    assert 10 <= len(ahead) == len(set(ahead)) <= 13


def test_request_that_fails_ahead_of_the_reader_is_no_fault_of_the_file(s3, parquet, monkeypatch):
    fetch = storage.fetch_range

    def cut_short(filesystem, path, start, stop):
        return fetch(filesystem, path, start, stop - (start == 100_000))

    monkeypatch.setattr(storage, "fetch_range", cut_short)
    with pytest.raises(OSError, match="asked for 20000 bytes of the file and got 19999"):
        load(parquet[0], storage_options=s3.options)
