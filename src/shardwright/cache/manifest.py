"""One version of a cache: its schema, its parts in order, and what became of every row."""

from __future__ import annotations

from typing import Any

import msgspec
import pyarrow as pa
import xxhash

from shardwright.cache import layout
from shardwright.columns.type_names import decode_schema
from shardwright.errors import ShardwrightError

FORMAT_VERSION = 1


class Part(msgspec.Struct):
    """An Arrow IPC file. Its record batches follow each other from `offset` on."""

    path: str
    rows: int
    bytes: int
    offset: int
    batch_rows: list[int]
    batch_bytes: list[int]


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
    report: Report = msgspec.field(default_factory=Report)
    # A digest of everything that went into this version.
    plan: str = ""
    # The blob that lists this version's inputs and work files; see ledger.py.
    ledger: str = ""
    # Of this manifest's bytes, with this field empty. Decoding empties it if it is wrong.
    checksum: str = ""
    splits: dict[str, list[Part]]

    @property
    def schema(self) -> pa.Schema:
        return decode_schema(self.arrow_schema)

    @property
    def parts(self) -> list[Part]:
        return [part for parts in self.splits.values() for part in parts]

    @property
    def split_rows(self) -> dict[str, int]:
        return {split: sum(part.rows for part in parts) for split, parts in self.splits.items()}


class _FormatVersion(msgspec.Struct):
    format_version: int


class DamagedManifest(ShardwrightError):
    """A manifest does not parse. The next run publishes a new one."""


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
        manifest = msgspec.json.decode(data, type=Manifest)
        _check(manifest)
    except (ValueError, OSError, pa.ArrowException) as error:
        raise DamagedManifest(f"{name} is damaged, or is no shardwright manifest: {error}") from None
    if xxhash.xxh3_128_hexdigest(data.replace(manifest.checksum.encode(), b"", 1)) != manifest.checksum:
        manifest.checksum = ""
    return manifest


def _check(manifest: Manifest) -> None:
    decode_schema(manifest.arrow_schema)
    blobs = [rejects.path for rejects in manifest.report.rejects] + [manifest.ledger] * bool(manifest.ledger)
    for path in [*blobs, *(part.path for part in manifest.parts)]:
        if path.startswith("/") or ".." in path.split("/") or any(mark in path for mark in ":\\?#%\0"):
            raise ValueError(f"it names {path!r}, which is outside the cache")
    for part in manifest.parts:
        counts_agree = len(part.batch_rows) == len(part.batch_bytes) and sum(part.batch_rows) == part.rows
        if not counts_agree or min(part.batch_rows + part.batch_bytes, default=1) < 1 or part.offset < 0:
            raise ValueError(f"the counts of {part.path} do not add up")


def content_id(manifest: Manifest) -> str:
    """Equal for two versions, wherever they lie, only if they hold the same rows in the same parts."""
    paths = {split: [part.path for part in parts] for split, parts in manifest.splits.items()}
    return layout.digest(manifest.arrow_schema, paths)
