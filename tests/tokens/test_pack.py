import random
from collections import Counter
from itertools import accumulate, chain, count, pairwise
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import StepError
from shardwright.steps.base import Batch
from shardwright.steps.tokens import pack
from shardwright.steps.tokens.bins import fill_rows
from shardwright.steps.tokens.pack import PackSettings
from support.jobs import build, rows_of, write_jsonl
from support.tokens import Shard

METHODS = ["concat", "best_fit"]


def shard_of(length, method, last=False):
    step = pack.Pack(PackSettings(length=length, method=method), ".")
    step.last = last
    return Shard(step)


def numbered(shards):
    """Documents of these lengths, in which no token occurs twice."""
    tokens = count()
    return [[[next(tokens) for _ in range(length)] for length in lengths] for lengths in shards]


def batch_of(documents):
    columns = {
        "input_ids": pa.array(documents, pa.list_(pa.int32())),
        "assistant_masks": pa.array([[token % 2 for token in ids] for ids in documents], pa.list_(pa.int8())),
    }
    return Batch(pa.table(columns), np.arange(len(documents)), "train")


def packed(shards, length, method, batch_rows):
    out, tails, counts = [], [], Counter()

    def run(batches, last):
        shard = shard_of(length, method, last)
        for batch in batches:
            for start in range(0, len(batch), batch_rows):
                out.extend(shard.step.apply(batch.slice(start, start + batch_rows), shard))
        out.extend(shard.step.finish(shard))
        counts.update(shard.counts)
        return list(shard.step.tail())

    for documents in shards:
        tails += run([batch_of(documents)], last=False)
    assert run(tails, last=True) == []
    return [row for batch in out for row in batch.table.to_pylist()], counts


def pieces_of(rows):
    return [row["input_ids"][a:b] for row in rows for a, b in pairwise([0, *accumulate(row["seq_lengths"])])]


@given(
    shards=st.lists(st.lists(st.integers(0, 25), max_size=40), min_size=1, max_size=4),
    length=st.integers(1, 16),
    method=st.sampled_from(METHODS),
    batch_rows=st.integers(1, 7),
)
def test_no_token_is_lost_however_batches_are_cut(shards, length, method, batch_rows):
    shards = numbered(shards)
    documents = [ids for ids in chain(*shards) if ids]
    with mock.patch.multiple(pack, _WINDOW_TOKENS=1, _WINDOW_ROWS=4):
        rows, counts = packed(shards, length, method, batch_rows)
        assert (rows, counts) == packed(shards, length, method, 1000)

    pieces = pieces_of(rows)
    assert list(chain(*sorted(pieces))) == list(chain(*documents))
    assert {ids[0] for ids in documents} <= {piece[0] for piece in pieces}
    assert (counts["tokens"], counts["rows"]) == (sum(map(len, documents)), len(rows))
    for row in rows:
        assert 0 < sum(row["seq_lengths"]) == len(row["input_ids"]) <= length
        assert row["assistant_masks"] == [token % 2 for token in row["input_ids"]]
    if method == "concat":
        assert all(len(row["input_ids"]) == length for row in rows[:-1])
    else:
        assert sorted(pieces) == [
            ids[at : at + length] for ids in documents for at in range(0, len(ids), length)
        ]
        assert counts["documents_cut"] == sum(len(ids) > length for ids in documents)


def test_best_fit_leaves_no_gap_when_short_documents_run_out():
    generator = random.Random(0)
    lengths = [min(512, 20 + int(generator.lognormvariate(3.5, 0.5))) for _ in range(5000)]
    assert sum(lengths) / (512 * len(fill_rows(lengths, 512, lambda: None))) > 0.995


@pytest.mark.parametrize("method", METHODS)
def test_many_small_files_fill_rows_and_keep_their_splits(method, tmp_path):
    generator = random.Random(0)
    files = numbered([[generator.randint(5, 30) for _ in range(4)] for _ in range(40)])
    splits = {"train": files[:30], "test": files[30:]}
    for split, documents in splits.items():
        for number, ids in enumerate(documents):
            write_jsonl(tmp_path / split / f"{number:02}.jsonl", [{"id": 1, "input_ids": row} for row in ids])
    result = build(
        {
            "source": {"paths": {split: str(tmp_path / split) for split in splits}},
            "steps": [{"pack": {"length": 64, "method": method}}],
            "output": str(tmp_path / "cache"),
        }
    )
    for split, documents in splits.items():
        rows = rows_of(result.output, split)
        assert list(rows[0]) == ["input_ids", "seq_lengths"]
        assert list(chain(*sorted(pieces_of(rows)))) == list(chain(*chain(*documents)))
    tokens = sum(map(len, chain(*files)))
    assert result.report.steps[0].details["fill"] == pytest.approx(tokens / (64 * result.rows), abs=1e-4)
    assert tokens / (64 * result.rows) > 0.95


def test_rows_that_cannot_be_packed_are_rejected():
    shard = shard_of(2, "concat")
    rows = shard.rows(
        {
            "input_ids": [[1], None, [2, None], [3, 4], [5], [6]],
            "assistant_masks": [[True], [], [True, True], [True], None, [False]],
        }
    )
    assert rows == [{"input_ids": [1, 6], "assistant_masks": [1, 0], "seq_lengths": [1, 1]}]
    assert shard.rejected == {
        2: "input_ids is null",
        3: "input_ids holds a null",
        4: "assistant_masks and input_ids differ in length",
        5: "assistant_masks is null",
    }


def test_batch_of_bad_rows_alone_gives_no_rows():
    shard = shard_of(2, "best_fit")
    assert shard.rows({"input_ids": [None, None]}) == []
    assert list(shard.rejected) == [1, 2]


def test_packing_again_keeps_documents_apart():
    shard = shard_of(4, "concat")
    rows = shard.rows({"input_ids": [[1, 2], [7], [3, 4]], "seq_lengths": [[1, 1], [2], [2]]})
    assert rows == [{"input_ids": [1, 2, 3, 4], "seq_lengths": [1, 1, 2]}]
    assert list(shard.rejected) == [2]


@pytest.mark.parametrize("kind", [pa.large_list(pa.uint32()), pa.list_(pa.int16(), 2), pa.list_(pa.uint64())])
def test_any_list_of_integers_is_packed(kind):
    ids = pa.array([[0, 0], [1, 2], [3, 4]], kind).slice(1)
    assert shard_of(4, "concat").rows({"input_ids": ids}) == [
        {"input_ids": [1, 2, 3, 4], "seq_lengths": [2, 2]}
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"text": pa.string()}, "Put a tokenize"), ({"input_ids": pa.list_(pa.float64())}, "lists of integers")],
)
def test_input_without_ids_is_refused(columns, message):
    with pytest.raises(StepError, match=message):
        shard_of(4, "concat").step.output_schema(pa.schema(columns))
