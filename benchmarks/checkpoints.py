"""What checkpoints cost the filter-and-map job: `checkpoints.py [MEGABYTES]`.

The runs are direct, so that the seconds in which Prefect and Dask start do not hide the cost.
"""

import sys

import corpus
import digests
from run import MAP, agree, table
from timing import BENCH, REPEATS, Tool, clear_output, measure, ours


def main(megabytes: int) -> None:
    (BENCH / "jobs").mkdir(parents=True, exist_ok=True)
    source, (sql, call) = corpus.jsonl(megabytes), MAP
    tools = []
    for value in ("auto", False, True):
        command = ours(source, sql, {"map": call["map"] | {"checkpoint": value}}).command
        tools.append(Tool(f"checkpoint: {value}".lower(), [*command, "--direct"], source=source))
    timings = auto, never, always = measure(*tools, digest=digests.of_rows, repeats=2 * REPEATS + 1)
    clear_output()
    agree(*timings)
    table("Filter and map, with and without a checkpoint", timings, [megabytes] * len(timings))
    costs = [f"{timing.seconds / never.seconds - 1:+.1%}" for timing in (auto, always)]
    print(f"\nAgainst `false`, the time of `auto` is {costs[0]} and that of `true` is {costs[1]}.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
