"""Real servers on loopback."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

_NO_PUBLIC_HTTP = ("--dashboard-address", "127.0.0.1:0")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=90):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} never held"
        time.sleep(0.05)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*command, **options):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def moto_server():
    port = free_port()
    with running(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)) as process:
        wait_for(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}", process


def s3_options(endpoint):
    return {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": endpoint}


@contextmanager
def seaweedfs():
    """Needs `weed` on the PATH."""
    ports = {
        f"{role}.port{kind}": free_port()
        for role in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    with tempfile.TemporaryDirectory() as folder:
        keys = {"accessKey": "dummy-key", "secretKey": "dummy-secret"}
        identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.ip.bind": "127.0.0.1",
            "s3.config": f"{folder}/s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 500,
        }
        with running(
            "weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())
        ) as process:
            wait_for(lambda: is_listening(ports["s3.port"]))
            yield f"http://127.0.0.1:{ports['s3.port']}", process


@contextmanager
def dask_scheduler():
    port = free_port()
    arguments = ["--host", "127.0.0.1", "--port", str(port), "--no-dashboard", *_NO_PUBLIC_HTTP]
    with running(sys.executable, "-m", "dask", "scheduler", *arguments) as process:
        wait_for(lambda: is_listening(port))
        yield f"tcp://127.0.0.1:{port}", process


def dask_worker(address, threads=1):
    """In a folder of its own, so that it has none of the test's files at hand."""
    arguments = ["--host", "127.0.0.1", "--nthreads", str(threads), "--no-nanny", "--no-dashboard"]
    return running(sys.executable, "-m", "dask", "worker", address, *arguments, *_NO_PUBLIC_HTTP, cwd="/")
