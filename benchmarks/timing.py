"""Run one tool on one job as a whole process, and measure it."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from shardwright.cache.store import open_store
from shardwright.cache.versions import read_manifest

HERE = Path(__file__).resolve().parent
BENCH = HERE.parent / ".bench"
# A RAM disk here keeps a slow disk out of the figures.
DATA = Path(os.environ.get("BENCH_DATA") or BENCH)
OUTPUT = DATA / "output"
PEERS = Path(os.environ.get("BENCH_PEERS") or BENCH / "peers")
REPEATS = int(os.environ.get("BENCH_REPEATS", "3"))

Digest = Callable[[Iterable[Path]], list[int]]


@dataclass
class Tool:
    name: str
    command: Sequence[object]
    environment: dict[str, str] = field(default_factory=dict)
    source: object = None
    may_fail: bool = False
    # For a tool so slow that more runs would change no conclusion.
    runs_once: bool = False


@dataclass
class Timing:
    name: str
    runs: list[float] = field(default_factory=list)
    cpu_runs: list[float] = field(default_factory=list)
    # The peak of the largest Dask worker together with its child, in bytes.
    worker_memory: int = 0
    # Of the process that was started, in the last run: its peak, and its CPU at the last look.
    memory: int = 0
    own_cpu: float = 0
    digest: list[int] | None = None
    # The last line of its error, for a tool that may fail.
    failure: str = ""
    printed: dict[str, Any] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return statistics.median(self.runs)

    @property
    def cpu(self) -> float:
        return statistics.median(self.cpu_runs)

    def __str__(self) -> str:
        if len(self.runs) == 1:
            return f"{self.seconds:.3g} s, in one run"
        return f"{self.seconds:.3g} s ({min(self.runs):.3g} to {max(self.runs):.3g})"


def ours(
    source: object, *steps: object, name: str = "shardwright", workers: int = 2, **environment: str
) -> Tool:
    job = {
        "name": "bench",
        "source": source,
        "steps": steps,
        "output": str(OUTPUT),
        "run": {"workers": workers},
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=BENCH / "jobs", delete=False) as file:
        json.dump(job, file, default=str)
    return Tool(
        name, [sys.executable, "-P", "-m", "shardwright", "run", file.name, "--json"], environment, source
    )


def peer(job: str, source: object) -> Tool:
    name = job.partition("_")[0]
    python = sys.executable if name in ("bare", "shardwright") else PEERS / "bin/python"
    return Tool(
        "bare loop" if name == "bare" else name, [python, HERE / "peers.py", job, source, OUTPUT], {}, source
    )


def clear_output() -> None:
    shutil.rmtree(OUTPUT, ignore_errors=True)


def measure(
    *tools: Tool,
    digest: Digest | None = None,
    before: Callable[[], None] = clear_output,
    repeats: int = REPEATS,
) -> list[Timing]:
    """The tools take turns, so that a machine whose speed drifts treats them alike."""
    timings = [Timing(tool.name) for tool in tools]
    for turns_left in reversed(range(repeats)):
        for tool, timing in zip(tools, timings, strict=True):
            if tool.runs_once and turns_left:
                continue
            before()
            _warm(tool.source)
            _run(tool, timing)
            print(f"  {tool.name}: {timing.runs[-1]:.3g} s", file=sys.stderr, flush=True)
            if not turns_left and not timing.failure:
                timing.digest = digest(_output_files(timing)) if digest else timing.printed.get("digest")
    return timings


def _warm(source: object) -> None:
    """Every tool finds its input in the page cache."""
    buffer = bytearray(1 << 20)
    for file in filter(Path.is_file, source.rglob("*")) if isinstance(source, Path) else ():
        with open(file, "rb", buffering=0) as handle:
            while handle.readinto(buffer):
                pass


def _run(tool: Tool, timing: Timing) -> None:
    environment = {key: value for key, value in (os.environ | tool.environment).items() if value}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        busy, began = _busy_seconds(), time.perf_counter()
        process = subprocess.Popen(list(map(str, tool.command)), stdout=out, stderr=errors, env=environment)
        threading.Thread(target=_watch_memory, args=(process.pid, timing), daemon=True).start()
        status = process.wait()
        seconds = time.perf_counter() - began
        timing.cpu_runs.append(_busy_seconds() - busy)
        out.seek(0)
        errors.seek(0)
        if status and not tool.may_fail:
            raise SystemExit(f"{tool.name} failed:\n{errors.read()[-1500:]}")
        if status:
            timing.failure = errors.read().strip().rpartition("\n")[2]
        last = out.read().rstrip().rpartition("\n")[2]
    timing.printed = json.loads(last) if last.startswith("{") else {}
    # A reader times its own loop, since a training run pays for its start only once.
    timing.runs.append(timing.printed["seconds"] if "digest" in timing.printed else seconds)


def _busy_seconds() -> float:
    """Of the whole machine, so that the Prefect server and killed children count too."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def _watch_memory(pid: int, timing: Timing) -> None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        while process.is_running():
            time.sleep(0.5)
            timing.memory = _peak_memory(process) or timing.memory
            timing.own_cpu = sum(process.cpu_times()[:2])
            for worker in process.children():
                with suppress(psutil.Error):
                    if "local_workers" in " ".join(worker.cmdline()):
                        peak = sum(map(_peak_memory, [worker, *worker.children()]))
                        timing.worker_memory = max(timing.worker_memory, peak)


def _peak_memory(process: psutil.Process) -> int:
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return int(process.memory_info().rss)


def _output_files(timing: Timing) -> list[Path]:
    if "version" in timing.printed:
        return [OUTPUT / part.path for part in read_manifest(open_store(OUTPUT)).parts]
    if "files" in timing.printed:
        return list(map(Path, timing.printed["files"]))
    return [
        file
        for file in sorted(OUTPUT.iterdir())
        if file.suffix in (".arrow", ".parquet", ".jsonl", ".bin", ".ds")
    ]
