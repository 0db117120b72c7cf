"""Two workers against one, tokenizing one gzip file: `one_large_file.py [MEGABYTES]`, of its text.

The runs are direct. A plain load of the file shows the part that only one worker can do.
"""

import sys

import corpus
import digests
from run import TOKENS, agree, direct, table
from timing import BENCH, clear_output, measure, ours


def main(megabytes: int) -> None:
    (BENCH / "jobs").mkdir(parents=True, exist_ok=True)
    source = corpus.converted(megabytes, "jsonl.gz", 1)
    # A smaller file is cut into as many shards as the full one is by default.
    size = ["--set", f"run.shard_size={128_000_000 * min(megabytes, 2000) // 2000}"]
    tools = [direct(ours(source, *TOKENS, name=f"workers: {count},", workers=count)) for count in (2, 1)]
    for tool in tools:
        tool.command = [*tool.command, *size]
    two, one = measure(*tools, digest=digests.of_tokens)
    agree(two, one)
    [load] = measure(direct(ours(source, name="the load alone,")))
    clear_output()
    title = f"Tokenize and pack one gzip file of {corpus.megabytes_in(source):g} MB"
    table(title, [two, one, load], [megabytes] * 3)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
