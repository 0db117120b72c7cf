from itertools import islice

import pytest

import shardwright as sw
from support.caches import ids_of, make_cache, numbered


@pytest.fixture
def ds(tmp_path):
    return sw.open_dataset(make_cache(tmp_path / "cache", numbered([12, 13]))).shuffle()


def flat(batches):
    return [number for batch in batches for number in batch["id"]]


def test_finished_pass_reshuffles_and_set_epoch_overrides_it(ds):
    loader = sw.Loader(ds, 4)
    first, second = flat(loader), flat(loader)
    assert first == ids_of(ds) != second
    loader.set_epoch(1)
    assert flat(loader) == second


def test_caller_who_counts_steps_still_gets_the_next_epoch(ds):
    counting, plain = sw.Loader(ds, 4), sw.Loader(ds, 4)
    for _ in range(3):
        assert flat(islice(counting, len(counting))) == flat(plain)


def test_peek_at_a_batch_costs_no_rows(ds):
    loader = sw.Loader(ds, 4)
    loader.load_state_dict(loader.state_dict() | {"position": 8})
    next(iter(loader))
    assert (len(loader), flat(loader), len(loader)) == (5, ids_of(ds)[8:], 7)


@pytest.mark.parametrize("saved_after", [3, 7])
def test_loop_that_sets_each_epoch_resumes_without_a_repeat(ds, saved_after):
    whole, stopped, resumed = (sw.Loader(ds, 4) for _ in range(3))
    seen = flat(islice(stopped, saved_after))
    resumed.load_state_dict(state := stopped.state_dict())
    for epoch in range(state["epoch"], 2):
        resumed.set_epoch(epoch)
        seen += flat(resumed)
    assert seen == flat(whole) + flat(whole)


def test_endless_loader_resumes(ds):
    first, second = sw.Loader(ds.repeat(), 4), sw.Loader(ds.repeat(), 5)
    seen = flat(islice(first, 10))
    second.load_state_dict(first.state_dict())
    assert seen + flat(islice(second, 4)) == ids_of(ds.repeat().take(60))


def test_resume_reads_nothing_that_came_before(tmp_path):
    make_cache(tmp_path, numbered([10]))
    (first_part,) = (tmp_path / "data").iterdir()
    ds = sw.open_dataset(make_cache(tmp_path, numbered([10, 10])))
    first_part.unlink()
    loader = sw.Loader(ds, 5)
    loader.load_state_dict(loader.state_dict() | {"position": 10})
    assert flat(loader) == list(range(10, 20))


def test_state_fits_a_moved_cache_and_other_maps(ds, tmp_path):
    state = sw.Loader(ds).state_dict() | {"position": 20}
    moved = sw.open_dataset((tmp_path / "cache").rename(tmp_path / "moved"), columns=["id"])
    loader = sw.Loader(moved.shuffle().map(lambda row: None))
    loader.load_state_dict(state)
    assert len(flat(loader)) == 5


def test_state_of_anything_else_is_refused(ds, tmp_path):
    other = sw.open_dataset(make_cache(tmp_path / "other", numbered([12, 13], first=1))).shuffle()
    own = sw.Loader(ds).state_dict()
    for state, message in [
        (sw.Loader(other).state_dict(), "other data"),
        (sw.Loader(sw.open_dataset(ds.path).shuffle(1)).state_dict(), "another order"),
        (own | {"version": 2}, "version 2"),
        (own | {"position": 26}, "past the end"),
        (own | {"epoch": -1}, "at least 0"),
        ({}, "no state"),
        (None, "no state"),
    ]:
        with pytest.raises(sw.ShardwrightError, match=message):
            sw.Loader(ds).load_state_dict(state)


def test_ranks_come_from_the_environment(ds, monkeypatch):
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert flat(sw.Loader(ds, 3)) == ids_of(ds)[2::3]
    assert flat(sw.Loader(ds, 3, world_size=1)) == ids_of(ds)


@pytest.mark.parametrize("format", ["python", "arrow", "numpy", "torch", "pandas", "polars"])
def test_empty_batch_has_the_keys_that_a_map_adds(ds, format):
    mapped = ds.map(lambda row: {"half": row["id"] / 2})
    last = list(sw.Loader(mapped, 4, rank=1, world_size=2, pad_ranks=False, format=format))[-1]
    names = last.column_names if format == "arrow" else last.columns if format == "polars" else last
    assert {name: len(last[name]) for name in names} == {"id": 0, "text": 0, "half": 0}


def test_collate_fn_gets_rows_as_torch_collators_expect(ds):
    assert next(iter(sw.Loader(ds, 3, collate_fn=list))) == list(ds.take(3))
