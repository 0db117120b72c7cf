"""A large file that cannot be cut is loaded once, and its rows are divided among shards."""

import csv
import gzip
import io
import json
import os
import tempfile
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pytest
import zstandard
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from shardwright.cache import parts
from shardwright.cache.findings import read_findings
from shardwright.cache.store import open_store
from shardwright.coordinator import builder, plan
from shardwright.coordinator.forecast import forecast
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import make_plan
from shardwright.errors import DataError
from shardwright.job.loading import load_job
from shardwright.shard.portions import LoadFeed
from shardwright.shard.rejects import read_rejects, rejects_by_shard
from shardwright.sources.formats.json import lines
from support.jobs import build, rows_of, write_jsonl

STEPS = """
import os
def step(row):
    with open("calls", "a") as calls:
        print(row["id"], file=calls)
    if row["text"] == "boom" or os.path.exists(f"fail-{row['id']}"):
        raise ValueError("no")
    return {"half": row["id"] / 2 if row["id"] > 20 else 0}
"""
MAP = {"map": "steps.py:step"}
SKIP = {"on_bad_row": "skip", "max_bad_rows": 1000, "retries": 0}


def jsonl(rows):
    """None is a line that cannot be parsed. The spacing tells a file's text from a row written anew."""
    return "".join(
        json.dumps(row, separators=(" ,", ":")) + "\n" if row else "{]\n\n" for row in rows
    ).encode()


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(
        [["id", "text", "n"], *(r.values() if r else "abcd" for r in rows)]
    )
    return text.getvalue().encode()


def as_arrow(rows):
    table = pa.Table.from_pylist([row | {"n": str(row["n"])} for row in rows if row])
    with pa.ipc.new_file(data := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 4)
    return data.getvalue()


ENCODERS = {
    "a.jsonl.gz": lambda rows: gzip.compress(jsonl(rows)),
    "a.jsonl.zst": lambda rows: zstandard.compress(jsonl(rows)),
    "a.csv": as_csv,
    "a.json": lambda rows: json.dumps(rows, indent=1).encode(),
    "one-line.json": lambda rows: json.dumps(rows).encode(),
    "a.arrow": as_arrow,
}


def numbered(count=40, bad=()):
    return [None if n in bad else {"id": n, "text": f"row {n}", "n": n} for n in range(count)]


def write(rows, name="a.jsonl.gz", shards=4):
    """Returns the `shard_size` that gives about so many shards."""
    Path("data").mkdir(exist_ok=True)
    Path("steps.py").write_text(STEPS)
    size = Path("data", name).write_bytes(ENCODERS[name](rows))
    return -(-size * (3 if name.endswith(("gz", "zst")) else 1) // shards)


def job(size, *steps, output="cache", source="data", **run):
    return {"source": source, "output": output, "steps": list(steps), "run": {"shard_size": size, **run}}


def calls():
    """The rows that the map was given since the last look."""
    found = Path("calls").read_text().split() if Path("calls").exists() else []
    Path("calls").unlink(missing_ok=True)
    return sorted(set(map(int, found)))


def all_that_is_told(result):
    store, manifest, report = open_store(result.output), result._manifest, result.report
    rejects = [r for blobs in rejects_by_shard(manifest) for r in read_rejects(blobs, store, lambda: None)]
    samples = [step.samples for step in read_findings(store, manifest)]
    counts = [(step.rows_in, step.rows_out, step.rejected, step.reasons) for step in report.steps]
    return rows_of(result.output), manifest.columns, rejects, samples, counts, report.rows_read, result.notes


@pytest.fixture
def loads(monkeypatch, project):
    """The name of the file, each time that one is loaded for its portions."""
    seen, send = [], LoadFeed.send
    monkeypatch.setattr(
        LoadFeed, "send", lambda feed, *rest: seen.append(feed.piece.file.name) or send(feed, *rest)
    )
    return seen


CELLS = st.tuples(
    st.sampled_from(["a", "b", "two\nlines", "é", "boom"]), st.sampled_from([1, 2, 3, 0.5, "n/a"])
)


@pytest.mark.parametrize("name", ENCODERS)
@settings(
    max_examples=int(os.environ.get("SHARDWRIGHT_TEST_SPREAD_EXAMPLES", "4")),
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
)
@given(
    cells=st.lists(st.one_of(CELLS, CELLS, CELLS, st.none()), min_size=12, max_size=40),
    shards=st.integers(4, 9),
    skips=st.booleans(),
    other_file=st.booleans(),
    last=st.sampled_from([{"sample": 0.6}, {"dedup": {"column": "text"}}, {"filter": "id % 3 > 0"}]),
)
def test_rows_and_errors_are_those_of_the_whole_file(name, cells, shards, skips, other_file, last):
    rows = [cell and {"id": n, "text": cell[0], "n": cell[1]} for n, cell in enumerate([("a", 1), *cells])]
    if not skips:  # Of several faults, any shard's may come first.
        faults = [n for n, row in enumerate(rows) if not row or row["text"] == "boom"]
        rows = [row for n, row in enumerate(rows) if n not in faults[:-1]]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "BATCH_BYTES", 200)
        patch.setattr(parts, "PART_BYTES", 2500)
        size = write(rows, name, shards)
        if other_file:
            write_jsonl("data/z.jsonl", [{"id": 99, "text": "z", "new": True}])

        def outcome(size):
            source = {"paths": "data", "origin": True}
            try:
                result = build(
                    job(size, MAP, last, output=str(size), source=source, **(SKIP if skips else {}))
                )
            except DataError as error:
                return error.file, error.line, error.cause, error.raw
            assert (result.shards["total"] > 3) == (size != "1GB")
            return all_that_is_told(result)

        assert outcome(size) == outcome("1GB")


def test_a_stopped_run_keeps_its_load_and_its_finished_shards(loads):
    spread = job(write(numbered()), MAP, retries=0)
    Path("fail-25").touch()
    with pytest.raises(DataError, match=r"(?s)a\.jsonl\.gz.*26.*2 finished shards are kept"):
        build(spread)
    calls()
    Path("fail-25").unlink()
    told = forecast(make_plan(load_job(spread), Monitor(str)), Monitor(str))
    assert (told.total, [label for label, _ in told.to_build]) == (
        4,
        [f"data/a.jsonl.gz ({n} of 4)" for n in "34"],
    )
    result = build(spread)
    assert (calls(), len(loads)) == (list(range(20, 40)), 1)
    assert [row["id"] for row in rows_of("cache")] == list(range(40))
    stored = {f"data/{path.name}" for path in Path("cache/data").iterdir()}
    assert not any(b"\0line" in Path("cache", path).read_bytes() for path in stored)
    assert stored >= {part.path for part in result._manifest.parts}


def test_finished_shards_and_checkpoints_need_no_load(loads, monkeypatch):
    size, kept = write(numbered(bad=[3, 33])), {"map": {"fn": "steps.py:step", "checkpoint": True}}
    build(job(size, kept, **SKIP))
    calls()
    Path("data/a.jsonl.gz").touch()
    # Beside this one, the file would no longer be spread.
    monkeypatch.setattr(plan, "_ENOUGH_FILES", 1.01)
    write_jsonl("data/z.jsonl", [{"id": 99, "text": "z", "n": 1}])
    assert build(job(size, kept, **SKIP)).shards["reused"] == 4
    assert calls() == [99]
    result = build(job(size, kept, {"filter": "id < 30"}, **SKIP))
    assert (calls(), len(loads), result.rows, result.rows_rejected) == ([], 1, 29, 2)
    assert build(job(size, kept, output="fresh", **SKIP)).shards["total"] == 2


def test_only_a_job_with_a_slow_step_is_spread(loads):
    size, quick = write(numbered()), [{"filter": "id > 0"}, {"dedup": {"column": "text"}}]
    assert build(job(size)).shards["total"] == build(job(size, *quick)).shards["total"] == 1
    assert not loads
    assert build(job(size, *quick, MAP)).shards == {"total": 4, "built": 4, "reused": 0}
    # The first version's part has the same rows as the load, which is deleted.
    assert len(rows_of("cache", version=1)) == 40


def test_a_named_source_is_spread_for_the_steps_of_the_job(project):
    size = write(numbered())
    result = build({"sources": {"a": "data"}, "output": "cache", "steps": [MAP], "run": {"shard_size": size}})
    assert (result.shards["total"], result.report.sources[0].rows_read) == (4, 40)
    assert [row["id"] for row in rows_of("cache")] == list(range(40))


@pytest.mark.parametrize("first", [[], [{"dedup": {"column": "text"}}]])
def test_a_file_that_an_earlier_version_built_whole_is_reused(project, first):
    size = write(numbered())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builder, "spread", lambda _, pieces, inventory: pieces)
        build(job(size, *first, MAP))
    calls()
    write_jsonl("data/z.jsonl", [{"id": 99, "text": "z", "n": 1}])
    assert (build(job(size, *first, MAP)).shards, calls()) == ({"total": 2, "built": 1, "reused": 1}, [99])


def test_a_corrupt_file_is_set_aside_whole_and_once(loads):
    size = write(numbered())
    Path("data/a.jsonl.gz").write_bytes(Path("data/a.jsonl.gz").read_bytes()[:-3])
    with pytest.raises(DataError, match="cut short"):
        build(job(size, MAP))
    for number in (1, 2):
        write_jsonl(f"data/z{number}.jsonl", [{"id": 99, "text": "z"}])
        result = build(job(size, MAP, on_bad_file="skip"))
        assert (result.rows, result.files_rejected, calls(), len(loads)) == (number, 1, [99], 2)


def test_portions_of_two_loads_with_other_rows_are_never_mixed(project, monkeypatch):
    spread = job(write(numbered(bad=range(8))), MAP, **SKIP)
    assert build(spread).rows == 32
    # As a later version might, that can read more.
    row = {"id": 0, "text": "read", "n": 0}
    monkeypatch.setattr(lines, "_parse_leniently", lambda *_: [row])
    build(spread, retry_rejects=True)
    assert [row["id"] for row in rows_of("cache")] == [0] * 8 + list(range(8, 40))


def test_a_load_is_stored_and_deleted_on_s3(loads, s3):
    output = {"path": f"{s3.url}/cache", "storage_options": s3.options}
    result = build(job(write(numbered()), MAP, output=output))
    assert [row["id"] for row in rows_of(result.output, storage_options=s3.options)] == list(range(40))
    stored = s3.fs.cat(s3.fs.find(f"{s3.url}/cache/data"))
    assert len(loads) == 1
    assert stored and not any(b"\0line" in data for data in stored.values())
