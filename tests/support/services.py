"""Real servers on loopback."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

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
    with running(sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)):
        wait_for(lambda: is_listening(port))
        yield f"http://127.0.0.1:{port}"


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
