import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import shardwright as sw
from support.caches import make_cache, numbered
from support.services import wait_for


@pytest.fixture
def ds(tmp_path):
    yield sw.open_dataset(make_cache(tmp_path / "cache", numbered([20, 21])))
    assert not [child for child in multiprocessing.active_children() if child.name == "shardwright-loader"]


@pytest.fixture(params=["fork", "spawn"])
def start_method(request, monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: request.param)


def test_maps_and_collate_fn_run_in_the_workers(ds, start_method):
    mapped = ds.shuffle().map(lambda row: {"pid": os.getpid()})
    batches = list(sw.Loader(mapped, 4, num_workers=2, collate_fn=lambda rows: (os.getpid(), rows)))
    assert [row["id"] for _, rows in batches for row in rows] == ds.shuffle()[:]["id"]
    assert all(row["pid"] == pid for pid, rows in batches for row in rows)
    assert len({pid for pid, _ in batches} - {os.getpid()}) == 2


@pytest.mark.parametrize("format", ["arrow", "numpy", "torch", "pandas", "polars"])
def test_every_format_crosses_from_a_worker_unchanged(ds, format):
    here, there = (list(sw.Loader(ds.shuffle(), 16, num_workers=count, format=format)) for count in (0, 2))
    assert list(map(repr, here)) == list(map(repr, there))


def test_workers_do_not_draw_the_same_augmentations(ds):
    import torch

    noisy = ds.map(
        lambda row: {"noise": [random.random(), np.random.rand(), torch.rand((), dtype=float).item()]}
    )
    loader = sw.Loader(noisy, 4, num_workers=2)
    drawn = [value for _ in range(2) for batch in loader for noise in batch["noise"] for value in noise]
    assert len(set(drawn)) == 2 * 41 * 3


def test_worker_that_raises_gives_its_whole_traceback_and_loses_no_row(ds, start_method):
    def innermost(row):
        return {"share": 1 / (row["id"] - 9)}

    loader = sw.Loader(ds.map(lambda row: innermost(row)), 4, num_workers=2)
    with pytest.raises(sw.ShardwrightError, match=r"(?s)<lambda>.*in innermost.*ZeroDivisionError"):
        list(loader)
    assert loader.state_dict()["position"] == 8


def sleep_for_ever():
    time.sleep(10_000)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "died: it was killed by signal 9"),
        (lambda: os._exit(0), "died: it exited with status 0"),
        (lambda: sys.exit(0), "SystemExit"),
        (lambda: next(iter([])), "StopIteration"),
        (lambda: os.kill(os.getpid(), signal.SIGSTOP), "stalled"),
        (sleep_for_ever, "(?s)stalled.*in sleep_for_ever"),
    ],
)
def test_worker_that_dies_or_stalls_is_an_error(ds, fault, message):
    faulty = ds.map(lambda row: fault() if row["id"] == 0 else None)
    with pytest.raises(sw.ShardwrightError, match=message):
        list(sw.Loader(faulty, 4, num_workers=2, timeout=1 if "stalled" in message else 60))


def test_leaving_a_pass_ends_its_workers(ds):
    for batch in sw.Loader(ds.repeat().map(lambda row: {"pid": os.getpid()}), 4, num_workers=2):
        worker = batch["pid"][0]
        break
    assert not psutil.pid_exists(worker)


def test_workers_end_with_a_killed_trainer(ds):
    code = (
        "import os, sys, time, shardwright as sw\n"
        "ds = sw.open_dataset(sys.argv[1]).map(lambda row: time.sleep(999 * (row['id'] > 1)))\n"
        "batches = iter(sw.Loader(ds, 1, num_workers=2))\n"
        "print(next(batches), flush=True)\n"
        "time.sleep(999)"
    )
    with subprocess.Popen([sys.executable, "-c", code, ds.path], stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        workers = psutil.Process(trainer.pid).children()
        trainer.kill()

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(workers) >= 2
    wait_for(lambda: all(map(has_ended, workers)))


def test_spawning_script_without_a_main_guard_fails_and_does_not_hang(ds, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import multiprocessing, sys, shardwright as sw\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "list(sw.Loader(sw.open_dataset(sys.argv[1]).select([0] * 2_000_000), num_workers=1))"
    )
    result = subprocess.run([sys.executable, script, ds.path], capture_output=True, text=True, timeout=120)
    assert "worker 0 died" in result.stderr
