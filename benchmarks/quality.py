"""`quality: fineweb` beside datatrove's four filters: agreement, speed on one core, and memory.

    python benchmarks/quality.py web.jsonl

The file has real pages in a column `text`, as web_text.py writes them. Speed is by CPU time, after a few
other pages have loaded the libraries, and each page is judged once. datatrove is timed on its filters
alone. shardwright is timed in a real build, so its step also counts and samples what it drops.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

PEERS = Path(__file__).resolve().parents[1] / ".bench/peers/bin/python"
START_UP_PAGES = 8
LEAST_AGREEMENT = 0.995

# The reason and no text for a page that is dropped, and no reason and the text for one that is kept.
Verdict = list[str | None]


def write(path: Path, texts: Iterable[str]) -> Path:
    with open(path, "w") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
    return path


def read(path: Path) -> list[str]:
    with open(path, encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def datatrove(first: Path, pages: Path) -> tuple[float, list[Verdict]]:
    from datatrove.data import Document
    from datatrove.pipeline import filters

    recipe = [
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
    ]

    def verdict(document: Any) -> Verdict:
        failures = (found for step in recipe if (found := step.filter(document)) is not True)
        return next(([reason, None] for _, reason in failures), None) or [None, document.text]

    for source in (first, pages):
        documents = [Document(text, id="") for text in read(source)]
        began = time.process_time()
        verdicts = list(map(verdict, documents))
    return time.process_time() - began, verdicts


def ours(first: Path, pages: Path) -> tuple[float, float, list[Verdict]]:
    """The seconds of the step, and of the whole build with its reading and writing."""
    import shardwright as sw
    from shardwright.flows.pipeline import build_cache
    from shardwright.flows.run import Run
    from shardwright.job.loading import load_job
    from shardwright.shard.heartbeat import Heartbeat
    from shardwright.shard.retry_hints import RetryHints
    from shardwright.shard.step_stats import StatsCollector
    from shardwright.steps.quality.step import Quality
    from shardwright.tasks.reporter import Reporter

    class InThisProcess:
        def run(self, tasks: Any, count: int, done: Any) -> None:
            for task in tasks:
                done(task, task.run(Heartbeat(), RetryHints()))

        def close(self) -> None:
            pass

    def build(source: Path, drop: bool) -> Any:
        output = source.with_suffix(f".{drop}")
        run = Run(load_job({"source": source, "steps": [{"quality": {"drop": drop}}], "output": output}))
        run.executor = lambda plan, reporter: InThisProcess()
        build_cache(run, Reporter())
        return sw.open_dataset(output)

    def timed(method: Any) -> Any:
        def call(*arguments: Any) -> Any:
            began = time.process_time()
            result = method(*arguments)
            seconds.append(time.process_time() - began)
            return result

        return call

    seconds: list[float] = []
    Quality.apply = timed(Quality.apply)
    StatsCollector.drop, StatsCollector.measure = timed(StatsCollector.drop), timed(StatsCollector.measure)
    for source in (first, pages):
        seconds.clear()
        began = time.process_time()
        kept = build(source, drop=True)
    step, whole, texts = sum(seconds), time.process_time() - began, iter(kept["text"])
    reasons = build(pages, drop=False)["quality_reason"]
    return step, whole, [[reason, None if reason else next(texts)] for reason in reasons]


def peak_memory(folder: Path, texts: Sequence[str], copies: int) -> float:
    """In MB, of the child that runs one shard of that many copies."""
    import psutil
    from timing import _peak_memory

    source = write(folder / f"{copies}.jsonl", (text for _ in range(copies) for text in texts))
    job = {"source": source, "steps": [{"quality": "fineweb"}], "output": source.with_suffix(".cache")}
    source.with_suffix(".yaml").write_text(
        json.dumps(job | {"run": {"direct": True, "shard_size": "10GB"}}, default=str)
    )
    command = [sys.executable, "-P", "-m", "shardwright", "run", source.with_suffix(".yaml")]
    peak = 0
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max([peak, *map(_peak_memory, psutil.Process(process.pid).children(recursive=True))])
            time.sleep(0.1)
    if process.returncode:
        raise SystemExit("the run failed")
    return peak / 1e6


def main(options: argparse.Namespace, folder: Path) -> None:
    every = list(dict.fromkeys(read(options.pages)))
    random.Random(0).shuffle(every)
    texts, megabytes = [], 0.0
    for text in every[START_UP_PAGES:]:
        if megabytes < options.mb:
            texts.append(text)
            megabytes += len(text.encode()) / 1e6
    files = write(folder / "first.jsonl", every[:START_UP_PAGES]), write(folder / "pages.jsonl", texts)
    step, whole, own = ours(*files)
    peer, theirs = json.loads(subprocess.check_output([options.peers, "-P", __file__, "datatrove", *files]))

    print(f"\n### quality, on {len(texts):,} pages ({megabytes:.1f} MB)\n")
    print("| tool | CPU | MB/s | against datatrove |\n|---|---|---|---|")
    for name, seconds in (("quality", step), ("with reading and writing", whole), ("datatrove", peer)):
        print(f"| {name} | {seconds:.3g} s | {megabytes / seconds:.3g} | {peer / seconds:.0f}x |")
    differing = [(one[0], other[0]) for one, other in zip(own, theirs, strict=True) if one != other]
    kept = sum(reason is None for reason, _ in theirs)
    print(f"\nVerdict, reason and kept text differ for {len(differing)} pages. datatrove keeps {kept:,}.")
    for (one, other), count in Counter(differing).most_common():
        print(f"- {count}: {one or 'kept'}, where datatrove has {other or 'kept'}")
    for size in options.memory:
        copies = math.ceil(size / megabytes)
        print(f"Peak memory on {copies * megabytes:.0f} MB: {peak_memory(folder, texts, copies):.0f} MB")
    if len(differing) > (1 - LEAST_AGREEMENT) * len(texts) or (None, None) in differing:
        raise SystemExit("The tools do not agree.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["datatrove"]:
        print(json.dumps(datatrove(*map(Path, sys.argv[2:]))))
    else:
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("pages", type=Path)
        parser.add_argument("--mb", type=float, default=8, help="how much of the pages to judge")
        parser.add_argument("--memory", type=float, nargs="*", default=[50, 250], help="the MB of each run")
        parser.add_argument("--peers", default=PEERS, help="a Python with datatrove, spacy and regex")
        with tempfile.TemporaryDirectory() as temporary:
            main(parser.parse_args(), Path(temporary))
