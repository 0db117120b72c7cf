"""Figures of an output that are equal only if two tools did the same job. Row order is left out."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet


def _batches(files: Iterable[Path]) -> Iterator[pa.RecordBatch]:
    for file in files:
        if file.suffix == ".parquet":
            yield from pyarrow.parquet.ParquetFile(file).iter_batches(10_000)
        elif file.suffix == ".jsonl":
            yield from pyarrow.json.open_json(file)
        elif (mapped := pa.memory_map(str(file))).read_at(6, 0) == b"ARROW1":
            reader = pa.ipc.open_file(mapped)
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from pa.ipc.open_stream(mapped)


def of_rows(files: Iterable[Path]) -> list[int]:
    """The rows, and the sum over them of the id times the bytes of the text."""
    rows = total = 0
    for batch in _batches(files):
        sizes = pc.binary_length(batch["text"].cast(pa.large_string()))
        rows += batch.num_rows
        total += pc.sum(pc.multiply(batch["id"].cast(pa.int64()), sizes)).as_py() or 0
    return [rows, total]


def of_tokens(files: Iterable[Path]) -> list[int]:
    """The count and the sum of the ids."""
    count = total = 0
    for file in files:
        if file.suffix == ".arrow":
            arrays = (batch["input_ids"].flatten().to_numpy() for batch in _batches([file]))
        else:
            arrays = iter([np.fromfile(file, "u2")])
        for ids in arrays:
            count, total = count + len(ids), total + int(ids.sum(dtype=np.int64))
    return [count, total]
