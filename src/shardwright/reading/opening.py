"""Open a cache, or one Arrow file, as a dataset."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

from shardwright.cache.layout import cache_of, digest
from shardwright.cache.manifest import Manifest, Part, content_id
from shardwright.cache.store import LocalStore, Store, open_store
from shardwright.cache.versions import read_manifest
from shardwright.columns.labels import LabelNames, class_labels
from shardwright.columns.media_features import MediaFeatures, media_features
from shardwright.errors import ShardwrightError
from shardwright.reading.arguments import ArgumentError, one_of, whole_number
from shardwright.reading.dataset import Dataset
from shardwright.reading.mixing import concat
from shardwright.reading.order.base import MAX_LENGTH
from shardwright.reading.order.slicing import Stored
from shardwright.reading.rows.base import Tokens
from shardwright.reading.rows.stored import StoredRows
from shardwright.reading.storage.arrow_file import ArrowFileBlocks
from shardwright.reading.storage.blocks import Blocks
from shardwright.reading.storage.local import ConfinedStore, LocalBlocks
from shardwright.reading.storage.remote import RemoteBlocks
from shardwright.reading.storage.retries import with_retries

_BOUND = r"\s*(-?\d+|-?\d+(?:\.\d+)?%)?\s*"
_SLICED = re.compile(rf"(.+?)\s*\[{_BOUND}:{_BOUND}\]")


def open_dataset(
    path: str | os.PathLike[str],
    split: str | None = None,
    version: int | None = None,
    columns: Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """A split of the cache at `path`, a folder or an fsspec URL. No row is read yet.

    `split` is a name, a slice such as `train[:10%]` or `train[100:200]`, or several joined by `+`.
    By default it is `train`, or the only split. `version` is by default the newest, and the dataset
    stays on it while later runs publish others. `path` may also be one Arrow file.
    """
    location = os.fspath(path).removeprefix("file://")
    remote = "://" in location
    if location.endswith(".arrow") if remote else os.path.isfile(os.path.expanduser(location)):
        if version is not None:
            raise ArgumentError("an Arrow file has no versions. Leave `version` out.")
        folder, name = os.path.split(location)
        around = cache_of(location if remote else os.path.abspath(os.path.expanduser(location)))
        cache = open_store(around, storage_options) if around else None
        blocks = ArrowFileBlocks(open_store(folder, storage_options), name, cache)
        splits = {
            "train": _whole(
                blocks, blocks.name(0), None, class_labels(blocks.schema), media_features(blocks.schema)
            )
        }
    else:
        splits = splits_of(*open_manifest(location, version, storage_options))
    dataset = choose_split(splits, split)
    return dataset if columns is None else dataset.select_columns(columns)


def open_manifest(
    location: str, version: int | None = None, storage_options: Mapping[str, Any] | None = None
) -> tuple[Store, Manifest]:
    """Read a version's manifest, within a time limit and from no file outside the cache."""
    store = open_store(location, storage_options)
    if isinstance(store, LocalStore):
        store = ConfinedStore(store.location)
    if version is not None:
        version = whole_number("version", version)
    manifest = with_retries(partial(read_manifest, store, version), f"the manifest of {store.location}")
    _check_sizes(store, manifest)
    return store, manifest


def splits_of(store: Store, manifest: Manifest) -> dict[str, Dataset]:
    content, tokens = content_id(manifest), _tokens(manifest)
    splits = {}
    kind = LocalBlocks if isinstance(store, LocalStore) else RemoteBlocks
    for name in manifest.splits:
        blocks = kind(store, digest(content, name), manifest.schema, manifest.sections(name))
        splits[name] = _whole(
            blocks, store.location, tokens, manifest.label_names or {}, manifest.media_features or {}
        )
    return splits


def _whole(
    blocks: Blocks, path: str, tokens: Tokens | None, label_names: LabelNames, media: MediaFeatures
) -> Dataset:
    return Dataset(
        Stored(blocks.table.edges, blocks.table.has_runs),
        StoredRows(blocks, path, tokens, label_names=label_names, media_features=media),
    )


def _check_sizes(store: Store, manifest: Manifest) -> None:
    """Reading past the end of a mapped file would kill the process."""
    parts, names = manifest.parts, manifest.schema.names
    if (
        any(isinstance(part, Part) and part.offset + sum(part.batch_bytes) > part.bytes for part in parts)
        or sum(part.rows + part.bytes + part.decoded_bytes for part in parts) > MAX_LENGTH
        or len(set(names)) < len(names)
    ):
        raise ShardwrightError(
            f"the manifest of {store.location} is damaged: its sizes or columns do not agree."
        )


def _tokens(manifest: Manifest) -> Tokens | None:
    def count(value: object) -> int | None:
        return value if isinstance(value, int) and 0 <= value < 1 << 31 else None

    tokens: Tokens | None = None
    for step in manifest.report.steps:
        known = tokens or Tokens()
        if "tokenizer" in step.details:
            pad_id, eos_id = count(step.details.get("pad_token_id")), count(step.details.get("eos_token_id"))
            pad_id = eos_id if pad_id is None else pad_id
            if (column := str(step.details.get("into", "input_ids"))) == "input_ids":
                encoder = eos_id is None or "cls_token" in step.details
                tokens = Tokens(pad_id, other_ids=known.other_ids, classifier=encoder)
            else:
                tokens = known._replace(other_ids=(*known.other_ids, (column, pad_id or 0)))
        elif step.step.startswith("pack") and (length := count(step.details.get("length"))):
            tokens = known._replace(pack_length=length)
    encoded = any("names" in step.details for step in manifest.report.steps)
    if encoded and "label" in (manifest.label_names or {}):
        tokens = (tokens or Tokens())._replace(classifier=True)
    return tokens


def choose_split(splits: dict[str, Dataset], split: str | None) -> Dataset:
    if split is None:
        if "train" not in splits and len(splits) != 1:
            raise ArgumentError(
                f"this cache has no split 'train'. Pass one of these as `split`: {list(splits)}."
            )
        split = "train" if "train" in splits else next(iter(splits))
    if not isinstance(split, str):
        raise ArgumentError(f"split must be a string such as 'train' or 'train[:10%]', not {split!r}.")
    pieces = [_piece(splits, text.strip()) for text in ([split] if split in splits else split.split("+"))]
    return pieces[0] if len(pieces) == 1 else concat(pieces)


def _piece(splits: dict[str, Dataset], text: str) -> Dataset:
    if text in splits or "[" not in text:
        return splits[one_of("split", text, list(splits))]
    if not (match := _SLICED.fullmatch(text)):
        raise ArgumentError(f"{text!r} is no slice of a split. Write it as train[:100], or train[10%:20%].")
    dataset = splits[one_of("split", match[1], list(splits))]
    rows = range(len(dataset))[_bound(match[2], len(dataset)) : _bound(match[3], len(dataset))]
    return dataset._slice(rows.start, len(rows))


def _bound(text: str | None, length: int) -> int | None:
    if text is None or not text.endswith("%"):
        return None if text is None else int(text)
    share = Fraction(text[:-1]) / 100
    if abs(share) > 1:
        raise ArgumentError(f"{text} is more than a whole split.")
    # From the same end for both signs, so that [:-10%] and [90%:] meet.
    return round((share + 1 if share < 0 else share) * length)
