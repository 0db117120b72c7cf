"""The commands that take a job."""

import os
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from shardwright.cli.options import AsJson, Direct, Force, JobFile, Overrides, RetryRejects, RowCount
from shardwright.cli.output import print_json, print_lines, print_rows, say
from shardwright.errors import JobError

_SHARDS_LISTED = 20
_UI_PORT = 4200


def _start_child() -> None:
    from shardwright.tasks.batch_runner import start_spare_child

    start_spare_child()


def run(
    job: JobFile,
    /,
    *,
    overrides: Overrides = None,
    force: Force = False,
    retry_rejects: RetryRejects = False,
    direct: Direct = False,
    as_json: AsJson = False,
) -> None:
    """Build what is new, and publish it."""
    if direct:
        _start_child()
    from shardwright.job.loading import load_job

    loaded = load_job(job, [*(overrides or ()), *["run.direct=true"] * direct])
    from shardwright.flows.launch import run_job
    from shardwright.flows.run import Run

    result = run_job(Run(loaded, force=force, retry_rejects=retry_rejects))
    if as_json:
        print_json(result._as_json())


def plan(
    job: JobFile,
    /,
    *,
    overrides: Overrides = None,
    force: Force = False,
    retry_rejects: RetryRejects = False,
    as_json: AsJson = False,
) -> None:
    """Say what a run would build, and why. Writes nothing."""
    from shardwright.coordinator.forecast import Forecast, forecast
    from shardwright.coordinator.monitor import Monitor
    from shardwright.coordinator.notes import condense
    from shardwright.coordinator.plan import make_plan
    from shardwright.coordinator.watching import watched
    from shardwright.display.summary import aligned
    from shardwright.job.loading import load_job
    from shardwright.job.units import counted
    from shardwright.steps.registry import JobSteps

    loaded = load_job(job, overrides or ())
    monitor = Monitor(loaded.redact)

    def look() -> tuple[Forecast, JobSteps]:
        made = make_plan(loaded, monitor, force=force, retry_rejects=retry_rejects)
        if left_out := made.describe_left_out():
            say(left_out)
        for note in condense(made.listing.notes):
            say(loaded.redact(note))
        return forecast(made, monitor), made.steps

    found, job_steps = watched(look, monitor, loaded.run.stall_timeout)
    to_run = [
        (f"{name}: " * bool(name), index, job_steps.of_sources.get(name, job_steps)[index].label, shards)
        for name, own in [*found.source_steps.items(), ("", found.steps)]
        for index, shards in own.items()
    ]
    count = len(found.to_build)
    if as_json:
        shards = {"total": found.total, "to_build": count, "reused": found.total - count}
        reasons = [{"shard": shard, "reason": reason} for shard, reason in found.to_build]
        print_json(
            {
                "shards": shards,
                "up_to_date": found.up_to_date,
                "build": reasons,
                "steps": [source + label for source, _, label, _ in to_run],
                "removed": found.removed_files,
            }
        )
        return
    state = "up to date" if found.up_to_date else f"{count:,} to build, {found.total - count:,} reused"
    if to_run and not count:  # A step that compares all rows has yet to say which shards change.
        state = "none to read again, but later steps will run"
    listed = [*found.to_build, *((name, "removed") for name in found.removed_files)]
    print_lines(
        [f"{loaded.name}: {counted(found.total, 'shard')}, {state}", *aligned(listed[:_SHARDS_LISTED])]
    )
    if len(listed) > _SHARDS_LISTED:
        print(f"  and {len(listed) - _SHARDS_LISTED:,} more, which --json lists")
    steps = [
        (
            f"{source}step {index + 1} ({label})",
            f"on {counted(n, 'shard') if n else 'the shards whose rows change'}",
        )
        for source, index, label, n in to_run
    ]
    print_lines(["steps that will run:", *aligned(steps)] if steps else [])
    print_lines(filter(None, [found.remark]))


def preview(
    job: JobFile, /, *, rows: RowCount = 5, overrides: Overrides = None, as_json: AsJson = False
) -> None:
    """Show the first rows as the steps leave them. Writes nothing."""
    _start_child()
    from shardwright.coordinator.monitor import Monitor
    from shardwright.coordinator.preview import preview as first_rows
    from shardwright.coordinator.watching import signals_interrupt, watched
    from shardwright.job.loading import load_job
    from shardwright.tasks.direct_executor import DirectExecutor
    from shardwright.tasks.reporter import Reporter

    loaded = load_job(job, overrides or ())
    monitor = Monitor(loaded.redact)
    monitor.listeners.append(lambda level, text: say(text))
    settings = loaded.run.model_copy(update={"retries": 0, "workers": 1})
    with signals_interrupt(), closing(DirectExecutor(settings, monitor, Reporter())) as executor:
        found = watched(lambda: first_rows(loaded, rows, executor, monitor), monitor, settings.stall_timeout)
    print_rows(found, as_json=as_json)


def init(
    source: Annotated[
        str, Parameter(help="A file, folder, glob, URL, Hub owner/name or generator file.py:name.")
    ],
    /,
    *,
    output: Annotated[str, Parameter(name=["-o", "--output"], help="The job file to write.")] = "job.yaml",
    config: Annotated[str | None, Parameter(help="One of the configs of a dataset on the Hub.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a commented job file from a look at the data."""
    from shardwright.coordinator.monitor import Monitor
    from shardwright.coordinator.watching import watched
    from shardwright.generators.suggest import names_a_generator, suggest_generator_job
    from shardwright.job.secrets import public_url
    from shardwright.sources.discovery.archive_paths import with_outer_path
    from shardwright.sources.suggest import suggest_job

    target = Path(output)
    if target.exists():
        raise JobError(f"{output} exists already. Name another file with -o.")

    def from_target(path: str) -> str:
        stays = "://" in path or os.path.isabs(path) or path.startswith("~")
        return path if stays else os.path.relpath(path, target.parent)

    written_as = with_outer_path(source, from_target)
    monitor = Monitor(public_url)
    monitor.begin("looking at the source")
    if names_a_generator(source):
        text = suggest_generator_job(source, f"cache/{target.stem}", written_as)
    else:
        text = watched(lambda: suggest_job(source, f"cache/{target.stem}", written_as, config), monitor, 120)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(text, encoding="utf-8")
    say(f"wrote {output}. Next: `shardwright preview {output}`, then `shardwright run {output}`.")
    if as_json:
        print_json({"job": output})


def serve(
    *jobs: Annotated[str, Parameter(help="Job files.")],
    port: Annotated[
        int | None, Parameter(help=f"Of the UI; by default {_UI_PORT}, or else any free one.")
    ] = None,
) -> None:
    """Run jobs on their schedules, and from the Prefect UI."""
    from shardwright.flows.server import LocalServer, has_prefect_api
    from shardwright.job.loading import load_job
    from shardwright.steps.registry import check_steps, make_steps

    loaded = [(Path(job).absolute(), load_job(job)) for job in jobs]
    if not loaded:
        raise JobError("name at least one job file")
    if len({job.name for _, job in loaded}) < len(loaded):
        raise JobError("two of these jobs have the same name. Give each its own `name`.")
    for _, job in loaded:
        check_steps(job, make_steps(job))
    with ExitStack() as started:
        server = None
        if not has_prefect_api():
            if port is None:
                with suppress(OSError):
                    server = LocalServer(ui=True, port=_UI_PORT)
            server = started.enter_context(server or LocalServer(ui=True, port=port or 0))
            say("starting a Prefect server")
        from shardwright.flows.serving import serve as serve_jobs

        serve_jobs(loaded, server, say)


def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    import json

    from shardwright.job.json_schema import job_json_schema

    print(json.dumps(job_json_schema(), indent=2))


COMMANDS = (run, plan, preview, init, serve, schema)
