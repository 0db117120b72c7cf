"""Caches as a failing disk leaves them, and as format 1 had them."""

import msgspec
import xxhash

from shardwright.cache import layout
from shardwright.cache.index import batch_edges, read_entries
from shardwright.cache.versions import read_manifest
from shardwright.shard.records import load_record, save_record


def flip(store, path, text=None):
    """One bit: the last of `text`, or else of the middle byte."""
    data = bytearray(store.read(path))
    data[data.index(text) + len(text) - 1 if text else len(data) // 2] ^= 1
    store.replace(path, bytes(data))
    return path


def to_format_1(store):
    """Take from the newest version, and from the records, all that format 2 added."""
    manifest = read_manifest(store)
    old = msgspec.to_builtins(manifest) | {"format_version": 1, "checksum": "", "splits": {}}
    del old["index"], old["compression"]
    for split in manifest.splits:
        old["splits"][split] = []
        for section in manifest.sections(split):
            entries, edges = read_entries(store, section), batch_edges(section.parts)
            for part, start, stop in zip(section.parts, edges, edges[1:], strict=False):
                table = {f"batch_{name}": entries[name][start:stop].tolist() for name in ("rows", "bytes")}
                kept = {name: getattr(part, name) for name in ("path", "rows", "bytes", "offset")}
                old["splits"][split].append(kept | table)
    old["checksum"] = xxhash.xxh3_128_hexdigest(msgspec.json.encode(old) + b"\n")
    for path in layout.NEWEST, layout.manifest_path(manifest.version):
        store.replace(path, msgspec.json.encode(old) + b"\n")
    store.delete(manifest.index)
    for path in store.list(layout.RECORDS):
        record = load_record(store, path.rpartition("/")[2])
        for output in [*record.outputs.values(), *record.tails.values()]:
            for part in output.parts:
                part.batch_checksums = ""
        save_record(store, record)
