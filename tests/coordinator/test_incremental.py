import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support.jobs import build, write_jsonl

CODE = "from helper import suffix\ndef step(row): return {'text': row['text'] + suffix()}\n"


def test_run_with_nothing_to_do_makes_no_version_and_writes_nothing(project):
    project.data()
    build(project.job())
    before = {path: path.stat().st_mtime_ns for path in project.cache.rglob("*")}
    again = build(project.job(run={"workers": 7, "retries": 0, "shard_size": "1GB"}))
    assert (again.version, again.shards) == (1, {"total": 3, "built": 0, "reused": 3})
    assert before == {path: path.stat().st_mtime_ns for path in project.cache.rglob("*")}


def test_only_the_touched_file_is_built(project):
    rows = project.data()
    job = project.job({"filter": "id >= 0"})
    build(job)
    write_jsonl("data/3.jsonl", added := [{"id": 99, "text": "new"}])
    assert build(job).shards == {"total": 4, "built": 1, "reused": 3}
    write_jsonl("data/0.jsonl", rows[:1])
    assert build(job).shards["built"] == 1
    os.remove("data/1.jsonl")
    assert build(job).shards == {"total": 3, "built": 0, "reused": 3}
    assert project.rows() == rows[:1] + rows[20:] + added
    assert build(job, force=True).shards["built"] == 3


def test_editing_a_helper_rebuilds_and_editing_a_comment_does_not(project):
    project.data()
    project.write("helper.py", "def suffix(): return '!'")
    job = project.mapping(CODE)
    build(job)
    project.code(f"# A comment.\n\n{CODE}")
    project.write("helper.py", 'def suffix():  # Another.\n    return "!"')
    assert build(job).version == 1
    project.write("helper.py", "def suffix(): return '?'")
    assert build(job).shards["built"] == 3
    assert project.rows()[0]["text"] == "row 0?"


def smallest_of(numbers):
    return lambda row: {"n": min(numbers)}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda row: {"n": 1}, lambda row: {"n": 2}),
        (smallest_of({1, 5}), smallest_of({2, 5})),
    ],
)
def test_function_object_is_keyed_by_its_code_and_closure(project, first, second):
    project.data(1, 1)
    versions = [
        build({"source": "data", "output": "cache", "steps": [{"map": fn}]}).version
        for fn in (first, first, second)
    ]
    assert versions == [1, 1, 2]
    assert project.rows()[0]["n"] == 2


def test_function_object_may_use_attributes_and_the_scripts_own_classes(project):
    project.data(1, 1)
    script = {"__name__": "__main__"}
    exec("import typing\nclass P(typing.NamedTuple): n: int\ndef f(row): return {'n': P(f.n).n}", script)
    for script["f"].n in (1, 2):
        build({"source": "data", "output": "cache", "steps": [{"map": script["f"]}]})
        assert project.rows()[0]["n"] == script["f"].n


def test_moved_project_is_not_built_again(project, monkeypatch):
    project.data()
    job = project.mapping("def step(row): pass")
    build(job)
    with tempfile.TemporaryDirectory() as elsewhere:
        monkeypatch.chdir(shutil.copytree(project.folder, f"{elsewhere}/moved"))
        assert build(job).shards["built"] == 0


def test_failed_run_keeps_its_finished_shards(project):
    rows = project.data()
    project.write("data/2.jsonl", "{oops\n")
    with pytest.raises(sw.ShardwrightError, match="2 finished shards are kept"):
        build(project.job())
    write_jsonl("data/2.jsonl", rows[20:])
    assert build(project.job()).shards["built"] == 1


def test_file_that_changes_while_it_is_read_is_read_again(project):
    rows = project.data(1, 1000)
    code = """
        def step(row):
            if once("appended"):
                with open(HERE / "data/0.jsonl", "a") as file:
                    file.write('{"id": -1, "text": "late"}\\n')
    """
    result = build(project.mapping(code))
    assert project.rows() == [*rows, {"id": -1, "text": "late"}]
    assert "data/0.jsonl changed while it was being read: planning again" in result.log


def test_file_that_keeps_changing_fails_the_run(project):
    project.data(1, 1000)
    code = "def step(batch): os.utime(HERE / 'data/0.jsonl', ns=(0, time.time_ns()))"
    with pytest.raises(sw.ShardwrightError, match="changed while it was being read"):
        build(project.mapping(code, batched=True))


ROW = st.fixed_dictionaries(
    {"text": st.sampled_from("abcdef")},
    optional={"n": st.sampled_from([1, 2.5, "x", None]), "m": st.just([1])},
)
EDITS = st.lists(
    st.tuples(st.sampled_from("pqr"), st.none() | st.lists(ROW, max_size=4)), min_size=2, max_size=5
)
PIPELINES = [
    [],
    [{"map": lambda row: {"seen": repr(row)}}, {"filter": "text <> 'a'"}],
    [{"dedup": {}}, {"map": lambda row: {"copy": row.get("n")}}, {"split": {"test": 0.4}}],
]


@settings(max_examples=40)
@given(EDITS, st.sampled_from(PIPELINES))
def test_any_edits_give_what_a_build_from_nothing_gives(edits, steps):
    with tempfile.TemporaryDirectory() as folder:
        write_jsonl(f"{folder}/data/z.jsonl", [{"text": "b"}])
        job = {"source": f"{folder}/data", "steps": steps, "run": {"shard_size": 40}}
        for number, (name, rows) in enumerate(edits):
            path = Path(f"{folder}/data/{name}.jsonl")
            if rows is None:
                path.unlink(missing_ok=True)
            else:
                os.utime(write_jsonl(path, rows), (number, number))
            grown = build(job | {"output": f"{folder}/grown"})
            fresh = build(job | {"output": f"{folder}/fresh{number}"})
            assert (grown.splits, grown.report) == (fresh.splits, fresh.report)
            for split in fresh.splits:
                ours, theirs = (sw.open_dataset(result.output, split) for result in (grown, fresh))
                assert (ours.schema, repr(list(ours))) == (theirs.schema, repr(list(theirs)))
