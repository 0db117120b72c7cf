"""A cache described like a dataset card, and its history."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from shardwright.cache.manifest import DamagedManifest, Manifest
from shardwright.cache.store import Store
from shardwright.cache.versions import list_versions, read_manifest
from shardwright.coordinator.notes import stored_notes
from shardwright.display.samples import PERCENTILES, brief, first_rows, length_percentiles, sample_table
from shardwright.display.summary import aligned, remarks, row_flow, source_table
from shardwright.errors import excerpt
from shardwright.job.units import counted, format_size


def _facts(manifest: Manifest) -> dict[str, Any]:
    return {
        "name": manifest.name,
        "version": manifest.version,
        "created": manifest.created,
        "rows": sum(manifest.split_rows.values()),
        "splits": manifest.split_rows,
        "bytes": sum(part.bytes for part in manifest.parts),
        "rows_rejected": manifest.report.rows_rejected,
    }


def card_json(manifest: Manifest) -> dict[str, Any]:
    return _facts(manifest) | {
        "format_version": manifest.format_version,
        "columns": manifest.columns,
        "files": [part.path for part in manifest.parts],
        "report": msgspec.to_builtins(manifest.report),
    }


def card(store: Store, manifest: Manifest) -> list[str]:
    facts, sample = _facts(manifest), sample_table(store, manifest)
    example = next(iter(first_rows(sample, 1)), {})
    splits = [
        (split, manifest.split_rows[split], format_size(sum(part.bytes for part in parts)))
        for split, parts in manifest.splits.items()
    ]
    columns = [
        (excerpt(name, 40), excerpt(kind, 50), brief(example[name], 60) if example else "")
        for name, kind in manifest.columns.items()
    ]
    lengths = [(excerpt(name, 40), *points) for name, points in length_percentiles(sample).items()]
    tokenizers = [
        f"  {step.details['tokenizer']}, {counted(step.details['vocab_size'], 'id')}, "
        f"end token {step.details['eos_token_id']}"
        for step in manifest.report.steps
        if "tokenizer" in step.details
    ]
    labels = [
        (excerpt(column, 40), counted(len(names), "name"), excerpt(", ".join(names), 70))
        for column, names in (manifest.label_names or {}).items()
    ]
    sections = {
        "Splits": aligned([("split", "rows", "size"), *splits]),
        "Columns": aligned([("column", "type", "first row"), *columns]),
        f"Lengths, in characters or items, in a sample of {counted(sample.num_rows, 'row')}": (
            aligned([("column", *PERCENTILES), *lengths]) if lengths else []
        ),
        "Labels": aligned(labels),
        "Tokenizer": tokenizers,
        "How it was made": aligned(row_flow(manifest)),
        "Sources": aligned(source_table(manifest.report)),
        "Notes": [
            f"  {remark}"
            for remark in remarks(stored_notes(manifest.report), manifest.report, store.location)
        ],
    }
    lines = [
        f"{manifest.name}, version {manifest.version}, published {_minute(manifest.created)}",
        f"{counted(facts['rows'], 'row')}, {format_size(facts['bytes'])}, at {store.location}",
    ]
    for title, body in sections.items():
        lines += ["", title, *body] if body else []
    return lines


def _minute(created: str) -> str:
    return f"{created[:16].replace('T', ' ')} UTC"


def history_entries(store: Store, tick: Callable[[], None]) -> list[dict[str, Any]]:
    entries = []
    for version in list_versions(store) or [read_manifest(store).version]:
        with suppress(DamagedManifest):
            entries.append(_facts(read_manifest(store, version)))
        tick()
    return entries
