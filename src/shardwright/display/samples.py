"""A quick look into a published cache: a few rows, and how long its values are."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardwright.cache.index import batch_edges, read_entries
from shardwright.cache.manifest import Manifest
from shardwright.cache.parts import decode_batch
from shardwright.cache.store import Store
from shardwright.columns.convert import to_rows
from shardwright.errors import excerpt
from shardwright.reading.storage.block_table import PartTable

_SAMPLED_BATCHES = 8
_MAX_SAMPLED_BYTES = 64 << 20
PERCENTILES = {"min": 0, "10%": 10, "median": 50, "90%": 90, "99%": 99, "max": 100}


def sample_table(store: Store, manifest: Manifest) -> pa.Table:
    """Record batches from evenly spread places, starting with the first."""
    sections = [section for split in manifest.splits for section in manifest.sections(split)]
    firsts = np.cumsum([0, *(batch_edges(section.parts)[-1] for section in sections)])
    total = int(firsts[-1])
    batches, size = [], 0
    for number in sorted({total * step // _SAMPLED_BATCHES for step in range(_SAMPLED_BATCHES) if total}):
        index = int(firsts.searchsorted(number, "right")) - 1
        table = PartTable(sections[index].parts, read_entries(store, sections[index]))
        block = number - int(firsts[index])
        if size + table.size(block) <= _MAX_SAMPLED_BYTES:
            size += table.size(block)
            path, _, start, stored, checksum = table.place(block)
            data = store.read(path, start, start + stored)
            if len(data) > stored:  # Some web servers answer a request for a range with the whole file.
                size, data = size + len(data), data[start : start + stored]
            batches.append(decode_batch(store, path, data, checksum, manifest.schema))
            batches[-1].validate(full=True)
    return pa.Table.from_batches(batches, manifest.schema)


def lengths_of(table: pa.Table) -> dict[str, NDArray[Any]]:
    """Of each text column in characters, and of each list column in items."""
    found = {}
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if pa.types.is_string(column.type) or pa.types.is_list(column.type):
            measure = pc.utf8_length if pa.types.is_string(column.type) else pc.list_value_length
            lengths = [np.from_dlpack(chunk) for chunk in measure(column).drop_null().chunks if len(chunk)]
            if lengths:
                found[name] = np.concatenate(lengths)
    return found


def length_percentiles(table: pa.Table) -> dict[str, list[int]]:
    return {
        name: np.percentile(lengths, list(PERCENTILES.values()), method="nearest").tolist()
        for name, lengths in lengths_of(table).items()
    }


def first_rows(table: pa.Table, count: int) -> list[dict[str, Any]]:
    return to_rows(table.slice(0, count))


def brief(value: object, length: int = 100) -> str:
    """A value on one short line."""
    shortened = value[:length] if isinstance(value, list | str | bytes) else value
    text = json.dumps(shortened, ensure_ascii=False, default=str)
    return excerpt(text, length)
