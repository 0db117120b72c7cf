import json
import os
import signal
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
from torch.utils.data import DataLoader

import shardwright as sw
from support.caches import ids_of, make_cache, numbered, token_steps, token_table
from support.services import wait_for

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "train.py"

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def ds(tmp_path):
    return sw.open_dataset(make_cache(tmp_path, numbered([20, 21]))).shuffle()


@pytest.mark.parametrize(("workers", "context"), [(0, None), (3, "fork"), (1, "spawn")])
def test_plain_dataloader_splits_by_rank_and_sees_each_epoch(ds, monkeypatch, workers, context):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    rows = ds.map(lambda row: {"twice": 2 * row["id"]}).to_torch()
    options = {"multiprocessing_context": context, "persistent_workers": workers > 0}
    theirs, ours = DataLoader(rows, batch_size=None, num_workers=workers, **options), sw.Loader(ds, 20)
    for epoch in range(2):
        rows.set_epoch(epoch)
        assert ids_of(theirs) == next(iter(ours))["id"][: len(rows)]
        ours.set_epoch(epoch + 1)


def test_mostly_empty_files_and_a_weightless_source_still_end(tmp_path):
    ds = sw.open_dataset(make_cache(tmp_path, numbered([int(file % 41 == 0) for file in range(1024)])))
    for seed in range(int(os.environ.get("SHARDWRIGHT_TEST_REPEATS", "2"))):
        shuffled = ds.shuffle(seed)
        mixed = sw.interleave([shuffled, shuffled], [1, 0], stopping_strategy="all_exhausted").shuffle(seed)
        assert sorted(ids_of(DataLoader(mixed.to_torch(), batch_size=None, num_workers=8))) == list(range(25))


def test_huggingface_gets_the_same_rows(tmp_path):
    table = token_table([[1], [2, 3], []]).append_column(
        "meta", pa.array(['{"a":1}', "[2]", None], pa.json_())
    )
    ds = sw.open_dataset(make_cache(tmp_path, table)).shuffle()
    assert list(ds.to_huggingface()) == list(ds)
    assert ds.take(0).to_huggingface().column_names == ["input_ids", "meta"]
    assert list(islice(ds.repeat().to_huggingface(), 7)) == list(ds.repeat().take(7))


@pytest.mark.parametrize("view", [lambda ds: ds, lambda ds: ds.repeat(), lambda ds: ds.map(dict)])
def test_huggingface_warns_that_only_trl_uses_masks_and_borders(tmp_path, monkeypatch, view):
    ds = sw.open_dataset(make_cache(tmp_path, token_table([[1, 2]], [[0, 1]], [[1, 1]])))
    monkeypatch.delitem(sys.modules, "trl", raising=False)
    with pytest.warns(UserWarning, match="for_model") as caught:
        view(ds).to_huggingface()
    assert [(str(one.message).split()[4], one.filename) for one in caught] == [
        ("assistant_masks,", __file__),
        ("seq_lengths,", __file__),
    ]
    with warnings.catch_warnings(action="error", category=UserWarning):
        view(ds.select_columns(["input_ids"])).to_huggingface()
        monkeypatch.setitem(sys.modules, "trl", None)
        view(ds).to_huggingface()


def test_huggingface_gets_a_column_that_a_map_fills_late(ds):
    late = ds.repeat(30).take(1100).map(lambda row: {"note": None})
    both = sw.concat([late, ds.map(lambda row: {"note": "here"})])
    assert both.to_huggingface().to_list() == list(both)


def torchrun(folder, ranks, *arguments):
    """The ranks meet through files, since torch's TCP store listens on every interface."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += [
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={folder}/agent-{ranks}",
    ]
    command += ["--local-addr=127.0.0.1", EXAMPLE, *arguments, f"--init-method=file://{folder}/group-{ranks}"]
    loopback = next(name for name in psutil.net_if_addrs() if name.startswith("lo"))
    settings = {"GLOO_SOCKET_IFNAME": loopback, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    return subprocess.Popen(command, env=os.environ | settings)


def listening_addresses(job):
    launcher = psutil.Process(job.pid)
    sockets = [each for process in [launcher, *launcher.children()] for each in process.net_connections()]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


def kill(job):
    with suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(job.pid)
        for process in [*launcher.children(recursive=True), launcher]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
    job.wait()


def test_torchrun_job_killed_on_two_ranks_resumes_on_three(tmp_path):
    import torch

    count = 1600
    table = token_table([[row % 50, 3, 4, 5] for row in range(count)], seq_lengths=[[4]] * count)
    cache = make_cache(tmp_path / "cache", table.append_column("id", [range(count)]), steps=token_steps(4))
    run, checkpoint = tmp_path / "run", tmp_path / "run" / "checkpoint.pt"
    arguments = [cache, run, "--vocab-size=50", "--log-column=id"]

    def logged():
        lines = [line for path in run.glob("*.jsonl") for line in path.read_text().splitlines(keepends=True)]
        return [json.loads(line) for line in lines if line.endswith("\n")]

    job = torchrun(tmp_path, 2, *arguments)
    try:
        wait_for(lambda: checkpoint.exists() or job.poll() is not None, seconds=240)
        assert listening_addresses(job) <= {"127.0.0.1", "::1"}
    finally:
        kill(job)
    saved = torch.load(checkpoint)
    assert (saved["loader"]["epoch"], 0 < saved["loader"]["position"] < count) == (0, True)
    # Steps after the checkpoint died with the job, along with what the model had learnt in them.
    kept = [entry for entry in logged() if entry["step"] <= saved["step"]]
    for path in run.glob("*.jsonl"):
        path.unlink()

    job = torchrun(tmp_path, 3, *arguments)
    try:
        assert job.wait(240) == 0
    finally:
        if job.poll() is None:
            kill(job)
    rows = Counter(row for entry in kept + logged() for row in entry["rows"])
    assert rows == Counter(range(count))
    assert len(list(run.glob("*.jsonl"))) == 3
