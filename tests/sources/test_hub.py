"""Datasets on the Hub, against a server on loopback."""

import io
import json
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardwright as sw
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.preview import preview
from shardwright.errors import JobError
from shardwright.job.loading import load_job
from shardwright.sources.suggest import suggest_job
from support.archives import tarred, zipped
from support.hub_server import TOKEN, hub_server
from support.jobs import PicklingExecutor, build, rows_of

NAME = "owner/name"
TWO_CONFIGS = """---
configs:
- config_name: english
  data_files: en/*
- config_name: 2024
  data_files: de/*
---
"""


@pytest.fixture
def hub(monkeypatch, project):
    with hub_server() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_TOKEN", "hf_withNoRights")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The seconds that huggingface_hub was to sleep between its attempts."""
    asked, sleep = [], time.sleep
    monkeypatch.setattr(
        time, "sleep", lambda seconds: asked.append(seconds) if seconds >= 1 else sleep(seconds)
    )
    return asked


def lines(*ids):
    return "".join(json.dumps({"id": id}) + "\n" for id in ids)


def job(**source):
    return {"source": {"hub": NAME, **source}, "output": "out"}


def ids(split="train"):
    return [row["id"] for row in rows_of("out", split)]


def test_dataset_of_many_jsonl_files_loads_with_one_request_for_each(hub):
    hub.push(NAME, {f"data/{n:03}.jsonl": lines(2 * n, 2 * n + 1) for n in range(120)})

    ds = sw.load_dataset("owner/name", split="train", cache_dir="caches")

    assert [row["id"] for row in ds] == list(range(240))
    # The commit, the top folder and three pages. The workers list nothing.
    assert sum(path.startswith("/api/") for path in hub.requests) == 5
    assert len(hub.requests) == 5 + 120 + 1


def test_dataset_built_once_streams_and_slices_with_no_network_and_no_raw_files(hub, caplog):
    commit = hub.push(NAME, {"train.jsonl": lines(*range(30)), "test.jsonl": lines(99)})
    sw.load_dataset("owner/name", cache_dir="caches")
    hub.stop()

    first = sw.load_dataset("owner/name", split="train[:10]", cache_dir="caches")
    stream = sw.load_dataset("owner/name", split="train", cache_dir="caches").shuffle(seed=0)

    assert [row["id"] for row in first] == list(range(10))
    assert sorted(id for batch in sw.Loader(stream, batch_size=5) for id in batch["id"]) == list(range(30))
    assert f"as it was last built, at commit {commit[:12]}" in caplog.text
    assert not list(Path().rglob("*.jsonl"))


def test_offline_mode_asks_nothing_and_a_later_step_still_builds(hub, monkeypatch):
    hub.push(NAME, {"a.jsonl": lines(1, 1, 2)})
    unique = [{"dedup": {"column": "id", "method": "exact"}}]
    build(job() | {"steps": unique})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    hub.requests.clear()

    result = build(job() | {"steps": [*unique, {"filter": "id > 1"}]})

    assert (ids(), hub.requests) == ([2], [])
    assert "HF_HUB_OFFLINE is set" in result.notes[0]


def test_another_config_or_revision_is_not_served_from_the_last_build_offline(hub):
    hub.push(NAME, {"README.md": TWO_CONFIGS, "en/a.jsonl": lines(1), "de/a.jsonl": lines(2)})
    build(job(config="english"))
    hub.stop()
    for other in (job(config=2024), job(config="english", revision="v2")):
        with pytest.raises(
            sw.ShardwrightError, match=r"cannot be listed at http://127.*holds no build of it"
        ):
            build(other)


def test_push_during_a_run_does_not_mix_two_commits(hub):
    first = hub.push(NAME, {"a.jsonl": lines(1), "b.jsonl": lines(2)})

    def push_once(path):
        if "/tree/" in path:
            hub.push(NAME, {"a.jsonl": lines(7), "b.jsonl": lines(8), "c.jsonl": lines(9)})

    hub.intercept = push_once
    result = build(job())

    assert ids() == [1, 2]
    assert result.report.hub_commits == {NAME: first}


def test_new_commit_builds_only_the_files_that_it_changed(hub):
    first = hub.push(NAME, {"a.jsonl": lines(1), "b.jsonl": lines(2), "c.jsonl": lines(3)})
    build(job())
    hub.requests.clear()
    assert (build(job()).shards["built"], len(hub.requests)) == (0, 1)

    second = hub.push(NAME, {"a.jsonl": lines(1), "b.jsonl": lines(5), "c.jsonl": lines(3)})
    result = build(job())
    assert (result.shards["built"], ids(), result.report.hub_commits) == (1, [1, 5, 3], {NAME: second})

    hub.requests.clear()
    assert (build(job(revision=second)).shards["built"], hub.requests) == (0, [])
    assert (build(job(revision=first)).shards["built"], ids()) == (0, [1, 2, 3])


def test_only_the_folder_of_the_chosen_config_is_listed(hub):
    hub.push(
        NAME, {"README.md": TWO_CONFIGS, "en/a.jsonl": lines(1), "de/a b#%.jsonl": lines(2)}, "refs/pr/1"
    )
    build(job(config=2024, revision="refs/pr/1"))
    assert ids() == [2]
    assert [path.rpartition("/")[2] for path in hub.requests if "/tree/" in path][1:] == ["de"]


def test_large_files_are_cut_and_read_by_range(hub):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"id": range(900)}), buffer, row_group_size=300)
    hub.push(NAME, {"train.parquet": buffer.getvalue(), "test.jsonl": lines(*range(400))})
    result = build(job() | {"run": {"shard_size": 2000}})
    assert (ids(), ids("test")) == (list(range(900)), list(range(400)))
    assert result.shards["total"] == 6


@pytest.mark.parametrize("expires", [False, True])
def test_ranges_come_from_the_redirects_address_without_the_token(hub, monkeypatch, expires):
    monkeypatch.setattr("shardwright.sources.io.storage._REQUEST_BYTES", 100)
    monkeypatch.setattr("shardwright.sources.io.storage._REQUESTS_AHEAD", 1)
    files = {"a.jsonl": lines(*range(50))}
    hub.push(NAME, files)
    with hub_server() as storage:
        storage.push(NAME, files)
        hub.intercept = lambda path: (
            (302, {"Location": f"{storage.url}{path}?sig=1"}, b"") if "/resolve/" in path else None
        )
        storage.intercept = lambda path: (403, {}, b"") if expires and len(storage.requests) == 4 else None
        build(job())
    assert ids() == list(range(50))
    # One to see that it may be read, and one to open it.
    assert sum("/resolve/" in path for path in hub.requests) == 2 + expires
    assert (len(storage.requests), storage.tokens) == (7 + expires, {None})


@pytest.mark.parametrize("route", ["/revision/", "/tree/", "/README.md", "/a.jsonl"])
def test_429_and_5xx_are_retried_after_the_wait_that_the_hub_names(hub, waits, route):
    hub.push(NAME, {"README.md": "words", "a.jsonl": lines(1), "b.jsonl": lines(2)})
    refusals = [(503, {}, b""), (429, {"Retry-After": 7}, b""), (429, {"RateLimit": '"api";r=0;t=40'}, b"")]
    hub.intercept = lambda path: refusals.pop() if route in path and refusals else None
    build(job())
    assert ids() == [1, 2]
    assert 40 <= waits[0] <= 42 and 7 <= waits[1] <= 9 and len(waits) == 3


@pytest.mark.parametrize(
    ("answer", "cause"), [((502, {}, b""), "HTTP status 502"), ((200, {}, b"<html>"), "a proxy's page")]
)
def test_hub_that_stays_down_is_an_error_unless_the_dataset_is_built(hub, waits, answer, cause):
    hub.push(NAME, {"a.jsonl": lines(1)})
    build(job())
    hub.intercept = lambda path: answer
    assert cause in build(job()).notes[0]
    with pytest.raises(sw.ShardwrightError, match=cause):
        build(job() | {"output": "other"})


@pytest.mark.parametrize("answer", [(500, {}, b""), (403, {}, b""), (206, {}, lines(1).encode())])
def test_file_that_is_refused_or_cut_short_is_never_skipped(hub, waits, answer):
    hub.push(NAME, {"a.jsonl": lines(1, 2), "b.jsonl": lines(3)})
    hub.intercept = lambda path: answer if path.endswith("a.jsonl") else None
    with pytest.raises((sw.ShardwrightError, OSError), match="the Hub"):
        build(job() | {"run": {"on_bad_file": "skip"}})


def test_bad_row_is_named_by_the_datasets_file_and_line(hub):
    hub.push(NAME, {"data/a.jsonl": lines(1) + "{oops\n"})
    with pytest.raises(sw.ShardwrightError, match=r"hf://datasets/owner/name/data/a\.jsonl, line 2"):
        build(job())


@pytest.mark.parametrize(
    ("kind", "message"), [("gated", "is gated. Ask for access"), ("private", "no dataset")]
)
def test_gated_or_private_dataset_asks_for_a_token_and_never_stores_it(hub, monkeypatch, kind, message):
    hub.push(NAME, {"README.md": "words", "a.jsonl": lines(1)})
    getattr(hub, kind).add(NAME)
    with pytest.raises(JobError, match=f"{message}.*HF_TOKEN"):
        build(job())
    build(job(storage_options={"token": TOKEN}))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    build(job(), force=True)
    assert ids() == [1]
    assert not [
        path for path in Path("out").rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()
    ]


def card(*configs):
    return f"---\n{json.dumps({'configs': configs})}\n---\n"


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({}, {"hub": "owner/nmae"}, "the Hub has no dataset owner/nmae that you may read"),
        ({}, {"hub": "imdb"}, "not a dataset's whole name"),
        ({}, {"paths": "data"}, "give one of paths, hub"),
        ({}, {"revision": "v9"}, "has no revision 'v9'"),
        ({"README.md": "words"}, {}, "has no data file"),
        ({"a.jsonl": "{}"}, {"config": "en"}, "has no config 'en': its card lists none"),
        ({"README.md": TWO_CONFIGS}, {}, "several configs.*one of: english, 2024"),
        ({"README.md": TWO_CONFIGS}, {"config": "englsh"}, "no config 'englsh'.*one of: english"),
        ({"README.md": TWO_CONFIGS}, {"config": "english"}, r"split train as en/\*, which matches no data"),
        ({"name.py": "raise", "a.jsonl": "{}"}, {}, r"loading script, name\.py.*refs/convert/parquet"),
        ({"README.md": "---\nconfigs: [\n---\n"}, {}, "card .* is not valid"),
        ({"README.md": "---\nconfigs: [en, de]\n---\n"}, {}, "card .* is not valid"),
        (
            {"README.md": card({"config_name": "a", "data_files": "../b.csv"})},
            {},
            r"names \.\./b\.csv, which",
        ),
        ({"README.md": card({"config_name": "a", "data_files": {"../x": "b"}})}, {}, "no name for a split"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(hub, files, source, message):
    hub.push(NAME, files)
    with pytest.raises(JobError, match=message):
        build(job(**source))


def test_parquet_copy_of_a_script_dataset_does_not_mix_its_configs(hub):
    files = {}
    for id, folder in enumerate(
        ["de/train", "en/test", "en/train-part0", "en/train-part1", "en/partial-extra"]
    ):
        pq.write_table(pa.table({"id": [id]}), buffer := io.BytesIO())
        files[f"{folder}/0000.parquet"] = buffer.getvalue()
    hub.push(NAME, files, "refs/convert/parquet")
    assert build(job(revision="refs/convert/parquet", config="en")).splits.keys() == {
        "train",
        "test",
        "partial-extra",
    }
    assert ids() == [2, 3]


def test_option_of_the_job_outranks_the_cards_and_an_unknown_one_is_noted(hub):
    config = {"config_name": "a", "data_files": "a.csv", "sep": "|", "na_values": ["-"]}
    hub.push(NAME, {"README.md": card(config), "a.csv": "x|y;z\n1|2;3\n"})
    assert "its card sets 'na_values', which was not applied" in build(job()).notes[0]
    assert rows_of("out") == [{"x": 1, "y;z": "2;3"}]
    assert preview(load_job(job()), 1, PicklingExecutor(), Monitor(str)) == rows_of("out")
    build(job(options={"delimiter": ";"}))
    assert rows_of("out") == [{"x|y": "1|2", "z": 3}]


def test_card_argument_that_holds_itself_is_only_noted(hub):
    readme = "---\nconfigs:\n- config_name: a\n  names: &all [*all]\n---\n"
    hub.push(NAME, {"README.md": readme, "a.jsonl": lines(1)})
    assert "its card sets 'names', which was not applied" in build(job()).notes[0]


def test_folders_of_images_are_joined_to_their_metadata(hub):
    files = {".gitattributes": "*", "README.md": "words", "train/cat/a.jpg": "A", "test/b.png": "B"}
    hub.push(NAME, files | {"train/metadata.csv": "file_name,id\ncat/a.jpg,1\n"})
    build(job())
    assert rows_of("out") == [{"path": f"hf://datasets/{NAME}/train/cat/a.jpg", "bytes": b"A", "id": 1}]
    assert [row["bytes"] for row in rows_of("out", "test")] == [b"B"]


def test_archives_and_webdataset_shards_are_read(hub):
    hub.push(
        NAME, {"train.zip": zipped({"a.jsonl": lines(1, 2)}), "test.tar.gz": tarred({"b.csv": "id\n3"}, "gz")}
    )
    build(job())
    assert (ids(), ids("test")) == ([1, 2], [3])
    hub.push(NAME, {"shard-0.tar": tarred({"k.txt": "words", "k.cls": "4"})})
    build(job())
    assert rows_of("out") == [{"__key__": "k", "txt": "words", "cls": 4}]


def test_named_sources_rerun_offline_each_with_its_own_config(hub):
    commit = hub.push(NAME, {"README.md": TWO_CONFIGS, "en/a.jsonl": lines(1), "de/a.jsonl": lines(2)})
    sources = {"en": {"hub": NAME, "config": "english"}, "de": {"hub": NAME, "config": 2024}}
    assert build({"sources": sources, "output": "out"}).report.hub_commits == {NAME: commit}
    hub.stop()
    assert build({"sources": sources, "output": "out"}).shards["built"] == 0
    assert ids() == [1, 2]


def test_partition_folders_become_columns(hub):
    hub.push(NAME, {"data/lang=en/a.jsonl": lines(1), "data/lang=a%2Fb/a.jsonl": lines(2)})
    build(job(partitions=True))
    assert rows_of("out") == [{"id": 2, "lang": "a/b"}, {"id": 1, "lang": "en"}]


def test_init_writes_a_job_that_runs(hub, project):
    hub.push(NAME, {"train.jsonl": lines(1), "test.jsonl": lines(2)})
    project.write("job.yaml", suggest_job(NAME, "out"))
    assert build("job.yaml").splits == {"train": 1, "test": 1}


def test_path_that_exists_or_names_a_file_is_no_question_for_the_hub(hub, project):
    project.write("owner/name/a.jsonl", lines(1))
    assert "hub" not in suggest_job(NAME, "out")
    with pytest.raises(JobError, match="matches no file"):
        sw.load_dataset("data/trian.jsonl", cache_dir="caches")
    assert hub.requests == []
