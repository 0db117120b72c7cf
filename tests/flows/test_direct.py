"""Direct runs: the flow's pipeline and limits, with no Prefect and no Dask."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardwright as sw
from shardwright.coordinator.builder import Builder
from shardwright.flows.launch import build_directly
from shardwright.flows.run import Run
from shardwright.job.loading import load_job
from support.jobs import build
from support.services import wait_for


def test_direct_run_imports_neither_and_leaves_what_a_flow_reuses(project):
    rows = project.data()
    job = project.job({"dedup": {}}, name="job")
    done = project.cli(
        "run", "job.yaml", "--direct", "--json", program=("-X", "importtime", "-m", "shardwright")
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported and not imported & {"prefect", "dask", "distributed"}
    assert '"flow_run_id": null' in done.stdout
    assert project.rows() == rows
    assert sw.run(job).shards["built"] == 0
    project.assert_no_orphans()


def test_direct_run_stops_a_hang_and_sets_its_row_aside(project):
    rows = project.data()
    run = {"direct": True, "stall_timeout": 1, "retries": 1, "on_bad_row": "skip"}
    sw.run(project.mapping("def step(row): time.sleep(1000 * (row['id'] == 14))", run=run))
    assert project.rows() == rows[:14] + rows[15:]


def test_children_start_where_python_was_built_without_memfd(project, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    rows = project.data()
    sw.run(project.job(run={"direct": True}))
    assert project.rows() == rows


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_ends_the_children_of_a_direct_run(project, number):
    project.data()
    project.mapping("def step(row):\n    once('waiting')\n    time.sleep(1000)")
    process = project.start("run", "job.yaml", "--direct")
    project.wait_for_file("waiting")
    process.send_signal(number)
    project.finish(process, 130 if number == signal.SIGTERM else -number)
    project.assert_no_orphans()


def test_load_dataset_ends_a_read_that_blocks(project, monkeypatch):
    project.data(1)
    run_stage = Builder.run_stage

    def block_the_file_first(builder, stage):
        os.unlink("data/0.jsonl")
        os.mkfifo("data/0.jsonl")
        run_stage(builder, stage)

    def impatient(job):
        return load_job(job, ["run.stall_timeout=1", "run.retries=0"])

    monkeypatch.setattr(Builder, "run_stage", block_the_file_first)
    monkeypatch.setattr("shardwright.api.load_job", impatient)
    with pytest.raises(sw.ShardwrightError, match=r"0\.jsonl.*stalled.*while reading"):
        sw.load_dataset("data")


@pytest.mark.parametrize(
    ("before", "rows_given"), [([], 500), ([{"filter": "id % 2 = 0"}], 1000), ([{"dedup": {}}], 500)]
)
def test_progress_counts_rows_when_they_are_done_not_when_they_are_read(project, before, rows_given):
    project.data(1, 4000)
    code = f"""
        def step(row):
            if row["id"] in ({rows_given} - 2, {rows_given} - 1):
                time.sleep(0.2)
            while row["id"] == {rows_given} and not (HERE / "go").exists():
                once("waiting")
                time.sleep(0.05)
    """
    project.code(code)
    run = Run(load_job(project.job(*before, {"map": "steps.py:step"}, run={"direct": True})))
    with ThreadPoolExecutor() as pool:
        building = pool.submit(build_directly, run)
        try:
            project.wait_for_file("waiting")
            wait_for(lambda: run.monitor.phase.progress()[1] >= rows_given)
            fraction, rows = run.monitor.phase.fraction(), run.monitor.phase.progress()[1]
        finally:
            project.write("go", "")
        building.result()
    assert (rows, fraction) == (rows_given, pytest.approx(rows_given / 4000, abs=0.01))


def test_part_that_the_flows_process_cannot_see_is_not_published(project, monkeypatch):
    project.data()
    run_stage = Builder.run_stage

    def lose_a_part(builder, stage):
        run_stage(builder, stage)
        next(project.cache.rglob("*.arrow")).unlink()

    monkeypatch.setattr(Builder, "run_stage", lose_a_part)
    with pytest.raises(sw.ShardwrightError, match="shared disk or an object store"):
        build(project.job())
    assert not (project.cache / "manifest.json").exists()
