"""What a map may return besides plain values."""

import pyarrow as pa
import pytest
import torch

import shardwright as sw
from support.jobs import build, rows_of
from support.steps import job_of, through

ROWS = [{"text": ""}, {"text": "a b"}]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_floats_that_numpy_lacks_are_stored_as_float32(tmp_path, dtype, batched):
    def embed(given):
        import torch

        values = torch.tensor([[0.5, 2]] * 2, requires_grad=True).to(getattr(torch, dtype))
        return {"e": values, "score": values[:, 0]} if batched else {"e": values[0], "score": values[0, 0]}

    result = build(job_of(tmp_path, [ROWS], [{"map": {"fn": embed, "batched": batched}}]))
    assert rows_of(result.output) == [{**row, "e": [0.5, 2], "score": 0.5} for row in ROWS]
    assert sw.open_dataset(result.output).schema.types[1:] == [pa.list_(pa.float32()), pa.float32()]


def nested(row):
    from collections import UserDict

    import torch

    ids = torch.tensor([1, 2])
    return {
        "chunks": [ids, ids[:1]],
        "scalars": tuple(ids),
        "encoded": UserDict(ids=ids, layers=[{"e": torch.ones(1, 2, dtype=torch.bfloat16)}]),
        "mixed": [ids, "text"],
    }


NESTED = {
    "chunks": [[1, 2], [1]],
    "scalars": [1, 2],
    "encoded": {"ids": [1, 2], "layers": [{"e": [[1, 1]]}]},
    "mixed": [[1, 2], "text"],
}


def test_tensors_inside_lists_and_dicts_are_stored_as_their_values(tmp_path):
    assert through(tmp_path, ROWS, {"map": nested}) == [row | NESTED for row in ROWS]


def test_tensors_inside_what_a_readers_map_returns_reach_arrow(tmp_path):
    dataset = sw.open_dataset(build(job_of(tmp_path, [ROWS])).output)
    [table] = dataset.map(lambda row: {"x": [{"e": torch.ones(1, dtype=torch.bfloat16)}]}).batches(
        9, format="arrow"
    )
    assert table["x"].to_pylist() == [[{"e": [1]}]] * 2


@pytest.mark.parametrize("as_table", [False, True])
def test_batch_with_no_output_gives_no_rows(tmp_path, as_table):
    def cut(batch):
        import pyarrow as pa

        words = {"word": words} if (words := batch["text"][0].split()) else {}
        return pa.table(words) if as_table else words

    step = {"map": {"fn": cut, "batched": True, "batch_size": 1, "remove_columns": ["text"]}}
    assert through(tmp_path / "some", ROWS * 2, step) == [{"word": "a"}, {"word": "b"}] * 2
    assert through(tmp_path / "none", ROWS[:1], step) == []


def test_forgotten_return_is_no_empty_batch(tmp_path):
    with pytest.raises(sw.ShardwrightError, match="leaves no column"):
        through(
            tmp_path, ROWS, {"map": {"fn": lambda batch: None, "batched": True, "remove_columns": ["text"]}}
        )


@pytest.mark.parametrize(("other", "notes"), [("{'text': ['a', 'b']}", 1), ("{'size': [3]}", 0)])
def test_empty_result_that_keeps_its_rows_is_noted_where_the_map_changes_their_number(tmp_path, other, notes):
    (tmp_path / "cut.py").write_text(f"def cut(batch): return {other} if batch['text'][0] else {{}}")
    step = {"map": {"fn": f"{tmp_path}/cut.py:cut", "batched": True}}
    result = build(job_of(tmp_path, [[{"text": ""}], [{"text": "a b"}]], [step]))
    assert ["returned {} for a batch" in note for note in result.notes] == [True] * notes
