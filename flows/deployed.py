"""The flow as a deployment runs it, under `shardwright serve` or on a work pool.

The job file is named by the environment and not by a parameter, so that starting a run from the
UI can change how the job is run, and never which code or files it uses.
"""

import json
import os
import sys
from contextlib import closing
from typing import Any, Literal
from uuid import UUID

from prefect import State, flow, get_client
from prefect.flow_engine import run_flow
from prefect.logging import get_run_logger
from prefect.states import Failed
from pydantic import BaseModel, ConfigDict, Field, model_serializer
from pydantic.json_schema import SkipJsonSchema

from shardwright.coordinator.monitor import Stopped
from shardwright.coordinator.result import RunResult
from shardwright.coordinator.watching import watched
from shardwright.display.progress import show_progress
from shardwright.display.summary import run_summary
from shardwright.errors import JobError
from shardwright.flows import connection
from shardwright.flows.head_start import start_shards
from shardwright.flows.pipeline import FLOW_NAME, build_and_publish, final_state
from shardwright.flows.run import Run
from shardwright.flows.story import Story
from shardwright.job.loading import load_job

JOB_VARIABLE = "SHARDWRIGHT_JOB"


# Kept out of the schema, or the UI would ask for each field whether it is None.
_Unset = SkipJsonSchema[None]


def _optional(description: str) -> Any:
    return Field(default_factory=lambda: None, description=description)


class RunOverrides(BaseModel):
    """Keys of the job's `run`, for this run alone. What is left empty stays as in the job file."""

    model_config = ConfigDict(extra="forbid")

    workers: int | _Unset = _optional("Worker processes.")
    retries: int | _Unset = _optional("Further attempts for a shard.")
    timeout: str | float | _Unset = _optional("The limit on one attempt, such as 2h.")
    stall_timeout: str | float | _Unset = _optional("The limit on time without progress, such as 5m.")
    memory_limit: str | int | _Unset = _optional("For each worker, such as 4GB.")
    on_bad_row: Literal["fail", "skip"] | _Unset = _optional("skip sets such rows aside.")
    on_bad_file: Literal["fail", "skip"] | _Unset = _optional("skip sets such files aside.")
    max_bad_rows: str | int | _Unset = _optional("A share such as 5%, or a count.")
    shard_size: str | int | _Unset = _optional("Larger files are cut, such as 128MB.")

    @model_serializer
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value not in (None, "")}


@flow(name=FLOW_NAME, persist_result=False, retries=0)
def build(force: bool = False, run: RunOverrides = RunOverrides.model_validate({})) -> State:  # noqa: B008
    """Build what is new in the job's source, and publish it.

    Args:
        force: Build everything again, also what is finished.
        run: Settings for this run alone.
    """
    try:
        if JOB_VARIABLE not in os.environ:
            raise JobError(f"set {JOB_VARIABLE} to the job file's path, in the deployment's environment")
        given = run.given()
        # An override must not be a way to read the environment into an error message.
        if any("$" in str(value) for value in given.values()):
            raise JobError("an override cannot hold a $")
        job = load_job(
            os.environ[JOB_VARIABLE], [f"run.{key}={json.dumps(value)}" for key, value in given.items()]
        )
    except JobError as error:
        get_run_logger().error("%s", error)
        return Failed(message=str(error))
    this = Run(job, force=force)
    story = Story(this)

    def plan_and_build() -> RunResult:
        plan = this.plan()
        if isinstance(this.outcome, RunResult):
            return this.outcome
        this.check(plan)
        with start_shards(this, plan) as shards:
            return build_and_publish(this, shards, story)

    def watched_build() -> RunResult:
        try:
            return watched(plan_and_build, this.monitor, job.run.stall_timeout)
        except KeyboardInterrupt:
            raise Stopped("the run was stopped") from None

    with show_progress(this.monitor), closing(this):
        story.name_run()
        state = final_state(this, story, watched_build)
        if isinstance(this.outcome, RunResult):
            this.monitor.info(run_summary(this.outcome))
        return state


def main(flow_run_id: str) -> None:
    """One served run, in a process of its own, so that it reads the job and its code afresh."""
    with connection.connected(None):
        with get_client(sync_client=True) as client:
            flow_run = client.read_flow_run(UUID(flow_run_id))
        run_flow(build, flow_run=flow_run, return_type="state")
        connection.flush(connection.ANSWER_SECONDS)


if __name__ == "__main__":
    main(sys.argv[1])
    os._exit(0)  # A thread that is blocked on a frozen server must not keep the next run waiting.
