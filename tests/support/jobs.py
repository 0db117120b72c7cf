"""Run jobs through the real planner, shards and barriers, without Prefect or Dask."""

import json
import pickle
from pathlib import Path

import shardwright as sw
from shardwright.flows.pipeline import build_cache
from shardwright.flows.run import Run
from shardwright.job.loading import load_job
from shardwright.shard.heartbeat import Heartbeat
from shardwright.shard.retry_hints import RetryHints
from shardwright.tasks.reporter import Reporter


class PicklingExecutor:
    """Runs tasks here, but sends them and their outcomes through pickle as a worker's are."""

    def run(self, tasks, count, done):
        for task in tasks:
            try:
                outcome = pickle.loads(pickle.dumps(task)).run(Heartbeat(), RetryHints())
            except sw.ShardwrightError as error:
                # Once Dask is imported, these are pickled too, and a stand-in's errors cannot be.
                outcome, error.__cause__, error.__context__ = error, None, None
            done(task, pickle.loads(pickle.dumps(outcome)))

    def close(self):
        pass


def build(job, force=False, retry_rejects=False):
    """The run's result, with the manifest's report as `report` and what it said as `log`."""
    run, log = Run(load_job(job), force=force, retry_rejects=retry_rejects), []
    run.monitor.listeners.append(lambda level, text: log.append(text))
    run.executor = lambda plan, reporter: PicklingExecutor()
    result = build_cache(run, Reporter())
    result.report, result.log = result._manifest.report, log
    return result


def rows_of(output, split="train", **options):
    return list(sw.open_dataset(str(output), split=split, **options))


def write_jsonl(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
