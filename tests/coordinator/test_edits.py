"""After any sequence of edits to files, steps and code, a run gives what a build from nothing gives."""

import os
import random
import shutil
from contextlib import suppress
from itertools import count

import pytest

import shardwright as sw
from shardwright.cache.maintenance import collect_garbage, verify
from shardwright.cache.store import open_store
from shardwright.shard import checkpoints
from support.jobs import build, write_jsonl

CODE = """
from edited_helper import twice
LIMIT = {limit}
def weight(): return {weight}
def score(row): return {{"score": {value} if row["text"] in "abc" else weight(), "seen": repr(row)}}
def keep(row): return row["id"] % 4 != LIMIT and row["text"] not in (HERE / "banned").read_text()
def repeat(batch): return {{name: twice(values[:1]) + values[1:] for name, values in batch.items()}}
def fragile(row): return {{"inverse": 1 / (row["id"] - LIMIT)}}
def by_name(row): return {{"hidden": globals()["unnamed"]()}}
def unnamed(): return {unnamed}
"""
CHOICES = {"limit": [0, 1, 2], "weight": [1, 2.5, None], "value": [3, "'x'", [1]], "unnamed": [0, 1]}
STEPS = [
    {"map": {"fn": "steps.py:score", "batch_size": 2}},
    {"map": {"fn": "steps.py:score"}},
    {"filter": {"fn": "steps.py:keep", "depends_on": "banned"}},
    {"map": {"fn": "steps.py:repeat", "batched": True, "batch_size": 3}},
    {"map": {"fn": "steps.py:fragile"}},
    {"map": {"fn": "steps.py:by_name"}},
    {"filter": "id > 1"},
    {"add": {"text": "upper(text)"}},
    {"dedup": {}},
    {"dedup": {"method": "near"}},
    {"split": {"test": 0.3, "by": "id"}},
    {"split": {"test": 0.3, "by": "text"}},
]
ENDINGS = [[]] * 2 + [[{"add": {"input_ids": "ARRAY[1, 2, 3]"}}, {"pack": {"length": n}}] for n in (4, 5)]
SEEDS = range(int(os.environ.get("SHARDWRIGHT_TEST_EDIT_SEEDS", "8")))


class Edits:
    def __init__(self, project, seed):
        self.project, self.random, self.clock = project, random.Random(seed), count(1)
        self.code = {name: values[0] for name, values in CHOICES.items()}
        self.steps, self.ending, self.shard_size = [STEPS[0]], [], 90
        self.source, self.checkpoint = {"paths": "data"}, True
        # Every file as it has ever been.
        self.history = []
        self.write(project.folder / "data/z.jsonl", [{"id": 3, "text": "a"}])
        for edit in (self.file, self.file, self.function, self.helper, self.banned, self.append):
            edit()

    def write(self, path, rows):
        os.utime(write_jsonl(path, rows), (next(self.clock),) * 2)

    def any_file(self):
        return self.random.choice(sorted(self.project.folder.glob("data/**/*.jsonl")))

    def file(self):
        extras = [{}] * 9 + [{"n": 1}, {"n": 0.5}, {"n": "x"}]
        ids = self.random.choices(range(10), k=self.random.randrange(8))
        rows = [{"id": n, "text": self.random.choice("abcdef"), **self.random.choice(extras)} for n in ids]
        self.write(self.project.folder / f"data/{self.random.choice('pqr')}.jsonl", rows)

    def remove(self):
        self.project.folder.joinpath(f"data/{self.random.choice('pqr')}.jsonl").unlink(missing_ok=True)

    def touch(self):
        os.utime(self.any_file(), (next(self.clock),) * 2)

    def one_byte(self):
        path, (old, new) = self.any_file(), self.random.sample("abcdef", 2)
        path.write_text(path.read_text().replace(f'"{old}"', f'"{new}"', 1))
        os.utime(path, (next(self.clock),) * 2)

    def move(self):
        path = self.any_file()
        target = self.project.folder / "data" / self.random.choice(["", "u", "v"]) / path.name
        target.parent.mkdir(exist_ok=True)
        path.replace(target)
        os.utime(target, (next(self.clock),) * 2)

    def go_back(self):
        if self.history:
            path, data = self.random.choice(self.history)
            path.write_bytes(data)
            os.utime(path, (next(self.clock),) * 2)

    def origin(self):
        self.source["origin"] = not self.source.get("origin")

    def function(self):
        name = self.random.choice(list(CHOICES))
        self.code[name] = self.random.choice(CHOICES[name])
        self.project.code(CODE.format(**self.code))

    def helper(self):
        self.project.write(
            "edited_helper.py", f"def twice(values): return values * {self.random.randrange(3)}"
        )

    def banned(self):
        self.project.write("banned", self.random.choice("abc"))

    def append(self):
        self.steps = [*self.steps[:3], self.random.choice(STEPS)]

    def replace(self):
        self.steps[self.random.randrange(len(self.steps))] = self.random.choice(STEPS)

    def drop(self):
        self.steps = self.steps[:-1] or self.steps

    def pack(self):
        self.ending = self.random.choice(ENDINGS)

    def store(self):
        self.checkpoint = self.random.choice([True, "auto", False])

    def fail(self):
        with suppress(sw.ShardwrightError):
            job = self.job("cache", self.checkpoint)
            build(job | {"steps": [*job["steps"], {"map": "steps.py:fragile"}, {"filter": "typo > 0"}]})

    def cut(self):
        self.shard_size = self.random.choice([50, 90, 10_000])

    def gc(self):
        if self.project.cache.exists():
            collect_garbage(open_store("cache"), 1, lambda: None)

    def make_one(self):
        self.history += [(path, path.read_bytes()) for path in sorted(self.project.folder.glob("data/*.*"))]
        files = [self.file, self.remove, self.touch, self.one_byte, self.move, self.go_back]
        steps = [self.append, self.append, self.replace, self.drop, self.pack]
        code = [self.function, self.function, self.helper, self.banned]
        others = [self.origin, self.store, self.cut, self.gc, self.fail]
        self.random.choice(self.random.choice([files, steps, code] * 2 + [others]))()

    def job(self, output, checkpoint):
        steps = [
            {kind: value | {"checkpoint": checkpoint} if isinstance(value, dict) and "fn" in value else value}
            for step in self.steps + self.ending
            for kind, value in step.items()
        ]
        run = {"shard_size": self.shard_size, "on_bad_row": "skip", "max_bad_rows": 1000, "retries": 0}
        return {"source": self.source, "output": output, "steps": steps, "run": run}


def outcome(job):
    result = build(job)
    datasets = {split: sw.open_dataset(result.output, split) for split in result.splits}
    rows = {split: (len(each) and each.schema, repr(list(each))) for split, each in datasets.items()}
    return rows, result.report.steps, result.report.rows_read, result.rows_rejected


@pytest.mark.parametrize("seed", SEEDS)
def test_any_edits_to_files_steps_and_code_give_a_fresh_builds_rows(project, monkeypatch, seed):
    # Under `auto`, a shard is then slow by its rows and not by the clock, so only some are stored.
    monkeypatch.setattr(checkpoints, "_SLOW_SECONDS", -2500)
    monkeypatch.setattr(checkpoints, "_SLOW_SECONDS_PER_ROW", 1000)
    edits = Edits(project, seed)
    for _ in range(10):
        for _ in range(edits.random.randint(1, 3)):
            edits.make_one()
        shutil.rmtree("fresh", ignore_errors=True)
        job = edits.job("cache", edits.checkpoint)
        assert outcome(job) == outcome(edits.job("fresh", False)), job
    assert not verify(open_store("cache"), None, lambda: None).faults
