"""The Hub's layouts give the splits and rows that `datasets` gives, on the Hub and in a local folder."""

import gzip
import io
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import shardwright as sw
from shardwright.errors import JobError
from shardwright.job.source import Source
from shardwright.sources.discovery.listing import list_files
from support.hub_server import hub_server
from support.jobs import build, rows_of
from support.sources import listed, write


def card(*configs):
    return f"---\n{yaml.safe_dump({'license': 'mit', 'configs': list(configs)})}---\n# Title\n\n---\n"


def content(path):
    """Two rows that name their file."""
    rows = [{"file": path, "n": n} for n in range(2)]
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO())
        return buffer.getvalue()
    if path.endswith(".csv"):
        return f"file,n\n{path},0\n{path},1\n"
    text = "".join(json.dumps(row) + "\n" for row in rows)
    return gzip.compress(text.encode(), mtime=0) if path.endswith(".gz") else text


def files(paths, readme=None):
    return {path: content(path) for path in paths.split()} | ({"README.md": readme} if readme else {})


CONFIGS = card(
    {"config_name": "en", "data_dir": "en"},
    {"config_name": "de", "data_files": ["de/z.jsonl", "de/a*.jsonl"], "default": True},
)
IN_CONFIGS = "en/train.jsonl en/dev.jsonl de/a1.jsonl de/a2.jsonl de/z.jsonl de/other.jsonl"
SPLITS = [{"split": "hard", "path": "x/**/*.csv"}, {"split": "easy", "path": ["b.csv", "a.csv"]}]
LAYOUTS = {
    "plain": files("b.jsonl a/c.jsonl.gz contest.jsonl .hidden/d.jsonl __pycache__/e.jsonl", "words"),
    "uploaded": files(
        "data/train-00000-of-00002.parquet data/train-00001-of-00002.parquet old/train.parquet "
        "data/extra_1-00000-of-00001.parquet data/test-00000-of-00001-1a2b3c4d5e6f7a8b.parquet"
    ),
    "file-names": files(
        "train_1.csv my-train.csv training.csv a/valid2.csv dev.csv x.eval.csv rest.csv Test.csv"
    ),
    "folder-names": files("train/test.jsonl train/b/a.jsonl my_val/a.jsonl d/testing-1/a.jsonl train.jsonl"),
    "two-words": files("train_test.csv test.csv"),
    "only-test": files("test.jsonl pretrain.jsonl"),
    "two-formats": files("train.csv train.parquet test.csv test.parquet"),
    "default-config": files(IN_CONFIGS, CONFIGS),
    "chosen-config": files(IN_CONFIGS, CONFIGS),
    "card-splits": files(
        "a.csv b.csv train.csv x/c.csv x/y/d.csv", card({"config_name": "a", "data_files": SPLITS})
    ),
    "card-options": {
        "README.md": card({"config_name": "a", "data_files": "a.csv", "sep": ";", "names": ["x", "y"]}),
        "a.csv": "a,b;c\nd,e;f\n",
    },
    "card-field": {
        "README.md": card({"config_name": "a", "data_files": "a.json", "field": "items"}),
        "a.json": '{"items": [{"a": 1}], "data": [{"a": 2}]}',
    },
}
CHOSEN = {"chosen-config": "en"}
WITH_DATASETS = """
import json, sys
import datasets

# Each of these would call a host other than HF_ENDPOINT.
datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
loaded = {name: datasets.load_dataset(f"owner/{name}", config) for name, config in json.loads(sys.argv[1])}
print(json.dumps({name: [(s, ds.to_list()) for s, ds in got.items()] for name, got in loaded.items()}))
"""


@pytest.fixture(scope="module")
def hub():
    with hub_server() as server:
        for name, layout in LAYOUTS.items():
            server.push(f"owner/{name}", layout)
        yield server


def splits_of(source, output):
    result = build({"source": source, "output": str(output)})
    return [[split, rows_of(output, split)] for split in result.splits]


def test_layouts_give_the_splits_and_rows_that_datasets_gives(hub, tmp_path):
    env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
    asked = json.dumps([(name, CHOSEN.get(name)) for name in LAYOUTS])
    peer = subprocess.run(
        [sys.executable, "-c", WITH_DATASETS, asked],
        env=env | {"USE_TORCH": "0"},
        capture_output=True,
        text=True,
    )
    assert peer.returncode == 0, peer.stderr[-2000:]
    on_hub, local = {}, {}
    for name, layout in LAYOUTS.items():
        source = {"hub": f"owner/{name}", "storage_options": {"endpoint": hub.url, "token": False}}
        on_hub[name] = splits_of(source | {"config": CHOSEN.get(name)}, tmp_path / "hub" / name)
        for path, data in layout.items():
            write(tmp_path / name / path, data)
        source = {"paths": tmp_path / name, "splits": "auto", "config": CHOSEN.get(name)}
        local[name] = splits_of(source, tmp_path / "local" / name)
    assert on_hub == json.loads(peer.stdout)
    assert local == on_hub


@pytest.mark.parametrize(
    ("layout", "file", "note"),
    [
        ("file-names", "rest.csv", "not named for a split"),
        ("uploaded", "old/train.parquet", "not named for a split"),
        ("two-formats", "train.csv", "in another format than the parquet files"),
        ("two-words", "train_test.csv", "its rows come twice, in the splits train and test"),
    ],
)
def test_rows_that_the_rules_drop_or_double_are_noted(hub, tmp_path, layout, file, note):
    for path, data in LAYOUTS[layout].items():
        write(tmp_path / path, data)
    source = {"hub": f"owner/{layout}", "storage_options": {"endpoint": hub.url, "token": False}}
    on_hub = list_files(Source(**source), tmp_path, "/nowhere", lambda: None)
    for listing in (listed(str(tmp_path), splits="auto"), on_hub):
        assert [place for place, said in listing.notes if note in said and place.endswith(file)]


def test_name_of_a_folder_above_the_path_gives_no_split(tmp_path):
    for name in ("train.csv", "dev.csv"):
        write(tmp_path / "test" / "data" / name, "a\n1\n")
    for path in ("test/data", "test/data/*.csv", ["test/data/dev.csv", "test/data/train.csv"]):
        assert [file.split for file in listed(path, base=tmp_path, splits="auto").files] == [
            "train",
            "validation",
        ]


def test_cache_keeps_its_own_splits(project):
    project.write("data/train.csv", "a\n1\n")
    project.write("data/test.csv", "a\n2\n")
    assert "set source.splits: auto" in build({"source": "data", "output": "first"}).notes[0]
    assert build({"source": {"paths": "data", "splits": "auto"}, "output": "first"}).shards["reused"] == 1
    build({"source": {"paths": "first", "splits": "auto"}, "output": "second"})
    assert list(sw.open_dataset("second", split="test")) == [{"a": 2}]


def test_splits_named_twice_are_refused():
    with pytest.raises(JobError, match="paths names the splits already"):
        build({"source": {"paths": {"test": "a"}, "splits": "auto"}, "output": "out"})
