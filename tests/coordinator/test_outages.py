"""A step whose service is down for a while, and rows that only look like that."""

import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.shard import row_retries
from support.jobs import build, rows_of, write_jsonl

SKIP = {"on_bad_row": "skip", "max_bad_rows": "100%"}
CODE = """
import stand_in_service as service
def one(row): return {'ok': service.ask([row['id']])[0]}
def many(batch): return {'ok': service.ask(batch['id'])}
def keep(row): return service.ask([row['id']])[0]
"""
STEPS = [
    {"map": {"fn": "steps.py:one", "batch_size": 20}},
    {"map": {"fn": "steps.py:many", "batched": True, "batch_size": 20}},
    {"map": {"fn": "steps.py:many", "batched": True, "batch_size": 1}},
    {"filter": {"fn": "steps.py:keep"}},
]


class Service:
    """It is also the clock, which only calls and sleeps move."""

    def __init__(self, bad=(), down_at=None, seconds=0, latency=0.001):
        self.bad, self.down_at, self.seconds, self.latency = set(bad), down_at, seconds, latency
        self.now = self.slept = self.up_at = self.calls = 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self.slept += seconds

    def ask(self, ids):
        if self.down_at in ids:
            self.down_at, self.up_at = None, self.now + self.seconds
        is_down = self.now < self.up_at
        self.now += self.latency
        self.calls += 1
        if is_down:
            raise ConnectionError("503")
        if self.bad.intersection(ids):
            raise ValueError(f"bad: {ids}")
        return [True] * len(ids)


def run(folder, service, step=STEPS[0], files=2, rows=50, **keys):
    """The ids that are kept."""
    for number in range(files):
        write_jsonl(folder / f"data/{number}.jsonl", [{"id": number * rows + n} for n in range(rows)])
    (folder / "steps.py").write_text(CODE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(row_retries, "time", service)
        stand_in = sys.modules.setdefault("stand_in_service", SimpleNamespace())
        patch.setattr(stand_in, "ask", service.ask, raising=False)
        build({"source": "data", "output": "cache", "steps": [step], "run": SKIP | keys})
    return [row["id"] for row in rows_of(folder / "cache")]


@given(
    step=st.sampled_from(STEPS),
    bad=st.sets(st.integers(0, 99), max_size=12),
    down_at=st.sampled_from([0, 18, 19, 30, 49, 50, 99]),
    seconds=st.sampled_from([0.01, 0.3, 1.4]),
    latency=st.sampled_from([0.0001, 0.05, 0.5]),
)
@settings(max_examples=40)
def test_outage_shorter_than_the_back_off_costs_no_row(
    tmp_path_factory, step, bad, down_at, seconds, latency
):
    kept = run(tmp_path_factory.mktemp("outage"), Service(bad, down_at, seconds, latency), step)
    assert kept == [n for n in range(100) if n not in bad]


def test_longer_outage_that_ends_within_the_batch_costs_no_row(tmp_path):
    assert len(run(tmp_path, Service(down_at=5, seconds=4, latency=0.05), STEPS[3])) == 100


def test_service_that_is_down_is_not_called_for_row_after_row(tmp_path):
    run(tmp_path, service := Service(down_at=5, seconds=1, latency=0))
    assert service.calls < 115


@pytest.mark.parametrize("step", STEPS[:2])
@pytest.mark.parametrize("bad", [range(600), range(100, 500), [n for n in range(600) if n % 10 < 4]])
def test_many_truly_bad_rows_are_waited_for_once(tmp_path, step, bad):
    assert len(run(tmp_path, service := Service(bad, latency=0), step, files=6, rows=100)) == 600 - len(bad)
    assert service.slept == pytest.approx(1.5)


def test_lone_bad_row_gets_its_retries_and_no_wait(tmp_path):
    run(tmp_path, service := Service(bad=[3, 30]))
    assert (service.calls, service.slept) == (104, 0)


def test_rows_that_await_their_last_call_count_towards_the_limit(tmp_path):
    with pytest.raises(sw.ShardwrightError, match="max_bad_rows allows 5"):
        run(tmp_path, service := Service(bad=range(2000)), STEPS[3], rows=1000, max_bad_rows=5)
    assert service.calls < 30


def test_row_that_raises_beside_an_unstorable_one_is_set_aside_once(project):
    project.data(1)
    code = "def step(row): return {'x': object() if row['id'] == 4 else 1 / (row['id'] - 2)}"
    result = build(project.mapping(code, run=SKIP))
    assert (result.rows, result.rows_rejected) == (8, 2)
