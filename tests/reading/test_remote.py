import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.reading.storage import retries
from support.caches import ids_of, make_cache, numbered
from support.services import wait_for


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_PAUSES", (0, 0, 0))


@pytest.fixture
def web(tmp_path):
    """A cache of 300 rows over HTTP. `fault(path, attempt)` may give a status, "hang" or "whole"."""
    make_cache(tmp_path, numbered([100, 200], text_bytes=100), block_bytes=2000)
    site = SimpleNamespace(requests=Counter(), fault=lambda path, attempt: None, folder=tmp_path)
    over, site.threads = threading.Event(), set(threading.enumerate())

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests[key := (self.path, self.headers["Range"])] += 1
            file, fault = tmp_path / self.path.lstrip("/"), site.fault(self.path, site.requests[key])
            if fault == "hang":
                over.wait()
            elif isinstance(fault, int) or not file.exists():
                self.send_error(fault or 404)
            else:
                data, ranged = file.read_bytes(), self.headers["Range"] and fault != "whole"
                if ranged:
                    first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
                    data = data[first : last + 1]
                self.send_response(206 if ranged else 200)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        site.fetches = lambda: [count for (path, _), count in site.requests.items() if "/data/" in path]
        yield site
        over.set()
        server.shutdown()


def test_order_is_the_same_as_on_disk_and_workers_share_each_fetch(web):
    loader = sw.Loader(sw.open_dataset(web.url).shuffle(), 10, num_workers=3)
    assert web.fetches() == []
    assert [row for batch in loader for row in batch["id"]] == ids_of(sw.open_dataset(web.folder).shuffle())
    assert set(web.fetches()) == {1}


def test_blocks_are_fetched_before_they_are_asked_for(web):
    batches = sw.open_dataset(web.url).batches(1)
    next(batches)
    wait_for(lambda: len(web.fetches()) > 13, seconds=30)


@pytest.mark.parametrize("fault", [503, "hang"])
def test_request_that_fails_or_hangs_is_tried_again(web, monkeypatch, fault):
    monkeypatch.setenv("SHARDWRIGHT_READ_TIMEOUT", "1")
    web.fault = lambda path, attempt: fault if attempt == 1 else None
    assert ids_of(sw.open_dataset(web.url, "train[:100]")) == list(range(100))


def test_silent_server_is_an_error_for_parts_and_manifests(web, monkeypatch):
    ds = sw.open_dataset(web.url)
    monkeypatch.setenv("SHARDWRIGHT_READ_TIMEOUT", "0.1")
    web.fault = lambda path, attempt: "hang"
    with pytest.raises(sw.ShardwrightError, match=r"/data/\w+\.arrow could not be read.*no answer"):
        list(ds)
    with pytest.raises(sw.ShardwrightError, match=r"manifest.*no answer"):
        sw.open_dataset(web.url)


def test_password_in_the_address_reaches_no_message(web):
    web.fault = lambda path, attempt: 500
    with pytest.raises(sw.ShardwrightError, match="500") as caught:
        sw.open_dataset(web.url.replace("://", "://reader:dummy-password@"))
    assert "dummy-password" not in str(caught.value)


def test_server_without_ranges_sends_each_part_once(web):
    web.fault = lambda path, attempt: "whole"
    assert ids_of(sw.open_dataset(web.url)) == list(range(300))
    assert sum(web.fetches()) == 2


def test_server_without_ranges_sends_a_part_once_for_some_of_its_columns(web):
    make_cache(web.folder, numbered([1000], text_bytes=500), block_bytes=50_000)
    web.fault = lambda path, attempt: "whole"
    assert ids_of(sw.open_dataset(web.url, columns=["id"])) == list(range(1000))
    assert sum(web.fetches()) == 1


@pytest.mark.parametrize("damage", ["missing", "cut short", "damaged"])
def test_bad_part_is_named_and_its_repair_is_seen(web, damage):
    part = next((web.folder / "data").iterdir())
    whole = part.read_bytes()
    part.write_bytes(
        whole[: len(whole) // 2] if damage == "cut short" else whole.replace(b"row", b"\xff" * 3)
    )
    if damage == "missing":
        part.unlink()
    with pytest.raises(sw.ShardwrightError, match=f"{part.name} is {damage}"):
        list(sw.open_dataset(web.url))
    wait_for(
        lambda: (
            not any(thread.name == "shardwright-read" for thread in set(threading.enumerate()) - web.threads)
        )
    )
    part.write_bytes(whole)
    assert ids_of(sw.open_dataset(web.url)) == list(range(300))


def test_node_cache_stays_within_its_limit(web, alone, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_BLOCK_CACHE_GB", "0.00001")
    (alone / "notes.txt").write_text("not ours")
    ds = sw.open_dataset(web.url)
    assert [ds[row]["id"] for row in range(300)] == list(range(300))
    assert 0 < sum(path.stat().st_size for path in alone.glob("*.block")) <= 10_000
    assert (alone / "notes.txt").exists()


def test_node_with_nowhere_to_write_still_reads(web, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_BLOCK_CACHE", str(web.folder / "manifest.json" / "blocks"))
    assert sorted(ids_of(sw.open_dataset(web.url).shuffle())) == list(range(300))


def test_lone_arrow_file_opens_from_s3(s3):
    make_cache(s3.url, numbered([30]), options=s3.options)
    (part,) = s3.fs.ls(f"{s3.url}/data")
    assert ids_of(sw.open_dataset(f"s3://{part}", storage_options=s3.options)) == list(range(30))


def test_eight_ranks_on_eight_nodes_fetch_a_shuffled_cache_about_once(s3, monkeypatch, remote_reads):
    monkeypatch.setenv("SHARDWRIGHT_BLOCK_CACHE_GB", "0")
    edges = np.cumsum([0, 3000, 500, 9000, 40, 7460])
    tables = [pa.table({"id": np.arange(low, high)}) for low, high in pairwise(edges)]
    make_cache(s3.url, tables, block_bytes=1800, options=s3.options)
    ds = sw.open_dataset(s3.url, storage_options=s3.options).shuffle(buffer_size=3500)
    remote_reads.clear()
    rows = [row for rank in range(8) for batch in sw.Loader(ds, 100, rank, 8) for row in batch["id"]]
    assert sorted(rows) == list(range(20_000))
    assert sum(len(data) for _, data in remote_reads) <= 1.2 * s3.fs.du(f"{s3.url}/data")
