"""What steps drop is counted and sampled, the same however the work is cut or reused."""

import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.cache.findings import Amount, read_findings
from shardwright.cache.maintenance import collect_garbage, verify
from shardwright.cache.sampled_rows import SAMPLE_ROWS, plain_row
from shardwright.cache.store import open_store
from shardwright.cache.versions import read_manifest
from shardwright.columns.sizes import value_bytes
from shardwright.shard.sample_ranks import lowest, rank_rows
from shardwright.steps import registry
from shardwright.steps.base import Step
from shardwright.steps.measures import Measure
from support.jobs import build, write_jsonl

pytestmark = pytest.mark.usefixtures("project")
ROWS = [{"id": n, "text": f"page {n % 150}", "score": None if n % 10 == 0 else n % 4} for n in range(400)]
CODE = """
def odd(row):
    return 1 / (row["id"] - 7) and row["id"] % 2 == 1
def some(batch):
    keep = [i for i, n in enumerate(batch["id"]) if n % 5]
    return {name: [values[i] for i in keep] for name, values in batch.items()}
"""


class Judge(Step):
    """Uses all that a step may report, and then fails on one row, so that its batch is tried in halves."""

    kind = "judge"
    settings_type = int
    measures = (Measure("id", 0, 400, minimum=100),)

    def __init__(self, settings, base):
        self._bad = settings

    def fingerprint(self):
        return self._bad

    def output_schema(self, schema):
        return schema

    def apply(self, batch, context):
        ids = batch.table["id"].to_numpy()
        kinds = [["even", "odd"][n % 2] for n in ids]
        context.measure("id", ids)
        context.count_values("kind", kinds)
        kept = context.drop(batch, ids < 100, kinds, lambda row: f"id {ids[row]} of a@b.org")
        assert self._bad not in ids
        return [kept]

    def redactor(self):
        return lambda texts: [re.sub(r"\w+@\w+\.org", "<EMAIL>", text) for text in texts]


@pytest.fixture
def judge(monkeypatch):
    monkeypatch.setitem(registry.STEPS, "judge", f"{__name__}:Judge")


def findings_of(output="cache"):
    store = open_store(output)
    return read_findings(store, read_manifest(store, None))


def run(steps, rows=ROWS, output="cache", **settings):
    if not Path("data/a.jsonl").exists():
        write_jsonl("data/a.jsonl", rows)
        Path("steps.py").write_text(CODE)
    result = build({"source": "data/a.jsonl", "steps": steps, "output": output, "run": settings})
    return result, findings_of(output)


def assert_are_their_lines(sample):
    assert len(sample) == SAMPLE_ROWS
    assert [(row.file, row.row) for row in sample] == [("data/a.jsonl", ROWS[row.line - 1]) for row in sample]


def test_sql_filter_tells_false_from_null():
    result, [found] = run([{"filter": "score > 1"}], shard_size=4000)
    assert result.report.steps[0].reasons == {"condition_false": 180, "condition_null": 40}
    assert {row.row["score"] for row in found.samples["condition_false"]} == {0, 1}
    assert {row.row["score"] for row in found.samples["condition_null"]} == {None}
    assert_are_their_lines(found.samples["condition_false"])
    assert max(row.line for row in found.samples["condition_false"]) > 300


def test_functions_drop_rows_and_a_reject_is_no_drop():
    steps = [{"filter": "steps.py:odd"}, {"map": {"fn": "steps.py:some", "batched": True}}]
    result, [filtered, mapped] = run(steps, on_bad_row="skip")
    assert [step.reasons for step in result.report.steps] == [{"returned_false": 200}, {"not_returned": 40}]
    assert_are_their_lines(filtered.samples["returned_false"])
    assert_are_their_lines(mapped.samples["not_returned"])
    assert all(row.row["id"] % 10 == 5 for row in mapped.samples["not_returned"])


def test_copy_comes_with_the_first_of_its_kind():
    result, [found] = run([{"dedup": {"column": "text"}}], shard_size=4000)
    assert result.report.steps[0].reasons == {"duplicate": 250}
    copies = found.samples["duplicate"]
    assert_are_their_lines(copies)
    assert_are_their_lines([row.copy_of for row in copies])
    assert [row.copy_of.row["id"] for row in copies] == [row.row["id"] % 150 for row in copies]
    assert found.sources[""].after.rows == 150
    assert found.sources[""].after.bytes == sum(16 + len(row["text"]) for row in ROWS[:150])


def test_findings_do_not_depend_on_shards(judge):
    steps = [{"judge": -1}, {"filter": "score > 0"}, {"split": {"test": 0.3}}, {"dedup": {"column": "text"}}]
    (_, whole), (result, cut) = run(steps), run(steps, output="cut", shard_size=1500)
    assert result.shards["total"] > 8
    assert whole == cut


def test_batch_that_is_tried_again_counts_once(judge):
    result, [found] = run([{"judge": 250}], on_bad_row="skip")
    assert result.report.steps[0].reasons == {"even": 50, "odd": 50}
    assert found.values == {"kind": {"odd": 200, "even": 199}}
    [histogram] = found.histograms
    assert (sum(histogram.counts[: histogram.edges.index(100) + 1]), sum(histogram.counts)) == (100, 399)
    assert all(row.detail == f"id {row.line - 1} of <EMAIL>" for row in found.samples["odd"])


def test_reused_shards_and_checkpoints_keep_their_findings():
    first = [{"filter": "id > 7"}, {"filter": {"fn": "steps.py:odd", "checkpoint": True}}]
    run([*first, {"filter": "score > 2"}], shard_size=8000)
    steps = [*first, {"filter": "score > 1"}]
    result, resumed = run(steps, shard_size=8000)
    assert any("reusing its stored result" in line for line in result.log)
    assert resumed == run(steps, output="fresh")[1]

    collect_garbage(open_store("cache"), 1, lambda: None)
    assert findings_of() == resumed
    result, renamed = run([*first, {"filter": {"where": "score > 1", "name": "good"}}], shard_size=8000)
    assert (result.version, result.shards["built"], result.report.steps[2].title) == (3, 0, "good")
    assert renamed == resumed


def test_named_sources_are_counted_and_sampled_apart():
    write_jsonl("large.jsonl", ROWS)
    write_jsonl("small.jsonl", ROWS[:4])
    sources = {"large": {"paths": "large.jsonl", "steps": [{"filter": "id < 300"}]}, "small": "small.jsonl"}
    build({"sources": sources, "steps": [{"filter": "id > 0 and id % 2 = 1"}], "output": "cache"})
    own, shared = findings_of()
    assert {name: flow.reasons for name, flow in own.sources.items()} == {"large": {"condition_false": 100}}
    assert [flow.reasons["condition_false"] for flow in shared.sources.values()] == [150, 2]
    assert [row.source for row in shared.samples["condition_false"][:5]] == [*["large", "small"] * 2, "large"]


def test_rows_dropped_in_a_stage_before_the_redactor_are_redacted(judge):
    # Wherever a long text is cut, it is cut within an address.
    rows = [
        {"id": n, "text": "x" * n + " someone@example.org" * 200, "to": {"c@d.org": 1}} for n in range(20)
    ]
    _, findings = run([{"filter": "id > 18"}, {"dedup": {"column": "text"}}, {"judge": -1}], rows)
    assert len(findings[0].samples["condition_false"]) == 19
    stored = msgspec.json.encode(findings).decode()
    assert "<EMAIL>" in stored
    assert not re.search("@|som", stored)


def test_page_with_many_copies_does_not_fill_the_sample():
    rows = [{"text": f"page {n % 25}"} for n in range(1000)]
    _, [found] = run([{"filter": "text = ''"}], rows, shard_size=3000)
    assert len({row.row["text"] for row in found.samples["condition_false"]}) == SAMPLE_ROWS


@pytest.mark.parametrize("damaged", ["findings", "sample"])
def test_damaged_blob_is_repaired(damaged):
    result, before = run([{"filter": "score > 1"}])
    findings = Path("cache", result.report.findings)
    zipped = [path for path in findings.parent.iterdir() if path.read_bytes()[:2] == b"\x78\x01"]
    [path] = [findings] if damaged == "findings" else zipped
    path.write_bytes(path.read_bytes()[::-1])
    assert verify(open_store("cache"), None, lambda: None).faults
    assert run([{"filter": "score > 1"}])[1] == before


def test_released_cache_gives_its_counts():
    shutil.copytree(Path(__file__).parents[1] / "released/0.1.0/cache", "cache")
    steps = read_manifest(open_store("cache"), None).report.steps
    assert steps
    assert [(found.is_complete, found.sources[""].after) for found in findings_of()] == [
        (False, Amount(step.rows_out)) for step in steps
    ]


def test_name_is_a_column_or_a_split_where_keys_are_those():
    steps = [{"add": {"name": "id"}}, {"rename_columns": {"name": "n"}}, {"split": {"name": "50%"}}]
    result, _ = run([*steps, {"split": {"test": 0.1, "name": "hold out"}}])
    assert result.splits.keys() == {"train", "name", "test"}
    assert [step.name for step in result.report.steps] == ["", "", "", "hold out"]
    with pytest.raises(sw.ShardwrightError, match="name of a dedup step must be text"):
        run([{"dedup": {"name": 5}}])
    with pytest.raises(sw.ShardwrightError, match="takes only name beside it, and this has 'fn'"):
        run([{"filter": {"where": "id > 1", "fn": "steps.py:odd"}}])


@settings(max_examples=60)
@given(st.lists(st.integers(0, 30), max_size=120), st.integers(0, 120))
def test_sample_of_samples_is_the_sample_of_all(values, cut):
    ranks, places = np.array(values, np.uint64), np.arange(len(values))
    both = np.concatenate([own[lowest(ranks[own], own)] for own in (places[:cut], places[cut:])])
    assert both[lowest(ranks[both], both)].tolist() == lowest(ranks, places)


VALUES = st.fixed_dictionaries(
    {"text": st.none() | st.text(max_size=20), "ids": st.none() | st.lists(st.integers(0, 9), max_size=4)}
)
SCHEMA = pa.schema({"text": pa.string(), "ids": pa.list_(pa.int32())})


@settings(max_examples=40)
@given(st.lists(VALUES, min_size=1, max_size=8))
def test_rank_and_size_of_a_row_do_not_depend_on_its_neighbours(rows):
    table = pa.Table.from_pylist([rows[-1], *rows], SCHEMA).slice(1)
    alone = [pa.Table.from_pylist([row], SCHEMA) for row in rows]
    assert rank_rows(table, np.arange(len(rows))).tolist() == [rank_rows(t, np.arange(1))[0] for t in alone]
    assert value_bytes(table) == sum(map(value_bytes, alone))


def test_sampled_row_is_small_plain_data():
    columns = {"text": ["é" * 10**6], "ids": [list(range(10**5))], "image": [b"\xff" * 5000], "x": [np.nan]}
    row = plain_row(pa.table(columns | {"when": pa.array([2**62], pa.timestamp("us"))}), 0)
    assert len(msgspec.json.encode(row)) < 6000
    assert (row["text"][-3:], row["ids"][-1], row["image"], row["x"]) == (
        "[…]",
        "[…]",
        "<5,000 bytes>",
        "nan",
    )


@pytest.mark.parametrize("limits", [{"minimum": 0.33}, {"maximum": 0.33}, {"minimum": 0.1, "maximum": 2.0}])
def test_bins_past_a_threshold_hold_just_the_dropped_rows(limits):
    measure = Measure("share", 0, 1, **limits)
    values = np.array([*measure.edges, *measure.edges + 1e-9, *measure.edges - 1e-9, np.nan])
    counts, edges = measure.histogram(values), measure.edges.tolist()
    if low := measure.minimum:
        assert counts[: edges.index(low) + 1].sum() == (values < low).sum()
    if high := measure.maximum:
        assert counts[edges.index(high) + 1 :].sum() == (values > high).sum()
