"""Runs of one job at once: one builds, and the others wait."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardwright.coordinator import turns
from support.jobs import build
from support.services import wait_for

# The first call of all waits for the file `go`.
CODE = """
    def step(row):
        with open(HERE / "calls", "a") as file:
            file.write("x")
        if once("began"):
            while not (HERE / "go").exists():
                time.sleep(0.01)
"""


def wait_for_leases(project, count):
    wait_for(lambda: len(list(project.cache.glob("work/leases/*"))) == count)


def test_runs_that_start_together_call_the_step_once_for_each_row(project):
    rows, job = project.data(), project.mapping(CODE)
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(build, job) for _ in range(4)]
        try:
            wait_for_leases(project, 4)
        finally:
            project.write("go", "")
    assert sorted(run.result().shards["built"] for run in runs) == [0, 0, 0, 3]
    assert {run.result().version for run in runs} == {1}
    assert (project.folder / "calls").stat().st_size == len(rows)


def test_run_of_another_job_does_not_wait(project):
    project.data()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(build, project.mapping(CODE))
        try:
            project.wait_for_file("began")
            assert build(project.job()).version == 1
        finally:
            project.write("go", "")
    assert first.result().version == 2


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "freezes"])
def test_waiting_run_takes_over(project, monkeypatch, fate):
    monkeypatch.setattr(turns, "_MIN_WAIT", 0)
    rows = project.data()
    job = project.mapping(CODE, run={"stall_timeout": 1 if fate == signal.SIGSTOP else 300})
    tests = os.path.dirname(os.path.dirname(__file__))
    code = f"import sys; sys.path.append({tests!r}); from support.jobs import build; build('job.yaml')"
    with subprocess.Popen([sys.executable, "-c", code]) as builder, ThreadPoolExecutor(1) as pool:
        try:
            project.wait_for_file("began")
            waiter = pool.submit(build, job)
            wait_for_leases(project, 2)
            builder.send_signal(fate)
            result = waiter.result(60)
        finally:
            builder.kill()
    assert project.rows() == rows
    assert any("taking over" in line for line in result.log) == (fate == signal.SIGSTOP)


def test_builder_that_moves_is_waited_for_beyond_the_limit(project, monkeypatch):
    monkeypatch.setattr(turns, "_MIN_WAIT", 0)
    project.data(40, 1)
    job = project.mapping("def step(row): once('began'), time.sleep(0.1)", run={"stall_timeout": 2})
    with ThreadPoolExecutor(1) as pool:
        pool.submit(build, job)
        project.wait_for_file("began")
        second = build(job)
    assert second.shards["built"] == 0
    assert "is building this cache: waiting for it" in second.log[-1]
