"""Changing the mixture in the middle of an epoch."""

import json
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support.caches import make_cache, numbered

SIZES = [90, 41, 7, 300]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Four datasets. A row's id divided by 1,000 is its dataset's number."""
    splits = {f"s{number}": numbered([size], first=1000 * number) for number, size in enumerate(SIZES)}
    path = make_cache(tmp_path_factory.mktemp("remix"), splits, block_bytes=400)
    return [sw.open_dataset(path, split) for split in splits]


@pytest.fixture(scope="module")
def endless(stored):
    return [source.shuffle(1).repeat() for source in stored]


def train(ds, state=None, steps=None, world_size=1, batch_size=4, remix=True, **options):
    """The ids that all ranks got, in the epoch's order, and the state after them."""
    ranks, states = [], set()
    for rank in range(world_size):
        loader = sw.Loader(ds, batch_size, rank, world_size, pad_ranks=False, **options)
        if state:
            loader.load_state_dict(state, remix=remix)
        ranks.append([number for batch in islice(loader, steps) for number in batch["id"]])
        states.add(json.dumps(loader.state_dict()))
    assert len(states) == 1
    ids = [ranks[place % world_size][place // world_size] for place in range(sum(map(len, ranks)))]
    return ids, json.loads(states.pop())


def at_epoch(ds, epoch):
    loader = sw.Loader(ds)
    loader.set_epoch(epoch)
    return loader.state_dict()


def of_source(ids, number):
    return [row for row in ids if row // 1000 == number]


def assert_each_source_went_on(ids, sources, epoch=0):
    for number, source in enumerate(sources):
        if got := of_source(ids, number):
            alone = source.repeat()
            assert got == train(alone, at_epoch(alone, epoch), 1, batch_size=len(got))[0]


SHAPES = {
    "stored": lambda ds: ds,
    "shuffled": lambda ds: ds.shuffle(1),
    "lanes": lambda ds: ds.shuffle(2, buffer_size=5),
    "endless": lambda ds: ds.shuffle(3).repeat(),
    "empty": lambda ds: ds.take(0),
}
stages = st.fixed_dictionaries(
    {
        "added": st.integers(0, 2),
        "weights": st.none() | st.lists(st.sampled_from([0, 0.1, 0.5, 1, 3]), min_size=4, max_size=4),
        "seed": st.integers(0, 1),
        "until_all": st.booleans(),
        "world_size": st.integers(1, 3),
        "batch_size": st.integers(1, 7),
        "steps": st.integers(0, 5),
    }
)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(list(SHAPES)), min_size=4, max_size=4),
    st.lists(stages, min_size=2, max_size=5),
    st.integers(0, 2),
)
def test_no_source_repeats_or_skips_a_row_however_often_it_is_remixed(stored, shapes, stages, epoch):
    sources = [SHAPES[shape](source) for shape, source in zip(shapes, stored, strict=True)]
    count, seen, state = 1, [], None
    for stage in stages:
        count = min(4, count + stage["added"])
        weights = stage["weights"] and stage["weights"][:count]
        strategy = "all_exhausted" if stage["until_all"] else "first_exhausted"
        if not (mixture := sw.interleave(sources[:count], weights, stage["seed"], strategy)):
            continue
        state = state or at_epoch(mixture, epoch)
        ids, after = train(mixture, state, stage["steps"], stage["world_size"], stage["batch_size"])
        # Stopping there, and resuming with no remix, changes nothing.
        unbroken, _ = train(mixture, state, 1, batch_size=len(ids) + 9)
        if after["epoch"] == epoch:
            assert ids + train(mixture, after, 1, batch_size=9, remix=False)[0] == unbroken
        else:
            assert ids == unbroken
        seen, state = seen + ids, after
        for number in {row // 1000 for row in ids}:
            assert not weights or weights[number]
            if not stage["until_all"] and shapes[number] != "endless":
                assert len(of_source(seen, number)) <= SIZES[number]
        if state["epoch"] != epoch:
            break
        assert state["source_rows"] == [len(of_source(seen, number)) for number in range(count)]
    assert_each_source_went_on(seen, sources, epoch)


@pytest.mark.parametrize("strategy", ["first_exhausted", "all_exhausted"])
def test_remixed_epoch_ends_by_its_strategy_and_the_next_is_the_new_mixtures_own(stored, strategy):
    sources = [source.shuffle(1) for source in stored[:2]]
    seen, state = train(sw.interleave(sources, [0.9, 0.1]), steps=10)
    mixture = sw.interleave(sources, [0.2, 0.8], stopping_strategy=strategy)
    loader = sw.Loader(mixture, 4)
    loader.load_state_dict(state, remix=True)
    loader.set_epoch(0)
    length, batches = len(loader), list(loader)
    seen += [number for batch in batches for number in batch["id"]]
    last = 1 if strategy == "first_exhausted" else 0
    assert length == len(batches) and seen[-1] // 1000 == last
    assert sorted(of_source(seen, last)) == stored[last][:]["id"]
    assert loader.state_dict() == at_epoch(mixture, 1)
    assert [number for batch in loader for number in batch["id"]] == train(mixture, at_epoch(mixture, 1))[0]


def test_remixing_at_every_step_keeps_the_shares(endless):
    seen, state = [], None
    for step in range(128):
        ids, state = train(sw.interleave(endless[:2], [0.1 + step * 1e-9, 0.9]), state, 1, batch_size=8)
        seen += ids
    assert len(of_source(seen, 0)) == pytest.approx(102, abs=3)


def test_new_probabilities_hold_from_the_remix_on(endless):
    _, state = train(sw.interleave(endless[:2], [0.9, 0.1]), steps=1, batch_size=1024)
    ids, _ = train(sw.interleave(endless[:3], [0.25, 0.25, 0.5]), state, 1, batch_size=1024)
    assert Counter(row // 1000 for row in ids) == {0: 256, 1: 256, 2: 512}


def test_remix_of_an_unchanged_dataset_is_a_plain_resume(stored):
    for ds in sw.interleave(stored[:2], [1, 2]), sw.interleave(stored[:2]).shuffle(), stored[0]:
        first, state = train(ds, steps=3)
        rest, after = train(ds, state, 2)
        assert (first + rest, after) == train(ds, steps=5)


def test_workers_maps_and_take_follow_a_remix(endless):
    def mixture(weights, rows):
        return sw.interleave(endless[:2], weights).map(lambda row: {"x": 1}).take(rows).select_columns("id")

    first, state = train(mixture([1, 1], 100), steps=5)
    rest, _ = train(mixture([1, 5], 150), state, num_workers=2)
    assert len(first + rest) == 150
    assert_each_source_went_on(first + rest, endless[:2])
    with pytest.raises(sw.ShardwrightError, match="past the end"):
        train(mixture([1, 5], 19), state)


def test_ranks_stay_even_in_a_remixed_epochs_last_step(stored):
    _, state = train(sw.interleave(stored[:2], [1, 0]), steps=1, batch_size=89)
    batches = []
    for rank in range(3):
        loader = sw.Loader(sw.interleave(stored[:2], [1, 1e-9]), 4, rank, 3)
        loader.load_state_dict(state, remix=True)
        batches.append([batch["id"] for batch in loader])
    assert batches == [[[89]], [[0]], [[1]]]


def test_only_a_remixed_state_has_a_version_that_the_first_release_refuses(endless):
    _, state = train(sw.interleave(endless[:2], [1, 1]), steps=3)
    _, remixed = train(sw.interleave(endless[:2], [1, 3]), state, 3)
    assert (state["version"], remixed["version"]) == (1, 2)
    assert at_epoch(endless[0], 0).keys() == {"version", "data", "order", "epoch", "position"}


@pytest.mark.parametrize("name", ["shuffled", "mixed"])
def test_released_state_can_be_remixed(name):
    release = Path(__file__).parents[1] / "released" / "0.1.0"
    checkpoint = json.loads((release / "expected.json").read_text())["checkpoints"][name]
    state, remaining = checkpoint["state"], checkpoint["remaining_ids"]
    rows, test = (sw.open_dataset(release / "cache", split) for split in ("train", "test"))
    sources = [rows.shuffle(1 if name == "shuffled" else 3), test.repeat(4)]
    mixture = sw.interleave(sources, [1, 1], stopping_strategy="all_exhausted")
    if name == "mixed":
        with pytest.raises(sw.ShardwrightError, match="load it into a Loader of that mixture"):
            train(mixture, state)
        _, state = train(sw.interleave(sources, [0.7, 0.3], seed=4), state, 0, remix=False)
        assert state.items() >= checkpoint["state"].items()
    own = set(rows[:]["id"])
    expected = [number for number in remaining if number in own]
    assert expected and [n for n in train(mixture, state)[0] if n in own][: len(expected)] == expected


def test_remix_that_could_repeat_or_skip_rows_is_refused(stored, endless):
    a, b, c, _ = endless
    old, new = sw.interleave([a, b], [1, 1]), sw.interleave([a, b], [1, 2])
    _, state = train(old, steps=3)
    _, later = train(old, at_epoch(old, 1), 3)
    for ds, saved, message in [
        (sw.interleave([a, stored[1].shuffle(2).repeat()]), state, r"datasets\[1\] .* another order"),
        (sw.interleave([a, c, b]), state, r"datasets\[1\] .* other data"),
        (sw.interleave([b, a]), state, r"datasets\[0\] .* other data"),
        (sw.interleave([a]), state, "probability 0"),
        (a, state, "probability 0"),
        (new.shuffle(), state, "not the mixture"),
        (new.skip(1), state, "followed by nothing but"),
        (new, train(old.shuffle(0, 50), steps=3)[1], "followed by nothing but"),
        (new, train(c, steps=3)[1], "first source"),
        (new.take(99), later, "add or drop a take"),
        (new, state | {"position": 13}, "do not fit"),
        (new, state | {"source_rows": [12]}, "do not fit"),
        (new, state | {"source_rows": [13, -1]}, "at least 0"),
        (new, state | {"version": 3}, "version 3"),
    ]:
        with pytest.raises(sw.ShardwrightError, match=message):
            sw.Loader(ds).load_state_dict(saved, remix=True)
    with pytest.raises(sw.ShardwrightError, match="pass remix=True"):
        sw.Loader(new).load_state_dict(state)
