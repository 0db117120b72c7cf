"""One version of a cache: its schema, its parts in order, and what became of every row."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import xxhash

from shardwright.cache import layout
from shardwright.columns.type_names import decode_schema
from shardwright.errors import ShardwrightError

FORMAT_VERSION = 2
# Of one record batch's entry in an index file.
ENTRY_BYTES = 32

_OUTSIDE = re.compile(r"^/|(^|/)\.\.(/|$)|[:\\?#%\0]")


class Part(msgspec.Struct, omit_defaults=True):
    """An Arrow IPC file and its batch table, as records and format 1 manifests hold them.

    Its record batches follow each other from `offset` on.
    """

    path: str
    rows: int
    bytes: int
    offset: int
    batch_rows: list[int]
    batch_bytes: list[int]
    # The XXH3-64 of each, in hex and end to end. Format 1 has none.
    batch_checksums: str = ""
    compression: str = "none"
    # If they are compressed, the bytes that each would have otherwise.
    batch_decoded_bytes: list[int] = []

    @property
    def batches(self) -> int:
        return len(self.batch_rows)

    @property
    def decoded_sizes(self) -> list[int]:
        return self.batch_decoded_bytes or self.batch_bytes

    @property
    def decoded_bytes(self) -> int:
        return sum(self.decoded_sizes)


class IndexedPart(msgspec.Struct, gc=False):
    """A part as a format 2 manifest lists it, with its batch table in an index file."""

    path: str
    rows: int
    bytes: int
    offset: int
    batches: int
    decoded_bytes: int
    # The file's place in `Manifest.index`.
    index: int


Parts = Sequence[Part | IndexedPart]


class Section(NamedTuple):
    """Consecutive parts, and the index file that holds just their tables. It is empty for `Part`s."""

    path: str
    parts: Parts


class StepReport(msgspec.Struct):
    """rows_in + added = rows_out + dropped + rejected.

    `added` is for steps that make new rows, and is negative where they make fewer, as `pack` does.
    """

    step: str
    rows_in: int = 0
    rows_out: int = 0
    dropped: int = 0
    added: int = 0
    rejected: int = 0
    counts: dict[str, int] = {}
    details: dict[str, Any] = {}
    # Of a named source's own step.
    source: str = ""
    # What the job calls it.
    name: str = ""
    # The rows dropped for each reason. Those that a batched map leaves out are here, and in `added`.
    reasons: dict[str, int] = {}

    @property
    def title(self) -> str:
        return f"{self.source}: " * bool(self.source) + (self.name or self.step)


class SourceReport(msgspec.Struct):
    """One named source. `rows` and `tokens` are what it gave to the output, or to `pack` if the job packs."""

    name: str
    files: int = 0
    bytes_read: int = 0
    rows_read: int = 0
    rows_rejected: int = 0
    rows: int = 0
    # In `input_ids`.
    tokens: int = 0


class Rejects(msgspec.Struct):
    """A blob of JSON lines, one for each row or file that a shard set aside."""

    path: str
    file: str
    # Lines of the file before the shard, to add to the blob's own.
    line_offset: int = 0


class JsonColumn(msgspec.Struct):
    """A column stored as JSON, and the first row that no Arrow type could share with those before."""

    column: str
    file: str
    line: int


class Report(msgspec.Struct):
    """rows_read + the steps' added = rows_written + the steps' dropped + rows_rejected."""

    files: int = 0
    bytes_read: int = 0
    rows_read: int = 0
    rows_written: int = 0
    rows_rejected: int = 0
    files_rejected: int = 0
    steps: list[StepReport] = []
    json_columns: list[JsonColumn] = []
    # What reading counted, such as repaired surrogates, and what it has to remark.
    counts: dict[str, int] = {}
    notes: list[str] = []
    rejects: list[Rejects] = []
    sources: list[SourceReport] = []
    # The commit of each dataset that was read from the Hub.
    hub_commits: dict[str, str] = {}
    # A blob; see findings.py.
    findings: str = ""


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    version: int = 0
    name: str = ""
    created: str = ""
    # For people; `arrow_schema` is the exact form.
    columns: dict[str, str] = {}
    arrow_schema: str
    # For each label column, the names of its integers. Left out where there are none.
    label_names: dict[str, list[str]] | msgspec.UnsetType = msgspec.UNSET
    # For each column of images, audio or the like, its feature as `datasets` writes it. Left out likewise.
    media_features: dict[str, dict[str, Any]] | msgspec.UnsetType = msgspec.UNSET
    report: Report = msgspec.field(default_factory=Report)
    # A digest of everything that went into this version.
    plan: str = ""
    # The blob that lists this version's inputs and work files; see ledger.py.
    ledger: str = ""
    # Of this manifest's bytes, with this field empty. In format 1, decoding empties it if it is wrong.
    checksum: str = ""
    compression: str = "none"
    index: list[str] = []
    # Publishing turns `Part`s into `IndexedPart`s.
    splits: Mapping[str, Parts]

    @property
    def schema(self) -> pa.Schema:
        return decode_schema(self.arrow_schema)

    @property
    def parts(self) -> Parts:
        return [part for parts in self.splits.values() for part in parts]

    @property
    def split_rows(self) -> dict[str, int]:
        return {split: sum(part.rows for part in parts) for split, parts in self.splits.items()}

    def sections(self, split: str) -> list[Section]:
        groups = groupby(self.splits[split], lambda part: part.index if isinstance(part, IndexedPart) else -1)
        return [Section(self.index[number] if number >= 0 else "", list(parts)) for number, parts in groups]

    def row_files(self) -> dict[str, int]:
        """The size of each file that reading the rows needs."""
        sections = [section for split in self.splits for section in self.sections(split) if section.path]
        index = {path: ENTRY_BYTES * sum(part.batches for part in parts) for path, parts in sections}
        return {part.path: part.bytes for part in self.parts} | index


class _Format1(Manifest, kw_only=True):
    splits: dict[str, list[Part]]


class _Format2(Manifest, kw_only=True):
    splits: dict[str, list[IndexedPart]]


class _FormatVersion(msgspec.Struct):
    format_version: int


class DamagedManifest(ShardwrightError):
    """A manifest does not parse, or has the wrong checksum. The next run publishes a new one."""


def own_checksum(manifest: Manifest) -> str:
    return xxhash.xxh3_128_hexdigest(encode_manifest(msgspec.structs.replace(manifest, checksum="")))


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.encode(manifest) + b"\n"


def decode_manifest(data: bytes, name: str) -> Manifest:
    """Parse the manifest called `name`, which may be untrusted: it can name no file outside its cache."""
    try:
        found = msgspec.json.decode(data, type=_FormatVersion).format_version
        if found > FORMAT_VERSION:
            raise ShardwrightError(
                f"{name} has format version {found}, and this shardwright reads up to format version "
                f"{FORMAT_VERSION}. Upgrade shardwright to open it."
            )
        manifest = msgspec.json.decode(data, type=_Format1 if found == 1 else _Format2)
        _check(manifest)
    except (ValueError, OSError, pa.ArrowException) as error:
        raise DamagedManifest(f"{name} is damaged, or is no shardwright manifest: {error}") from None
    if xxhash.xxh3_128_hexdigest(data.replace(manifest.checksum.encode(), b"", 1)) != manifest.checksum:
        manifest.checksum = ""
        if found != 1:
            require_checksum(manifest, name)
    return manifest


def require_checksum(manifest: Manifest, name: str) -> None:
    """A format 1 manifest opens in spite of a wrong checksum, but its rows must not be copied elsewhere."""
    if not manifest.checksum:
        raise DamagedManifest(
            f"{name} is damaged: its checksum is wrong. Copy it again, or run its job for a new version."
        )


def _check(manifest: Manifest) -> None:
    decode_schema(manifest.arrow_schema)
    blobs = [rejects.path for rejects in manifest.report.rejects]
    blobs += [manifest.ledger, manifest.report.findings]
    for path in [*blobs, *manifest.index, *(part.path for part in manifest.parts)]:
        if _OUTSIDE.search(path):
            raise ValueError(f"it names {path!r}, which is outside the cache")
    for part in manifest.parts:
        if isinstance(part, Part):
            agree = len(part.batch_bytes) == part.batches and sum(part.batch_rows) == part.rows
            agree &= min(part.batch_rows + part.batch_bytes, default=1) >= 1
            agree &= not (part.batch_checksums or part.batch_decoded_bytes)
        else:
            agree = 1 <= part.batches <= min(part.rows, part.bytes, part.decoded_bytes)
            agree &= 0 <= part.index < len(manifest.index) and manifest.index[part.index] != ""
        if not agree or part.offset < 0:
            raise ValueError(f"the counts of {part.path} do not add up")


def content_id(manifest: Manifest) -> str:
    """Equal for two versions, wherever they lie, only if they hold the same rows in the same parts."""
    paths = {split: [part.path for part in parts] for split, parts in manifest.splits.items()}
    return layout.digest(manifest.arrow_schema, paths)
