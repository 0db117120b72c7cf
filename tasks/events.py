"""Prefect events, for automations to act on."""

from prefect.events import emit_event


def announce(event: str, job: str, **payload: object) -> None:
    """Emit `shardwright.<event>`. Prefect relates it to the current flow run and task run."""
    resource = {"prefect.resource.id": f"shardwright.job.{job}", "prefect.resource.name": job}
    emit_event(f"shardwright.{event}", resource, payload=payload)
