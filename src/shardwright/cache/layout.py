"""The name of every file in a cache."""

import re

import msgspec
import xxhash

NEWEST = "manifest.json"
MANIFESTS = "manifests"
DATA = "data"
INDEX = "index"
# Only builds and maintenance use what is below `work`.
BLOBS = "work/blobs"
RECORDS = "work/records"
TEMPORARY = "work/tmp"
LEASES = "work/leases"
DAMAGED = "work/damaged"

PART_SUFFIX = ".arrow"
INDEX_SUFFIX = ".index"
PAGED_SUFFIX = ".paged"
# Tells a cache's `manifest.json` from most others, without reading it whole.
MANIFEST_START = b'{"format_version"'

_FOLDER_BY_SUFFIX = {PART_SUFFIX: DATA, INDEX_SUFFIX: INDEX}
_OWN_NAME = re.compile(r"[0-9a-f]{32}(\.arrow|\.index|\.paged|-[0-9a-f]{32})?")
_MANIFEST = re.compile(rf"{MANIFESTS}/(\d{{8}})\.json")
_PART = re.compile(rf"(.*)/{DATA}/[0-9a-f]{{32}}\{PART_SUFFIX}")


def manifest_path(version: int) -> str:
    return f"{MANIFESTS}/{version:08}.json"


def version_of(path: str) -> int | None:
    match = _MANIFEST.fullmatch(path)
    return int(match[1]) if match else None


def record_path(key: str) -> str:
    return f"{RECORDS}/{key}"


def path_of(name: str) -> str:
    """The path of the part, index file or blob of this name."""
    return f"{_FOLDER_BY_SUFFIX.get(name[name.find('.') :], BLOBS)}/{name}"


def checksum_of(path: str) -> str:
    """Parts, index files and blobs are named by the XXH3-128 of their bytes."""
    return path.rpartition("/")[2].partition(".")[0]


def cache_of(location: str) -> str | None:
    """The cache's folder, if this absolute path or URL is named as a part is."""
    match = _PART.fullmatch(location)
    return match[1] if match else None


def is_own(path: str) -> bool:
    """Whether a file in one of the cache's folders has a name that only the product gives."""
    return _OWN_NAME.fullmatch(path.rpartition("/")[2]) is not None


def digest(*values: object) -> str:
    """A stable name for plain data."""
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(values))
