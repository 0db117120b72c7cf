"""A first job file, from a look at the start of the data."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardwright.columns.convert import to_columns
from shardwright.columns.shape import Shape
from shardwright.columns.type_names import type_name
from shardwright.errors import BadRow, DataError, JobError, excerpt, printable
from shardwright.job.model import locate
from shardwright.job.secrets import public_url
from shardwright.job.source import Source
from shardwright.job.units import counted, format_size
from shardwright.sources.discovery.listing import list_files
from shardwright.sources.hub.names import names_a_hub_dataset
from shardwright.sources.media import leaves_out_media
from shardwright.sources.piece import Listing, Piece, SourceFile
from shardwright.sources.reader import read_blocks, source_schema

_FILES_SAMPLED = 3
_ROWS_SAMPLED = 200
_LINES_LISTED = 30


@dataclass
class _DataSample:
    """What the first block of a few files holds. It is also their `ReadListener`."""

    shape: Shape = field(default_factory=Shape)
    values: dict[str, list[Any]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    file: str = ""

    def read(self, file: SourceFile, source: Source) -> None:
        self.file = file.name
        try:
            if block := next(read_blocks(Piece(file, size=file.size), source, self), None):
                block.observe(self.shape)
                table = block.to_table(source_schema(self.shape, source))
                for name, values in to_columns(table[:_ROWS_SAMPLED]).items():
                    self.values.setdefault(name, []).extend(value for value in values if value is not None)
        except DataError as fault:
            fault.file, fault.raw = file.name, ""
            self.remarks += str(fault).splitlines()

    def advance(self, size: int, lines: int) -> None:
        """A sample is too short for a progress bar."""

    def bad_row(self, fault: BadRow) -> None:
        if not any(remark.startswith(f"{self.file}, line") for remark in self.remarks):
            self.remarks.append(f"{self.file}, line {fault.line}: {fault.cause}. {fault.advice}".strip())

    def count(self, what: str, number: int) -> None:
        """Counts are only for a run's report."""

    def note(self, remark: str) -> None:
        self.remarks.append(f"{self.file}: {remark}")

    def name_labels(self, names: dict[str, list[str]]) -> None:
        """They need no key in the job."""

    def name_media(self, features: dict[str, dict[str, Any]]) -> None:
        """Nor do they."""


def suggest_job(path: str, output: str, written_as: str | None = None, config: str | None = None) -> str:
    """A commented job that runs as it is. `written_as` is `path` as seen from the job file's folder."""
    on_hub = names_a_hub_dataset(path, is_expected=bool(config))
    if config and not on_hub:
        raise JobError(f"--config is for a dataset on the Hub, and {public_url(path)} is a path")
    source = Source.model_validate({"hub": path, "config": config} if on_hub else {"paths": path})
    listing = list_files(source, Path.cwd(), locate(output, Path.cwd()), lambda: None)
    if joins_files := not on_hub and leaves_out_media(listing.files, listing.left_out):
        source = source.model_copy(update={"format": "files"})
        listing = list_files(source, Path.cwd(), locate(output, Path.cwd()), lambda: None)
    filled = [file for file in listing.files if file.size]
    sample = _DataSample()
    for file in filled[:: max(1, len(filled) // _FILES_SAMPLED)][:_FILES_SAMPLED]:
        sample.read(file, source)
    schema = source_schema(sample.shape, source)
    shown = _hub_source(source) if on_hub else _quoted(written_as or path)
    lines = [
        *_comments(_overview(listing, sample, schema)),
        f"source: {{paths: {shown}, format: files}}" if joins_files else f"source: {shown}",
        *_comments(_some([f"{place}: {note}" for place, note in listing.notes])),
        "",
        "# Steps run in order. Uncomment `steps:` and those that you want.",
        *_comments(["steps:", *(f"  - {step}" for step in _likely_steps(schema, sample.values))]),
        "",
        f"output: {_quoted(output)}",
        "",
        "# By default a bad row stops the run. To set such rows aside and go on:",
        "# run: {on_bad_row: skip}",
    ]
    return "\n".join(lines) + "\n"


def _hub_source(source: Source) -> str:
    config = f", config: {_key(source.config)}" if source.config else ""
    return f"{{hub: {source.hub}{config}}}"


def _comments(lines: list[str]) -> list[str]:
    """Names come from the data, so no line break or control character may pass."""
    return [f"# {printable(line)}".replace("${", "$ {").rstrip() for line in lines]


def _quoted(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_./][\w./*-]*", text) and re.search(r"\w[./]|/", text)
    return text if is_plain else printable(json.dumps(text, ensure_ascii=False))


def _overview(listing: Listing, sample: _DataSample, schema: pa.Schema) -> list[str]:
    size = format_size(sum(file.size for file in listing.files))
    columns = [f"  {excerpt(column.name, 60)}: {excerpt(type_name(column.type), 100)}" for column in schema]
    left_out = [f"Left out: {name} ({reason})" for name, reason in listing.left_out.items()]
    return [
        f"{counted(sum(file.file_count for file in listing.files), 'file')}, {size}.",
        f"The first rows have {counted(len(schema), 'column')}{':' if columns else '.'}",
        *_some(columns),
        *_some(left_out),
        *_some(sample.remarks),
    ]


def _some(lines: list[str]) -> list[str]:
    rest = len(lines) - _LINES_LISTED
    return lines if rest <= 0 else [*lines[:_LINES_LISTED], f"  ... and {rest:,} more"]


def _likely_steps(schema: pa.Schema, values: dict[str, list[Any]]) -> list[str]:
    split = "split: {validation: 0.01}"
    for name, cells in values.items():
        turn = cells[0][0] if cells and isinstance(cells[0], list) and cells[0] else None
        if isinstance(turn, dict) and (
            {"role", "content"} <= turn.keys() or {"from", "value"} <= turn.keys()
        ):
            tokenizer = "HuggingFaceTB/SmolLM2-135M-Instruct"
            chat = f"chat: {{tokenizer: {tokenizer}, column: {_key(name)}, max_length: 2048}}"
            return [split, chat, "pack: {length: 2048, method: best_fit}"]
    labels = {"__key__", "path"} if "bytes" in schema.names else {"__key__"}
    lengths = {
        name: sum(map(len, values.get(name, [])))
        for name in schema.names
        if schema.field(name).type == pa.string() and name not in labels
    }
    if not lengths:
        return [split]
    name = "text" if "text" in lengths else max(lengths, key=lengths.__getitem__)
    cleaning = []
    if name == "html":
        name, cleaning = "text", ["extract: {}", "language: {keep: [en]}", "quality: fineweb"]
    is_word = name in ("text", "content")
    identifier = name if is_word else '"' + name.replace('"', '""') + '"'
    condition = f"length({identifier}) > 0"
    return [
        *(cleaning or [f"filter: {condition if is_word else json.dumps(condition, ensure_ascii=False)}"]),
        f"dedup: {{column: {_key(name)}, method: exact}}",
        split,
        f"tokenize: {{tokenizer: openai-community/gpt2, column: {_key(name)}}}",
        "pack: {length: 1024}",
    ]


def _key(name: str) -> str:
    """A column's name as YAML that reads as a string, which `no` and `1` do not."""
    is_plain = re.fullmatch(r"[a-z][a-z0-9_]{3,}", name) and name not in ("null", "true", "false")
    return name if is_plain else json.dumps(name, ensure_ascii=False)
