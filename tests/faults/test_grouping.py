from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from shardwright.tasks.grouping import Grouping

LARGE = 128_000_000


def groups_of(sizes, seconds, workers=2):
    grouping = Grouping(
        (SimpleNamespace(number=number, size=size) for number, size in enumerate(sizes)), len(sizes)
    )
    groups = []
    while group := grouping.take(workers):
        groups.append([task.number for task in group])
        for task in group:
            grouping.took(task, seconds)
    return groups


@given(st.lists(st.integers(0, 2 * LARGE), max_size=400), st.floats(0, 10), st.integers(1, 50))
def test_every_task_is_in_one_group_and_in_order(sizes, seconds, workers):
    groups = groups_of(sizes, seconds, workers)
    assert [number for group in groups for number in group] == list(range(len(sizes)))


def test_slow_shards_and_a_few_small_ones_have_a_task_run_each():
    assert len(groups_of([LARGE] * 1000, seconds=1.5)) == 1000
    assert len(groups_of([1000] * 200, seconds=0.001)) == 200


def test_quick_shards_share_task_runs_but_the_last_go_alone():
    sizes = list(map(len, groups_of([LARGE] * 48, seconds=0.5)))
    assert (sizes[0], max(sizes), sizes[-4:]) == (1, 4, [1] * 4)


def test_many_small_or_empty_files_share_task_runs():
    assert len(groups_of([1000] * 10_000, seconds=0.002)) < 100
    assert len(groups_of([0] * 10_000, seconds=0.002)) < 100
