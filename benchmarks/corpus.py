"""A seeded, web-like corpus of any size, in each format that is timed.

Documents are runs of the English sentences in Python's own reference, mixed with made-up words so
that a tokenizer's word cache meets a long tail, and with a little text in other scripts.
"""

import json
import random
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import real_text
import zstandard
from isal import igzip
from timing import DATA

FOLDER = DATA / "corpus"
OTHER_SCRIPTS = ["smörgåsbord på fjället", "добрый вечер", "今天天气很好", "καλημέρα κόσμε", "“so” — fine 🌱"]
# One document in this many repeats the one before with another ending: a near copy.
COPY_EVERY = 50


def _phrases() -> list[bytes]:
    rng = random.Random(0)
    prose = " ".join(" ".join(topics.values()).split())
    phrases = [f"{phrase} " for phrase in re.findall(r"[A-Za-z][A-Za-z ,'-]{30,160}[.,:]", prose)]
    syllables = [first + rest for first in "bdfgklmnprstvz" for rest in ("a", "e", "i", "o", "u", "en", "ar")]
    words = ["".join(rng.choices(syllables, k=rng.randint(2, 4))) + " " for _ in range(60_000)]
    phrases = (
        phrases * (len(words) // len(phrases)) + ["\n"] * 6000 + [f"{text} " for text in OTHER_SCRIPTS] * 100
    )
    return [json.dumps(phrase, ensure_ascii=False)[1:-1].encode() for phrase in phrases + words]


def _texts() -> Iterator[bytes]:
    phrases, rng = pa.array(_phrases()), np.random.default_rng(0)
    while True:
        ends = (2 + rng.lognormal(4.0, 0.9, 1000)).astype("i4").cumsum(dtype="i4")
        chosen = phrases.take(rng.integers(len(phrases), size=ends[-1]))
        yield from pc.binary_join(pa.ListArray.from_arrays(np.insert(ends, 0, 0), chosen), b"").to_pylist()


def _lines(drifting: bool) -> Iterator[bytes]:
    rng, text = random.Random(0), b""
    for number, fresh in enumerate(_texts()):
        text = text + b"the end" if number % COPY_EVERY == 1 and len(text) > 2000 else fresh
        # A new key every 10,000 rows, and whole numbers that turn into fractions.
        late = number // 10_000
        meta = b', "meta": {"key%d": 1, "rank": %a}' % (late % 20, late / 2 if late % 2 else late)
        url = b"https://example.org/%x" % (number * 2654435761 % 2**40)
        row = b'{"id": %d, "text": "%s", "url": "%s", "score": %.4f' % (number, text, url, rng.random())
        yield row + meta * drifting + b"}\n"


def _once(name: str, write: Callable[[Path], None]) -> Path:
    folder = FOLDER / name
    if not folder.exists():
        draft = FOLDER / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(folder)
    return folder


def jsonl(megabytes: float, files: int = 16, *, drifting: bool = False) -> Path:
    def write(folder: Path) -> None:
        lines = _lines(drifting)
        for number in range(files):
            with open(folder / f"part-{number:06}.jsonl", "wb", buffering=1 << 20) as file:
                while file.tell() < megabytes * 1e6 / files:
                    file.write(next(lines))

    return _once(f"{'drifting' if drifting else 'jsonl'}-{megabytes:g}-{files}", write)


def _documents(real: bool) -> Iterator[str]:
    return real_text.documents() if real else (json.loads(line)["text"] for line in _lines(False))


def _dealt(name: str, rows: Iterator[object], megabytes: float) -> Path:
    """In 16 files. It is smaller if the rows run out."""

    def write(folder: Path) -> None:
        with ExitStack() as stack:
            files = [stack.enter_context(open(folder / f"part-{n:06}.jsonl", "wb")) for n in range(16)]
            left = megabytes * 1e6
            for file, row in zip(cycle(files), rows):
                left -= file.write(json.dumps(row, ensure_ascii=False).encode() + b"\n")
                if left <= 0:
                    break

    return _once(f"{name}-{megabytes:g}", write)


def real(megabytes: float) -> Path:
    return _dealt("real", ({"text": text} for text in real_text.documents()), megabytes)


def conversations(megabytes: float, *, real: bool) -> Path:
    """Of one to four documents, each cut into a question and an answer four times as long."""

    def rows() -> Iterator[object]:
        documents = (text for text in _documents(real) if len(text) > 100)
        for turns in cycle([1, 1, 2, 4]):
            messages = [
                {"role": role, "content": content.strip() or "?"}
                for text in islice(documents, turns)
                for role, content in (("user", text[: len(text) // 5]), ("assistant", text[len(text) // 5 :]))
            ]
            if not messages:
                return
            yield {"messages": messages}

    return _dealt(f"{'real' if real else 'generated'}-chat", rows(), megabytes)


def megabytes_in(folder: Path) -> float:
    return round(sum(file.stat().st_size for file in folder.iterdir()) / 1e6, 1)


def converted(megabytes: float, suffix: str, files: int = 16) -> Path:
    """The JSONL corpus of that size as jsonl.gz, jsonl.zst, parquet or csv."""
    sources = sorted(jsonl(megabytes, files).iterdir())

    def write(folder: Path) -> None:
        for source in sources:
            target = folder / f"{source.stem}.{suffix}"
            if suffix == "parquet":
                pyarrow.parquet.write_table(pyarrow.json.read_json(source), target, row_group_size=10_000)
            elif suffix == "csv":
                pyarrow.csv.write_csv(pyarrow.json.read_json(source), target)
            else:
                opener = partial(igzip.open, compresslevel=1) if suffix.endswith("gz") else zstandard.open
                with source.open("rb") as plain, opener(target, "wb") as packed:
                    shutil.copyfileobj(plain, packed, 1 << 22)

    return _once(f"{suffix}-{megabytes:g}-{files}", write)
