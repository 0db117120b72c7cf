"""What it costs a filter to count and sample the rows that it drops: `drops.py [MEGABYTES]`.

A filter that drops half of the rows is run in this process, where the CPU time inside the counting can
be set against that of the whole build.
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shardwright.coordinator.findings import gather_findings
from shardwright.flows import pipeline
from shardwright.flows.run import Run
from shardwright.job.loading import load_job
from shardwright.shard.heartbeat import Heartbeat
from shardwright.shard.retry_hints import RetryHints
from shardwright.shard.step_stats import StatsCollector
from shardwright.tasks.reporter import Reporter

spent: list[float] = []


class InProcess:
    def run(self, tasks: Any, count: int, done: Any) -> None:
        for task in tasks:
            done(task, task.run(Heartbeat(), RetryHints()))

    def close(self) -> None:
        pass


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        start = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - start)
        return result

    return call


def write_rows(path: Path, megabytes: int, words: int) -> None:
    rng = random.Random(0)
    text = " ".join(f"w{rng.randrange(10**4):04}" for _ in range(100_000))
    with path.open("w") as file:
        for number in range(megabytes * 10**6 // (6 * words + 50)):
            start = rng.randrange(len(text) - 6 * words)
            row = {"id": number, "text": text[start : start + 6 * words], "score": round(rng.random(), 4)}
            file.write(json.dumps(row) + "\n")


def main(megabytes: int) -> None:
    for name in ("add_input", "add_output", "drop", "close"):
        setattr(StatsCollector, name, timed(getattr(StatsCollector, name)))
    pipeline.gather_findings = timed(gather_findings)
    print("| words a row | CPU of the build | of it, counting and sampling |\n|---|---|---|")
    # The first build pays for the imports.
    for size, words in ((1, 10), (megabytes, 10), (megabytes, 400)):
        with tempfile.TemporaryDirectory() as folder:
            write_rows(source := Path(folder, "rows.jsonl"), size, words)
            job = {"source": str(source), "steps": [{"filter": "score > 0.5"}], "output": f"{folder}/cache"}
            run = Run(load_job(job))
            run.executor = lambda plan, reporter: InProcess()
            spent.clear()
            start = time.process_time()
            pipeline.build_cache(run, Reporter())
            seconds = time.process_time() - start
        if size == megabytes:
            print(f"| {words} | {seconds:.2f} s | {sum(spent) / seconds:.1%} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
