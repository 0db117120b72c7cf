"""Dask clusters as people have them: shared, adaptive, secured, and with workers that freeze."""

import ctypes
import os
import signal
import time
from contextlib import contextmanager

import dask
import pytest
from distributed import Client, LocalCluster, Security

import shardwright as sw
from support import prefect_api as api
from support.services import dask_scheduler, wait_for

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
FREEZES_ITS_WORKER = """
    def step(row):
        if row["id"] == 15 and once("struck"):
            (HERE / "frozen").write_text(str(os.getppid()))
            time.sleep(1)
            os.kill(os.getppid(), signal.SIGSTOP)
"""
NOTES_ITS_WORKER = "def step(row): return {'worker': os.getppid()}"


@contextmanager
def local_client(workers, **options):
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **LOOPBACK, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def one_worker():
    with local_client(1) as client:
        yield client


@pytest.fixture
def shared(one_worker):
    """A client of one worker, named 0, with a nanny. No run may leave anything on it."""
    with Client(one_worker.scheduler.address, set_as_default=False) as client:
        yield client
    wait_for(lambda: not any(one_worker.has_what().values()), 20)


def worker_pids(client):
    return set(client.run(os.getpid).values())


@pytest.mark.parametrize("holds_the_gil", [False, True])
def test_wait_behind_another_clients_task_is_no_stall_and_costs_it_nothing(
    project, run_on_cluster, shared, capsys, holds_the_gil
):
    rows, pids = project.data(), worker_pids(shared)
    [their_data] = shared.scatter([b"cannot be computed again"])
    began = project.folder / "began"

    def their_work():
        began.touch()
        (ctypes.PyDLL(None).sleep if holds_the_gil else time.sleep)(10)
        return "whole"

    their_task = shared.submit(their_work, pure=False)
    wait_for(began.exists)
    run_on_cluster(project.job(), cluster=shared.scheduler.address, stall_timeout=1, retries=0)
    assert project.rows() == rows
    assert (their_task.result(), their_data.result()) == ("whole", b"cannot be computed again")
    assert worker_pids(shared) == pids
    said = capsys.readouterr().err
    assert "waiting in the queue" in said and "warning" not in said


def test_queue_timeout_ends_the_wait_and_leaves_no_task_behind(project, orchestra, shared):
    project.data()
    go = project.folder / "go"

    def their_work():
        while not go.exists():
            time.sleep(0.05)

    their_task = shared.submit(their_work)
    try:
        with pytest.raises(sw.ShardwrightError, match=r"run's tasks for 2 s \(run.queue_timeout\)"):
            sw.run(project.job(run={"queue_timeout": 2}), client=shared)
        wait_for(lambda: [key for keys in shared.processing().values() for key in keys] == [their_task.key])
    finally:
        go.touch()
    their_task.result()


def test_given_client_is_used_left_open_and_its_dashboard_is_linked(project, orchestra, shared):
    project.data()
    result = sw.run(project.mapping(NOTES_ITS_WORKER), client=shared)
    assert {row["worker"] for row in project.rows()} == worker_pids(shared)
    link = f"]({shared.dashboard_link})"
    wait_for(
        lambda: any(link in str(found["data"]) for found in api.artifacts(orchestra, result.flow_run_id))
    )


def test_scheduler_without_a_dashboard_gets_no_link(project, run_on_cluster, capsys):
    project.data()
    run_on_cluster(project.mapping("def step(row): time.sleep(0.03)"))
    assert "dashboard" not in capsys.readouterr().err.replace(str(project.folder), "")


def test_client_that_cannot_be_used_is_refused(project):
    with pytest.raises(sw.ShardwrightError, match=r"open distributed\.Client"):
        sw.run(project.job(), client="tcp://127.0.0.1:1")


def test_worker_named_0_that_freezes_on_our_task_alone_is_restarted_and_used(project, orchestra, shared):
    rows = project.data()
    assert [worker["name"] for worker in shared.scheduler_info()["workers"].values()] == [0]
    sw.run(project.mapping(FREEZES_ITS_WORKER, run={"stall_timeout": 2, "retries": 1}), client=shared)
    assert project.rows() == rows


def test_frozen_worker_that_holds_another_clients_data_is_left_alone(project, orchestra):
    rows = project.data(8)
    with local_client(2) as client:
        pids = worker_pids(client)
        theirs = [client.scatter(at, workers=[at]) for at in client.nthreads()]
        try:
            sw.run(project.mapping(FREEZES_ITS_WORKER, run={"stall_timeout": 2, "retries": 1}), client=client)
        finally:
            os.kill(int((project.folder / "frozen").read_text()), signal.SIGCONT)
        assert project.rows() == rows
        assert (worker_pids(client), client.gather(theirs)) == (pids, list(client.nthreads()))


def test_shard_that_kills_every_worker_runs_out_of_attempts(project, orchestra):
    project.data(1)
    code = "def step(row):\n    time.sleep(0.6)\n    os.kill(os.getppid(), signal.SIGKILL)\n    time.sleep(9)"
    with pytest.raises(sw.ShardwrightError, match=r"line 1: its Dask worker .* died .*\(2 attempts made\)"):
        sw.run(project.mapping(code, run={"retries": 1}))


def test_cluster_by_class_grows_from_no_workers_and_is_closed(project, orchestra):
    rows = project.data()
    kwargs = {"n_workers": 0, "threads_per_worker": 2, **LOOPBACK}
    cluster = {
        "class": "dask.distributed.LocalCluster",
        "kwargs": kwargs,
        # The first worker comes late enough for the wait to be logged.
        "adapt": {"minimum": 0, "maximum": 2, "interval": "6s"},
    }
    project.job(run={"cluster": cluster, "stall_timeout": 1})
    assert "waiting for workers" in project.cli("run", "job.yaml").stderr
    assert project.rows() == rows
    project.assert_no_orphans()


def test_cluster_by_class_is_scaled_and_shards_go_where_their_resources_are(project, orchestra, monkeypatch):
    project.data(6)
    project.write(
        "mixed_cluster.py",
        """
        from distributed import LocalCluster

        class Mixed(LocalCluster):
            def new_worker_spec(self):
                [(name, spec)] = super().new_worker_spec().items()
                own = {"env": {"WORKER_NUMBER": str(name)}, "resources": {"GPU": name}}
                return {name: spec | {"options": spec["options"] | own}}
        """,
    )
    monkeypatch.syspath_prepend(project.folder)
    cluster = {
        "class": "mixed_cluster.Mixed",
        "kwargs": {"n_workers": 0, "threads_per_worker": 2, **LOOPBACK},
    }
    code = """
        def step(row):
            assert once("gpu")
            time.sleep(0.01)
            (HERE / "gpu").unlink()
            return {"worker": os.environ["WORKER_NUMBER"]}
    """
    sw.run(
        project.mapping(code, run={"cluster": cluster, "workers": 2, "resources": {"GPU": 1}, "retries": 0})
    )
    assert {row["worker"] for row in project.rows()} == {"1"}


def test_class_that_cannot_be_imported_or_started_is_named_and_its_secret_is_not(project, run_on_cluster):
    project.data()
    with pytest.raises(sw.ShardwrightError, match=r"cannot import dask_nothing\.Cluster"):
        run_on_cluster(project.job(), cluster={"class": "dask_nothing.Cluster"})
    with pytest.raises(sw.ShardwrightError, match=r"json\.loads cannot be started") as caught:
        run_on_cluster(project.job(), cluster={"class": "json.loads", "kwargs": {"token": "hunter2-xyz"}})
    assert "hunter2" not in str(caught.value)


def test_address_with_no_workers_fails_unless_queue_timeout_is_set(project, run_on_cluster, monkeypatch):
    project.data()
    monkeypatch.setattr("shardwright.tasks.queue_wait.MIN_SCHEDULER_SILENCE", 1)
    with dask_scheduler() as (address, _):
        with pytest.raises(sw.ShardwrightError, match="no working workers for 1 s"):
            run_on_cluster(project.job(), cluster=address, stall_timeout=1)
        with pytest.raises(sw.ShardwrightError, match=r"for 3 s \(run.queue_timeout\).*waiting for workers"):
            run_on_cluster(project.job(), cluster=address, stall_timeout=1, queue_timeout=3)


def test_tls_cluster_by_address(project, run_on_cluster):
    rows, security = project.data(), Security.temporary()
    key = project.write("key.pem", security.tls_client_key)
    certificate = project.write("certificate.pem", security.tls_client_cert)
    tls = {"ca-file": str(certificate), "client": {"key": str(key), "cert": str(certificate)}}
    with local_client(1, security=security, protocol="tls", processes=False) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        with dask.config.set(
            {"distributed.comm.tls": dask.config.merge(dask.config.get("distributed.comm.tls"), tls)}
        ):
            run_on_cluster(project.job(), cluster=client.scheduler.address)
    assert project.rows() == rows


@pytest.mark.parametrize("direct", [False, True])
def test_each_local_worker_sees_one_of_the_gpus(project, orchestra, monkeypatch, direct):
    project.data(2, 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7,9")
    code = """
        def step(row):
            once(f"began-{row['id']}")
            while not (HERE / f"began-{1 - row['id']}").exists():
                time.sleep(0.05)
            return {"gpu": os.environ["CUDA_VISIBLE_DEVICES"]}
    """
    sw.run(project.mapping(code, run={"gpus": 2, "direct": direct, "stall_timeout": 60, "retries": 0}))
    assert sorted(row["gpu"] for row in project.rows()) == ["4", "7"]


def test_gpus_that_cannot_be_had_are_refused(project, monkeypatch):
    project.data()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(sw.ShardwrightError, match="CUDA_VISIBLE_DEVICES names only 1"):
        sw.run(project.job(run={"gpus": 2, "direct": True}))
    with pytest.raises(sw.ShardwrightError, match="On a cluster, use resources"):
        sw.run(project.job(run={"gpus": 1, "cluster": "tcp://127.0.0.1:1"}))
