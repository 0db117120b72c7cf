"""A version's findings: for each step, its rows by source, its histograms and a sample of what it dropped.

They are one blob, which only `shardwright dropped` and `shardwright report` read.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from shardwright.cache.blobs import read_checked
from shardwright.cache.manifest import Manifest
from shardwright.cache.sampled_rows import SampledRow
from shardwright.cache.store import Store


class Amount(msgspec.Struct, frozen=True):
    rows: int = 0
    # Of the values, as the steps see them.
    bytes: int = 0
    tokens: int = 0

    def __add__(self, other: Amount) -> Amount:
        return Amount(self.rows + other.rows, self.bytes + other.bytes, self.tokens + other.tokens)


class SourceFlow(msgspec.Struct):
    """The rows of one source at one step."""

    before: Amount = Amount()
    after: Amount = Amount()
    reasons: dict[str, int] = {}


class Histogram(msgspec.Struct):
    name: str
    edges: list[float]
    # One more than `edges`: the first and the last count what lies outside them.
    counts: list[int]
    log: bool = False
    minimum: float | None = None
    maximum: float | None = None
    description: str = ""


class StepFindings(msgspec.Struct, omit_defaults=True):
    # By the source's name, which is empty in a job with one source.
    sources: dict[str, SourceFlow]
    # Such as a filter's condition.
    about: str = ""
    # The blob of the tokenizer that made `input_ids`.
    tokenizer: str = ""
    # False if a shard was built by a version that counted only rows.
    is_complete: bool = True
    histograms: list[Histogram] = []
    values: dict[str, dict[str, int]] = {}
    # By reason, in an order in which the first few are a sample too.
    samples: dict[str, list[SampledRow]] = {}


def encode_findings(findings: Sequence[StepFindings]) -> bytes:
    return zlib.compress(msgspec.json.encode(findings))


def read_findings(store: Store, manifest: Manifest) -> list[StepFindings]:
    """One for each of the report's steps. Where none are stored, they hold the manifest's counts alone."""
    report = manifest.report
    with suppress(FileNotFoundError):  # A cache that was copied without its work files is whole.
        if report.findings:
            data = zlib.decompress(read_checked(store, report.findings))
            return msgspec.json.decode(data, type=list[StepFindings])
    return [
        StepFindings(
            {step.source: SourceFlow(Amount(step.rows_in), Amount(step.rows_out), step.reasons)},
            is_complete=False,
        )
        for step in report.steps
    ]
