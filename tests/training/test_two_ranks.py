"""Trainer, accelerate and Lightning on two processes. two_ranks.py does the training."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest

from support.caches import make_cache, numbered, token_steps, token_table

pytestmark = [
    pytest.mark.xdist_group("two_ranks"),
    # Not importorskip: only the launched process has to pay for the imports.
    pytest.mark.skipif(
        not all(map(find_spec, ["torch", "transformers", "accelerate", "lightning"])),
        reason="needs the frameworks",
    ),
]

ROWS, STEPS, WIDTH = 32, 8, 12
SUPPORTED = ["trainer", "accelerate", "lightning", "lightning_loader"]
_random = np.random.default_rng(0)
DOCUMENTS = [[3 + row % 4, 4 + row % 3] for row in range(ROWS)]
# A row's first token is 50 plus its number.
IDS = [[50 + row, *_random.integers(3, 50, sum(sizes) - 1).tolist()] for row, sizes in enumerate(DOCUMENTS)]
MASKS = [[int(place >= 2) for size in sizes for place in range(size)] for sizes in DOCUMENTS]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_ranks")
    make_cache(folder / "chats", token_table(IDS, MASKS, DOCUMENTS), steps=token_steps(WIDTH))
    make_cache(folder / "numbers", numbered([64])[0].select(["id"]))
    loopback = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), folder]
    with subprocess.Popen(command, env=environment, start_new_session=True) as job:
        try:
            assert job.wait(280) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("way", [*SUPPORTED, "trainer_to_torch"])
def test_each_row_is_seen_once_an_epoch_and_epochs_differ(ranks, way):
    steps = [zero["rows"] + one["rows"] for zero, one in zip(*(rank[way][0] for rank in ranks), strict=True)]
    epochs = [np.ravel(steps[start : start + STEPS]).tolist() for start in range(0, len(steps), STEPS)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(ROWS))] * 3
    assert len(set(map(tuple, epochs))) == 3


@pytest.mark.parametrize(("run", "stop"), [(1, 3), (2, 8), (3, 11)])
@pytest.mark.parametrize("way", SUPPORTED)
def test_resumed_run_sees_the_batches_of_an_unbroken_one(ranks, way, run, stop):
    for rank in ranks:
        assert [step["rows"] for step in rank[way][run]] == [step["rows"] for step in rank[way][0][stop:]]


@pytest.mark.parametrize("way", [*SUPPORTED, "trainer_to_torch"])
def test_only_masked_tokens_get_a_loss_and_it_is_that_of_the_documents_unpacked(ranks, way):
    for step in ranks[0][way][0] + ranks[1][way][0]:
        for row, labels in zip(step["rows"], step["labels"], strict=True):
            learnt = np.where(MASKS[row], IDS[row], -100).tolist()
            assert labels == learnt + [-100] * (WIDTH - len(learnt))
        expected = sum(ranks[0]["unpacked_losses"][row] for row in step["rows"])
        assert step["loss"] == pytest.approx(expected, rel=1e-5)


def test_lightnings_processes_agree_on_a_length_before_fit(ranks):
    assert [rank["early_lengths"] for rank in ranks] == [[2 * STEPS] * 2] * 2


@pytest.mark.parametrize("way", ["dispatched", "sharded", "in_workers"])
def test_accelerate_does_not_split_the_rows_of_to_torch_twice(ranks, way):
    zero, one = (rank["to_torch"][way] for rank in ranks)
    assert (sorted(zero["rows"] + one["rows"]), zero["len"], one["len"]) == (list(range(64)), 16, 16)


def test_own_ranks_under_accelerate_are_refused_with_the_right_call(ranks):
    assert all("to_dataloader()" in rank["to_torch"]["own_ranks"]["error"] for rank in ranks)


def test_split_batches_does_not_double_the_step_in_silence(ranks):
    assert all("divide batch_size by 2" in rank["split_batches"] for rank in ranks)


def test_accelerate_knows_the_last_step_and_its_repeated_row(ranks):
    for rank in ranks:
        assert sorted(rank["uneven"]["rows"]) == list(range(13))
        assert rank["uneven"]["synced"] == [False, False, True, True]


def test_accelerates_own_way_to_resume_works_too(ranks):
    for rank in ranks:
        first, second = rank["skipped"]["whole"]
        assert rank["skipped"]["resumed"] == [first[3:], second]
