import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardwright as sw
from support import prefect_api as api
from support.jobs import rows_of
from support.services import dask_scheduler, dask_worker, free_port

WAITING = """
    def step(row):
        while row["id"] == 15 and not (HERE / "go").exists():
            once("waiting")
            time.sleep(0.1)
"""


def test_workers_may_join_late_and_leave(project, orchestra):
    rows = project.data()
    with dask_scheduler() as (address, _):
        project.mapping(WAITING, run={"cluster": address})
        process = project.start("run", "job.yaml")
        with dask_worker(address):
            project.wait_for_file("waiting")
        project.write("go", "")
        with dask_worker(address):
            project.finish(process)
    assert project.rows() == rows


def test_step_code_reaches_workers_that_cannot_see_its_files(project, run_on_cluster, dask_address):
    project.data(1, 1)
    project.write("helper.py", "VALUE = 'shipped'")
    code = """
        for name in ("steps.py", "helper.py"):
            (HERE / name).unlink(missing_ok=True)
        import helper
        def step(row): return {"value": helper.VALUE}
    """
    run_on_cluster(project.mapping(code))
    assert project.rows()[0]["value"] == "shipped"


def test_absent_cluster_is_an_error(project, run_on_cluster):
    project.data()
    with pytest.raises(sw.ShardwrightError, match=r"Dask cluster at .* cannot be reached"):
        run_on_cluster(project.job(), cluster=f"tcp://127.0.0.1:{free_port()}")


def test_cluster_that_vanishes_is_an_error(project, run_on_cluster):
    project.data()
    with dask_scheduler() as (address, scheduler), dask_worker(address), ThreadPoolExecutor() as pool:
        running = pool.submit(run_on_cluster, project.mapping(WAITING), cluster=address, stall_timeout=10)
        project.wait_for_file("waiting")
        scheduler.kill()
        with pytest.raises(sw.ShardwrightError, match="the Dask cluster at"):
            running.result()


def test_store_that_never_answers_the_listing_is_an_error(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}",
        }
        project.job(
            source={"paths": "s3://bucket/data", "storage_options": options}, run={"stall_timeout": 1}
        )
        assert "while listing the source files" in project.cli("run", "job.yaml", status=1).stderr


def test_source_and_output_on_s3_with_no_secret_left_anywhere(project, run_on_cluster, orchestra, s3, capsys):
    rows = project.data(3, 100)
    s3.fs.put("data", f"{s3.url}/raw", recursive=True)
    job = {
        "source": {"paths": f"{s3.url}/raw/*.jsonl", "storage_options": s3.options},
        "steps": [{"map": lambda row: print(s3_secret) if not row["id"] else None}, {"dedup": {}}],
        "output": {"path": f"{s3.url}/cache", "storage_options": s3.options},
    }
    s3_secret = s3.options["secret"]
    first = run_on_cluster(job, shard_size=2000)
    assert rows_of(f"{s3.url}/cache", storage_options=s3.options) == rows
    s3.fs.pipe(f"{s3.url}/raw/3.jsonl", b'{"id": 300, "text": "new"}\n')
    assert run_on_cluster(job, shard_size=2000).shards == {"total": 7, "built": 1, "reused": 6}

    stored = b"".join(s3.fs.cat(f"{s3.url}/cache", recursive=True, on_error="omit").values())
    told = [api.call(orchestra, f"flow_runs/{first.flow_run_id}"), api.logs(orchestra, first.flow_run_id)]
    assert s3_secret not in f"{stored}{told}{capsys.readouterr()}"
