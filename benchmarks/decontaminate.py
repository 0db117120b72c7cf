"""`decontaminate` beside datatrove's filter: speed on one core, planted questions found, clean text dropped.

    python benchmarks/decontaminate.py web.jsonl gsm8k/test.jsonl tinyshakespeare/input.txt

The first file has real pages in a column `text`, each read once, and the second a column `question`. Both
tools look for 13-grams of the questions. A time is the CPU time of the step alone, after a first call has
loaded its libraries and its index.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = Path(__file__).resolve().parents[1] / ".bench/peers/bin/python"
FORMS = {
    "as written": str,
    "upper case": str.upper,
    "other whitespace": lambda text: text.replace(" ", " \n\u00a0"),
    "no whitespace": lambda text: "".join(text.split()),
    "punctuation deleted": lambda text: re.sub(r"[^\w\s]", "", text),
    "punctuation as spaces": lambda text: re.sub(r"[^\w\s]", " ", text),
    "punctuation added": lambda text: text.replace(" ", ", "),
}


def ours(questions, folder):
    """Gives a function from texts to the number dropped and the seconds that took. It runs a real build."""
    from shardwright.flows.pipeline import build_cache
    from shardwright.flows.run import Run
    from shardwright.job.loading import load_job
    from shardwright.shard.heartbeat import Heartbeat
    from shardwright.shard.retry_hints import RetryHints
    from shardwright.steps.decontaminate.step import Decontaminate
    from shardwright.tasks.reporter import Reporter

    class InThisProcess:
        def run(self, tasks, count, done):
            for task in tasks:
                done(task, task.run(Heartbeat(), RetryHints()))

        def close(self):
            pass

    seconds, apply = [], Decontaminate.apply

    def timed_apply(*arguments):
        began = time.process_time()
        batches = apply(*arguments)
        seconds.append(time.process_time() - began)
        return batches

    Decontaminate.apply = timed_apply

    def measure(texts):
        source = folder / "texts.jsonl"
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        step = {"decontaminate": {"against": [{"question": question} for question in questions]}}
        run = Run(load_job({"source": source, "steps": [step], "output": folder / "cache"}))
        run.executor = lambda plan, reporter: InThisProcess()
        seconds.clear()
        return len(texts) - build_cache(run, Reporter()).rows, sum(seconds)

    return measure


def datatrove(questions, folder):
    import numpy as np
    from datatrove.data import Document
    from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter, NGramsDecontIndexer

    # Its indexer needs lighteval only to download tasks.
    NGramsDecontIndexer._requires_dependencies = []
    config = NGramsDecontConfig(n_grams=13)
    indexer = NGramsDecontIndexer(str(folder), config=config)
    hashes = {each for question in questions for each in indexer.compute_hashes(question)}
    np.array(list(hashes), config.hash_config.np_descr).tofile(folder / "test.index.hashes")
    step = NGramsDecontFilter(str(folder), config=config)

    def measure(texts):
        documents = [Document(text=text, id="") for text in texts]
        began = time.process_time()
        dropped = sum(step.filter(document) is not True for document in documents)
        return dropped, time.process_time() - began

    return measure


def column(path, name):
    with open(path, encoding="utf-8") as lines:
        yield from (json.loads(line)[name] for line in lines)


def figures_of(tool, options):
    pages, size = [], 0
    for page in column(options.pages, "text"):
        if size >= options.mb * 1e6:
            break
        pages.append(page)
        size += len(page.encode())
    questions = list(column(options.questions, "question"))
    lines = Path(options.clean).read_text("utf-8").splitlines()
    clean = ["\n".join(lines[start : start + 40]) for start in range(0, len(lines), 40)]
    with tempfile.TemporaryDirectory() as folder:
        measure = tool(questions, Path(folder))
        measure(["This loads what the step needs."])
        dropped, seconds = measure(pages)
        figures = {
            f"MB/s on {size / 1e6:.1f} MB": size / 1e6 / seconds,
            f"dropped of {len(pages)} pages": dropped,
        }
        figures[f"dropped of {len(clean)} clean texts"] = measure(clean)[0]
        for name, form in FORMS.items():
            planted = [f"Try this one. {form(question)} The answer is below." for question in questions]
            figures[f"found of {len(planted)}, {name}"] = measure(planted)[0]
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pages")
    parser.add_argument("questions")
    parser.add_argument("clean", help="a text file that has none of the questions")
    parser.add_argument("--mb", type=float, default=20, help="the most of the pages to read")
    parser.add_argument("--peers", default=PEERS, help="a Python with datatrove, spacy and xxhash<4")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        print(json.dumps(figures_of(datatrove, options)))
        return
    own = figures_of(ours, options)
    theirs = json.loads(subprocess.check_output([options.peers, "-P", *sys.argv, "--as-peer"]))
    print(f"{'':40}{'shardwright':>12}{'datatrove':>12}")
    for name in own:
        print(f"{name:40}{own[name]:12.4g}{theirs[name]:12.4g}")
    speed = next(iter(own))
    print(f"{own[speed] / theirs[speed]:.0f} times as fast")


if __name__ == "__main__":
    main()
