"""What to use for each method of Hugging Face's `datasets` that `Dataset` lacks."""

from __future__ import annotations

from abc import ABCMeta
from typing import TYPE_CHECKING

_STEP = "add the step `{}` to the job"
_THEIRS = "ds.to_huggingface().{name}"
_ALTERNATIVES = {
    "features": "use ds.schema, and ds.label_names for the names of classes",
    "num_columns": "use len(ds.column_names)",
    "shape": "use (ds.num_rows, len(ds.column_names))",
    "data": "use ds.to_arrow()",
    "cache_files": "use ds.path",
    "split": "choose a split with sw.open_dataset(path, split=...)",
    "info version description citation homepage license builder_name config_name supervised_keys "
    "dataset_size size_in_bytes download_size download_checksums": "run `shardwright info CACHE`",
    "keys values items": "open each split with sw.open_dataset(path, split=...)",
    "to_dict": "use ds[:]",
    "to_list": "use list(ds)",
    "iter batch": "use ds.batches(batch_size)",
    "format with_format set_format formatted_as reset_format": (
        "use ds.batches(batch_size, format=...) or sw.Loader(ds, format=...)"
    ),
    "with_transform set_transform": "use ds.map(fn, batched=True), which runs whenever rows are read",
    "to_iterable_dataset": "iterate the dataset itself, which streams, or use sw.Loader(ds)",
    "state_dict load_state_dict set_epoch": "use {name} of a sw.Loader(ds)",
    "epoch": 'use state_dict()["epoch"] of a sw.Loader(ds)',
    "n_shards num_shards reshard": "use sw.Loader(ds), which splits the rows among any ranks and workers",
    "remove_columns": "use ds.select_columns(names) with the others, or " + _STEP.format("remove_columns"),
    "rename_column rename_columns": _STEP.format("rename_columns"),
    "add_column": "use ds.map(fn), or " + _STEP.format("add"),
    "add_item": "use sw.concat([ds, other])",
    "flatten": "use ds[column][field], or ds.map(fn)",
    "flatten_indices": "use the dataset as it is, since a view needs no copy",
    "cast cast_column": "set source.types in the job, or use ds.map(fn)",
    "decode": "decode the bytes in ds.map(fn)",
    "class_encode_column align_labels_with_mapping": _STEP.format("encode_labels"),
    "sort": "use ds.select(numpy.argsort(ds[column], stable=True))",
    "save_to_disk": "keep the cache at ds.path, or for a view use " + _THEIRS,
    "to_parquet to_json": "run `shardwright export` for a cache, or for a view use " + _THEIRS,
    "to_csv to_sql to_tf_dataset push_to_hub add_faiss_index add_faiss_index_from_external_arrays "
    "load_faiss_index save_faiss_index add_elasticsearch_index load_elasticsearch_index drop_index "
    "get_index list_indexes is_index_initialized search search_batch get_nearest_examples "
    "get_nearest_examples_batch": "use " + _THEIRS,
    "cleanup_cache_files": "run `shardwright gc CACHE`",
    "load_from_disk": "use sw.open_dataset(path) for a cache, or else sw.load_dataset(path)",
    "from_file": "use sw.open_dataset(path)",
    "from_csv from_json from_parquet from_text": "use sw.load_dataset(paths)",
    "from_list from_pandas from_polars": "pass the same to sw.load_dataset",
    "from_generator": "use sw.load_dataset(fn), or with arguments "
    "sw.load_dataset(dict(generator=fn, fn_kwargs=gen_kwargs))",
    "from_dict": "use sw.load_dataset(pyarrow.table(columns))",
    "from_buffer from_sql from_spark": "write the rows to Parquet files, and use sw.load_dataset(paths)",
}
_ADVICE = {name: advice for names, advice in _ALTERNATIVES.items() for name in names.split()}


def _refuse_theirs(name: str) -> None:
    if name in _ADVICE:
        advice = _ADVICE[name].format(name=name)
        raise AttributeError(f"a shardwright Dataset has no {name!r}. Instead, {advice}.")


# Type checkers must not see `__getattr__`, or they would take any name for an attribute. For other names it
# looks again, which gives Python's own error, or the one that a property raised.
class _AdvisingType(ABCMeta):
    """For `Dataset.from_dict` and the like. An `ABCMeta`, so that a subclass can have abstract bases too."""

    if not TYPE_CHECKING:

        def __getattr__(cls, name: str) -> object:
            _refuse_theirs(name)
            return type.__getattribute__(cls, name)


class DatasetsAdvice(metaclass=_AdvisingType):
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            _refuse_theirs(name)
            return object.__getattribute__(self, name)
