import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.columns.joining import join_schemas
from shardwright.coordinator.forecast import forecast
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import make_plan
from shardwright.coordinator.preview import preview
from shardwright.display.summary import run_summary
from shardwright.errors import JobError
from shardwright.job.loading import load_job
from support.jobs import PicklingExecutor, build, rows_of, write_jsonl

STEPS = """
def log(row):
    with open("calls", "a") as calls:
        calls.write(row["text"] + "\\n")
    return {"size": len(row["text"])}

def ids(row):
    return {"input_ids": [ord(char) for char in row["text"]]}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl("web/a.jsonl", [{"text": "one", "url": "u1"}, {"text": "two", "url": "u2"}])
    write_jsonl("web/b.jsonl", [{"text": "three", "url": "u3"}])
    write_jsonl("books.jsonl", [{"content": "two", "year": 1900}, {"content": "four", "year": 1901}])
    write_jsonl("code.jsonl", [{"text": "five", "stars": 3}])
    (tmp_path / "steps.py").write_text(STEPS)
    return tmp_path


BOOKS = {"paths": "books.jsonl", "steps": [{"rename_columns": {"content": "text"}}]}


def job(steps=(), **sources):
    return {"sources": sources or {"web": "web", "books": BOOKS}, "steps": list(steps), "output": "out"}


def column(name):
    return [row[name] for row in rows_of("out")]


def calls(folder):
    made = (folder / "calls").read_text().split()
    (folder / "calls").write_text("")
    return made


def test_rows_come_in_the_order_written_with_all_columns_and_their_source():
    build(job())
    assert rows_of("out") == [
        {"text": "one", "url": "u1", "year": None, "_source": "web"},
        {"text": "two", "url": "u2", "year": None, "_source": "web"},
        {"text": "three", "url": "u3", "year": None, "_source": "web"},
        {"text": "two", "url": None, "year": 1900, "_source": "books"},
        {"text": "four", "url": None, "year": 1901, "_source": "books"},
    ]
    assert build(job())._was_up_to_date


def test_dedup_keeps_the_copy_of_the_source_written_first():
    result = build(job(["dedup"]))
    assert list(zip(column("text"), column("_source"), strict=True))[1] == ("two", "web")
    assert result.report.steps[-1].details["examples"] == [
        {"kept": "web/a.jsonl, line 2", "removed": "books.jsonl, line 1"}
    ]
    build(job(["dedup"], books=BOOKS, web="web"))
    assert column("text") == ["two", "four", "one", "three"]
    assert column("_source") == ["books", "books", "web", "web"]


@pytest.mark.parametrize("last", [[], [{"filter": "size > 0"}], ["dedup"]])
def test_a_new_source_with_steps_and_columns_of_its_own_builds_no_other(folder, last):
    steps = [{"map": {"fn": "steps.py:log", "checkpoint": False}}, *last]
    build(job(steps))
    assert len(calls(folder)) == 5
    code = {"paths": "code.jsonl", "steps": [{"add": {"half": "stars / 2.0"}}]}
    wider = job(steps, code=code, web="web", books=BOOKS)
    found = forecast(make_plan(load_job(wider), Monitor(str)), Monitor(str))
    assert (found.total, found.to_build) == (4, [("code.jsonl", "new file")])
    result = build(wider)
    assert calls(folder) == ["five"]
    assert column("half")[:2] == [1.5, None]
    if last != ["dedup"]:
        assert result.shards == {"total": 4, "built": 1, "reused": 3}


def test_a_change_in_the_jobs_steps_runs_no_sources_steps_again(folder):
    web = {"paths": "web", "steps": [{"map": {"fn": "steps.py:log", "checkpoint": False}}]}
    build(job(web=web, books=BOOKS))
    assert len(calls(folder)) == 3
    changed = job([{"filter": "_source = 'books' OR size > 3"}], web=web, books=BOOKS)
    result = build(changed)
    assert calls(folder) == []
    assert column("text") == ["three", "two", "four"]
    assert "source books: it has no column 'size', so that is null" in "\n".join(result.notes)


def test_a_column_that_no_source_has_is_an_error():
    with pytest.raises(sw.ShardwrightError, match=r"source web: step 1 \(select_columns\).*no column 'txt'"):
        build(job([{"select_columns": ["txt"]}]))
    with pytest.raises(sw.ShardwrightError, match=r"sources\.web: step 1 .*no column 'content'"):
        build(job(web={**BOOKS, "paths": "web"}))


def test_each_source_has_its_own_types_in_its_own_steps():
    write_jsonl("a.jsonl", [{"id": 7, "text": "a"}])
    write_jsonl("b.jsonl", [{"id": "007", "text": "b"}])
    a = {"paths": "a.jsonl", "steps": [{"filter": "id > 5"}]}
    result = build(job(a=a, b="b.jsonl"))
    assert column("id") == [7, "007"]
    assert "column 'id' is stored as JSON, since it is int64 in a, string in b" in result.notes[0]
    build(job(a={"paths": "a.jsonl", "types": {"id": "string"}}, b="b.jsonl"))
    assert column("id") == ["7", "007"]


def test_an_integer_is_never_rounded_to_share_a_column_with_floats():
    write_jsonl("a.jsonl", [{"id": 2**53 + 1}])
    write_jsonl("b.jsonl", [{"id": 0.5}])
    with pytest.raises(sw.ShardwrightError, match=r"a\.jsonl: .*column 'id' has values that float64 cannot"):
        build(job(a="a.jsonl", b="b.jsonl"))


def test_labels_of_two_kinds_are_refused_and_not_lost():
    write_jsonl("a.jsonl", [{"label": 1}])
    write_jsonl("b.jsonl", [{"label": "good"}])
    with pytest.raises(
        sw.ShardwrightError, match="on the rows of all sources: the column 'label' holds json"
    ):
        build(job(["encode_labels"], a="a.jsonl", b="b.jsonl"))


def test_a_source_may_have_barriers_and_widen_its_types():
    write_jsonl("web/c.jsonl", [{"text": "one", "url": "u4", "late": 1}])
    plain = build(job(["dedup"], web="web", books=BOOKS))
    assert plain.report.steps[-1].details["examples"][0]["kept"] == "web/a.jsonl, line 1"
    result = build(job(web={"paths": "web", "steps": ["dedup"]}, books=BOOKS))
    assert column("text") == ["one", "two", "three", "two", "four"]
    assert [(step.source, step.step, step.dropped) for step in result.report.steps] == [
        ("web", "dedup", 1),
        ("books", "rename_columns", 0),
    ]


def test_the_summary_counts_rows_and_tokens_by_source():
    steps = [{"map": "steps.py:ids"}, "dedup"]
    for more in ([], [{"pack": {"length": 4}}]):
        result = build(job([*steps, *more]))
        counts = [(own.name, own.rows_read, own.rows, own.tokens) for own in result.report.sources]
        assert counts == [("web", 3, 3, 11), ("books", 2, 1, 4)]
        assert sum(map(len, column("input_ids"))) == 15
    lines = [line.split() for line in run_summary(result).splitlines()]
    assert ["source", "read", "kept", "tokens", "share"] in lines
    assert ["web", "3", "3", "11", "73.3%"] in lines


def test_pack_joins_ids_of_two_widths_and_refuses_a_mask_that_only_one_source_has():
    pq.write_table(pa.table({"input_ids": pa.array([[1, 2, 3]], pa.list_(pa.uint16()))}), "a.parquet")
    write_jsonl("b.jsonl", [{"input_ids": [70_000, 5, 6]}])
    build(job([{"pack": {"length": 2}}], a="a.parquet", b="b.jsonl"))
    assert column("input_ids") == [[1, 2], [70_000, 5], [3, 6]]
    write_jsonl("b.jsonl", [{"input_ids": [4, 5], "assistant_masks": [0, 1]}])
    with pytest.raises(sw.ShardwrightError, match="gives the sources different columns: a has input_ids"):
        build(job([{"pack": {"length": 2}}], a="a.parquet", b="b.jsonl"))


def test_bad_rows_of_every_stage_keep_their_place(folder):
    with open("books.jsonl", "a") as file:
        file.write("{broken\n")
    with pytest.raises(sw.ShardwrightError, match=r"books\.jsonl, line 3"):
        build(job())
    checked = job() | {"schema": {"columns": {"text": {"checks": {"notin": ["three"]}}}}}
    result = build(checked | {"run": {"on_bad_row": "skip", "max_bad_rows": 2}})
    assert [
        (blob.file, json.loads((folder / "out" / blob.path).read_text())["line"])
        for blob in result.report.rejects
    ] == [
        ("web/b.jsonl", 1),
        ("books.jsonl", 3),
    ]
    assert [own.rows_rejected for own in result.report.sources] == [1, 1]


def test_a_file_that_changes_while_it_is_read_plans_its_source_again(folder):
    def append_once(row):
        if not (folder / "done").exists():
            (folder / "done").touch()
            write_jsonl("code.jsonl", [{"text": "five"}, {"text": "six"}])

    write_jsonl("code.jsonl", [{"text": "five"}] * 1000)
    changing = job(web="web", code={"paths": "code.jsonl", "steps": [{"map": append_once}]}, books=BOOKS)
    assert "code.jsonl changed while it was being read: planning again" in build(changing).log
    assert column("text") == ["one", "two", "three", "five", "six", "two", "four"]
    assert build(changing)._was_up_to_date


def test_lines_count_from_the_start_of_a_file_that_is_cut():
    write_jsonl("long.jsonl", [{"text": str(number)} for number in range(60)])
    cut = job([{"map": lambda row: {"x": 1 / (int(row["text"]) - 50)}}], long="long.jsonl")
    with pytest.raises(sw.ShardwrightError, match=r"long\.jsonl, line 51: step 1"):
        build(cut | {"run": {"shard_size": 200}})


def test_label_names_follow_a_sources_own_steps():
    write_jsonl("a.jsonl", [{"kind": "yes"}, {"kind": "no"}])
    a = {"paths": "a.jsonl", "steps": [{"encode_labels": "kind"}]}
    build(job([{"rename_columns": {"kind": "label"}}], a=a, web="web"))
    assert sw.open_dataset("out").label_names == {"label": ["no", "yes"]}
    assert column("label") == [1, 0, None, None, None]


def test_a_copy_in_another_source_falls_into_the_same_split():
    write_jsonl("a.jsonl", [{"text": str(number)} for number in range(40)])
    build(job([{"split": {"test": 0.5}}], one="a.jsonl", two="a.jsonl"))
    held_out = rows_of("out", "test")
    texts = [[row["text"] for row in held_out if row["_source"] == name] for name in ("one", "two")]
    assert texts[0] == texts[1] != []


def test_the_sources_share_the_workers(monkeypatch):
    counts, run = [], PicklingExecutor.run
    monkeypatch.setattr(
        PicklingExecutor, "run", lambda self, *given: (counts.append(given[1]), run(self, *given))
    )
    build(job())
    assert counts == [3, 3]


def test_an_empty_source_and_one_that_is_removed():
    write_jsonl("none.jsonl", [])
    result = build(job(["dedup"], none="none.jsonl", web="web"))
    assert [(own.name, own.rows) for own in result.report.sources] == [("none", 0), ("web", 3)]
    assert build(job(["dedup"], none="none.jsonl")).rows == 0


def test_preview_shows_rows_of_every_source():
    rows = preview(load_job(job([{"remove_columns": "url"}])), 3, PicklingExecutor(), Monitor(str))
    assert [(row["_source"], row["text"]) for row in rows] == [
        ("web", "one"),
        ("web", "two"),
        ("books", "two"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: a\nsources: {a: b}", "either source or sources"),
        ("sources: {}", "sources: this must not be empty"),
        ("sources:\n  a b: c", "'a b' cannot be a name"),
        ("sources:\n  a: {path: c}", "line 2: sources.a: unknown key 'path'. Did you mean 'paths'?"),
        ("sources:\n  a:\n    paths: c\n    steps:\n      - dedupe", "line 5.*Did you mean 'dedup'"),
        (
            "sources:\n  a:\n    paths: web\n    steps:\n      - map: no.py:f",
            "line 5: no.py:f: there is no file",
        ),
    ],
)
def test_a_wrong_job_names_its_line(folder, text, message):
    (folder / "job.yaml").write_text(f"{text}\noutput: out\n")
    with pytest.raises(JobError, match=message):
        build("job.yaml")


def test_set_reaches_into_a_source():
    overrides = ["sources.web.columns=[text]", "sources.books.steps.0.map.batch_size=7"]
    loaded = load_job(job(web="web", books={"paths": "b", "steps": [{"map": "steps.py:log"}]}), overrides)
    assert loaded.sources["web"].columns == ["text"]
    assert loaded.sources["books"].steps[0].settings.batch_size == 7


TYPES = [pa.null(), pa.int8(), pa.uint16(), pa.int64(), pa.float32(), pa.string(), pa.list_(pa.int32())]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*TYPES, *(pa.struct({"a": each}) for each in TYPES)]), min_size=1, max_size=4)
)
def test_the_joined_type_does_not_depend_on_the_order_of_the_sources(types):
    schemas = [pa.schema({"x": arrow}) for arrow in types]
    assert join_schemas(schemas) == join_schemas(reversed(schemas))
