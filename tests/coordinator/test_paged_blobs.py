import tempfile
from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.cache import paged_blobs
from shardwright.cache.blobs import BlobWriter
from shardwright.cache.damage import DamagedFile
from shardwright.cache.paged_blobs import PagedBlobWriter, read_range
from shardwright.cache.store import open_store


@settings(max_examples=60)
@given(
    st.sampled_from([PagedBlobWriter, BlobWriter]),
    st.lists(st.binary(min_size=1, max_size=40), min_size=1, max_size=5),
    st.data(),
)
def test_range_of_a_blob_is_what_was_written_or_an_error(writer, writes, data):
    small_pages = mock.patch.multiple(paged_blobs, _PAGE_BYTES=16, _STORED_BYTES=24)
    with tempfile.TemporaryDirectory() as folder, small_pages, writer(store := open_store(folder)) as blob:
        for piece in writes:
            blob.write(piece)
        path, whole = blob.keep(), b"".join(writes)
        start, stop = sorted(data.draw(st.integers(0, len(whole))) for _ in range(2))

        def read(start, stop):
            return read_range(open_store(folder), path, start, stop, lambda: None)

        assert read(start, stop) == whole[start:stop]
        stored = store.read(path)
        at = data.draw(st.integers(0, len(stored) - 1))
        for damaged in stored[:at], stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :]:
            store.replace(path, damaged)
            with suppress(DamagedFile):
                assert read(start, stop) == whole[start:stop]
            with pytest.raises(DamagedFile, match=path):
                read(0, len(whole))
