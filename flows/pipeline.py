"""The pipeline: plan → each stage's shards → concat → validate → publish.

It is the body of the flow, where each `task` is a Prefect task and the shards are Dask tasks. A
direct run calls it too, with no Prefect and another executor.
"""

from __future__ import annotations

from contextlib import closing

from shardwright.coordinator.builder import Builder
from shardwright.coordinator.concat import concat
from shardwright.coordinator.publishing import claim_output, publish_version
from shardwright.coordinator.result import RunResult, finished_result
from shardwright.coordinator.validation import validate
from shardwright.flows.run import Run
from shardwright.tasks.reporter import Reporter


def build_cache(run: Run, reporter: Reporter) -> RunResult:
    plan = reporter.task("plan", run.plan_shards)
    if up_to_date := finished_result(plan):
        return up_to_date
    with claim_output(plan, run.monitor) as lease, closing(run.executor(plan, reporter)) as executor:
        reporter.output_claimed(lease)
        builder = Builder(plan, executor, run.monitor)
        for stage in plan.stages:
            builder.run_stage(stage)
        manifest = reporter.task("concat", concat, builder)
        reporter.task("validate", validate, builder, manifest)
        return reporter.task("publish", publish_version, builder, manifest, run.monitor)
