"""Run jobs through the real planner, shards and barriers, without Prefect or Dask."""

import json
import pickle
from pathlib import Path

import shardwright as sw
from shardwright.coordinator.monitor import Monitor
from shardwright.coordinator.plan import make_plan
from shardwright.coordinator.result import finished_result
from shardwright.coordinator.session import build_here
from shardwright.job.loading import load_job
from shardwright.shard.heartbeat import Heartbeat
from shardwright.shard.task import RetryHints
from shardwright.steps.registry import check_steps


class PicklingExecutor:
    """Runs tasks here, but sends them and their outcomes through pickle as a worker's are."""

    def run(self, tasks, count, done):
        for task in tasks:
            try:
                outcome = pickle.loads(pickle.dumps(task)).run(Heartbeat(), RetryHints())
            except sw.ShardwrightError as error:
                outcome = error
            done(task, pickle.loads(pickle.dumps(outcome)))


def build(job, force=False):
    """The run's result, with the manifest's report as `report` and what it said as `log`."""
    monitor, log = Monitor(str), []
    monitor.listeners.append(lambda level, text: log.append(text))
    plan = make_plan(load_job(job), monitor, force=force)
    check_steps(plan.job, plan.steps)
    result = finished_result(plan) or build_here(plan, PicklingExecutor(), monitor)
    result.report, result.log = result._manifest.report, log
    return result


def rows_of(output, split="train", **options):
    return list(sw.open_dataset(str(output), split=split, **options))


def write_jsonl(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
