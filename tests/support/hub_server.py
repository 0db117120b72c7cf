"""The Hugging Face Hub's API for datasets on loopback, with commits, pages, gates and refusals.

Its routes, headers and error codes are those that huggingface_hub asks for and acts on.
"""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 50
TOKEN = "hf_onlyForTests"
_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


def _hash(data):
    return hashlib.sha1(data).hexdigest()


def _error(status, code):
    return status, {"X-Error-Code": code}, b""


class Hub:
    def __init__(self):
        self.url = ""
        # By dataset, then by revision: the commit, and its files.
        self.datasets = {}
        self.gated, self.private = set(), set()
        self.requests, self.tokens = [], set()
        # Is given each request's path, and may return the answer: a status, headers and a body.
        self.intercept = lambda path: None

    def push(self, name, files, revision="main"):
        files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        commit = _hash(repr(sorted(files.items())).encode())
        self.datasets.setdefault(name, {}).update(dict.fromkeys([revision, commit], (commit, files)))
        return commit

    def answer(self, target, headers, body):
        path, query = urlsplit(target)[2:4]
        self.requests.append(path)
        self.tokens.add(headers["Authorization"])
        if answer := self.intercept(path):
            return answer
        if not (match := _API.fullmatch(path) or _FILE.fullmatch(path)):
            return 404, {}, b""
        name, route, revision, inner = (unquote(part or "") for part in match.groups())
        has_token = headers["Authorization"] == f"Bearer {TOKEN}"
        if name not in self.datasets or (name in self.private and not has_token):
            # The Hub tells a stranger nothing of which datasets exist.
            return _error(404, "RepoNotFound") if has_token else (401, {}, b"")
        if (revision or "main") not in self.datasets[name]:
            return _error(404, "RevisionNotFound")
        commit, files = self.datasets[name][revision or "main"]
        if route == "resolve":
            if name in self.gated and not has_token and inner != "README.md":
                return _error(401, "GatedRepo")
            return self._file(commit, files.get(inner), headers["Range"])
        if route in ("", "revision"):
            return 200, {}, json.dumps({"id": name, "sha": commit}).encode()
        folders = {file[: cut.start()] for file in files for cut in re.finditer("/", file)}
        entries = [{"type": "directory", "path": folder, "size": 0, "oid": "0"} for folder in sorted(folders)]
        entries += [
            {"type": "file", "path": p, "size": len(d), "oid": _hash(d)} for p, d in sorted(files.items())
        ]
        if route == "paths-info":
            return 200, {}, json.dumps([e for e in entries if e["path"] in parse_qs(body)["paths"]]).encode()
        if inner and inner not in folders:
            return _error(404, "EntryNotFound")
        return self._tree(path, parse_qs(query), inner, entries)

    def _tree(self, path, query, folder, entries):
        deep = query.get("recursive", [""])[0].lower() == "true"
        below = re.compile(re.escape(folder and f"{folder}/") + (".+" if deep else "[^/]+"))
        entries = [entry for entry in entries if below.fullmatch(entry["path"])]
        stop = int(query.get("cursor", [0])[0]) + PAGE
        link = {"Link": f'<{self.url}{path}?recursive={deep}&cursor={stop}>; rel="next"'}
        return 200, link if stop < len(entries) else {}, json.dumps(entries[stop - PAGE : stop]).encode()

    def _file(self, commit, data, wanted):
        headers = {"X-Repo-Commit": commit}
        if data is None:
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        headers["ETag"] = f'"{_hash(data)}"'
        if not wanted:
            return 200, headers, data
        first, last = wanted.removeprefix("bytes=").split("-")
        return 206, headers, data[int(first) : int(last or len(data)) + 1]


@contextmanager
def hub_server():
    hub = Hub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
            status, headers, body = hub.answer(self.path, self.headers, sent)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hub.url = f"http://127.0.0.1:{server.server_port}"

        def stop():
            server.shutdown()
            server.server_close()

        hub.stop = stop
        yield hub
        server.shutdown()
