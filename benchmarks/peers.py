"""Each job as a peer's user would write it, on two processes: `peers.py JOB SOURCE OUTPUT`.

Those named `bare_` are plain loops that mark the limit, and run in shardwright's environment.
"""

import glob
import itertools
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from steps import clean

JOB, SOURCE, OUTPUT = sys.argv[1:4]
FILES = sorted(glob.glob(f"{SOURCE}/part-*"))
GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH, BATCH = 1024, 32


def datasets_load() -> Any:
    import datasets

    options: dict[str, Any] = {"num_proc": 2, "cache_dir": OUTPUT, "split": "train"}
    if SOURCE.startswith("s3://"):
        storage = json.loads(os.environ["BENCH_S3"])
        return datasets.load_dataset("json", data_files=f"{SOURCE}/*", storage_options=storage, **options)
    suffix = FILES[0].rpartition(".")[2]
    return datasets.load_dataset(
        suffix if suffix in ("csv", "parquet") else "json", data_files=FILES, **options
    )


def polars_load() -> None:
    import polars

    polars.scan_ndjson(FILES).sink_ipc(f"{OUTPUT}/rows.arrow")


def duckdb_load() -> None:
    import duckdb

    duckdb.read_json(f"{SOURCE}/part-*").write_parquet(f"{OUTPUT}/rows.parquet", compression="uncompressed")


def _daft_rows() -> Any:
    os.environ["DO_NOT_TRACK"] = "1"  # Or the import reports itself to a server.
    import daft

    daft.set_runner_native(2)
    return daft.read_json(FILES)


def daft_load() -> None:
    _daft_rows().write_parquet(OUTPUT, compression="uncompressed")


def daft_map() -> None:
    rows = _daft_rows()
    import daft

    types = {"text": daft.DataType.string(), "len": daft.DataType.int64()}

    # With `batch_size=1000`, as the others have it, the job takes ten times as long.
    @daft.func.batch(return_dtype=daft.DataType.struct(types), unnest=True)
    def cleaned(texts: Any) -> Any:
        import pyarrow

        return pyarrow.record_batch(clean({"text": texts.to_pylist()})).to_struct_array()

    kept = rows.where(rows["score"] > 0.2).select("id", "url", "score", cleaned(rows["text"]))
    kept.write_parquet(OUTPUT, compression="uncompressed")


def _convert(file: str) -> None:
    import pyarrow.json

    table = pyarrow.json.read_json(file, pyarrow.json.ReadOptions(use_threads=False))
    with pyarrow.ipc.new_file(f"{OUTPUT}/{os.path.basename(file)}.arrow", table.schema) as writer:
        writer.write_table(table)


def bare_load() -> None:
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(_convert, FILES))


def datasets_map() -> Any:
    kept = datasets_load().filter(
        lambda rows: [score > 0.2 for score in rows["score"]], batched=True, num_proc=2
    )
    return kept.map(clean, batched=True, num_proc=2)


def _datatrove(*steps: Any) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader

    LocalPipelineExecutor(
        [JsonlReader(SOURCE), *steps], tasks=2, workers=2, logging_dir=f"{OUTPUT}/log"
    ).run()


def _filter_and_clean(documents: Iterable[Any], rank: int, world_size: int) -> Iterator[Any]:
    for document in documents:
        if document.metadata["score"] > 0.2:
            document.metadata["len"] = len(document.text)
            document.text = document.text.strip()
            yield document


def datatrove_map() -> None:
    from datatrove.pipeline.writers import JsonlWriter

    _datatrove(_filter_and_clean, JsonlWriter(OUTPUT, compression=None))


def datasets_tokens() -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GPT2)

    def pack(rows: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        documents = ([*ids, tokenizer.eos_token_id] for ids in tokenizer(rows["text"])["input_ids"])
        ids = list(itertools.chain.from_iterable(documents))
        # The short last row of each batch is kept, so that the tokens can be compared.
        return {"input_ids": [ids[start : start + LENGTH] for start in range(0, len(ids), LENGTH)]}

    rows = datasets_load()
    return rows.map(pack, batched=True, num_proc=2, remove_columns=rows.column_names)


def prepare_tokenizer() -> None:
    """datatrove runs a tokenizer.json as it is written, so it gets the one that transformers runs."""
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(os.environ["BENCH_TOKENIZER"]).save_pretrained(SOURCE)


def datatrove_tokens() -> None:
    from datatrove.pipeline.tokens import DocumentTokenizer

    folder = os.environ["BENCH_TOKENIZER"]
    with open(f"{folder}/tokenizer_config.json") as file:
        options = {"eos_token": json.load(file)["eos_token"], "shuffle_documents": False, "batch_size": 1000}
    _datatrove(DocumentTokenizer(OUTPUT, tokenizer_name_or_path=f"{folder}/tokenizer.json", **options))


def datasets_chat() -> Any:
    """It makes no mask, for which this template lacks the marks."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL)

    def encode(rows: dict[str, list[Any]]) -> dict[str, list[list[int]]]:
        return {"input_ids": tokenizer.apply_chat_template(rows["messages"])["input_ids"]}

    return datasets_load().map(encode, batched=True, num_proc=2, remove_columns="messages")


def datatrove_signatures() -> None:
    from datatrove.pipeline.dedup.minhash import MinhashDedupSignature

    _datatrove(MinhashDedupSignature(OUTPUT))


def _print_rate(batches: Iterable[Any]) -> None:
    began, tokens, total = time.perf_counter(), 0, 0
    for batch in batches:
        tokens += batch.numel()
        total += int(batch[:, 0].sum())
    print(json.dumps({"seconds": time.perf_counter() - began, "digest": [tokens, total]}))


def _token_rows() -> Any:
    import numpy as np

    return np.load(f"{SOURCE}/rows.npy", mmap_mode="r")


def _token_row(number: int) -> Any:
    import torch

    return torch.from_numpy(_token_rows()[number].astype("i4"))


def prepare_reading() -> None:
    """The same rows in each peer's own format."""
    import datasets
    import litdata

    rows = _token_rows()
    features = datasets.Features(input_ids=datasets.List(datasets.Value("int32")))
    datasets.Dataset.from_dict({"input_ids": rows.astype("i4")}).cast(features).save_to_disk(
        f"{SOURCE}/datasets"
    )
    options = {"chunk_size": LENGTH * 8192, "item_loader": litdata.TokensLoader(), "num_workers": 1}
    litdata.optimize(_token_row, list(range(len(rows))), f"{SOURCE}/litdata", **options)


def datasets_read() -> None:
    import datasets
    from torch.utils.data import DataLoader

    rows = datasets.load_from_disk(f"{SOURCE}/datasets").with_format("torch")
    _print_rate(batch["input_ids"] for batch in DataLoader(rows, BATCH, shuffle=True))


def litdata_read() -> None:
    import litdata

    rows = litdata.StreamingDataset(
        f"{SOURCE}/litdata", item_loader=litdata.TokensLoader(LENGTH), shuffle=True
    )
    _print_rate(litdata.StreamingDataLoader(rows, batch_size=BATCH))


def bare_read() -> None:
    import numpy as np
    import torch

    rows = np.array(_token_rows())
    order = np.random.default_rng(0).permutation(len(rows))
    _print_rate(
        torch.from_numpy(rows[order[at : at + BATCH]].astype("i8")) for at in range(0, len(rows), BATCH)
    )


def shardwright_read(columns: list[str] | None = None, dataloader: bool = False) -> None:
    import torch  # noqa: F401  (its import is not part of the reading)

    import shardwright as sw

    rows = sw.open_dataset(f"{SOURCE}/cache", split="train[:-1]", columns=columns).shuffle(0)
    loader = rows.to_dataloader(BATCH) if dataloader else sw.Loader(rows, BATCH, format="torch")
    _print_rate(batch["input_ids"] for batch in loader)


def shardwright_read_dataloader() -> None:
    shardwright_read(dataloader=True)


def shardwright_read_ids() -> None:
    shardwright_read(["input_ids"])


if __name__ == "__main__":
    os.makedirs(OUTPUT, exist_ok=True)
    if hasattr(result := globals()[JOB](), "cache_files"):
        print(json.dumps({"files": [file["filename"] for file in result.cache_files]}))
