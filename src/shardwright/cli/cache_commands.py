"""The commands that take a cache."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from cyclopts import Parameter, validators

from shardwright.cli.options import AsJson, Cache, RowCount, Version
from shardwright.cli.output import print_json, print_lines, print_rows, say
from shardwright.errors import JobError, ShardwrightError, describe_place, excerpt
from shardwright.job.secrets import public_url
from shardwright.job.units import counted, format_size

if TYPE_CHECKING:
    from shardwright.cache.store import Store

T = TypeVar("T")
Split = Annotated[str | None, Parameter(help="A split, or a slice of one such as train[100:].")]

_SILENCE_SECONDS = 60


def _locate(cache: str) -> tuple[str, dict[str, Any]]:
    """A job file stands for its output, and brings the credentials for it."""
    if cache.lower().endswith((".yaml", ".yml")) and os.path.isfile(cache):
        from shardwright.job.loading import load_job

        job = load_job(cache)
        return job.location, job.output.storage_options
    return cache, {}


def _on_store(cache: str, work: Callable[["Store", Callable[[], None]], T]) -> T:
    """`work(store, tick)`, given up on if the store stops answering."""
    from shardwright.cache.store import open_store
    from shardwright.coordinator.monitor import Monitor
    from shardwright.coordinator.watching import watched

    store, monitor = open_store(*_locate(cache)), Monitor(public_url)
    monitor.begin(f"reading {store.location}")
    return watched(lambda: work(store, monitor.tick), monitor, _SILENCE_SECONDS)


def info(cache: Cache, /, *, version: Version = None, as_json: AsJson = False) -> None:
    """Describe a cache: its splits, its columns and how it was made."""
    from shardwright.cache.versions import read_manifest
    from shardwright.display.card import card, card_json

    if as_json:
        print_json(_on_store(cache, lambda store, _: card_json(read_manifest(store, version))))
    else:
        print_lines(_on_store(cache, lambda store, _: card(store, read_manifest(store, version))))


def head(
    cache: Cache,
    /,
    *,
    rows: RowCount = 5,
    split: Split = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Show the first rows."""
    from shardwright.reading.opening import open_dataset

    location, options = _locate(cache)
    print_rows(open_dataset(location, split, version, storage_options=options).take(rows), as_json=as_json)


def verify(cache: Cache, /, *, version: Version = None, as_json: AsJson = False) -> None:
    """Check every file against the manifest."""
    from dataclasses import asdict

    from shardwright.cache import maintenance

    found = _on_store(cache, lambda store, tick: maintenance.verify(store, version, tick))
    if as_json:
        print_json({"ok": not found.faults, **asdict(found)})
    if found.faults:
        listed = "".join(f"\n  {path}: {fault}" for path, fault in found.faults.items())
        remedy = "Run its job again to repair it" + (
            "." if found.marked else ", with --force: it is read-only here."
        )
        raise ShardwrightError(
            f"version {found.version} of {public_url(cache)} is damaged:{listed}\n{remedy}"
        )
    if not as_json:
        print(f"version {found.version} is whole: {counted(found.files, 'file')}, {format_size(found.bytes)}")


def rejects(cache: Cache, /, *, version: Version = None, as_json: AsJson = False) -> None:
    """List the rows and files that were set aside."""
    from shardwright.cache.versions import read_manifest
    from shardwright.shard.rejects import read_rejects, rejects_by_shard

    manifest = _on_store(cache, lambda store, _: read_manifest(store, version))
    # A shard at a time, so that a reader who pages through the list does not count as a stall.
    for blobs in rejects_by_shard(manifest):
        for entry in _on_store(cache, partial(read_rejects, blobs)):
            if as_json:
                print_json(entry)
            else:
                place = describe_place(entry["file"], entry["line"])
                print_lines(
                    [f"{place}: {entry['reason']}", *[f"  {excerpt(entry['raw'])}"] * bool(entry["raw"])]
                )
    if not manifest.report.rejects:
        say(f"version {manifest.version} set nothing aside")


def dropped(
    cache: Cache,
    /,
    *,
    step: Annotated[str | None, Parameter(help="Only this step: its name, kind or number.")] = None,
    reason: Annotated[str | None, Parameter(help="Only this reason.")] = None,
    rows: RowCount = 20,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Show a sample of the rows that steps dropped, and why."""
    from shardwright.cache.findings import read_findings
    from shardwright.cache.versions import read_manifest
    from shardwright.display import dropped as shown

    manifest = _on_store(cache, lambda store, _: read_manifest(store, version))
    findings = _on_store(cache, lambda store, _: read_findings(store, manifest))
    groups = shown.choose(shown.drops_of(manifest.report, findings), manifest.report, step, reason)
    for group, sample in shown.shared_out(groups, rows):
        if as_json:
            for row in sample:
                print_json(shown.as_json(group, row))
        else:
            print_lines(shown.as_lines(group, sample))
    stored = sum(len(group.sample) for group in groups)
    if not groups:
        say(f"version {manifest.version} dropped no row" + f" at {excerpt(step or '')}" * bool(step))
    elif not all(findings[group.index].is_complete for group in groups):
        say(shown.REBUILD_ADVICE)
    elif 0 < stored < min(rows, sum(group.rows for group in groups)):
        say(f"the stored sample has only these {stored:,} rows")


def report(
    cache: Cache,
    /,
    *,
    output: Annotated[str, Parameter(name=["-o", "--output"], help="The file to write.")] = "report.html",
    version: Version = None,
) -> None:
    """Write one HTML file that shows what each step dropped and what was kept."""
    from shardwright.cache.versions import read_manifest
    from shardwright.display.report.page import render_report

    if "://" in output:
        raise JobError("-o takes a local file, and this is a URL")
    page = _on_store(cache, lambda store, tick: render_report(store, read_manifest(store, version), tick))
    try:
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        size = Path(output).write_bytes(page.encode())
    except OSError as error:
        raise ShardwrightError(
            f"cannot write {output}: {error.strerror}. Name another file with -o."
        ) from None
    say(f"wrote {output} ({format_size(size)})")


def history(cache: Cache, /, *, as_json: AsJson = False) -> None:
    """List the versions that are kept, oldest first."""
    from shardwright.display.card import history_entries
    from shardwright.display.summary import aligned

    entries = _on_store(cache, history_entries)
    if as_json:
        print_json({"versions": entries})
        return
    table = [
        (e["version"], e["created"], e["rows"], format_size(e["bytes"]), e["rows_rejected"]) for e in entries
    ]
    print_lines(aligned([("version", "published", "rows", "size", "rejected"), *table]))


def gc(
    cache: Cache,
    /,
    *,
    keep: Annotated[
        int, Parameter(help="How many versions to keep.", validator=validators.Number(gte=1))
    ] = 2,
    as_json: AsJson = False,
) -> None:
    """Remove old versions, and the files that no kept version needs."""
    from dataclasses import asdict

    from shardwright.cache.maintenance import collect_garbage

    done = _on_store(cache, lambda store, tick: collect_garbage(store, keep, tick))
    if as_json:
        print_json(asdict(done))
    elif done.run_at_work:
        print("a run is at work here and may reuse any file, so nothing was removed. Try again after it.")
    else:
        removed = (
            f"{counted(len(done.versions_removed), 'version')} and {counted(done.files_removed, 'file')}"
        )
        kept = ", ".join(map(str, done.versions_kept))
        print(f"freed {format_size(done.bytes_freed)}: removed {removed}; versions kept: {kept}")


def export(
    cache: Cache,
    destination: Annotated[str, Parameter(name="DEST", help="The folder to write.")],
    /,
    *,
    format: Annotated[
        Literal["parquet", "jsonl", "npy", "megatron"], Parameter(help="What to write.")
    ] = "parquet",
    split: Annotated[str | None, Parameter(help="One split; by default all.")] = None,
    version: Version = None,
    as_json: AsJson = False,
) -> None:
    """Write a cache as Parquet, JSONL, .npy tokens or Megatron's .bin and .idx."""
    from dataclasses import asdict

    from shardwright.export.exporting import export as write

    location, options = _locate(cache)
    done = write(location, destination, format, split, version, storage_options=options)
    if as_json:
        print_json(asdict(done))
    else:
        say(f"wrote {counted(done.rows, 'row')} to {public_url(destination)} ({format_size(done.bytes)})")


COMMANDS = (info, head, verify, rejects, dropped, report, history, gc, export)
