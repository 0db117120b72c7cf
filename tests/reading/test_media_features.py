"""`to_huggingface()` keeps the Image and Audio features of a source that `datasets` wrote."""

import io

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardwright as sw
from support.jobs import build

FEATURES = datasets.Features(
    image=datasets.Image(),
    pages=datasets.Sequence(datasets.Image(mode="L")),
    audio=datasets.Audio(sampling_rate=16_000, decode=False),
)


def write(path, features=FEATURES):
    Image.new("RGB", (3, 2), "red").save(buffer := io.BytesIO(), "PNG")
    image = {"bytes": buffer.getvalue(), "path": None}
    row = {"image": image, "pages": [image], "audio": {"bytes": b"RIFF", "path": "a.wav"}}
    pq.write_table(pa.Table.from_pylist([row], features.arrow_schema), path)


@pytest.fixture
def job(tmp_path):
    write(tmp_path / "a.parquet")
    return {"source": str(tmp_path / "*.parquet"), "output": str(tmp_path / "out")}


def test_images_are_decoded_again(job):
    build(job)
    ours = sw.open_dataset(job["output"])
    for dataset in (ours, sw.concat([ours, ours]), ours.map(lambda row: {})):
        theirs = dataset.to_huggingface()
        assert theirs.features == FEATURES
        assert (theirs[0]["image"].size, theirs[0]["pages"][0].mode) == ((3, 2), "L")
    changed = ours.select_columns(["image"]).map(lambda row: {"image": 1}).to_huggingface()
    assert changed.features == {"image": datasets.Value("int64")}


def test_feature_follows_its_column_through_the_steps(job):
    build(job | {"steps": [{"remove_columns": ["audio"]}, {"rename_columns": {"image": "audio"}}]})
    features = sw.open_dataset(job["output"]).to_huggingface().features
    assert features == {"audio": FEATURES["image"], "pages": FEATURES["pages"]}


def test_files_that_disagree_are_noted(job, tmp_path):
    write(tmp_path / "b.parquet", datasets.Features(FEATURES | {"audio": datasets.Audio(sampling_rate=8000)}))
    assert "b.parquet: the column 'audio' has another feature" in build(job).notes[0]


def test_feature_survives_named_sources_and_memory(job, tmp_path):
    theirs = datasets.Dataset(pq.read_table(tmp_path / "a.parquet"))
    sources = {"a": {"paths": job["source"], "steps": [{"rename_columns": {"image": "photo"}}]}}
    build({"sources": sources, "output": job["output"]})
    ours = sw.open_dataset(job["output"])
    assert ours.to_huggingface().features["photo"] == FEATURES["image"]
    for name, data in (("image", theirs), ("photo", ours)):
        build({"source": data, "output": str(tmp_path / name)})
        assert sw.open_dataset(tmp_path / name).to_huggingface().features[name] == FEATURES["image"]
