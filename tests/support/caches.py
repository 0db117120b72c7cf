"""Published caches with chosen parts and blocks, made without a job."""

from unittest import mock

import pyarrow as pa

from shardwright.cache import parts
from shardwright.cache.manifest import Manifest, Part, Report, StepReport
from shardwright.cache.store import open_store
from shardwright.cache.versions import publish
from shardwright.columns.type_names import column_types, encode_schema


def make_cache(where, splits, *, block_bytes=parts.BATCH_BYTES, steps=(), options=None, compression="none"):
    """`splits` is a table, a list of tables (one a part), or `{split: either}`. Returns the location."""
    store = open_store(where, options)
    written = {}
    for split, tables in (splits if isinstance(splits, dict) else {"train": splits}).items():
        written[split] = []
        for table in [tables] if isinstance(tables, pa.Table) else tables:
            schema = table.schema
            with mock.patch.object(parts, "BATCH_BYTES", block_bytes):
                writer = parts.PartWriter(store, schema, compression=compression)
                writer.write(table)
                written[split] += writer.close()
    report = Report(steps=[StepReport(step, details=details) for step, details in steps])
    described = {"arrow_schema": encode_schema(schema), "columns": column_types(schema)}
    publish(store, Manifest(splits=written, report=report, compression=compression, **described))
    return str(where)


def numbered(sizes, first=0, text_bytes=0):
    """A table for each size, with a running `id` and a `text` that names it."""
    tables = []
    for size in sizes:
        ids = range(first, first + size)
        texts = pa.array([f"row {number}".ljust(text_bytes, ".") for number in ids], pa.string())
        tables.append(pa.table({"id": pa.array(ids, pa.int64()), "text": texts}))
        first += size
    return tables


def ids_of(rows):
    return [row["id"] for row in rows]


def token_table(rows, masks=None, seq_lengths=None, ids=None):
    columns = {"input_ids": pa.array(rows, pa.list_(ids or pa.uint16()))}
    if masks is not None:
        columns["assistant_masks"] = pa.array(masks, pa.list_(pa.int8()))
    if seq_lengths is not None:
        columns["seq_lengths"] = pa.array(seq_lengths, pa.list_(pa.int32()))
    return pa.table(columns)


def token_steps(pack_length=None, pad=None, eos=2, vocab_size=1000):
    details = {"tokenizer": "made-up", "vocab_size": vocab_size, "eos_token_id": eos, "pad_token_id": pad}
    return [("tokenize", details)] + [("pack", {"length": pack_length})] * bool(pack_length)


def made_up_cache(where, parts, blocks, block_rows):
    """Only a manifest and its index, of parts in blocks of 1 MiB."""
    size, rows = 1 << 20, blocks * block_rows
    listed = [
        Part(
            f"data/{number:032x}.arrow",
            rows,
            blocks * size + 999,
            200,
            [block_rows] * blocks,
            [size] * blocks,
            f"{number + 1:016x}" * blocks,
        )
        for number in range(parts)
    ]
    schema = encode_schema(pa.schema({"text": pa.string()}))
    publish(open_store(where), Manifest(arrow_schema=schema, splits={"train": listed}))
