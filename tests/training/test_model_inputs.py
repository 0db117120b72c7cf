"""for_model, collator and to_dataloader give the Loader's batches, with no framework in between."""

import pickle
import subprocess
import sys
import tempfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support.caches import make_cache, numbered, token_steps, token_table

torch = pytest.importorskip("torch")


def listed(batch):
    return {name: values.tolist() if hasattr(values, "tolist") else values for name, values in batch.items()}


def collated(ds, side="right"):
    return listed(ds.collator(side)(list(ds.for_model())))


def loaded(ds):
    return listed(next(iter(sw.Loader(ds, len(ds), format="torch"))))


@pytest.fixture
def cache_of(tmp_path_factory):
    def opened(steps=None, **columns):
        steps = token_steps() if steps is None else steps
        return sw.open_dataset(make_cache(tmp_path_factory.mktemp("cache"), pa.table(columns), steps=steps))

    return opened


documents = st.lists(st.tuples(st.integers(0, 65535), st.integers(0, 1)), min_size=1, max_size=4)


@settings(max_examples=40)
@given(
    st.lists(st.lists(documents, min_size=1, max_size=3), min_size=1, max_size=4),
    st.booleans(),
    st.booleans(),
)
def test_every_way_in_gives_the_loaders_batch(rows, packed, masked):
    ids, masks = ([[pair[part] for document in row for pair in document] for row in rows] for part in (0, 1))
    sizes = [list(map(len, row)) for row in rows]
    table = token_table(ids, masks if masked else None, sizes if packed else None)
    with tempfile.TemporaryDirectory() as folder:
        ds = sw.open_dataset(make_cache(folder, table, steps=token_steps(12 if packed else None)))
        expected = loaded(ds)
        assert collated(ds) == listed(ds.collator()(list(ds))) == expected
        assert [listed(batch) for batch in ds.to_dataloader(4)] == [expected]


def test_left_padding_moves_all_that_belongs_to_a_token(cache_of):
    ds = cache_of(input_ids=[[5, 6, 7], [8, 9]], weights=[[1.5, 2.5, 3.5], [4.5, 5.5]], name=["abc", "de"])
    assert collated(ds, "left") == {
        "input_ids": [[5, 6, 7], [2, 8, 9]],
        "attention_mask": [[1, 1, 1], [0, 1, 1]],
        "labels": [[-100, 6, 7], [-100, -100, 9]],
        "weights": [[1.5, 2.5, 3.5], [0, 4.5, 5.5]],
        "name": ["abc", "de"],
    }
    assert listed(ds.collator("left")(list(ds))) == collated(ds, "left")


def test_targets_of_another_length_stay_padded_on_the_right(cache_of):
    ds = cache_of(input_ids=[[5, 6, 7], [8]], labels=[[3], [4, 5]])
    assert collated(ds)["labels"] == collated(ds, "left")["labels"] == [[3, -100], [4, 5]]


def test_collator_adds_no_input_that_trainer_removed(cache_of):
    ds = cache_of(input_ids=[[5, 6, 7], [8]])
    rows = [{"input_ids": row["input_ids"]} for row in ds.for_model()]
    assert listed(ds.collator()(rows)) == {"input_ids": [[5, 6, 7], [8, 2, 2]]}


def test_unpacked_row_among_mapped_packed_ones_brings_no_mask_that_joins_their_documents(cache_of):
    packed = cache_of(token_steps(3), input_ids=[[5, 6, 7]], seq_lengths=[[1, 2]]).map(lambda row: row)
    batch = collated(sw.concat([packed, cache_of(input_ids=[[8, 9]])]))
    assert "attention_mask" not in batch
    assert (batch["position_ids"], batch["labels"]) == (
        [[0, 0, 1], [0, 1, 0]],
        [[-100, -100, 7], [-100, 9, -100]],
    )


@pytest.mark.parametrize("batch_of", [loaded, collated])
@pytest.mark.parametrize(
    ("column", "mask", "labels"),
    [
        ("attention_mask", [1, 1, 0, 0], [-100, 12, -100, -100]),
        ("attention_mask", [0, 0, 1, 1], [-100, -100, -100, 14]),
        ("attention_mask", [True, True, True, False], [-100, 12, 13, -100]),
        ("attention_mask", [1.0, 1.0, 1.0, 0.0], [-100, 12, 13, -100]),
        ("completion_mask", [0, 0, 1, 1], [-100, -100, 13, 14]),
        ("loss_mask", [0.0, 0.0, 0.5, 1.0], [-100, -100, 13, 14]),
        ("loss_mask", [0, 1, 1], [-100, 12, 13, 14]),
    ],
)
def test_rows_own_padding_and_prompt_are_not_learnt(cache_of, batch_of, column, mask, labels):
    batch = batch_of(cache_of(input_ids=[[11, 12, 13, 14]], **{column: [mask]}))
    assert (batch["labels"], batch[column]) == ([labels], [mask])


@pytest.mark.parametrize("batch_of", [loaded, collated])
@pytest.mark.parametrize("kind", [int, bool, float])
def test_own_attention_mask_is_padded_with_its_ids(cache_of, batch_of, kind):
    masks = [list(map(kind, mask)) for mask in ([1, 1, 0], [1, 1])]
    batch = batch_of(cache_of(input_ids=[[5, 6, 0], [7, 8]], attention_mask=masks))
    assert (batch["attention_mask"], batch["labels"]) == ([[1, 1, 0]] * 2, [[-100, 6, -100], [-100, 8, -100]])


def test_mask_of_another_length_than_its_ids_is_an_error(cache_of):
    with pytest.raises(sw.ShardwrightError, match="attention_mask and input_ids differ"):
        loaded(cache_of(input_ids=[[11, 12]], attention_mask=[[1, 1, 0]]))


@pytest.mark.parametrize("batch_of", [loaded, collated])
def test_source_without_labels_or_mask_of_its_own_is_still_learnt_in_a_mixture(cache_of, batch_of):
    own = cache_of(input_ids=[[5, 6, 0]], attention_mask=[[1, 1, 0]], labels=[[5, -100, -100]])
    batch = batch_of(sw.concat([own, cache_of(input_ids=[[8, 9]])]))
    assert batch["attention_mask"] == [[1, 1, 0], [1, 1, 0]]
    assert batch["labels"] == [[5, -100, -100], [-100, 9, -100]]


@pytest.mark.parametrize("label", [[1, 0], [0.5, 2.0], [[0.0, 1.0], [1.0, 1.0]]])
def test_label_takes_the_place_of_the_next_token(cache_of, label):
    ds = cache_of(input_ids=[[5, 6, 7], [8]], label=label)
    batch = next(iter(ds.to_dataloader(2)))
    assert batch["labels"].tolist() == collated(ds)["labels"] == label
    # What torch's losses take, and what transformers tells a class from a score by.
    assert batch["labels"].dtype == (torch.int64 if label == [1, 0] else torch.float32)
    assert "label" not in ds.for_model()[0]


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("label", [1, 0.5, [0.0, 1.0]])
def test_row_without_its_label_is_not_trained_on_as_text(cache_of, label, mapped):
    ds = cache_of(input_ids=[[5, 6], [7, 8]], label=[None, label])
    ds = ds.map(lambda row: row) if mapped else ds
    assert "labels" not in next(iter(ds.to_dataloader(2)))
    assert set(collated(ds.take(1))) == {"input_ids", "attention_mask"}
    with pytest.raises(sw.ShardwrightError, match="label IS NOT NULL"):
        collated(ds)


def test_loader_keeps_causal_labels_beside_a_label_unless_the_tokenizer_rules_them_out(cache_of):
    columns = {"input_ids": [[5, 6]], "label": [1]}
    assert loaded(cache_of(**columns))["labels"] == [[-100, 6]]
    assert loaded(cache_of(token_steps(pad=0, eos=None), **columns))["labels"] == [1]


def test_label_beside_a_mask_is_no_class_and_text_is_refused(cache_of):
    assert collated(cache_of(input_ids=[[5, 6]], assistant_masks=[[0, 1]], label=[1]))["labels"] == [
        [-100, 6]
    ]
    with pytest.raises(sw.ShardwrightError, match="encode_labels"):
        collated(cache_of(input_ids=[[5, 6]], label=["spam"]))


@pytest.fixture
def ds(tmp_path):
    return sw.open_dataset(make_cache(tmp_path, numbered([10, 11]))).shuffle()


@pytest.mark.filterwarnings("ignore:'pin_memory' argument")
@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"pin_memory": True}])
def test_dataloader_shares_the_loaders_state_and_keeps_its_length(ds, options):
    ranks = {"rank": 1, "world_size": 2}
    ours, loader = ds.to_dataloader(2, **ranks, **options), sw.Loader(ds, 2, format="torch", **ranks)
    assert isinstance(ours, torch.utils.data.DataLoader)
    first, second = list(map(listed, loader)), list(map(listed, loader))
    assert listed(next(iter(ours))) == first[0]
    resumed = pickle.loads(pickle.dumps(ds.to_dataloader(2, **ranks, **options)))
    resumed.load_state_dict(ours.state_dict())
    loader.load_state_dict(ours.state_dict())
    assert (len(resumed), len(loader)) == (6, 5)
    assert [list(map(listed, resumed)) for _ in range(2)] == [first[1:], second]


def test_dataloaders_collate_fn_gets_rows_as_torchs_does(ds):
    assert next(iter(ds.to_dataloader(3, collate_fn=list))) == list(ds.take(3))


def test_to_torch_takes_its_rank_from_the_caller(ds):
    assert list(ds.to_torch(rank=1, world_size=3)) == list(ds)[1::3]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda ds: ds.to_dataloader(2, shuffle=True), r"ds\.shuffle\(\)"),
        (lambda ds: ds.to_dataloader(2, droplast=True), "drop_last"),
        (lambda ds: ds.repeat().for_model(), r"take\(n\)"),
        (lambda ds: ds.collator("top"), "left"),
        (lambda ds: ds.collator()(ds[:2]), "list of rows"),
        (lambda ds: ds.to_torch(rank=2, world_size=2), "below world_size"),
    ],
)
def test_wrong_call_says_what_to_do(ds, call, advice):
    with pytest.raises(sw.ShardwrightError, match=advice):
        call(ds)


def test_reading_a_cache_imports_no_framework(ds):
    code = (
        f"import sys, shardwright as sw; list(sw.Loader(sw.open_dataset({ds.path!r}))); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "shardwright.reading.loader" in imported
    assert {"torch", "transformers", "accelerate", "lightning", "trl", "datasets"}.isdisjoint(imported)
