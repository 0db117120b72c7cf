"""A change after a slow step does not run it again, and gives the rows of a build from nothing."""

import json
import shutil
import sys

import pytest

import shardwright as sw
from shardwright.cache.maintenance import collect_garbage, verify
from shardwright.cache.store import open_store
from shardwright.cli.job_commands import plan
from shardwright.shard import checkpoints
from shardwright.shard.rejects import read_rejects, rejects_by_shard
from support.jobs import build, write_jsonl

CODE = """
    def called():
        with open(HERE / "calls", "a") as file:
            file.write("x")
    def score(row):
        called()
        return {"score": row["id"] % 10 / 10}
    def slow(row):
        time.sleep(0.003)
        return score(row)
    def slow_filter(batch):
        time.sleep(0.03)
        return [called() or n % 3 > 0 for n in batch["id"]]
    def picky(row):
        called()
        return {"score": 1 / (row["id"] % 7)}
    def whole_at_first(row):
        called()
        return {"score": None if row["id"] < 10 else 1 if row["id"] < 20 else 0.5}
    def sizes(batch):
        return {"batch": [len(batch["id"])] * len(batch["id"])}
"""


def stored(name, **keys):
    return {"map": {"fn": f"steps.py:{name}", "checkpoint": True, **keys}}


@pytest.fixture
def calls(project):
    """Builds a job of these steps, and gives the calls that this took."""
    project.data()
    project.code(CODE)

    def build_and_count(*steps, force=False, **keys):
        path = project.write("calls", "")
        build_and_count.result = build(project.job(*steps, **keys), force)
        return path.stat().st_size

    return build_and_count


def assert_as_if_fresh(project, result, job):
    fused = json.loads(json.dumps(job).replace('"checkpoint": true', '"checkpoint": false'))
    shutil.rmtree("fresh", ignore_errors=True)
    fresh = build(fused | {"output": "fresh"})
    assert (result.splits, result.report.steps) == (fresh.splits, fresh.report.steps)
    for split in fresh.splits:
        ours, theirs = (sw.open_dataset(each.output, split) for each in (result, fresh))
        assert (ours.schema, repr(list(ours))) == (theirs.schema, repr(list(theirs)))


@pytest.mark.parametrize(
    "slow", [{"map": "steps.py:slow"}, {"filter": {"fn": "steps.py:slow_filter", "batched": True}}]
)
def test_no_change_after_a_slow_step_runs_it_again(project, calls, slow):
    assert calls(slow) == 30
    ids = {"add": {"input_ids": "ARRAY[1, 2, 3]"}}
    for later in (
        [{"filter": "id > 3"}],
        [{"filter": "id > 99"}],
        [ids, {"pack": {"length": 4}}],
        [ids, {"pack": {"length": 5}}],
        [{"dedup": {}}, {"map": {"fn": "steps.py:sizes", "batched": True}}],
    ):
        collect_garbage(open_store("cache"), 1, lambda: None)
        assert calls(slow, *later) == 0
        assert_as_if_fresh(project, calls.result, project.job(slow, *later))
    assert calls({"filter": "id > 3"}, slow) == 26


def test_quick_step_and_one_that_says_so_store_no_second_copy(project, calls, monkeypatch):
    calls({"map": {"fn": "steps.py:slow", "checkpoint": False}}, {"filter": "id > 0"})
    assert len(list(project.cache.glob("data/*"))) == 3
    shutil.rmtree(project.cache)
    monkeypatch.setattr(checkpoints, "_SLOW_SECONDS", 60)
    calls({"map": "steps.py:score"}, {"filter": "id % 10 > 0"})
    assert len(list(project.cache.glob("data/*"))) == 3


def test_checkpoint_is_whole_when_the_trial_ends_within_the_shard(project, calls, monkeypatch):
    monkeypatch.setattr(checkpoints, "_TRIAL_BYTES", 0)
    slow = {"map": {"fn": "steps.py:slow", "batch_size": 6}}
    assert [calls(slow, {"filter": f"score > 0.{n}"}) for n in (1, 2)] == [30, 0]
    assert calls.result.rows == 21


def test_editing_a_later_function_of_the_same_file_scores_nothing(project, calls):
    steps = stored("score"), {"filter": "steps.py:keep"}
    for limit, expected, rows in (("0.1", 30, 24), ("0.5", 0, 12)):
        project.code(f"{CODE}\n    LIMIT = {limit}\n    def keep(row): return row['score'] > LIMIT")
        assert (calls(*steps), calls.result.rows) == (expected, rows)


def test_step_after_a_barrier_has_its_checkpoint_too(project, calls):
    write_jsonl("data/3.jsonl", [{"id": 40, "text": "row 0"}, {"id": 41, "text": "new"}])
    before = {"dedup": {}}, stored("score")
    assert [calls(*before, {"filter": f"score > 0.{n}"}) for n in (1, 2)] == [31, 0]
    assert_as_if_fresh(project, calls.result, project.job(*before, {"filter": "score > 0.2"}))
    (project.folder / "data/0.jsonl").unlink()
    assert calls(*before, {"filter": "score > 0.2"}) == 2


def test_later_steps_get_the_same_batches_in_the_same_order(project, calls):
    before = {"split": {"test": 0.4}}, stored("score", batch_size=3)
    later = (
        {"split": {"test": 0.4, "seed": 1}},
        {"map": {"fn": "steps.py:sizes", "batched": True, "batch_size": 2}},
    )
    calls(*before)
    assert calls(*before, *later) == 0
    assert_as_if_fresh(project, calls.result, project.job(*before, *later))


def test_result_whose_type_widens_is_not_made_twice(project, calls):
    steps = stored("whole_at_first"), {"add": {"text": "CAST(score AS TEXT)"}}
    assert calls(*steps) == 30
    assert_as_if_fresh(project, calls.result, project.job(*steps))
    assert calls(steps[0], {"filter": "score > 0.7"}) == 0


def test_column_of_one_file_makes_no_other_shard_score_again_but_a_new_one_does(project, calls):
    write_jsonl("data/3.jsonl", [{"id": 40, "text": "x", "late": 1}])
    calls(stored("score"))
    assert calls(stored("score"), {"filter": "score > 0.1"}) == 0
    write_jsonl("data/4.jsonl", [{"id": 50, "text": "x", "later": 1}])
    assert calls(stored("score"), {"filter": "score > 0.2"}) >= 32
    assert_as_if_fresh(project, calls.result, project.job(stored("score"), {"filter": "score > 0.2"}))


@pytest.mark.parametrize("mistake", [{"filter": "scor > 0.1"}, {"map": "steps.py:sizes"}])
def test_mistake_in_a_later_step_costs_no_scores(calls, mistake):
    with pytest.raises(sw.ShardwrightError):
        calls(stored("score"), mistake)
    assert calls(stored("score"), {"filter": "score > 0.1"}) == 0


def test_retry_after_a_later_steps_crash_scores_nothing_again(project, calls):
    project.code(f"{CODE}\n    def crash(row): once('crashed') and os._exit(1)")
    sw.run(project.job(stored("score"), {"map": "steps.py:crash"}, run={"direct": True, "workers": 1}))
    assert (project.folder / "crashed").exists() and (project.folder / "calls").stat().st_size == 30


def test_rejects_before_a_checkpoint_stay_and_those_after_it_go(project, calls):
    def rejected():
        store, shards = open_store("cache"), rejects_by_shard(calls.result._manifest)
        found = [entry for blobs in shards for entry in read_rejects(blobs, store, lambda: None)]
        assert len(found) == calls.result.rows_rejected
        return sorted((entry["file"][5], entry["line"]) for entry in found)

    project.write("data/3.jsonl", "{oops\n")
    run = {"on_bad_row": "skip", "max_bad_rows": 30, "retries": 0}
    calls(stored("picky"), {"add": {"n": "CAST(id + 99 AS TINYINT)"}}, run=run)
    assert len(rejected()) == 7
    assert calls(stored("picky"), run=run) == 0
    assert rejected() == [("0", 1), ("0", 8), ("1", 5), ("2", 2), ("2", 9), ("3", 1)]
    with pytest.raises(sw.ShardwrightError):
        calls(stored("picky"), {"filter": "true"})


def test_damaged_checkpoint_is_made_again(project, calls):
    calls(stored("score"), {"select_columns": ["id"]})
    [part] = [path for path in project.cache.glob("data/*") if b"row 12" in path.read_bytes()]
    part.write_bytes(part.read_bytes().replace(b"row 12", b"row 13"))
    assert verify(open_store("cache"), None, lambda: None).faults
    assert calls(stored("score"), {"filter": "true"}) == 10
    assert project.rows()[12]["text"] == "row 12"
    assert not verify(open_store("cache"), None, lambda: None).faults


def test_force_leaves_no_old_result_behind(calls, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SLOW_SECONDS", 60)
    calls(stored("score"))
    assert calls({"map": "steps.py:score"}, force=True) == 30
    assert calls({"map": "steps.py:score"}, {"filter": "true"}) == 30


@pytest.mark.parametrize("checkpoint", [True, False])
def test_going_back_to_an_old_threshold_after_force_gives_the_new_models_scores(project, checkpoint):
    def kept(limit, force=False, checkpoint=True):
        steps = stored("score", checkpoint=checkpoint), {"filter": f"score > {limit}"}
        return build(project.job(*steps), force).rows

    project.data(1)
    project.code("def score(row): return {'score': row['id'] * int((HERE / 'model').read_text())}")
    project.write("model", "1")
    assert (kept(5), kept(7)) == (4, 2)
    project.write("model", "2")
    assert (kept(7, True, checkpoint), kept(5)) == (6, 7)
    assert not verify(open_store("cache"), 1, lambda: None).faults and len(project.rows(version=1)) == 4


def test_steps_that_share_a_variable_run_together(project, calls):
    project.code(f"""{CODE}
    SEEN = {{}}
    def note(row): SEEN[row["id"]] = slow(row)["score"]
    def tell(row): return {{"score": SEEN.pop(row["id"], None)}}
    """)
    for later in ([], [{"filter": "score > 0.1"}]):
        assert calls({"map": "steps.py:note"}, {"map": "steps.py:tell"}, *later) == 30
    assert calls.result.rows == 24


def test_module_that_a_later_step_brings_and_this_one_loads_by_name_counts(project, calls, monkeypatch):
    project.code(f"{CODE}\n    def by_name(row): return {{'n': __import__('shared_numbers').N}}")
    project.write("later.py", "import shared_numbers\ndef step(row): pass")
    for number in (1, 2):
        project.write("shared_numbers.py", f"N = {number}")
        calls(stored("by_name"), {"map": "later.py:step"})
        assert project.rows()[0]["n"] == number
    monkeypatch.delitem(sys.modules, "shared_numbers")


def test_plan_names_the_steps_that_will_run(project, calls, capsys):
    def steps():
        plan("job.yaml", as_json=True)
        return json.loads(capsys.readouterr().out)["steps"]

    calls(stored("score"), {"filter": "score > 0.1"}, {"dedup": {}}, {"add": {"n": "1"}})
    assert steps() == []
    project.job(stored("score"), {"filter": "score > 0.1"}, {"dedup": {}}, {"add": {"n": "2"}})
    assert steps() == ["add"]
    project.job(stored("score"), {"filter": "score > 0.2"}, {"dedup": {}}, {"add": {"n": "2"}})
    assert steps() == ["filter", "dedup", "add"]
    write_jsonl("data/3.jsonl", [{"id": 40, "text": "x"}])
    before = sorted(project.cache.rglob("*"))
    plan("job.yaml")
    said = " ".join(capsys.readouterr().out.split())
    assert (
        "4 to build" in said and "step 1 (map steps.py:score) on 1 shard step 2 (filter) on 4 shards" in said
    )
    assert sorted(project.cache.rglob("*")) == before
