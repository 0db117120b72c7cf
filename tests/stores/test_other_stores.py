import gzip
import io
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.registry import _registry

import shardwright as sw
from shardwright.cache.store import open_store
from shardwright.job.secrets import find_secrets, public_url
from shardwright.job.source import Source
from shardwright.sources.discovery.listing import has_changed
from support import stand_in_stores as stand_ins
from support.hub_repo import hub_repo
from support.jobs import build, rows_of, write_jsonl
from support.proxies import proxy_to
from support.sources import listed, load, write

AZURE = "abfss://data@account.dfs.core.windows.net"


@pytest.fixture
def buckets(tmp_path, monkeypatch):
    """The folder that is both gs://account/data and the Azure container."""
    for kind in (stand_ins.Gcs, stand_ins.Azure):
        monkeypatch.setattr(kind, "root", tmp_path / "buckets")
        for protocol in kind.protocol:
            monkeypatch.setitem(_registry, protocol, kind)
    return tmp_path / "buckets/account/data"


@pytest.mark.parametrize("path", ["", "/data", "/data/", "/data/a.jsonl", "/*/*.jsonl"])
def test_azure_url_keeps_its_account_and_container(project, buckets, path):
    write_jsonl(buckets / "data/a.jsonl", [{"id": 1}])
    build(project.job(source={"paths": AZURE + path, "origin": True}))
    assert [row["_file"] for row in project.rows()] == [f"{AZURE}/data/a.jsonl"]


def test_container_is_no_password():
    url = "abfss://a-container-with-a-long-name@account.dfs.core.windows.net/x"
    assert public_url(url) == url and not find_secrets({"source": url})
    assert public_url("abfss://user:hunter2@account/x") == "abfss://account/x"


@pytest.mark.parametrize(
    "refusal",
    [
        OSError("Forbidden: b/account/o/a.jsonl\nits words"),
        stand_ins.client_error("gcsfs.retry", "HttpError", "its words", code=401),
        stand_ins.client_error("google.auth.exceptions", "RefreshError", "its words"),
        stand_ins.client_error("azure.core.exceptions", "HttpResponseError", "its words", status_code=403),
        stand_ins.client_error("azure.core.exceptions", "ClientAuthenticationError", "its words"),
        OSError(13, "its words"),
    ],
)
@pytest.mark.parametrize("shard_size", [5, 1000])
def test_refusal_of_any_client_is_shown_and_never_skipped(project, buckets, monkeypatch, refusal, shard_size):
    write_jsonl(buckets / "a.jsonl", [{"id": 1}])
    job = project.job(source="gs://account/data", run={"on_bad_file": "skip", "shard_size": shard_size})
    monkeypatch.setattr(stand_ins.Gcs, "refusal", refusal)
    with pytest.raises(sw.ShardwrightError, match=r"a\.jsonl: access to the file is denied: .*its words"):
        build(job)
    with pytest.raises(PermissionError):
        open_store("gs://account/data").read("a.jsonl")


def test_object_that_is_listed_and_then_not_found_is_no_bad_file(project, buckets, monkeypatch):
    write_jsonl(buckets / "a.jsonl", [{"id": 1}])
    monkeypatch.setattr(stand_ins.Gcs, "refusal", FileNotFoundError("a.jsonl"))
    with pytest.raises(sw.ShardwrightError, match=r"a\.jsonl: the file no longer exists"):
        build(project.job(source="gs://account/data", run={"on_bad_file": "skip"}))


@pytest.mark.parametrize("url", ["gs://account/data", AZURE])
@pytest.mark.parametrize("ending", ["jsonl", "parquet"])
def test_object_with_a_content_encoding_is_read_without_ranges(buckets, url, ending):
    rows = [{"id": number} for number in range(2000)]
    pq.write_table(pa.Table.from_pylist(rows), parquet := io.BytesIO(), row_group_size=500)
    data = parquet.getvalue() if ending == "parquet" else write_jsonl(buckets / ".plain", rows).read_bytes()
    write(buckets / f"a.encoded.{ending}", gzip.compress(data))
    assert load(url, shard_size=1000).rows == rows


def test_sftp_serves_as_source_and_output(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "paramiko", stand_ins.paramiko)
    rows, url = project.data(), f"sftp://me:hunter2@127.0.0.1{project.folder}"
    build(project.job({"dedup": {}}, source=f"{url}/data", output=f"{url}/cache"))
    assert rows_of(f"{url}/cache") == rows
    store = open_store(f"{url}/cache")
    assert store.is_create_exclusive() and not store.list("work/tmp")


def test_second_run_in_one_process_sees_what_changed_on_the_hub(project):
    project.data(1)
    with hub_repo(project.folder) as repo:
        source = {"paths": f"{repo.url}/data", "storage_options": repo.options}
        assert build(project.job(source=source)).rows == 10
        [file] = listed(**source).files
        assert not has_changed(file, Source(**source))
        project.data(2, 15)
        assert has_changed(file, Source(**source))
        assert len(rows_of(f"{repo.url}/cache", storage_options=repo.options)) == 10
        assert build(project.job(source=source)).rows == 30
        assert len(rows_of(f"{repo.url}/cache", storage_options=repo.options)) == 30
        project.data(3, 15)
        assert build(project.job(source=source)).rows == 45


def test_web_source_goes_through_the_environments_proxy(project, monkeypatch):
    rows = project.data(1)
    handler = partial(SimpleHTTPRequestHandler, directory=project.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with proxy_to(site := f"http://127.0.0.1:{server.server_port}") as proxy:
            monkeypatch.setenv("http_proxy", proxy.url)
            monkeypatch.setenv("no_proxy", "")
            assert load(f"{site}/data/0.jsonl").rows == rows
            assert {request.command for request in proxy.requests} == {"HEAD", "GET"}
        server.shutdown()
