"""Random caches, transforms and topologies, against plain lists."""

import json
import tempfile
from collections import Counter
from contextlib import contextmanager
from itertools import islice

from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shardwright as sw
from support.caches import ids_of, make_cache, numbered

part_sizes = st.lists(st.integers(0, 60), min_size=1, max_size=6)
shuffles = st.tuples(st.just("shuffle"), st.integers(0, 3), st.none() | st.integers(1, 90))
transforms = st.one_of(
    shuffles,
    shuffles,
    st.tuples(st.sampled_from(["skip", "take"]), st.integers(0, 120)),
    st.tuples(st.just("repeat"), st.integers(0, 3)),
    st.tuples(st.just("endless"), st.integers(0, 200), st.booleans()),
    st.tuples(st.just("shard"), st.integers(1, 4), st.integers(0, 3)),
    st.tuples(st.just("select"), st.lists(st.integers(-999, 999), max_size=40)),
    st.tuples(st.sampled_from(["concat", "map"])),
    st.tuples(
        st.just("interleave"),
        st.sampled_from([None, [0.5, 0.5], [0.8, 0.2], [1, 0], [0, 3]]),
        st.sampled_from(["first_exhausted", "all_exhausted"]),
    ),
)
topologies = st.fixed_dictionaries({"world_size": st.integers(1, 5), "batch_size": st.integers(1, 9)})


@contextmanager
def opened(sizes):
    with tempfile.TemporaryDirectory() as folder:
        splits = {"train": numbered(sizes), "other": numbered([11, 20], first=1000)}
        make_cache(folder, splits, block_bytes=120)
        yield sw.open_dataset(folder), sw.open_dataset(folder, "other").shuffle(9, buffer_size=16)


def apply(ds, other, transform):
    """The transformed dataset, checked against what the transform does to a list."""
    rows = ids_of(ds)
    match transform:
        case "shuffle", seed, buffer:
            ds = ds.shuffle(seed, buffer)
            assert Counter(ids_of(ds)) == Counter(rows)
            return ds
        case "endless", count, shuffled:
            ds = (ds.repeat().skip(1).shuffle(1, 7) if shuffled else ds.repeat()).take(count)
            assert len(ds) == (count if rows else 0)
            return ds
        case "repeat", times:
            ds = ds.repeat(times)
            assert ids_of(ds)[: len(rows)] == rows * bool(times)
            return ds
        case "interleave", probabilities, strategy:
            ds = sw.interleave([ds, other], probabilities, 3, strategy)
            if strategy == "all_exhausted" and (probabilities or [1])[0]:
                assert set(ids_of(ds)) >= set(rows)
            return ds
        case "shard", count, index:
            shards = [ds.shard(count, number) for number in range(count)]
            assert [number for shard in shards for number in ids_of(shard)] == rows
            return shards[index % count]
        case "skip", count:
            ds, rows = ds.skip(count), rows[count:]
        case "take", count:
            ds, rows = ds.take(count), rows[:count]
        case "select", indices:
            indices = [index for index in indices if -len(rows) <= index < len(rows)]
            ds, rows = ds.select(indices), [rows[index] for index in indices]
        case ("concat",):
            ds, rows = sw.concat([ds, other]), rows + ids_of(other)
        case ("map",):
            ds = ds.map(lambda row: {"mapped": True})
    assert ids_of(ds) == rows
    return ds


def composed(ds, other, chain):
    for transform in chain:
        ds = apply(ds, other, transform)
        assume(len(ds) < 1500)
    return ds


def epoch_of(ds, epoch):
    loader = sw.Loader(ds, 500)
    loader.set_epoch(epoch)
    return [number for batch in loader for number in batch["id"]]


@settings(max_examples=80)
@given(part_sizes, st.lists(transforms, max_size=5), shuffles, st.integers(0, 2))
def test_transforms_compose_with_a_true_length(sizes, chain, shuffle, epoch):
    with opened(sizes) as sources:
        ds = composed(*sources, chain)
        rows = list(ds)
        assert len(ds) == len(rows) == len(epoch_of(ds, epoch))
        assert all(row["text"] == f"row {row['id']}" for row in rows)
        assert ds[::-3]["id"] == ids_of(rows)[::-3]
        assert sorted(epoch_of(ds.shuffle(*shuffle[1:]), epoch)) == sorted(epoch_of(ds, epoch))


def check_resumes(ds, legs, epoch, workers):
    """Each leg runs on its own topology for some steps; the last one runs to the end."""
    expected, seen, state = epoch_of(ds, epoch), [], None
    for topology, steps in [*legs[:-1], (legs[-1][0], None)]:
        world, states, counts, given = topology["world_size"], [], set(), []
        for rank in range(world):
            loader = sw.Loader(ds, rank=rank, pad_ranks=False, num_workers=workers, **topology)
            if state:
                loader.load_state_dict(json.loads(state))
            loader.set_epoch(epoch)
            length = len(loader)
            batches = list(islice(loader, length if steps is None else min(steps, length)))
            assert len(batches) == (length if steps is None else min(steps, length))
            counts.add(length)
            states.append(json.dumps(loader.state_dict()))
            given.append([number for batch in batches for number in batch["id"]])
        assert len(counts) == len(set(states)) == 1
        stop = len(seen) + sum(map(len, given))
        assert given == [expected[len(seen) + rank : stop : world] for rank in range(world)]
        seen, state = expected[:stop], states[0]
    assert seen == expected


legs = st.lists(st.tuples(topologies, st.integers(0, 12)), min_size=1, max_size=4)


@settings(max_examples=50)
@given(part_sizes, st.lists(transforms, max_size=3), legs, st.integers(0, 2))
def test_resuming_on_other_topologies_gives_each_row_once(sizes, chain, legs, epoch):
    with opened(sizes) as sources:
        check_resumes(composed(*sources, chain), legs, epoch, workers=0)


@settings(max_examples=8)
@given(part_sizes, st.lists(transforms, max_size=2), legs, st.integers(1, 3))
def test_workers_change_neither_rows_nor_states(sizes, chain, legs, workers):
    with opened(sizes) as sources:
        check_resumes(composed(*sources, chain), legs[:2], 1, workers)


@settings(max_examples=40)
@given(part_sizes, topologies, st.booleans())
def test_every_rank_gets_len_batches_and_none_is_empty(sizes, topology, drop_last):
    with opened(sizes) as (ds, _):
        rows, world, size = ids_of(ds := ds.shuffle()), topology["world_size"], topology["batch_size"]
        whole, rest = divmod(len(rows), world * size)
        for rank in range(world):
            loader = sw.Loader(ds, rank=rank, drop_last=drop_last, **topology)
            length, batches = len(loader), [batch["id"] for batch in loader]
            assert length == len(batches) == whole + (rest > 0 and not drop_last)
            assert all(len(batch) == size for batch in batches[:whole])
            if not drop_last and 0 < rest <= rank:
                assert batches.pop() == [rows[(rank - rest) % len(rows)]]
            kept = rows[: whole * world * size] if drop_last else rows
            assert [number for batch in batches for number in batch] == kept[rank::world]
