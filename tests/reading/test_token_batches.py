import numpy as np
import pyarrow as pa
import pytest
import torch

import shardwright as sw
from support.caches import make_cache, token_steps, token_table


def first_batch(ds):
    batch = next(iter(sw.Loader(ds, 8, format="torch")))
    assert {tensor.dtype for tensor in batch.values()} == {torch.int64}
    return {name: tensor.tolist() for name, tensor in batch.items()}


@pytest.fixture
def packed(tmp_path):
    rows, masks = [[5, 6, 7, 8, 65535], [9, 10, 11]], [[0, 1, 1, 0, 1], [1, 1, 1]]
    table = token_table(rows, masks, seq_lengths=[[2, 3], [3]])
    return sw.open_dataset(make_cache(tmp_path / "packed", table, steps=token_steps(5, pad=1)))


@pytest.fixture
def unpacked(tmp_path):
    return sw.open_dataset(
        make_cache(tmp_path / "unpacked", token_table([[5, 6, 2], [7]]), steps=token_steps())
    )


def test_packed_batch_keeps_documents_and_padding_out_of_the_loss(packed):
    expected = {
        "input_ids": [[5, 6, 7, 8, 65535], [9, 10, 11, 1, 1]],
        "position_ids": [[0, 1, 0, 1, 2], [0, 1, 2, 0, 1]],
        "labels": [[-100, 6, -100, -100, 65535], [-100, 10, 11, -100, -100]],
    }
    assert first_batch(packed) == expected
    assert first_batch(packed.select([1, 0])) == {name: rows[::-1] for name, rows in expected.items()}
    assert first_batch(packed.skip(1)) == {name: rows[1:] for name, rows in expected.items()}


def test_unpacked_batch_learns_the_end_token_that_also_pads(unpacked):
    assert first_batch(unpacked) == {
        "input_ids": [[5, 6, 2], [7, 2, 2]],
        "attention_mask": [[1, 1, 1], [1, 0, 0]],
        "labels": [[-100, 6, 2], [-100, -100, -100]],
    }


def test_ids_alone_still_show_their_padding(packed):
    ids = packed.select_columns("input_ids")
    assert list(first_batch(ids.take(1))) == ["input_ids"]
    assert first_batch(ids)["attention_mask"] == [[1] * 5, [1, 1, 1, 0, 0]]


def test_plain_text_mixed_with_packed_chats_is_all_learnt(packed, unpacked):
    batch = first_batch(sw.concat([packed.take(1), unpacked.take(1)]))
    assert (batch["labels"][1], batch["position_ids"][1]) == ([-100, 6, 2, -100, -100], [0, 1, 2, 0, 1])


def test_labels_of_the_callers_own_are_kept(unpacked):
    per_token = unpacked.map(lambda row: {"labels": [0] * len(row["input_ids"])})
    assert first_batch(per_token)["labels"] == [[0, 0, 0], [0, -100, -100]]
    assert first_batch(unpacked.map(lambda row: {"labels": 3}))["labels"] == [3, 3]


@pytest.mark.parametrize("other", ["seq_lengths", "assistant_masks"])
def test_map_that_cuts_only_the_ids_is_an_error(packed, other):
    cut = packed.select_columns(["input_ids", other]).map(lambda row: {"input_ids": row["input_ids"][:2]})
    with pytest.raises(sw.ShardwrightError, match=other):
        first_batch(cut)


def test_rank_without_rows_gets_empty_tensors(packed):
    (batch,) = sw.Loader(packed, 1, rank=2, world_size=3, pad_ranks=False, format="torch")
    assert {name: tensor.shape for name, tensor in batch.items()} == dict.fromkeys(
        first_batch(packed), (0, 5)
    )


def test_ids_stored_in_16_bits_come_out_wider(packed):
    for ds in packed, packed.select([1, 0, 0]):
        assert next(ds.batches(2, "arrow"))["input_ids"].type == pa.list_(pa.int32()) == ds.schema[0].type
        assert next(ds.batches(1, "numpy"))["input_ids"].dtype == np.int32
        assert next(ds.batches(1, "pandas"))["input_ids"][0].dtype == np.int32
        assert str(next(ds.batches(1, "polars"))["input_ids"].dtype) == "List(Int32)"


@pytest.mark.parametrize("width", [16, 9000])
def test_shuffled_full_rows_are_the_stored_ones(tmp_path, width):
    ids = np.random.default_rng(0).integers(0, 65536, (100, width))
    table = token_table(list(ids), seq_lengths=[[row % 15 + 1, width - row % 15 - 1] for row in range(100)])
    cache = make_cache(tmp_path, table.append_column("row", [range(100)]), steps=token_steps(width))
    for batch in sw.Loader(sw.open_dataset(cache).shuffle(), 7, format="torch"):
        assert (batch["input_ids"].numpy() == ids[batch["row"]]).all()
        for row, positions, labels in zip(batch["row"], batch["position_ids"], batch["labels"], strict=True):
            starts = [0, row % 15 + 1]
            assert (positions == 0).nonzero().ravel().tolist() == starts
            assert (labels == -100).nonzero().ravel().tolist() == starts


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_loss_on_a_packed_batch_equals_that_on_its_documents(tmp_path, attention):
    from transformers import LlamaConfig, LlamaForCausalLM

    random = np.random.default_rng(0)
    rows = [[5, 1, 10], [7, 6], [16]]
    ids = [[random.integers(3, 50, size).tolist() for size in row] for row in rows]
    masks = [[random.integers(0, 2, size).tolist() for size in row] for row in rows]

    def joined(lists):
        return [item for inner in lists for item in inner]

    def batch_of(name, table, steps):
        return next(
            iter(sw.Loader(sw.open_dataset(make_cache(tmp_path / name, table, steps=steps)), format="torch"))
        )

    packed = batch_of("packed", token_table(map(joined, ids), map(joined, masks), rows), token_steps(16))
    unpacked = batch_of("unpacked", token_table(joined(ids), joined(masks)), token_steps())
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=50, initializer_range=0.5, attn_implementation=attention, **sizes)
    )
    expected = model(**unpacked).loss.item()
    assert model(**packed, use_cache=False).loss.item() == pytest.approx(expected, abs=1e-5)
    # With a cache the documents see each other, which shows that the comparison can fail.
    assert model(**packed, use_cache=True).loss.item() != pytest.approx(expected, abs=1e-3)

    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(10):
        optimizer.zero_grad()
        (loss := model(**packed, use_cache=False).loss).backward()
        optimizer.step()
    assert loss.item() < expected - 1


@pytest.mark.parametrize("columns", [None, ["input_ids"]])
@pytest.mark.parametrize("last", [[16], [3, 0, 13], [5]])
def test_shortcut_for_full_rows_gives_the_same_batches(tmp_path, columns, last):
    documents = [[row % 15 + 1, 15 - row % 15] if row % 3 else [16] for row in range(99)] + [last]
    ids = [range(row * 600, row * 600 + sum(sizes)) for row, sizes in enumerate(documents)]
    table = token_table([list(row) for row in ids], seq_lengths=documents)
    ds = sw.open_dataset(make_cache(tmp_path, table, block_bytes=500, steps=token_steps(16)), columns=columns)
    for ours, plain in zip(
        sw.Loader(ds.shuffle(), 7, format="torch"), ds.shuffle().batches(7, "torch"), strict=True
    ):
        torch.testing.assert_close(ours, plain, rtol=0, atol=0)
