"""Run a few rows through steps, by way of the real build."""

import random

import pyarrow as pa
import pyarrow.feather

from support.jobs import build, rows_of, write_jsonl


def job_of(folder, files, steps=(), **keys):
    """A job over one file for each entry of `files`, which is a list of rows or an Arrow table."""
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for index, rows in enumerate(files):
        if isinstance(rows, pa.Table):
            pyarrow.feather.write_feather(rows, folder / "data" / f"{index:03}.arrow")
        else:
            write_jsonl(folder / "data" / f"{index:03}.jsonl", rows)
    return {"source": folder / "data", "output": folder / "cache", "steps": list(steps), **keys}


def through(folder, rows, *steps, **keys):
    """The rows of `train` after the steps."""
    return rows_of(build(job_of(folder, [rows], steps, **keys)).output)


def grams(words):
    return {tuple(words[start : start + 5]) for start in range(len(words) - 4)}


def similarity(one, other):
    return len(grams(one) & grams(other)) / len(grams(one) | grams(other))


def planted_pairs(count, low, high, lengths=(30, 600), seed=0):
    """Lists of random words, each with an edited copy whose 5-grams have a similarity within the bounds."""
    rng = random.Random(seed)
    while count:
        words = [rng.randrange(20_000) for _ in range(rng.randint(*lengths))]
        wanted = rng.uniform(low, high)
        copy = list(words)
        for _ in range(max(1, round(len(words) * (1 - wanted) / (1 + wanted) / 4.5))):
            copy[rng.randrange(len(copy))] = rng.randrange(20_000)
        if low <= similarity(words, copy) <= high:
            count -= 1
            yield words, copy


def spaced(words):
    return " ".join(f"w{word}" for word in words)


def unspaced(words):
    return "".join(chr(0x4E00 + word) for word in words)
