"""Archives and folders of files on S3, on a web server and on the Hub."""

import functools
import http.server
import threading

import pytest

from support.archives import packed, tarred, zipped
from support.hub_server import hub_server
from support.jobs import build, rows_of
from support.sources import load

MEMBERS = {"a/x.jsonl": '{"n": 1}\n', "a/y.csv": "n\n2\n", "b.jsonl": '{"n": 3}\n'}


def test_archives_and_images_on_s3(s3, tmp_path):
    files = {
        "d.zip": zipped(MEMBERS),
        "d.tgz": tarred(MEMBERS, "gz"),
        "images/metadata.csv": b"file_name,n\n7.png,7\n",
    }
    files |= {f"images/{n}.png": bytes([n]) for n in range(8)}
    s3.fs.pipe({f"{s3.url}/{name}": data for name, data in files.items()})
    for path in (f"zip://a::{s3.url}/d.zip", f"{s3.url}/d.tgz/a/*"):
        assert load(path, shard_size=5, storage_options=s3.options).rows == [{"n": 1}, {"n": 2}]
    source = {"paths": f"{s3.url}/images", "format": "files", "storage_options": s3.options}
    build({"source": source, "output": str(tmp_path)})
    assert [(row["bytes"], row["n"]) for row in rows_of(tmp_path)] == [
        (bytes([n]), n if n == 7 else None) for n in range(8)
    ]


@pytest.mark.parametrize(("scheme", "name"), [("zip", "d.zip"), ("tar", "d.tar.gz")])
def test_archive_is_downloaded_once_from_a_server_without_ranges(tmp_path, scheme, name):
    packed(tmp_path / name, MEMBERS)
    downloads = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            if self.command == "GET":
                downloads.append(self.path)

    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        loaded = load(
            f"{scheme}://**/*.jsonl::http://127.0.0.1:{server.server_port}/{name}?v=1", shard_size=5
        )
        server.shutdown()
    assert (loaded.rows, downloads) == ([{"n": 1}, {"n": 3}], [f"/{name}?v=1"])


def test_webdataset_and_images_on_the_hub(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    with hub_server() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.push("a/tars", {"train-0.tar": tarred({"1.jpg": "one", "1.cls": "7"})})
        hub.push(
            "a/images",
            {"train/1.png": "one", "train/2.png": "two", "train/metadata.csv": "file_name,n\n2.png,7\n"},
        )
        build({"source": {"hub": "a/tars"}, "output": str(tmp_path / "tars")})
        result = build({"source": {"hub": "a/images", "format": "files"}, "output": str(tmp_path / "images")})
    assert rows_of(tmp_path / "tars") == [{"__key__": "1", "jpg": b"one", "cls": 7}]
    assert [(row["bytes"], row["n"]) for row in rows_of(tmp_path / "images")] == [(b"one", None), (b"two", 7)]
    assert result.shards["total"] == 1
