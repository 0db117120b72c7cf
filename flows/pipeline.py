"""The pipeline: plan → each stage's shards → concat → validate → publish.

It is the body of the flow, where each `task` is a Prefect task and the shards are Dask tasks. A
direct run calls it too, with no Prefect and another executor.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from shardwright.coordinator.builder import Builder
from shardwright.coordinator.concat import concat
from shardwright.coordinator.conversion import convert_parts
from shardwright.coordinator.findings import gather_findings
from shardwright.coordinator.publishing import (
    claim_output,
    delete_obsolete,
    publish_version,
    remembering_contents,
)
from shardwright.coordinator.reject_limits import forgetting_rejects_past_limit
from shardwright.coordinator.repair import with_repairs
from shardwright.coordinator.result import RunResult, finished_result
from shardwright.coordinator.turns import Turn
from shardwright.coordinator.validation import validate
from shardwright.flows.run import Run
from shardwright.tasks.reporter import Reporter


def build_cache(run: Run, reporter: Reporter) -> RunResult:
    plan = reporter.task("plan", run.plan_shards)
    if up_to_date := finished_result(plan):
        return up_to_date
    with claim_output(plan, run.monitor) as lease:
        reporter.output_claimed(lease)
        turn = Turn(lease, run.monitor)
        while not turn.take(plan):
            plan = replace(run.look_for_work(), store=plan.store)
            if built_by_another := finished_result(plan):
                return built_by_another
        with (
            forgetting_rejects_past_limit(plan.store, run.monitor.tick),
            closing(run.executor(plan, reporter)) as executor,
        ):
            builder = with_repairs(_build_shards, plan, executor, run.monitor)
            manifest = reporter.task("concat", concat, builder)
            reporter.task("validate", validate, builder, manifest)
            result = reporter.task("publish", publish_version, builder, manifest, run.monitor)
        delete_obsolete(builder, lease, run.monitor)
        return result


def _build_shards(builder: Builder) -> None:
    builder.index_references()
    with remembering_contents(builder):
        for stage in builder.plan.stages:
            builder.run_stage(stage)
    convert_parts(builder)
    builder.findings = gather_findings(builder)
