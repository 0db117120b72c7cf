"""The Prefect deployment of a served job. What an operator has switched off in Prefect stays off."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.utilities.callables import parameter_schema

from shardwright import __version__
from shardwright.display.markdown import as_text
from shardwright.flows import deployed
from shardwright.job.model import Job, Schedule
from shardwright.job.units import format_duration

# Tells the job file's schedule from those that were added in the UI.
_SLUG = "job-file"
# As a deployment's version, tells the pause that ends serving from an operator's.
_NOT_SERVED = "not served"


def _timing(schedule: Schedule) -> tuple[CronSchedule | IntervalSchedule, str]:
    """For Prefect, and in words."""
    zone = schedule.timezone or "UTC"
    if seconds := schedule.interval:
        every = IntervalSchedule(interval=timedelta(seconds=seconds), timezone=zone)
        return every, f"every {format_duration(seconds)}"
    return CronSchedule(cron=str(schedule.cron), timezone=zone), f"at {schedule.cron!r} ({zone})"


def deploy(client: SyncPrefectClient, path: Path, job: Job) -> tuple[UUID, str]:
    """Create or update the job's deployment. Returns its id, and in words when it runs."""
    name, flow = re.sub(r"[/%&<>]", "-", job.name), client.create_flow(deployed.build)
    paused, active = False, True
    # Not `read_deployment_by_name`, which puts the name in a URL without quoting it.
    for before in client.read_deployments(
        flow_filter=filters.FlowFilter(id=filters.FlowFilterId(any_=[flow])),
        deployment_filter=filters.DeploymentFilter(name=filters.DeploymentFilterName(any_=[name])),
    ):
        # Release 0.1.0 set no version, and paused every deployment when it ended.
        paused = before.paused and before.version not in (_NOT_SERVED, None)
        ours = [schedule for schedule in before.schedules if schedule.slug == _SLUG] or before.schedules
        active = not ours or any(schedule.active for schedule in ours)
    schedules, words = [], "no schedule: start it from the UI"
    if job.schedule:
        timing, words = _timing(job.schedule)
        schedules = [DeploymentScheduleCreate(schedule=timing, active=active, slug=_SLUG)]
        words += ", but switched off in Prefect" * (paused or not active)
    deployment = client.create_deployment(
        flow_id=flow,
        name=name,
        version=__version__,
        description=f"Builds the job in {as_text(str(path))}, which is read afresh for every run.",
        schedules=schedules,
        paused=paused,
        parameter_openapi_schema=parameter_schema(deployed.build.fn).model_dump_for_openapi(),
        enforce_parameter_schema=True,
        entrypoint=f"{deployed.__name__}.build",
    )
    return deployment, words


def pause_until_served(client: SyncPrefectClient, deployments: Sequence[UUID]) -> None:
    """With nobody to run them, scheduled runs would only pile up as late."""
    ours = filters.DeploymentFilter(id=filters.DeploymentFilterId(any_=list(deployments)))
    for deployment in client.read_deployments(deployment_filter=ours):
        if not deployment.paused:
            client.update_deployment(deployment.id, DeploymentUpdate(paused=True, version=_NOT_SERVED))
