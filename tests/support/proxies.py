"""An HTTP proxy on loopback that can answer in place of the server behind it."""

import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit


def s3_error(status, code, message="refused"):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


@contextmanager
def proxy_to(endpoint):
    """Gives its `url` and the `requests` so far. Its `answer(request)` may return a status and a body."""
    proxy = SimpleNamespace(requests=[], answer=lambda request: None)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            proxy.requests.append(SimpleNamespace(command=self.command, path=self.path))
            if answer := proxy.answer(self):
                (status, data), headers = answer, {}
            else:
                del self.headers["Expect"]
                path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()
                with closing(HTTPConnection(urlsplit(endpoint).netloc)) as server:
                    server.request(self.command, path, body, dict(self.headers))
                    reply = server.getresponse()
                    status, data, headers = reply.status, reply.read(), dict(reply.headers)
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(data)} | headers).items():
                if name not in ("Transfer-Encoding", "Connection"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        proxy.url = f"http://127.0.0.1:{server.server_port}"
        yield proxy
        server.shutdown()
