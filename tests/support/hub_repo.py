"""A folder served on loopback as one dataset repository of the Hugging Face Hub."""

import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

_API = "/api/datasets/owner/name"
_FILES = "/datasets/owner/name/resolve/main/"


@contextmanager
def hub_repo(folder):
    """Gives its `url` and `options`, the `requests` by path, and the bytes `sent` for each."""
    repo = SimpleNamespace(url="hf://datasets/owner/name", requests=Counter(), sent=Counter())

    def entry(path):
        kind, name = "directory" if path.is_dir() else "file", str(path.relative_to(folder))
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": str(path.stat().st_mtime_ns)}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, status = unquote(urlsplit(self.path).path), 200
            if path.startswith(_FILES) and (file := folder / path.removeprefix(_FILES)).is_file():
                data = file.read_bytes()
                if wanted := self.headers["Range"]:
                    first, last = map(int, wanted.removeprefix("bytes=").split("-"))
                    data, status = data[first : last + 1], 206
            elif path == f"{_API}/paths-info/main":
                asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
                data = json.dumps([entry(folder / n) for n in asked if (folder / n).exists()]).encode()
            elif (listed := folder / path.removeprefix(f"{_API}/tree/main").lstrip("/")).is_dir():
                data = json.dumps([entry(child) for child in listed.iterdir()]).encode()
            elif path in (_API, f"{_API}/revision/main"):
                data = b'{"id": "owner/name"}'
            else:
                data, status = b"", 404
            repo.requests[path] += 1
            repo.sent[path] += len(data)
            self.send_response(status)
            if status == 404:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        repo.options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        yield repo
        server.shutdown()
