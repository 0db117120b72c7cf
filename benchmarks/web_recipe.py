"""The FineWeb recipe from a WARC file, beside datatrove, by CPU time after start-up.

`web_recipe.py CLONE [--pages 400] [--peer PYTHON]`. CLONE is a checkout of
github.com/Murrough-Foley/web-content-extraction-benchmark, which has 2,008 real pages. None is used twice.

Each tool runs as a whole process on one worker. Its start-up is its CPU time for a few other pages.
datatrove is spared language detection, whose model it would download from outside the model hub.
"""

import argparse
import gzip
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

START_UP_PAGES = 8


@dataclass
class Usage:
    cpu: float
    # The peak of the largest process, in MB.
    memory: float
    rows: int


def write_crawl(folder: Path, pages: Sequence[Path]) -> Path:
    """As Common Crawl does: each record is a gzip member, and names the type of its payload."""
    folder.mkdir()
    with open(folder / "crawl.warc.gz", "wb") as file:
        for number, page in enumerate(pages):
            block = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n"
            block += gzip.decompress(page.read_bytes())
            header = (
                f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Record-ID: <urn:page:{number}>\r\n"
                f"WARC-Date: 2025-01-01T00:00:00Z\r\nWARC-Target-URI: https://example.com/{number}\r\n"
                "WARC-Identified-Payload-Type: text/html\r\n"
                f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(block)}\r\n\r\n"
            )
            file.write(gzip.compress(header.encode() + block + b"\r\n\r\n", 1))
    return folder


def datatrove_recipe(crawl: str, output: str) -> int:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import filters
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.extractors import Trafilatura
    from datatrove.pipeline.formatters import PIIFormatter
    from datatrove.pipeline.readers import JsonlReader, WarcReader
    from datatrove.pipeline.writers import JsonlWriter

    filtering = [
        WarcReader(crawl),
        # With its own limit of a second, a busy machine would change which pages are kept.
        Trafilatura(favour_precision=True, timeout=60),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
        JsonlWriter(f"{output}/filtered", compression=None),
    ]
    removing = [
        JsonlReader(f"{output}/filtered"),
        minhash.MinhashDedupFilter(f"{output}/copies"),
        PIIFormatter(),
        JsonlWriter(f"{output}/final", compression=None),
    ]
    buckets = minhash.MinhashConfig().num_buckets
    stages = [
        (filtering, 1),
        ([JsonlReader(f"{output}/filtered"), minhash.MinhashDedupSignature(f"{output}/signatures")], 1),
        ([minhash.MinhashDedupBuckets(f"{output}/signatures", f"{output}/buckets")], buckets),
        ([minhash.MinhashDedupCluster(f"{output}/buckets", f"{output}/copies")], 1),
        (removing, 1),
    ]
    for number, (steps, tasks) in enumerate(stages):
        LocalPipelineExecutor(steps, tasks=tasks, workers=1, logging_dir=f"{output}/log/{number}").run()
    return sum(file.read_bytes().count(b"\n") for file in Path(output, "final").iterdir())


def command_of(tool: str, crawl: Path, folder: Path, peer: str) -> list[str]:
    """`tool` is datatrove, or the engine of `extract`."""
    if tool == "datatrove":
        return [peer, "-P", __file__, "datatrove", str(crawl), str(folder)]
    steps = [
        {"extract": {"engine": tool}},
        {"language": {"keep": ["en"], "min_score": 0.65}},
        {"quality": "fineweb"},
        {"dedup": {"method": "near", "column": "text"}},
        {"redact": ["email", "ip"]},
    ]
    job = {"source": str(crawl), "steps": steps, "output": "cache", "run": {"workers": 1, "direct": True}}
    (folder / "job.yaml").write_text(json.dumps(job))
    return [sys.executable, "-P", "-m", "shardwright", "run", str(folder / "job.yaml"), "--json"]


def measure(tool: str, crawl: Path, peer: str) -> Usage:
    with tempfile.TemporaryDirectory() as name:
        out, log = Path(name, "out"), Path(name, "log.txt")
        with out.open("w") as stdout, log.open("w") as stderr:
            process = subprocess.Popen(
                command_of(tool, crawl, Path(name), peer), stdout=stdout, stderr=stderr
            )
        # Both tools wait for their children, so these count too.
        _, status, used = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"{tool} failed:\n{log.read_text()[-1500:]}")
        rows = json.loads(out.read_text().splitlines()[-1])["rows"]
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Usage(used.ru_utime + used.ru_stime, megabytes, rows)


def compare(pages: Sequence[Path], folder: Path, peer: str) -> None:
    few, many = write_crawl(folder / "few", pages[:START_UP_PAGES]), write_crawl(folder / "many", pages)
    count = len(pages) - START_UP_PAGES
    print(f"| tool | start-up | CPU for {count} pages | pages/s | kept | times datatrove's rate |")
    print("|---" * 6 + "|")
    peer_cpu = 0.0
    # The short runs are repeated, since the start-up's noise weighs more in them.
    for tool, repeats in (("datatrove", 1), ("resiliparse", 3), ("trafilatura", 1)):
        measure(tool, few, peer)  # Compiles kernels and bytecode.
        runs = [(measure(tool, few, peer), measure(tool, many, peer)) for _ in range(repeats)]
        cpu = statistics.median(whole.cpu - start.cpu for start, whole in runs)
        peer_cpu = peer_cpu or cpu
        name = tool if tool == "datatrove" else f"shardwright with {tool}"
        start, whole = runs[0]
        cells = f"{start.cpu:.1f} s | {cpu:.1f} s | {count / cpu:.1f} | {whole.rows - start.rows}"
        print(f"| {name} | {cells} | {peer_cpu / cpu:.1f} |", flush=True)


def memory(pages: Sequence[Path], folder: Path) -> None:
    print("\n| pages | peak of shardwright's largest process |\n|---|---|")
    for count in (len(pages) // 4, len(pages) // 2, len(pages)):
        usage = measure("resiliparse", write_crawl(folder / str(count), pages[:count]), "")
        print(f"| {count:,} | {usage.memory:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument(
        "--pages", type=int, default=400, help="for the comparison; memory is measured on all"
    )
    parser.add_argument("--peer", default=str(Path(__file__).parents[1] / ".bench/peers/bin/python"))
    options = parser.parse_args()
    if not (pages := sorted(options.clone.glob("*/html/*.html.gz"))):
        raise SystemExit(f"{options.clone} has no */html/*.html.gz")
    random.Random(0).shuffle(pages)
    with tempfile.TemporaryDirectory() as folder:
        compare(pages[: START_UP_PAGES + options.pages], Path(folder), options.peer)
        memory(pages, Path(folder))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["datatrove", crawl, output]:
            print(json.dumps({"rows": datatrove_recipe(crawl, output)}))
        case _:
            main()
