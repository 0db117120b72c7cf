"""`pack` on data that was tokenized elsewhere, with masks of its own."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.job.loading import load_job
from shardwright.steps.registry import make_steps
from shardwright.steps.tokens.pack import Pack, PackSettings
from support.jobs import build, rows_of, write_jsonl
from support.tokens import SMOL, Shard


def packed(columns, method="concat"):
    """The one row that holds all, and the notes."""
    step = Pack(PackSettings(length=100, method=method), ".")
    step.last = True
    shard = Shard(step)
    assert shard.rows(columns) == [] and shard.rejected == {}
    (batch,) = shard.step.finish(shard)
    return batch.table.to_pylist()[0], "\n".join(shard.notes)


# For each token: whether it is no padding, and whether it is learnt.
_DOCUMENTS = st.lists(st.lists(st.tuples(st.booleans(), st.booleans()), max_size=5), max_size=4)
_FORMS = {
    "labels": lambda token, on: token if on else -100,
    "completion_mask": lambda token, on: on,
    "loss_mask": lambda token, on: float(on),
    "assistant_masks": lambda token, on: int(on),
}


@given(_DOCUMENTS, st.sampled_from(list(_FORMS)))
def test_padding_is_left_out_and_each_token_keeps_its_mask(documents, name):
    documents = [
        [(10 * row + at, *token) for at, token in enumerate(tokens)]
        for row, tokens in enumerate([[(True, True)], *documents])
    ]
    row, notes = packed(
        {
            "input_ids": [[token for token, _, _ in tokens] for tokens in documents],
            "attention_mask": [[int(real) for _, real, _ in tokens] for tokens in documents],
            name: [[_FORMS[name](token, on) for token, _, on in tokens] for tokens in documents],
        }
    )
    kept = [[(token, int(on)) for token, real, on in tokens if real] for tokens in documents]
    assert list(zip(row["input_ids"], row["assistant_masks"], strict=True)) == [
        one for ones in kept for one in ones
    ]
    assert (row["seq_lengths"], notes) == ([len(tokens) for tokens in kept if tokens], "")


def test_padded_rows_that_were_packed_before_keep_their_documents_apart():
    row, _ = packed({"input_ids": [[1, 2, 3, 0]], "attention_mask": [[1, 1, 2, 0]], "seq_lengths": [[2, 2]]})
    assert row == {"input_ids": [1, 2, 3], "seq_lengths": [2, 1]}


@pytest.mark.parametrize(
    ("name", "values", "note"),
    [
        ("labels", None, ""),
        ("labels", [-100, 9], "does not hold the token's own id"),
        ("labels", [4], "does not hold the token's own id"),
        ("completion_mask", [0, None], "does not hold a number"),
        ("loss_mask", [0.5, 2], "weights other than 0 and 1"),
    ],
)
def test_mask_that_does_not_fit_its_row_is_noted_and_the_other_rows_keep_theirs(name, values, note):
    row, notes = packed(
        {"input_ids": [[1, 2], [3, 4]], name: [[_FORMS[name](1, 0), _FORMS[name](2, 1)], values]}
    )
    assert row["assistant_masks"] == [0, 1, 1, 1]
    assert note in notes and bool(note) == bool(notes)


def test_mask_of_an_unknown_name_is_not_dropped_in_silence():
    row, notes = packed(
        {"input_ids": [[1, 2]], "answer_mask": [[0, 1]], "token_type_ids": [[0, 0]], "label": [1]}
    )
    assert list(row) == ["input_ids", "seq_lengths"]
    assert "'answer_mask'" in notes and "\n" not in notes


def test_prompts_stay_unlearnt_across_shards_and_in_the_loader(tmp_path):
    for name in "ab":
        row = {"input_ids": [11, 12, 13, 0], "attention_mask": [1, 1, 1, 0], "labels": [-100, -100, 13, -100]}
        write_jsonl(tmp_path / f"in/{name}.jsonl", [row])
    result = build(
        {"source": str(tmp_path / "in"), "steps": [{"pack": {"length": 6}}], "output": str(tmp_path / "out")}
    )
    (batch,) = sw.Loader(sw.open_dataset(result.output), batch_size=1, format="torch")
    assert batch["labels"].tolist() == [[-100, -100, 13] * 2]
    assert result.report.steps[0].counts["padding_tokens_left_out"] == 2


def test_mask_of_other_ids_is_not_applied_to_those_that_the_job_makes(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "attention_mask": [0, 1]}])
    steps = [{"tokenize": {"tokenizer": SMOL}}, {"pack": {"length": 6}}]
    result = build({"source": str(source), "steps": steps, "output": str(tmp_path / "out")})
    assert rows_of(result.output)[0]["seq_lengths"] == [2]
    assert "drops the column 'attention_mask'" in result.report.notes[0]


def test_only_caches_that_may_have_lost_a_mask_are_built_again():
    def key_is_as_before(*earlier):
        job = load_job({"source": "in", "output": "out", "steps": [*earlier, {"pack": {"length": 6}}]})
        return make_steps(job)[-1].fingerprint() == [6, "concat"]

    tokenize = {"tokenize": {"tokenizer": SMOL}}
    assert key_is_as_before({"add": {"a": 1}}, tokenize, {"filter": "a = 1"})
    assert not key_is_as_before()
    assert not key_is_as_before(tokenize, {"rename_columns": {"a": "labels"}})
