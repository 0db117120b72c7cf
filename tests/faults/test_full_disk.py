import gzip
import io
import os
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.cache.store import LocalStore
from support.jobs import build

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")


def full_file(*arguments):
    return open("/dev/full", "r+b", buffering=0)


@pytest.mark.parametrize("writer", ["step", "reader", "remote cache"])
def test_full_tmpdir_is_not_blamed_on_the_cache(project, monkeypatch, writer):
    project.data(1)
    if writer == "step":
        code = "import tempfile\ndef step(row): tempfile.TemporaryFile().write(b'x')"
        job = project.mapping(code, run={"on_bad_row": "skip"})
    elif writer == "reader":
        pq.write_table(pa.table({"id": [1]}), parquet := io.BytesIO())
        (project.folder / "a.parquet.gz").write_bytes(gzip.compress(parquet.getvalue()))
        job = project.job(source="a.parquet.gz")
    else:
        job = project.job(output=f"memory://{project.folder}")
    monkeypatch.setattr(tempfile, "TemporaryFile", full_file)
    with pytest.raises(sw.ShardwrightError, match=r"the disk is full(.|\n)*set TMPDIR") as caught:
        build(job)
    assert tempfile.gettempdir() in str(caught.value) and "shardwright gc" not in str(caught.value)


def test_full_cache_is_not_blamed_on_tmpdir(project, monkeypatch):
    project.data(1)
    monkeypatch.setattr(LocalStore, "draft", full_file)
    monkeypatch.setattr(LocalStore, "discard", lambda store, draft: draft.close())
    with pytest.raises(sw.ShardwrightError, match=f"the disk is full: cannot write to {project.cache}"):
        build(project.job())
