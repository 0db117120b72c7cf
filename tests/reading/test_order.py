import json
import tracemalloc
from collections import Counter
from itertools import islice, permutations

import numpy as np
import pyarrow as pa
import pytest

import shardwright as sw
from shardwright.reading.order.permutation import mix, permute
from shardwright.reading.storage.blocks import Blocks
from support.caches import ids_of, made_up_cache, make_cache, numbered


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    # A block to a part, so that the golden orders do not depend on where the writer cuts blocks.
    splits = {
        "train": numbered([1, 7] * 125),
        "other": numbered([10] * 10, first=5000),
        "none": numbered([0]),
    }
    return make_cache(tmp_path_factory.mktemp("cache"), splits)


@pytest.fixture
def a(cache):
    return sw.open_dataset(cache)


@pytest.fixture
def b(cache):
    return sw.open_dataset(cache, "other")


def epoch_of(ds, epoch):
    loader = sw.Loader(ds, 10_000)
    loader.set_epoch(epoch)
    return next(iter(loader))["id"]


GOLDEN = {
    "full": (1000, [753, 757, 391, 182, 763, 694], [264, 305, 271, 910, 291, 564], "0df24381"),
    "lanes": (1000, [252, 434, 788, 309, 180, 639], [875, 496, 834, 865, 86, 395], "6e6a4485"),
    "reshuffled": (967, [836, 467, 226, 978, 546, 64], [278, 514, 141, 317, 799, 428], "c9cbc263"),
    "repeated": (
        1006,
        [5001, 5000, 5002, 5001, 5000, 5002],
        [5002, 5000, 5001, 5000, 5001, 5002],
        "380319d0",
    ),
    "mixed": (266, [5082, 606, 228, 265, 5001, 331], [5040, 74, 787, 504, 5002, 459], "b235a894"),
    "mixed in runs": (
        1912,
        [5044, 631, 5081, 971, 5027, 5006],
        [5082, 5055, 5078, 5011, 212, 805],
        "be0b7791",
    ),
    "endless": (99, [44, 1, 7, 6, 23, 11], [44, 1, 7, 6, 23, 11], "f2fe0ab1"),
}


def golden_orders(a, b):
    return {
        "full": a.shuffle(7),
        "lanes": a.shuffle(7, buffer_size=200),
        "reshuffled": a.shuffle(1, buffer_size=200).skip(33).shuffle(2, buffer_size=400),
        "repeated": sw.concat([b.take(3).shuffle(3).repeat(2), a]),
        "mixed": sw.interleave([a.shuffle(1), b.shuffle(2)], [0.6, 0.4], seed=5),
        "mixed in runs": sw.interleave([a.shuffle(1, 200), b], [0.5, 0.5], 5, "all_exhausted").shuffle(
            4, 300
        ),
        "endless": a.repeat().skip(1).shuffle(6, buffer_size=50).take(99),
    }


def test_order_that_checkpoints_depend_on_has_not_moved(a, b):
    """If this fails, saved states would resume on other rows. Undo the change, or raise ORDER_VERSION."""
    found = {
        name: (len(ds), epoch_of(ds, 0)[:6], epoch_of(ds, 3)[:6], sw.Loader(ds).state_dict()["order"][:8])
        for name, ds in golden_orders(a, b).items()
    }
    assert found == GOLDEN
    assert sw.Loader(a).state_dict()["version"] == 1


def test_every_permutation_of_a_small_set_is_about_as_likely():
    keys = np.repeat(mix(np.zeros(1, np.uint64), np.arange(12_000)), 4)
    drawn = permute(np.tile(np.arange(4), 12_000), 4, keys).reshape(-1, 4)
    counts = Counter(map(tuple, drawn.tolist()))
    assert set(counts) == set(permutations(range(4)))
    assert 400 < min(counts.values()) <= max(counts.values()) < 600


@pytest.mark.parametrize("buffer", [None, 200, 1])
def test_no_two_seeds_epochs_or_passes_share_an_order(a, buffer):
    passes = [epoch_of(a.shuffle(seed, buffer).repeat(2), epoch) for seed in (0, 1) for epoch in (0, 1)]
    halves = [tuple(rows[start : start + 1000]) for rows in passes for start in (0, 1000)]
    assert len(set(halves)) == 8
    assert all(sorted(half) == list(range(1000)) for half in halves)


def test_split_made_after_a_shuffle_never_leaks(a):
    shuffled = a.shuffle(buffer_size=100)
    for held_out in shuffled.take(100), shuffled.select(list(range(100))), shuffled.shard(10, 0):
        train = shuffled.skip(100).shuffle(1)
        assert epoch_of(train, 1) != epoch_of(train, 2)
        assert sorted(epoch_of(held_out, 1) + epoch_of(train, 2)) == list(range(1000))


def test_mixture_keeps_each_sources_shuffle_and_passes_the_epoch_on(a, b):
    mixture = sw.interleave([a.shuffle(1), b.shuffle(2)], [0.9, 0.1])
    for epoch in 0, 1:
        first = [number for number in epoch_of(mixture, epoch) if number < 5000]
        assert first == epoch_of(a.shuffle(1), epoch)[: len(first)]


def test_mixture_stops_at_the_row_that_exhausts_it(a, b):
    assert ids_of(sw.interleave([a.take(3), b.take(2)])) == [0, 5000, 1, 5001]
    everything = sw.interleave([a.take(3), b.take(2)], stopping_strategy="all_exhausted")
    assert ids_of(everything) == [0, 5000, 1, 5001, 2, 5000]
    first = ids_of(sw.interleave([a, b], [0.5, 0.5]))
    assert (first[-1], len(set(first))) == (5099, len(first))
    last = ids_of(sw.interleave([a, b], [0.5, 0.5], stopping_strategy="all_exhausted"))
    assert (last[-1], last.count(999)) == (999, 1)


def test_shares_hold_for_a_tiny_weight_and_on_every_rank(a, b):
    rare = sw.interleave([a.repeat(), b.repeat()], [0.9999, 0.0001]).take(100_000)
    assert sum(number >= 5000 for number in rare[:]["id"]) in (9, 10, 11)
    even = ids_of(sw.interleave([a.repeat(), b.repeat()], [1, 1]).take(8000))
    assert all(400 < sum(number >= 5000 for number in even[rank::8]) < 600 for rank in range(8))


@pytest.mark.parametrize("strategy", ["first_exhausted", "all_exhausted"])
def test_empty_and_weightless_sources_never_keep_a_mixture_going(cache, a, b, strategy):
    none = sw.open_dataset(cache, "none").repeat()
    assert ids_of(sw.interleave([none, b, a.repeat()], [0.5, 0.5, 0], 0, strategy)) == ids_of(b)
    assert list(sw.interleave([none, a], [1, 0], 0, strategy).shuffle().repeat()) == []


def test_endless_dataset_says_why_it_has_no_length(a):
    endless = a.take(10).repeat().shuffle()
    for sized in endless, sw.Loader(endless), sw.concat([a, endless]), endless.shard(2, 1):
        with pytest.raises(TypeError, match="endless"):
            len(sized)
    assert sorted(ids_of(islice(endless, 10, 20))) == list(range(10))
    assert endless[10**15]["id"] < 10


@pytest.mark.parametrize(
    "call",
    [
        lambda ds: ds.skip(-1),
        lambda ds: ds.take(1.5),
        lambda ds: ds.shard(2, 2),
        lambda ds: ds.shuffle(buffer_size=0),
        lambda ds: ds.select([True, False]),
        lambda ds: ds.repeat(10**20),
        lambda ds: ds.batches(0),
        lambda ds: ds.batches(1, format="tensorflow"),
        lambda ds: sw.concat([]),
        lambda ds: sw.concat([ds.repeat(), ds]),
        lambda ds: sw.interleave([ds, ds], [1]),
        lambda ds: sw.interleave([ds, ds], [1, float("nan")]),
        lambda ds: sw.interleave([ds, ds], [1, 1e-300], stopping_strategy="all_exhausted"),
        lambda ds: sw.interleave([ds], stopping_strategy="never"),
        lambda ds: sw.Loader(ds, rank=2, world_size=2),
        lambda ds: sw.Loader(ds, world_size=2),
    ],
)
def test_wrong_call_fails_at_once(a, call):
    with pytest.raises(ValueError, match=r"\w") as caught:
        call(a)
    assert isinstance(caught.value, sw.ShardwrightError)


def test_one_ranks_batch_draws_on_nearly_every_file(tmp_path):
    tables = [pa.table({"file": np.full(20_000, file)}) for file in range(40)]
    ds = sw.open_dataset(make_cache(tmp_path, tables)).shuffle()
    drawn = [len(set(batch["file"])) for batch in sw.Loader(ds, 256, rank=3, world_size=8)]
    assert min(drawn) >= 36


def test_cache_of_300_gigabytes_opens_and_resumes_from_its_manifest_alone(tmp_path):
    made_up_cache(tmp_path, parts=2500, blocks=115, block_rows=500)
    tracemalloc.start()
    try:
        loader = sw.Loader(sw.open_dataset(tmp_path).shuffle(), 10)
        loader.load_state_dict(loader.state_dict() | {"position": 100_000_000})
        assert (len(loader), len(sw.open_dataset(tmp_path, "train[:10]"))) == (4_375_000, 10)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
    assert len(json.dumps(loader.state_dict())) < 200


def test_mixture_of_many_sources_loads_each_block_once(tmp_path, monkeypatch):
    ds = sw.open_dataset(make_cache(tmp_path, numbered([10], text_bytes=90_000)))
    loads, load = [], Blocks.load
    monkeypatch.setattr(Blocks, "load", lambda *given, **named: loads.append(1) or load(*given, **named))
    mixture = sw.interleave([ds.select_columns("id") for _ in range(50)])
    assert sum(len(batch["id"]) for batch in mixture.batches(50)) == 500
    assert len(loads) == 50
