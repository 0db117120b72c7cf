"""Token ids as numpy arrays, and as Megatron's indexed dataset."""

from __future__ import annotations

import logging
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.errors import JobError, ShardwrightError
from shardwright.reading.arrays import flat_lists, is_integer_lists
from shardwright.reading.rows.batch import OutputBatch

_NPY_COLUMNS = {"input_ids": "<i4", "assistant_masks": "i1", "seq_lengths": "<i4"}
_MEGATRON_MAGIC = b"MMIDIDX\x00\x00"
_MEGATRON_VERSION = 1
_MEGATRON_CODES = {"<u2": 8, "<i4": 4}
_INDEX_STEP = 1 << 20


def _has_lists(schema: pa.Schema, name: str) -> bool:
    return name in schema.names and is_integer_lists(schema.field(name).type)


def check_tokens(schema: pa.Schema, format: str) -> None:
    if not _has_lists(schema, "input_ids"):
        raise JobError(
            f"the format {format} holds token ids, and this cache has no column input_ids of integer lists. "
            "Add a tokenize step to its job, or export it as parquet or jsonl."
        )
    if format == "megatron" and "assistant_masks" in schema.names:
        logging.getLogger("shardwright").warning(
            "Megatron's format has no place for assistant_masks, so they are left out. npy keeps them."
        )


def _flat(batch: OutputBatch, name: str, dtype: str) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """A column's lists end to end, and their lengths."""
    try:
        values, lengths = flat_lists(batch.arrow(name))
        if not np.array_equal(narrow := values.astype(dtype), values):
            raise ValueError(f"a value does not fit {narrow.dtype}")
    except ValueError as error:
        raise ShardwrightError(f"column {name!r} cannot be exported: {error}.") from None
    return narrow, np.array(lengths, np.int64)


def write_npy(folder: Path, split: str, batches: Iterator[OutputBatch], stored: pa.Schema) -> None:
    """Row `i` is `tokens[offsets[i] : offsets[i + 1]]`."""
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(_npy_file(folder / _npy_name(split, name), dtype))
            for name, dtype in _NPY_COLUMNS.items()
            if _has_lists(stored, name)
        }
        add_offsets = stack.enter_context(_npy_file(folder / _npy_name(split, "offsets"), "<i8"))
        add_offsets(np.zeros(1, np.int64))
        tokens = 0
        for batch in batches:
            columns = {name: _flat(batch, name, _NPY_COLUMNS[name]) for name in files}
            ids, lengths = columns["input_ids"]
            if "assistant_masks" in columns and not np.array_equal(columns["assistant_masks"][1], lengths):
                raise ShardwrightError("a row's assistant_masks and input_ids differ in length.")
            for name, (values, _) in columns.items():
                files[name](values)
            add_offsets(tokens + np.cumsum(lengths))
            tokens += len(ids)


def _npy_name(split: str, column: str) -> str:
    return f"{split}.npy" if column == "input_ids" else f"{split}.{column}.npy"


@contextmanager
def _npy_file(path: Path, dtype: str) -> Iterator[Callable[[NDArray[Any]], object]]:
    """A function that appends to a flat array. numpy pads a header so that the length can grow in place."""
    with open(path, "xb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (0,)}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        yield lambda values: file.write(values.astype(dtype, copy=False).data)
        count = (file.tell() - start) // np.dtype(dtype).itemsize
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count,)})


def write_megatron(folder: Path, split: str, batches: Iterator[OutputBatch], stored: pa.Schema) -> None:
    """Each row is one sequence, and each sequence one document.

    After its header, the index has every sequence's length, then every sequence's first byte in
    the .bin file, then the first sequence of every document and the number of sequences.
    """
    dtype = "<u2" if stored.field("input_ids").type.value_type == pa.uint16() else "<i4"

    def header(rows: int) -> bytes:
        return _MEGATRON_MAGIC + struct.pack(
            "<QBQQ", _MEGATRON_VERSION, _MEGATRON_CODES[dtype], rows, rows + 1
        )

    with (
        open(folder / f"{split}.bin", "xb") as data,
        open(folder / f"{split}.idx", "xb") as index,
        tempfile.TemporaryFile(dir=folder) as pointers,
    ):
        index.write(header(rows := 0))
        for batch in batches:
            ids, lengths = _flat(batch, "input_ids", dtype)
            index.write(lengths.astype("<i4").data)
            pointers.write((data.tell() + (np.cumsum(lengths) - lengths) * ids.itemsize).astype("<i8").data)
            data.write(ids.data)
            rows += batch.rows
        pointers.seek(0)
        shutil.copyfileobj(pointers, index)
        for start in range(0, rows + 1, _INDEX_STEP):
            index.write(np.arange(start, min(start + _INDEX_STEP, rows + 1), dtype="<i8").data)
        index.seek(0)
        index.write(header(rows))
