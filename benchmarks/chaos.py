"""Kill, freeze and interrupt a running job at random, and check that nothing hangs, is lost or is left.

`chaos.py [--faults 1000] [--seed 0]`. Half of the faults hit jobs on local disk and half jobs on S3,
for which SeaweedFS's `weed` must be on the PATH. The seed fixes the faults and their delays.
"""

import argparse
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import s3fs

import shardwright as sw
from shardwright.flows.server import LocalServer

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support import services
from support.jobs import build, write_jsonl
from support.project import Project

FILES, ROWS = 24, 400
STEP = """
    def step(row):
        time.sleep(float(os.environ.get("ROW_SECONDS", 0)))
        return {"n": len(row["text"])}
"""
HANG_SECONDS = 180
# How often each is drawn.
FAULTS = {
    ("child", "kill"): 5,
    ("child", "freeze"): 3,
    ("child", "interrupt"): 2,
    ("worker", "kill"): 3,
    ("worker", "freeze"): 2,
    ("worker", "interrupt"): 2,
    ("flow", "kill"): 1,
    ("flow", "freeze"): 1,
    ("flow", "interrupt"): 1,
    ("flow", "terminate"): 1,
}
SIGNALS = {
    "kill": signal.SIGKILL,
    "freeze": signal.SIGSTOP,
    "interrupt": signal.SIGINT,
    "terminate": signal.SIGTERM,
}
MODULES = {"child": "tasks.child", "worker": "tasks.local_workers"}


@dataclass
class Chaos:
    rng: random.Random
    faults: Counter[str] = field(default_factory=Counter)
    runs: Counter[int] = field(default_factory=Counter)
    jobs: int = 0
    s3_pauses: int = 0
    slowest_stop: float = 0

    def finish_job(self, project: Project, until: int, s3_server: subprocess.Popen[bytes] | None) -> None:
        """Run again and again, with faults until there have been `until`, up to a run that succeeds."""
        while True:
            process, began = project.start("run", "job.yaml"), time.monotonic()
            while process.poll() is None:
                if time.monotonic() - began > HANG_SECONDS:
                    raise SystemExit(f"a run hangs:\n{project.log.read_text()}")
                time.sleep(self.rng.uniform(0.3, 2.2))
                if self.faults.total() < until and "new or changed" in project.log.read_text():
                    self._strike(project, process)
                    if s3_server and self.rng.random() < 0.15:
                        self.s3_pauses += 1
                        self._pause(s3_server.pid)
            project.assert_no_orphans()
            self.runs[process.returncode] += 1
            log = project.log.read_text()
            out_of_attempts = process.returncode == 1 and "attempts made" in log
            # A child or a worker that gets SIGINT while it starts has no handler yet, and Python says so.
            has_traceback = log.count("Traceback") > len(re.findall(r"KeyboardInterrupt$", log, re.MULTILINE))
            if has_traceback or not (process.returncode in (0, 130, -signal.SIGKILL) or out_of_attempts):
                raise SystemExit(f"a run ended with status {process.returncode}:\n{log}")
            if process.returncode == 0:
                return

    def _strike(self, project: Project, flow: subprocess.Popen[str]) -> None:
        [(target, action)] = self.rng.choices(list(FAULTS), list(FAULTS.values()))
        pids = [flow.pid] if target == "flow" else [found.pid for found in project.processes(MODULES[target])]
        pick = self.rng.random()
        if not pids or flow.poll() is not None:
            return
        with suppress(ProcessLookupError):
            if (target, action) == ("flow", "freeze"):
                self._pause(flow.pid)  # Nothing watches the flow's process, so it is let go again.
            else:
                os.kill(pids[int(pick * len(pids))], SIGNALS[action])
            self.faults[f"{action} {target}"] += 1
        if target == "flow" and action in ("interrupt", "terminate"):
            began = time.monotonic()
            flow.wait(HANG_SECONDS)
            self.slowest_stop = max(self.slowest_stop, time.monotonic() - began)

    def _pause(self, pid: int) -> None:
        os.kill(pid, signal.SIGSTOP)
        time.sleep(self.rng.uniform(1, 6))
        os.kill(pid, signal.SIGCONT)


def one_job(chaos: Chaos, until: int, s3: tuple[str, subprocess.Popen[bytes]] | None) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        project = Project(Path(folder))
        for number in range(FILES):
            rows = [
                {"id": number * ROWS + n, "text": f"text {chaos.rng.randrange(FILES * ROWS * 4)}"}
                for n in range(ROWS)
            ]
            write_jsonl(f"data/{number:02}.jsonl", rows)
        project.code(STEP)
        steps = [{"map": "steps.py:step"}, {"dedup": {}}]
        build({"source": "data", "steps": steps, "output": "clean"})

        places: dict[str, Any] = {"source": "data", "output": "cache"}
        options = services.s3_options(s3[0]) if s3 else None
        if options:
            (filesystem := s3fs.S3FileSystem(**options)).mkdir(bucket := f"s3://chaos-{chaos.jobs}")
            filesystem.put("data", f"{bucket}/data", recursive=True)
            places = {
                "source": {"paths": f"{bucket}/data", "storage_options": options},
                "output": {"path": f"{bucket}/cache", "storage_options": options},
            }
        project.job(*steps, **places, run={"workers": 2, "stall_timeout": 3, "retries": 3})
        os.environ["ROW_SECONDS"] = "0.002"
        chaos.finish_job(project, until, s3 and s3[1])
        del os.environ["ROW_SECONDS"]
        built = sw.open_dataset(f"{bucket}/cache" if options else "cache", storage_options=options)
        if list(built) != list(sw.open_dataset("clean")):
            raise SystemExit("the rows differ from those of a clean run")
        project.cli("verify", "job.yaml")
        chaos.jobs += 1
        print(
            f"job {chaos.jobs} is right, after {chaos.faults.total()} faults in all",
            file=sys.stderr,
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chaos, began = Chaos(random.Random(arguments.seed)), time.monotonic()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(PREFECT_HOME=home, AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1")
        with LocalServer() as server, services.seaweedfs() as s3:
            server.wait_until_ready()
            os.environ["PREFECT_API_URL"] = server.api_url
            for until, store in ((arguments.faults // 2, None), (arguments.faults, s3)):
                while chaos.faults.total() < until:
                    one_job(chaos, until, store)
    figures = {key: value for key, value in vars(chaos).items() if key != "rng"}
    print(json.dumps(figures | {"seconds": round(time.monotonic() - began)}, indent=2))


if __name__ == "__main__":
    main()
