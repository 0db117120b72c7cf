"""A generator of small rows beside `datasets.Dataset.from_generator`: `generator.py [ROWS]`.

Each is timed as a whole process: once as one call, and once as 16 shards on two processes.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

SHARDS = 16


def rows(shard: tuple[int, int]) -> Iterator[dict[str, Any]]:
    for number in range(*shard):
        yield {"id": number, "text": f"this is row {number}", "score": number % 100 / 100}


def rows_of_shards(shards: list[tuple[int, int]]) -> Iterator[dict[str, Any]]:
    for shard in shards:
        yield from rows(shard)


def peer(shards: list[list[int]], output: str) -> None:
    import datasets

    built = datasets.Dataset.from_generator(
        rows_of_shards, gen_kwargs={"shards": shards}, num_proc=2 if shards[1:] else None, cache_dir=output
    )
    print(json.dumps({"files": [file["filename"] for file in built.cache_files]}))


def main(count: int) -> None:
    import digests
    from run import agree, table
    from timing import BENCH, OUTPUT, Tool, clear_output, measure, ours

    (BENCH / "jobs").mkdir(parents=True, exist_ok=True)
    peers = BENCH / "peers/bin/python"
    for parts in (1, SHARDS):
        shards = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
        tool = ours({"generator": f"{__file__}:rows", "shards": shards}, name="shardwright --direct")
        command = [peers if peers.exists() else sys.executable, __file__, json.dumps(shards), OUTPUT]
        quiet = {"HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_OFFLINE": "1"}
        timings = measure(
            replace(tool, command=[*tool.command, "--direct"]),
            Tool("datasets", command, quiet),
            digest=digests.of_rows,
        )
        agree(*timings)
        table(f"A generator in {parts} shard{'s' * (parts > 1)}", timings, [count] * 2, "rows")
    clear_output()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        peer(json.loads(sys.argv[1]), sys.argv[2])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
