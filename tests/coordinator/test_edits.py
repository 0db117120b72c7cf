"""After any sequence of edits to files, steps and code, a run gives what a build from nothing gives."""

import os
import random
import shutil
from itertools import count

import pytest

import shardwright as sw
from shardwright.cache.maintenance import collect_garbage, verify
from shardwright.cache.store import open_store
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
    {"split": {"test": 0.3, "by": "id"}},
    {"split": {"test": 0.3, "by": "text"}},
]
SEEDS = range(int(os.environ.get("SHARDWRIGHT_TEST_EDIT_SEEDS", "8")))


class Edits:
    def __init__(self, project, seed):
        self.project, self.random, self.clock = project, random.Random(seed), count(1)
        self.code = {name: values[0] for name, values in CHOICES.items()}
        self.steps, self.shard_size = [STEPS[0]], 90
        self.write(project.folder / "data/z.jsonl", [{"id": 3, "text": "a"}])
        for edit in (self.file, self.file, self.function, self.helper, self.banned, self.append):
            edit()

    def write(self, path, rows):
        os.utime(write_jsonl(path, rows), (next(self.clock),) * 2)

    def any_file(self):
        return self.random.choice(sorted(self.project.folder.glob("data/*")))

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

    def cut(self):
        self.shard_size = self.random.choice([50, 90, 10_000])

    def gc(self):
        if self.project.cache.exists():
            collect_garbage(open_store("cache"), 1, lambda: None)

    def make_one(self):
        files = [self.file, self.remove, self.touch, self.one_byte, self.banned, self.cut, self.gc]
        self.random.choice([*files, self.helper, self.replace, *[self.function, self.append] * 4])()

    def job(self, output, checkpoint):
        steps = [
            {kind: value | {"checkpoint": checkpoint} if isinstance(value, dict) and "fn" in value else value}
            for step in self.steps
            for kind, value in step.items()
        ]
        run = {"shard_size": self.shard_size, "on_bad_row": "skip", "max_bad_rows": 1000, "retries": 0}
        return {"source": "data", "output": output, "steps": steps, "run": run}


def outcome(job):
    result = build(job)
    datasets = {split: sw.open_dataset(result.output, split) for split in result.splits}
    rows = {split: (len(each) and each.schema, repr(list(each))) for split, each in datasets.items()}
    return rows, result.report.steps, result.report.rows_read, result.rows_rejected


@pytest.mark.parametrize("seed", SEEDS)
def test_any_edits_to_files_steps_and_code_give_a_fresh_builds_rows(project, seed):
    edits = Edits(project, seed)
    for _ in range(10):
        for _ in range(edits.random.randint(1, 2)):
            edits.make_one()
        shutil.rmtree("fresh", ignore_errors=True)
        assert outcome(edits.job("cache", True)) == outcome(edits.job("fresh", False)), edits.steps
    assert not verify(open_store("cache"), None, lambda: None).faults
