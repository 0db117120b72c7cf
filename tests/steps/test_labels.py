"""`encode_labels`, and the way of label names from a job or a source to the reader."""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.display.summary import run_summary
from shardwright.export.exporting import export
from support.jobs import build, rows_of, write_jsonl


def run(folder, splits, *steps, **run):
    paths = {
        split: str(write_jsonl(folder / f"{split}.jsonl", [{"label": label} for label in labels]))
        for split, labels in splits.items()
    }
    job = {"source": {"paths": paths}, "steps": list(steps), "output": str(folder / "cache"), "run": run}
    return build(job)


def labels_of(result, split="train"):
    return [row["label"] for row in rows_of(result.output, split)]


@settings(max_examples=12, deadline=None)
@given(st.data(), st.sampled_from([st.text(max_size=2), st.integers(-2, 12), st.booleans()]))
def test_every_split_is_numbered_by_the_sorted_labels_of_all(tmp_path_factory, data, label):
    splits = {
        split: [data.draw(label), *data.draw(st.lists(label | st.none()))] for split in ("train", "test")
    }
    result = run(tmp_path_factory.mktemp("job"), splits, "encode_labels")
    found = sorted({*splits["train"], *splits["test"]} - {None})
    for split, labels in splits.items():
        assert labels_of(result, split) == [None if one is None else found.index(one) for one in labels]
    names = [str(one).lower() if isinstance(one, bool) else str(one) for one in found]
    assert sw.open_dataset(result.output).label_names == {"label": names}


def test_new_label_in_a_new_file_renumbers_the_old_files(tmp_path):
    assert labels_of(run(tmp_path, {"train": ["b", "c"]}, "encode_labels")) == [0, 1]
    assert labels_of(run(tmp_path, {"train": ["b", "c"], "test": ["a"]}, "encode_labels")) == [1, 2]


@pytest.mark.parametrize(
    ("labels", "names", "numbers"),
    [
        (["neg", "pos", None], ["pos", "neg"], [1, 0, None]),
        ([5, 1], [1, 3, 5], [2, 0]),
        ([1, 0, -1], ["neg", "pos"], [1, 0, -1]),
        ([True, False], [False, True], [1, 0]),
        ([["O", "B"], None, [], ["B", None]], ["O", "B"], [[0, 1], None, [], [1, None]]),
        ([["O", "B"], None, ["B"]], None, [[1, 0], None, [0]]),
    ],
)
def test_labels_get_their_place_among_the_names(tmp_path, labels, names, numbers):
    assert labels_of(run(tmp_path, {"train": labels}, {"encode_labels": {"names": names}})) == numbers


@pytest.mark.parametrize("labels", [["pos", "poss"], [["pos"], ["x", "pos", "y"]], [1, 2]])
def test_label_that_is_none_of_the_names_is_a_bad_row(tmp_path, labels):
    step = {"encode_labels": {"names": ["neg", "pos"]}}
    with pytest.raises(sw.ShardwrightError, match=r"line 2: the label .* none of `names` \('neg', 'pos'\)"):
        run(tmp_path, {"train": labels}, step)
    result = run(tmp_path, {"train": labels}, step, on_bad_row="skip", max_bad_rows=1)
    assert labels_of(result) in ([1], [[1]])


def test_column_that_holds_no_labels_is_refused(tmp_path, monkeypatch):
    with pytest.raises(sw.ShardwrightError, match="holds float64"):
        run(tmp_path, {"train": [0.5]}, "encode_labels")
    with pytest.raises(sw.ShardwrightError, match="'a' twice"):
        run(tmp_path, {"train": ["a"]}, {"encode_labels": {"names": ["a", "a"]}})
    monkeypatch.setattr("shardwright.steps.labels.MAX_FOUND_NAMES", 2)
    with pytest.raises(sw.ShardwrightError, match="more than 2 different values"):
        run(tmp_path, {"train": ["a", "b"], "test": ["c"]}, "encode_labels")


def test_two_spellings_of_a_label_are_pointed_out(tmp_path):
    result = run(tmp_path, {"train": ["pos", "Pos "]}, "encode_labels")
    assert "'Pos ' and 'pos'" in run_summary(result)


def test_names_follow_their_column_through_the_steps(tmp_path):
    def names_after(*steps):
        result = run(tmp_path, {"train": ["b", "a"]}, {"encode_labels": {"names": ["a", "b"]}}, *steps)
        return sw.open_dataset(result.output).label_names

    assert names_after({"rename_columns": {"label": "y"}}, {"dedup": {"column": "y"}}) == {"y": ["a", "b"]}
    assert names_after({"add": {"copy": "label", "label": "1 - label"}}) == {"copy": ["a", "b"]}
    assert names_after({"add": {"n": 1}}, {"select_columns": ["n"]}) == {}


def labelled(names):
    label = datasets.ClassLabel(names=names)
    features = datasets.Features({"n": datasets.Value("int64"), "label": label, "tags": datasets.List(label)})
    return datasets.Dataset.from_dict({"n": [7, 8], "label": [1, 0], "tags": [[0, 1], []]}, features)


def opened(path):
    result = build({"source": str(path), "output": f"{path}-cache"})
    return sw.open_dataset(result.output), result.report.notes


@pytest.mark.parametrize("save", ["to_parquet", "save_to_disk"])
def test_class_labels_of_datasets_come_back_from_to_huggingface(tmp_path, save):
    original, names = labelled(["neg", "pos"]), ["neg", "pos"]
    getattr(original, save)(str(tmp_path / "saved"))
    dataset, notes = opened(tmp_path / "saved")
    assert (dataset.label_names, notes) == ({"label": names, "tags": names}, [])
    assert dataset.select_columns(["n", "tags"]).label_names == {"tags": names}
    for view in (dataset, dataset.shuffle().repeat(), dataset.map(dict), sw.concat([dataset, dataset])):
        assert view.to_huggingface().features == original.features
    assert dataset.to_huggingface().to_list() == original.to_list()
    for file in (tmp_path / "saved").glob("*.arrow"):
        assert sw.open_dataset(file).label_names == dataset.label_names


def test_names_outlast_a_second_encoding_and_a_rerun_that_reuses_the_first(tmp_path):
    for last in ({"filter": "label >= 0"}, "encode_labels"):
        result = run(tmp_path, {"train": ["b", "a", "c"]}, "encode_labels", {"filter": "label > 0"}, last)
        names = sw.open_dataset(result.output).label_names["label"]
        assert [names[number] for number in labels_of(result)] == ["b", "c"]


def test_parquet_export_keeps_the_names(tmp_path):
    original = labelled(["neg", "pos"])
    original.to_parquet(str(tmp_path / "a.parquet"))
    dataset, _ = opened(tmp_path / "a.parquet")
    export(dataset.path, str(tmp_path / "out"), "parquet")
    (file,) = (tmp_path / "out/data").iterdir()
    assert datasets.Features.from_arrow_schema(pq.read_schema(file)) == original.features
    assert opened(tmp_path / "out/data")[0].label_names == dataset.label_names


def test_files_that_number_their_labels_differently_get_a_note_and_no_names(tmp_path, caplog):
    for name, names in (("a", ["neg", "pos"]), ("b", ["pos", "neg"])):
        labelled(names).to_parquet(str(tmp_path / f"{name}.parquet"))
    result = build({"source": str(tmp_path / "*.parquet"), "output": str(tmp_path / "cache")})
    assert sw.open_dataset(result.output).label_names == {}
    assert "'label' have other names" in result.report.notes[0]
    assert sw.concat([opened(tmp_path / f"{name}.parquet")[0] for name in "ab"]).label_names == {}
    assert "'label' have other names" in caplog.text


@pytest.mark.parametrize("metadata", ["{", "[]", '{"info": {"features": {"label": 3}}}'])
def test_metadata_that_is_not_from_datasets_does_not_stop_a_file(tmp_path, metadata):
    table = pa.table({"label": [1]}).replace_schema_metadata({"huggingface": metadata})
    pq.write_table(table, tmp_path / "a.parquet")
    assert list(opened(tmp_path / "a.parquet")[0]) == [{"label": 1}]
