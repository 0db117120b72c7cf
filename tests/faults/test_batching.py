import operator
import pickle
from contextlib import closing
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from shardwright.tasks.batch_runner import BatchRunner, ChildSlot
from shardwright.tasks.batching import Batching
from shardwright.tasks.messages import AttemptLimits, PackedTask, TaskBatch

LARGE = 128_000_000


def batches_of(sizes, seconds, threads=2, keep=None):
    """`keep` is how many tasks of a batch its worker gets to. It hands the others back."""
    batching = Batching((SimpleNamespace(size=size) for size in sizes), len(sizes))
    batches = []
    while batch := batching.take(threads):
        batching.put_back(batch[keep or len(batch) :])
        batches.append([member.number for member in batch[:keep]])
        for member in batch[:keep]:
            batching.took(member.task, seconds)
    return batches


@given(
    st.lists(st.integers(0, 2 * LARGE), max_size=5),
    st.integers(1, 150),
    st.floats(0, 10),
    st.integers(1, 50),
    st.none() | st.integers(1, 5),
)
def test_every_task_is_run_once(sizes, repeats, seconds, threads, keep):
    batches = batches_of(sizes * repeats, seconds, threads, keep)
    assert sorted(number for batch in batches for number in batch) == list(range(len(sizes) * repeats))


def test_slow_shards_and_a_few_quick_ones_go_alone():
    assert len(batches_of([LARGE] * 1000, seconds=1.5)) == 1000
    assert len(batches_of([1000] * 200, seconds=0.001)) == 200


def test_quick_shards_go_together_but_the_first_and_the_last_go_alone():
    sizes = list(map(len, batches_of([LARGE] * 480, seconds=0.5)))
    assert (sizes[0], max(sizes), sizes[-4:]) == (1, 4, [1] * 4)


def test_many_small_or_empty_files_make_few_batches():
    assert len(batches_of([1000] * 10_000, seconds=0.002)) < 100
    assert len(batches_of([0] * 10_000, seconds=0.002)) < 100


def test_batches_grow_with_the_cluster():
    assert max(map(len, batches_of([LARGE] * 50_000, seconds=3, threads=1000))) == 10


def test_worker_hands_back_the_rest_of_a_batch_whose_time_is_up():
    task = PackedTask(pickle.dumps(SimpleNamespace(run=operator.is_)), "a", "", {})
    limits = AttemptLimits(stall=60, timeout=60, memory=None, retries=0, skips_bad_rows=False)
    with closing(ChildSlot()) as slot:

        def results(seconds):
            return BatchRunner(TaskBatch([task] * 3, limits, seconds, 1), slot, print, lambda: True).run()

        assert (len(results(0)), len(results(1000))) == (1, 3)
