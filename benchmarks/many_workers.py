"""How well one flow keeps a large cluster busy, and what that costs the flow's process.

`many_workers.py [--workers 256] [--shards 20000] [--seconds 3]`. The scheduler, the Dask workers,
the Prefect server and the run are all real. The workers share one process and start no children:
each builds its one-row shard in its own thread, and then waits until `--seconds` are over.
"""

import argparse
import asyncio
import json
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Client, Worker

import shardwright as sw
from shardwright.flows.server import LocalServer
from shardwright.shard.heartbeat import Heartbeat, Position
from shardwright.tasks import batch_runner
from shardwright.tasks.local_workers import LOOPBACK, OWN_DASK_CONFIG
from shardwright.tasks.messages import Returned

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support import services
from support.project import Project


class WaitingChild:
    """Stands in for `supervisor.Child`."""

    is_alive, position = True, Position()
    seconds = 0.0
    # Gets a line with the start and the end of each shard.
    log: Any = None

    def __init__(self, environment: object) -> None:
        pass

    def run(
        self, request: bytes, limits: object, output: object, poll: Callable[..., None], _: object
    ) -> Any:
        began = time.time()
        task, hints = pickle.loads(request)
        record = pickle.loads(task).run(Heartbeat(), hints)
        while (left := began + self.seconds - time.time()) > 0:
            time.sleep(min(left, 0.5))
            poll(self.position)
        os.write(self.log, f"{began} {time.time()}\n".encode())
        return Returned(pickle.dumps(record))

    def close(self) -> None:
        pass


async def host_workers(address: str, count: int, seconds: float, log: str) -> None:
    WaitingChild.seconds, WaitingChild.log = seconds, os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    batch_runner.Child = WaitingChild  # type: ignore[assignment, attr-defined, misc]
    dask.config.set(OWN_DASK_CONFIG)
    places = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0"}
    async with AsyncExitStack() as workers:
        for _ in range(count):
            await workers.enter_async_context(Worker(address, nthreads=1, memory_limit=0, **places))
        await asyncio.Event().wait()


def run_and_measure(project: Project, log: Path) -> dict[str, Any]:
    began, process = time.time(), project.start("run", "job.yaml")
    flow, samples, peak = psutil.Process(process.pid), [], 0
    while process.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            samples.append((time.time(), sum(flow.cpu_times()[:2])))
            peak = 1024 * int(Path(f"/proc/{flow.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.2)
    seconds = time.time() - began
    if "warning" in (said := project.finish(process).stderr):
        raise SystemExit(said)
    spans = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    during = [cpu for at, cpu in samples if first <= at <= last]
    return {
        "shards_run": len(spans),
        "seconds": seconds,
        "seconds_before_the_first_shard": first - began,
        "seconds_of_shards": last - first,
        "worker_seconds": sum(end - start for start, end in spans),
        "flow_cpu_seconds": samples[-1][1],
        "flow_cpu_seconds_during_shards": during[-1] - during[0],
        "flow_peak_mb": peak / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=256)
    parser.add_argument("--shards", type=int, default=20_000)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--host", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.host:
        asyncio.run(host_workers(given.host[0], given.workers, given.seconds, given.host[1]))
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PREFECT_HOME=folder, DO_NOT_TRACK="1")
        project, log = Project(Path(folder)), Path(folder, "shards.log")
        rows = project.data(given.shards, 1)
        with (
            LocalServer() as server,
            services.dask_scheduler() as (address, _),
            services.running(sys.executable, __file__, *sys.argv[1:], "--host", address, str(log)),
        ):
            server.wait_until_ready()
            os.environ["PREFECT_API_URL"] = server.api_url
            with Client(address) as client:
                client.wait_for_workers(given.workers, timeout=300)
            project.job(run={"cluster": address})
            figures = run_and_measure(project, log)
        if sorted(sw.open_dataset(str(project.cache)), key=lambda row: row["id"]) != rows:
            raise SystemExit("the rows differ from the source's")
    busy = figures["worker_seconds"] / given.workers
    figures |= {
        "busy_during_shards": busy / figures["seconds_of_shards"],
        "busy_during_the_command": busy / figures["seconds"],
        "flow_cores": figures["flow_cpu_seconds"] / figures["seconds"],
    }
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}, indent=2))


if __name__ == "__main__":
    main()
