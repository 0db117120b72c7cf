"""What the cache format costs a reader: `cache_format.py checksums|compression|huge [--size N]`.

checksums    the token loader on the same parts, in format 2 and in format 1, which has no checksums
compression  the size, build time and read speed of the corpus under each `output.compression`
huge         the time and memory in which a made-up cache opens and gives its first shuffled batch

`--size` is in megabytes of the corpus, and for `huge` in terabytes. The page cache is warm throughout.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import corpus
import msgspec
from timing import DATA, HERE, REPEATS

import shardwright as sw
from shardwright.cache.manifest import Manifest, Part
from shardwright.cache.store import open_store
from shardwright.cache.versions import publish, read_manifest
from shardwright.columns.type_names import encode_schema
from shardwright.shard.records import load_record

sys.path.append(str(HERE.parent / "tests"))
from support.damage import to_format_1

TOKENS = [{"tokenize": {"tokenizer": "openai-community/gpt2"}}, {"pack": {"length": 1024}}]
BATCH = 32
# Of 128 MB, as the default `shard_size` gives. Eight, since ext4 allows a file 65,000 links.
REAL_PARTS = 8
FIRST_BATCH = """
import json, sys, time
from pathlib import Path
began = time.perf_counter()
import shardwright as sw
rows = sw.open_dataset(sys.argv[1])
opened = time.perf_counter()
batch = next(iter(sw.Loader(rows.shuffle(0), int(sys.argv[2]))))
done = time.perf_counter()
peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
print(json.dumps([len(batch["id"]), opened - began, done - opened, peak]))
"""


def build(source: Path, output: Path, steps: list[object], compression: str = "none") -> float:
    where = {"path": str(output), "compression": compression}
    return sw.run({"source": str(source), "steps": steps, "output": where, "run": {"direct": True}}).seconds


def in_turns(reads: dict[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """The seconds of each, which must all give the same result. The first turn is not timed."""
    if len(results := {read() for read in reads.values()}) != 1:
        raise SystemExit(f"the results differ: {results}")
    seconds: dict[str, list[float]] = {name: [] for name in reads}
    for _ in range(repeats):
        for name, read in reads.items():
            began = time.perf_counter()
            read()
            seconds[name].append(time.perf_counter() - began)
    return seconds


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.3g} s ({min(seconds):.3g} to {max(seconds):.3g})"


def checksums(folder: Path, megabytes: float) -> None:
    build(corpus.jsonl(megabytes), folder / "2", TOKENS)
    # Links, so that both read the same pages.
    shutil.copytree(folder / "2", folder / "1", copy_function=os.link)
    to_format_1(open_store(folder / "1"))
    print("| columns | without checksums | with | cost |\n|---|---|---|---|")
    for name, columns in {"`input_ids`": ["input_ids"], "with labels and positions": None}.items():

        def epoch(version: str, columns: list[str] | None = columns) -> int:
            rows = sw.open_dataset(folder / version, "train[:-1]", columns=columns).shuffle(0)
            return sum(
                int(batch["input_ids"][:, 0].sum()) for batch in sw.Loader(rows, BATCH, format="torch")
            )

        without, checked = in_turns({"1": lambda: epoch("1"), "2": lambda: epoch("2")}, 7 * REPEATS).values()
        cost = statistics.median(checked) / statistics.median(without) - 1
        print(f"| {name} | {spread(without)} | {spread(checked)} | {cost:.1%} |")


def compression(folder: Path, megabytes: float) -> None:
    source, names = corpus.jsonl(megabytes), ["none", "lz4", "zstd"]
    builds = {name: build(source, folder / name, [], name) for name in names}
    sizes = {name: sum(read_manifest(open_store(folder / name)).row_files().values()) for name in names}

    def reader(name: str, shuffled: bool) -> Callable[[], int]:
        def read() -> int:
            rows = sw.open_dataset(folder / name)
            batches = (rows.shuffle(0) if shuffled else rows).batches(256, "arrow")
            return hash(tuple(batch["id"][0].as_py() for batch in batches))

        return read

    timed = [
        in_turns({name: reader(name, shuffled) for name in names}, REPEATS) for shuffled in (False, True)
    ]
    print("| compression | size | share | build | read in order | shuffled |\n|---|---|---|---|---|---|")
    for name in names:
        rates = " | ".join(f"{sizes['none'] / 1e6 / statistics.median(by[name]):.0f} MB/s" for by in timed)
        share = sizes[name] / sizes["none"]
        print(f"| {name} | {sizes[name] / 1e6:.0f} MB | {share:.0%} | {builds[name]:.3g} s | {rates} |")


def huge(folder: Path, terabytes: float) -> None:
    """Every part is a link to one of a few real ones. The manifest and the index have their full size."""
    build(corpus.jsonl(min(127, terabytes * 1e4) * REAL_PARTS, REAL_PARTS), folder / "real", [])
    real, store, chance = open_store(folder / "real"), open_store(folder / "huge"), random.Random(0)
    records = [load_record(real, path.rpartition("/")[2]) for path in sorted(real.list("work/records"))]
    outputs = [output for record in records if record for output in record.outputs.values()]
    choices = [part for output in outputs for part in output.parts]
    (folder / "huge/data").mkdir(parents=True)
    parts: list[Part] = []
    size = 0
    while size < terabytes * 1e12:
        part = chance.choice(choices)
        parts.append(msgspec.structs.replace(part, path=f"data/{chance.getrandbits(128):032x}.arrow"))
        os.link(folder / "real" / part.path, folder / "huge" / parts[-1].path)
        size += part.bytes
    schema = read_manifest(real).schema
    manifest = publish(store, Manifest(arrow_schema=encode_schema(schema), splits={"train": parts}))
    index = sum(entry.size for entry in store.list("index").values())
    print(
        f"{size / 1e12:.3g} TB in {len(parts):,} parts and {sum(part.batches for part in parts):,} batches. "
        f"The manifest has {store.size('manifest.json') / 1e6:.3g} MB, and the index {index / 1e6:.3g} MB "
        f"in {len(manifest.index):,} files."
    )
    command = [sys.executable, "-c", FIRST_BATCH, store.location, str(BATCH)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(REPEATS)]
    rows, opening, batch, peaks = map(list, zip(*runs, strict=True))
    if set(rows) != {BATCH}:
        raise SystemExit(f"the batches have {rows} rows")
    print("\n| import and open | then the first shuffled batch | peak memory |\n|---|---|---|")
    print(f"| {spread(opening)} | {spread(batch)} | {max(peaks) / 1e6:.0f} MB |")


SUITES = {"checksums": (checksums, 500), "compression": (compression, 1000), "huge": (huge, 30)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--size", type=float)
    arguments = parser.parse_args()
    suite, default_size = SUITES[arguments.suite]
    DATA.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        suite(Path(scratch), arguments.size or default_size)
