import gc
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat
from threading import Barrier

import msgspec
import pytest

import shardwright as sw
from shardwright.cache import store as stores
from shardwright.cache.blobs import BlobWriter
from shardwright.cache.versions import list_versions, publish, read_manifest
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.watching import watched
from shardwright.job.source import Source
from shardwright.sources.discovery.listing import list_files
from support.archives import zipped
from support.jobs import build
from support.proxies import proxy_to, s3_error


@pytest.fixture(scope="module")
def shared_proxy(s3_endpoint):
    with proxy_to(s3_endpoint) as proxy:
        yield proxy


@pytest.fixture
def proxy(shared_proxy, s3):
    """In front of a fresh bucket, with the `options` and a `store` that go through it."""
    shared_proxy.answer, shared_proxy.requests = lambda request: None, []
    shared_proxy.options = s3.options | {"endpoint_url": shared_proxy.url}
    shared_proxy.store = stores.open_store(f"{s3.url}/cache", shared_proxy.options)
    return shared_proxy


def test_commit_that_meets_a_conflict_is_tried_again(project, s3, proxy):
    project.data(1)
    conflicts = [s3_error(409, "ConditionalRequestConflict")] * 2
    proxy.answer = lambda r: r.command == "PUT" and "/manifests/" in r.path and conflicts and conflicts.pop()
    result = build(project.job(output={"path": f"{s3.url}/cache", "storage_options": proxy.options}))
    assert (result.version, result.rows, conflicts) == (1, 10, [])


def test_conflict_that_never_ends_is_an_error(proxy, monkeypatch):
    monkeypatch.setattr(stores, "_CONFLICT_PAUSES", (0, 0))
    proxy.answer = lambda r: r.command == "PUT" and s3_error(409, "ConditionalRequestConflict", "busy")
    with pytest.raises(OSError, match="busy"):
        proxy.store.create("manifests/1", b"x")


def test_store_without_conditional_writes_is_found_before_the_build(project, s3, proxy):
    project.data(1)
    proxy.answer = lambda r: r.headers["If-None-Match"] and s3_error(501, "NotImplemented", "its words")
    with pytest.raises(sw.ShardwrightError, match=r"has no conditional writes.*its words"):
        build(project.job(output={"path": f"{s3.url}/cache", "storage_options": proxy.options}))
    assert not s3.fs.find(s3.url)


def test_store_that_ignores_the_condition_gets_a_warning(project, monkeypatch):
    project.data(1)
    monkeypatch.setattr(stores.RemoteStore, "_write_if_absent", stores.RemoteStore.replace)
    result = build(project.job(output=f"memory://{project.folder}"))
    assert result.rows == 10 and any("ignores If-None-Match" in line for line in result.log)


def test_small_blob_takes_one_request(proxy):
    with BlobWriter(proxy.store) as blob:
        blob.write(b"small")
        path = blob.keep()
    assert [request.command for request in proxy.requests] == ["PUT"]
    assert proxy.store.read(path) == b"small"


@pytest.mark.parametrize("failing", ["partNumber=2", "completing"])
def test_failed_upload_is_aborted(s3, proxy, monkeypatch, failing):
    monkeypatch.setattr(stores, "UPLOAD_BYTES", 5 << 20)

    def answer(request):
        completes = request.command == "POST" and "uploadId" in request.path
        return (completes or failing in request.path) and s3_error(403, "ExpiredToken", "it has expired")

    proxy.answer = answer
    with pytest.raises(PermissionError, match="expired"), BlobWriter(proxy.store) as blob:
        blob.write(bytes(6 << 20))
        blob.keep()
    gc.collect()
    assert any("partNumber=1" in request.path for request in proxy.requests)
    assert not s3.fs.list_multipart_uploads(s3.url.removeprefix("s3://")) and not s3.fs.find(s3.url)


@pytest.mark.parametrize("code", ["ExpiredToken", "InvalidObjectState"])
def test_forbidden_object_is_never_a_bad_file(project, s3, proxy, code):
    for name in "ab":
        s3.fs.pipe_file(f"{s3.url}/in/{name}.jsonl", b'{"id": 1}\n')
    job = project.job(
        source={"paths": f"{s3.url}/in", "storage_options": proxy.options}, run={"on_bad_file": "skip"}
    )
    proxy.answer = lambda r: r.command == "GET" and "b.jsonl" in r.path and s3_error(403, code, "its words")
    with pytest.raises(sw.ShardwrightError, match=r"in/b\.jsonl: access .* denied: its words") as caught:
        build(job)
    assert "on_bad_file" not in str(caught.value)
    proxy.answer = lambda request: None
    assert build(job).rows == 2


def test_refusal_in_the_middle_of_a_zip_is_no_corruption(project, s3, proxy):
    """s3fs gives a 400 the errno of a corrupt offset."""
    s3.fs.pipe_file(f"{s3.url}/a.zip", zipped({"a.jsonl": '{"id": 1}'}))
    answers = chain([None], repeat(s3_error(400, "InvalidRequest", "its words")))
    proxy.answer = lambda r: r.command == "GET" and r.path.endswith("a.zip") and next(answers)
    source = {"paths": f"{s3.url}/a.zip", "storage_options": proxy.options}
    with pytest.raises(OSError, match="its words"):
        build(project.job(source=source, run={"on_bad_file": "skip"}))


def test_each_page_of_a_listing_counts_as_progress(project, s3, proxy):
    def page(request):
        if "list-type" not in request.path or "max-keys=1&" in f"{request.path}&":
            return None
        number = int(request.path.partition("continuation-token=")[2].partition("&")[0] or 0)
        return 200, (
            f"<ListBucketResult><IsTruncated>{str(number < 19).lower()}</IsTruncated>"
            f"<NextContinuationToken>{number + 1}</NextContinuationToken>"
            f'<Contents><Key>cache/in/{number}.jsonl</Key><Size>9</Size><ETag>"e"</ETag></Contents>'
            "</ListBucketResult>"
        ).encode()

    s3.fs.pipe_file(f"{s3.url}/cache/in/0.jsonl", b"")
    proxy.answer, seen = page, set()
    source = Source(paths=f"{s3.url}/cache/in", storage_options=proxy.options)
    listing = list_files(source, project.folder, "/nowhere", lambda: seen.add(len(proxy.requests)))
    assert len(listing.files) == 20 and len(seen) >= 20
    monitor = Monitor(str)
    assert len(watched(lambda: proxy.store.list("in"), monitor, 60)) == 20 and monitor.ticks >= 20


@pytest.mark.skipif(
    os.environ.get("SHARDWRIGHT_TEST_S3") != "seaweedfs", reason="moto's conditional writes are not atomic"
)
def test_racing_publishers_each_get_a_version_of_their_own(project, s3):
    """SeaweedFS 4.16 was reported to let two conditional writes of one name pass."""
    project.data(1)
    manifest = build(project.job(output={"path": s3.url, "storage_options": s3.options}))._manifest
    store, start = stores.open_store(s3.url, s3.options), Barrier(8)

    def commit(path, data):
        start.wait(60)
        return store.create(path, data)

    def publisher(name):
        start.wait(60)
        return publish(store, msgspec.structs.replace(manifest, name=name), always=True).version

    names = [f"run {number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        for path in (f"round/{number}" for number in range(10)):
            won = list(pool.map(commit, [path] * 8, map(str.encode, names)))
            assert sum(won) == 1 and store.read(path).decode() == names[won.index(True)]
        versions = list(pool.map(publisher, names))
    assert sorted(versions) == list_versions(store)[1:] == list(range(2, 10))
    assert [read_manifest(store, version).name for version in versions] == names
    assert store.read("manifest.json") == store.read("manifests/00000009.json")
