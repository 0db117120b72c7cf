"""`serve` as a client of a Prefect server that is not its own."""

import signal
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import httpx
import pytest

from support import prefect_api as api
from support.services import wait_for

JOBS = ("left-on", "off? #1", "paused")


@pytest.fixture
def requests(prefect_api, monkeypatch):
    """The time and path of each request of the test's processes, which reach Prefect through a proxy."""
    seen = []

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            seen.append((time.monotonic(), self.path))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {"Content-Type": "application/json"}
            answer = client.request(self.command, self.path, content=body, headers=headers)
            self.send_response_only(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PATCH = forward

    with (
        httpx.Client(base_url=prefect_api.removesuffix("/api"), timeout=60, trust_env=False) as client,
        ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{proxy.server_port}/api")
        yield seen
        proxy.shutdown()


@contextmanager
def serving(project, cron="0 3 29 2 *"):
    project.data()
    for name in JOBS:
        project.job(name=name, output=name, schedule=cron)
        (project.folder / "job.yaml").rename(f"{name}.yaml")
    process = project.start("serve", *(f"{name}.yaml" for name in JOBS))
    try:
        wait_for(lambda: "Serving" in project.log.read_text())
        yield
    finally:
        process.send_signal(signal.SIGINT)
    project.finish(process, 130)


def test_all_jobs_take_one_request_every_ten_seconds(project, requests):
    def since_first_poll():
        polls = [n for n, (_, path) in enumerate(requests) if path.endswith("/get_scheduled_flow_runs")]
        return requests[polls[0] :] if polls else []

    with serving(project):
        wait_for(lambda: len(since_first_poll()) > 1)
        (first, _), (second, _) = since_first_poll()
        assert second - first >= 10


def test_what_was_switched_off_in_prefect_stays_off_when_serving_starts_again(project, prefect_api, requests):
    def deployments():
        return [api.call(prefect_api, f"deployments/name/shardwright/{quote(name)}") for name in JOBS]

    def switches():
        return [(not found["paused"], found["schedules"][0]["active"]) for found in deployments()]

    def change(path, **fields):
        httpx.patch(f"{prefect_api}/deployments/{path}", json=fields, trust_env=False).raise_for_status()

    with serving(project):
        _, off, paused = deployments()
        change(f"{off['id']}/schedules/{off['schedules'][0]['id']}", active=False)
        change(paused["id"], paused=True)
    assert switches() == [(False, True), (False, False), (False, True)]
    with serving(project, cron="0 4 29 2 *"):
        assert switches() == [(True, True), (True, False), (False, True)]
        assert project.log.read_text().count("switched off in Prefect") == 2
