"""Time shardwright beside its peers: `run.py [SUITE...]`. Every output is checked against the others'."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import corpus
import digests
import numpy as np
from timing import BENCH, DATA, HERE, OUTPUT, Timing, Tool, clear_output, measure, ours, peer

import shardwright as sw
from shardwright.flows.server import LocalServer

sys.path.append(str(HERE.parent / "tests"))
from support import services

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = [{"tokenize": {"tokenizer": GPT2}}, {"pack": {"length": 1024}}]
MAP = [{"filter": "score > 0.2"}, {"map": {"fn": f"{HERE}/steps.py:clean", "batched": True}}]
NO_SERVER = {"name": "shardwright, no server", "PREFECT_API_URL": ""}
# These take long and have no peer, so they run only when they are named.
ON_REQUEST = ("small_files", "growth", "scale")
# Shrinks the inputs of the suites `load`, `transform`, `formats`, `s3`, `tokens`, `chat` and `large_file`.
SCALE = float(os.environ.get("BENCH_SCALE", "1"))

SUITES: dict[str, Callable[[], None]] = {}


def suite(function: Callable[[], None]) -> Callable[[], None]:
    SUITES[function.__name__] = function
    return function


def agree(*timings: Timing) -> None:
    if any(timing.digest is None or timing.digest != timings[0].digest for timing in timings):
        raise SystemExit(f"the outputs differ: { {timing.name: timing.digest for timing in timings} }")


def table(title: str, timings: Sequence[Timing], sizes: Sequence[float], unit: str = "MB") -> None:
    """`sizes` is the work of each timing. Ratios are of rates, against the first."""
    header = f"| tool | {unit} | time | {unit}/s | ours is | CPU | a worker | the flow's process |"
    print(f"\n### {title}\n\n{header}\n{'|---' * 8}|")
    for timing, size in zip(timings, sizes, strict=True):
        rate = size / timing.seconds
        ratio = sizes[0] / timings[0].seconds / rate
        cells = [timing.name, size, timing, f"{rate:.4g}", f"{ratio:.2f}x", f"{timing.cpu:.1f} s"]
        ours_alone = [
            f"{timing.worker_memory / 1e6:.0f} MB",
            f"{timing.own_cpu:.1f} s, {timing.memory / 1e6:.0f} MB",
        ]
        print(f"| {' | '.join(map(str, cells + (ours_alone if timing.worker_memory else ['', ''])))} |")
    sys.stdout.flush()


def side_by_side(title: str, megabytes: float, flow: Tool, *others: Tool) -> None:
    timings = measure(direct(flow), flow, *others, digest=digests.of_rows)
    done = [timing for timing in timings if not timing.failure]
    agree(*done)
    table(title, done, [megabytes] * len(done))
    for timing in timings:
        if timing.failure:
            print(f"\n{timing.name} fails after {timing}: {timing.failure}")


@suite
def load() -> None:
    source = corpus.jsonl(size := 5000 * SCALE)
    peers = [peer(f"{name}_load", source) for name in ("datasets", "polars", "bare")]
    slower = [once(peer(f"{name}_load", source)) for name in ("duckdb", "daft")]
    side_by_side("Load JSONL", size, ours(source), *peers, *slower)


@suite
def transform() -> None:
    source = corpus.jsonl(size := 2000 * SCALE)
    peers = [
        peer("datasets_map", source),
        *(once(peer(f"{name}_map", source)) for name in ("datatrove", "daft")),
    ]
    side_by_side("Filter and map", size, ours(source, *MAP), *peers)


def direct(tool: Tool) -> Tool:
    return replace(tool, name=f"{tool.name} --direct", command=[*tool.command, "--direct"])


def once(tool: Tool) -> Tool:
    return replace(tool, runs_once=True)


def beside_a_slow_peer(title: str, steps: Sequence[object], large: Path, slow: Tool) -> None:
    """The peer gets a smaller input, on which our ids are compared with its own."""
    [ours_on_small] = measure(direct(ours(slow.source, *steps)), digest=digests.of_tokens, repeats=1)
    timings = measure(direct(ours(large, *steps)), ours(large, *steps), slow, digest=digests.of_tokens)
    agree(*timings[:2])
    agree(ours_on_small, timings[2])
    table(title, timings, [corpus.megabytes_in(source) for source in (large, large, slow.source)])


@suite
def tokens() -> None:
    for name in (GPT2, SMOL):
        saved = DATA / "tokenizers" / name
        measure(replace(peer("prepare_tokenizer", saved), environment={"BENCH_TOKENIZER": name}), repeats=1)
        steps = [{"tokenize": {"tokenizer": name}}, TOKENS[1]]
        for kind, make in (("generated", corpus.jsonl), ("real", corpus.real)):
            slow = once(peer("datatrove_tokens", make(50 * SCALE)))
            slow.environment["BENCH_TOKENIZER"] = str(saved)
            beside_a_slow_peer(f"Tokenize and pack: {name}, {kind} text", steps, make(500 * SCALE), slow)


@suite
def chat() -> None:
    """Both get the same input, since the peer takes seconds to start."""
    for kind in ("generated", "real"):
        source = corpus.conversations(100 * SCALE, real=kind == "real")
        flow = ours(source, {"chat": {"tokenizer": SMOL}})
        timings = measure(direct(flow), flow, once(peer("datasets_chat", source)), digest=digests.of_tokens)
        agree(*timings)
        table(f"Chat: {kind} text", timings, [corpus.megabytes_in(source)] * 3)


@suite
def large_file() -> None:
    """Two workers against one. A plain load shows the part that only one worker can do."""
    source = corpus.converted(size := 2000 * SCALE, "jsonl.gz", 1)
    flows = [ours(source, *TOKENS, name=f"workers: {count},", workers=count) for count in (2, 1)]
    for tool in flows:
        # A smaller file is cut into as many shards as the full one.
        tool.command = [*tool.command, "--set", f"run.shard_size={round(128e6 * min(SCALE, 1))}"]
    timings = measure(*map(direct, flows), *map(once, flows), digest=digests.of_tokens)
    agree(*timings)
    timings += measure(direct(ours(source, name="the load alone,")))
    title = f"Tokenize and pack one gzip file of {corpus.megabytes_in(source):g} MB"
    table(title, timings, [size] * len(timings))


@suite
def dedup() -> None:
    source = corpus.jsonl(500)
    signing = once(peer("datatrove_signatures", corpus.jsonl(10)))
    flow = ours(source, {"dedup": {"method": "near"}})
    signatures, *near = measure(signing, direct(flow), flow)
    # datatrove stops at the signatures, so the result is checked against the planted copies.
    kept = sw.open_dataset(OUTPUT, columns=["id"])
    ids = np.concatenate([batch["id"] for batch in kept.batches(1 << 16, format="numpy")])
    removed = np.setdiff1d(np.arange(ids.max()), ids)
    planted = sum(line.count(b'the end", "url"') for file in source.iterdir() for line in file.open("rb"))
    found = int((removed % corpus.COPY_EVERY == 1).sum())
    if found < 0.97 * planted or len(removed) > 1.05 * planted:
        raise SystemExit(
            f"of {planted} planted copies {found} were removed, and {len(removed) - found} other rows"
        )
    table("Near dedup", [*near, signatures], [500, 500, 10])


@suite
def read() -> None:
    folder = DATA / "reading"
    if not (folder / "litdata/index.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        measure(ours(corpus.jsonl(500), *TOKENS), repeats=1)
        shutil.copytree(OUTPUT, folder / "cache")
        full_rows = sw.open_dataset(OUTPUT, split="train[:-1]", columns=["input_ids"]).batches(
            4096, format="arrow"
        )
        ids = np.concatenate([batch["input_ids"].combine_chunks().flatten() for batch in full_rows])
        np.save(folder / "rows.npy", ids.astype("u2").reshape(-1, 1024))
        measure(peer("prepare_reading", folder), repeats=1)
    jobs = ["shardwright_read_ids", "shardwright_read", "shardwright_read_dataloader"]
    jobs += ["datasets_read", "litdata_read", "bare_read"]
    timings = measure(*(peer(job, folder) for job in jobs))
    timings[1].name = "shardwright, with labels and positions"
    timings[2].name = "shardwright, the same from to_dataloader()"
    agree(*timings)
    millions = round(timings[0].printed["digest"][0] / 1e6)
    table("Shuffled torch batches", timings, [millions] * len(jobs), "M tokens")


@suite
def rerun() -> None:
    files, source = sorted(corpus.jsonl(101, 101).iterdir()), DATA / "growing"
    timings = []
    flow = ours(source, *TOKENS)
    for tool in (direct(flow), flow, once(peer("datasets_tokens", source))):
        shutil.rmtree(source, ignore_errors=True)
        source.mkdir()
        for file in files[:100]:
            os.link(file, source / file.name)
        measure(tool, repeats=1)
        shutil.copytree(OUTPUT, saved := DATA / "before-the-new-file", dirs_exist_ok=True)
        os.link(files[100], source / files[100].name)

        def restore(saved: Path = saved) -> None:
            clear_output()
            shutil.copytree(saved, OUTPUT)

        timings += measure(tool, digest=digests.of_tokens, before=restore)
        idle = replace(tool, name=f"{tool.name}, nothing to do")
        timings += measure(idle, digest=digests.of_tokens, before=lambda: None)
        shutil.rmtree(saved)
    agree(*timings)
    table("Tokenize again after one file is added to 100", timings, [101] * len(timings))


@suite
def fixed() -> None:
    line = corpus.jsonl(0.000001, 1)
    tools = [direct(ours(line)), ours(line), ours(line, **NO_SERVER), peer("datasets_load", line)]
    table("A job of one line", measure(*tools), [1] * 4, "rows")


@suite
def small_files() -> None:
    counts = [200, 1000, 10_000]  # Up to 200, each has a task run of its own.
    timings = measure(*(ours(corpus.jsonl(count / 1000, count)) for count in counts))
    table("Small files", timings, counts, "files")


@suite
def growth() -> None:
    timings, sizes = [], [500, 5000] * 2
    for kind in ("jsonl", "jsonl.gz"):
        for size in sizes[:2]:
            source = corpus.jsonl(size, 1) if kind == "jsonl" else corpus.converted(size, kind, 1)
            timings += measure(ours(source, name=f"one {kind} file"))
    table("Ten times the bytes", timings, sizes)


@suite
def formats() -> None:
    size = 1000 * SCALE
    for suffix in ("jsonl.gz", "jsonl.zst", "parquet", "csv", "drifting JSON"):
        source = corpus.jsonl(size, drifting=True) if " " in suffix else corpus.converted(size, suffix)
        datasets = replace(peer("datasets_load", source), may_fail=" " in suffix)
        side_by_side(f"Load {suffix}", size, ours(source), datasets)


@suite
def s3() -> None:
    import s3fs

    if not shutil.which("weed"):
        print("\nS3 is left out: it needs SeaweedFS's `weed` on the PATH.")
        return
    with services.seaweedfs() as (endpoint, _):
        options = services.s3_options(endpoint)
        os.environ["BENCH_S3"] = json.dumps(options)
        (filesystem := s3fs.S3FileSystem(**options)).mkdir("bench")
        for file in corpus.jsonl(size := 500 * SCALE).iterdir():
            filesystem.put_file(str(file), f"bench/raw/{file.name}")
        source = {"paths": "s3://bench/raw", "storage_options": options}
        # Offline, `datasets` refuses every URL. Its one other request counts the download.
        online = {"HF_DATASETS_OFFLINE": "", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        datasets = replace(peer("datasets_load", "s3://bench/raw"), environment=online)
        side_by_side("Load JSONL from S3", size, ours(source), datasets)


@suite
def scale() -> None:
    source = corpus.jsonl(10, 100_000)
    [first] = measure(ours(source), repeats=1)
    [again] = measure(ours(source, name="nothing to do"), before=lambda: None)
    file = source / "part-000000.jsonl"
    original = file.read_bytes()
    file.write_bytes(original * 2)
    [changed] = measure(ours(source, name="one file changed"), before=lambda: None, repeats=1)
    file.write_bytes(original)
    table("100,000 tiny shards", [first, again, changed], [100_000] * 3, "files")
    began = time.perf_counter()
    rows = sw.open_dataset(OUTPUT)
    opened = time.perf_counter()
    count = sum(batch.num_rows for batch in rows.batches(1024, format="arrow"))
    megabytes = (OUTPUT / "manifest.json").stat().st_size / 1e6
    print(
        f"\nThe manifest has {megabytes:.1f} MB and opens in {opened - began:.2f} s; "
        f"reading its {count:,} rows takes {time.perf_counter() - opened:.1f} s."
    )


def main(names: Sequence[str]) -> None:
    (BENCH / "jobs").mkdir(parents=True, exist_ok=True)
    os.environ.update(
        PREFECT_HOME=str(BENCH / "prefect"),
        AWS_EC2_METADATA_DISABLED="true",
        DO_NOT_TRACK="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_DATASETS_DISABLE_PROGRESS_BARS="1",
        HF_DATASETS_OFFLINE="1",
        LITDATA_DISABLE_VERSION_CHECK="1",
        TOKENIZERS_PARALLELISM="false",
    )
    with LocalServer() as server:
        server.wait_until_ready()
        os.environ["PREFECT_API_URL"] = server.api_url
        for name in names:
            print(name, file=sys.stderr)
            began = time.perf_counter()
            SUITES[name]()
            # All of it would fill a RAM disk, and it is quick to write again.
            shutil.rmtree(corpus.FOLDER, ignore_errors=True)
            print(f"{name} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
    clear_output()


if __name__ == "__main__":
    main(sys.argv[1:] or [name for name in SUITES if name not in ON_REQUEST])
