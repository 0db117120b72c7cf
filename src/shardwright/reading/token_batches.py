"""Token rows as the int64 arrays that a causal language model trains on."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.errors import ShardwrightError
from shardwright.reading.arrays import flat_lists, is_integer_lists
from shardwright.reading.order.base import Ints
from shardwright.reading.rows.base import Tokens
from shardwright.reading.rows.batch import Lists, OutputBatch

# The label that torch's cross entropy ignores.
IGNORED = -100
# Columns of the caller's own with a value for each token, and what pads them.
_OWN_COLUMNS = {"labels": IGNORED, "attention_mask": 0, "position_ids": 0, "token_type_ids": 0}
# Data that was tokenized elsewhere has 0 in one of these on its prompts.
OWN_LOSS_MASKS = ("completion_mask", "loss_mask")

_Lists = tuple[NDArray[Any], list[int]]


def token_arrays(batch: OutputBatch, tokens: Tokens) -> tuple[dict[str, Ints], list[str]]:
    """The model's inputs, and the names of the columns that are no part of them."""
    arrays, others = _main_inputs(batch, tokens)
    for name, pad_id in tokens.other_ids:
        if name in others and (found := _lists(batch, name)):
            width = max(found[1], default=0)
            arrays[name] = _padded(*found, width, pad_id)
            arrays[attention_mask_of(name)] = _attention_mask(found[1], width)
            if masks := _lists(batch, f"{name}_mask"):
                arrays[f"{name}_mask"] = _padded(*masks, max([width, *masks[1]]), 0)
            if own := _mask(batch, attention_mask_of(name)):
                arrays[attention_mask_of(name)] = _padded(*own, max([width, *own[1]]), 0)
            others = [other for other in others if other not in arrays]
    return arrays, others


def attention_mask_of(ids: str) -> str:
    """As transformers and trl name it: `decoder_input_ids` has `decoder_attention_mask`."""
    return re.sub(r"_(input_)?ids$", "", ids) + "_attention_mask"


def _main_inputs(batch: OutputBatch, tokens: Tokens) -> tuple[dict[str, Ints], list[str]]:
    if (found := _lists(batch, "input_ids")) is None:
        return {}, list(batch.columns)
    ids, lengths = found
    width = max(tokens.pack_length, max(lengths, default=0))
    arrays = {"input_ids": _padded(ids, lengths, width, tokens.pad_id or 0)}
    documents, masks = _lists(batch, "seq_lengths"), _lists(batch, "assistant_masks")
    if documents is not None:
        arrays["position_ids"], starts = _positions(documents, lengths, width)
        arrays["labels"] = _labels(arrays["input_ids"], lengths, masks, starts)
    elif tokens.pack_length and masks is None:
        # Packed rows without their borders: the caller asked for the ids alone.
        if len(ids) < len(lengths) * width:
            arrays["attention_mask"] = _attention_mask(lengths, width)
    else:
        arrays["attention_mask"] = _attention_mask(lengths, width)
        starts = [row * width for row, length in enumerate(lengths) if length]
        arrays["labels"] = _labels(arrays["input_ids"], lengths, masks, starts)
    if len(batch.columns) == 1 + bool(documents) + bool(masks):
        return arrays, []
    used = {"input_ids", documents and "seq_lengths", masks and "assistant_masks"}
    if "labels" in arrays and ("labels" not in batch.columns or _null_rows(batch, "labels")):
        _apply_own_masks(arrays["labels"], batch, lengths)
    for name, fill in _OWN_COLUMNS.items():
        if name in batch.columns and (own := (_mask if name == "attention_mask" else _lists)(batch, name)):
            # In a mixture, the rows of a source without this column keep what was computed.
            absent = _null_rows(batch, name)
            per_token = all(own[1][row] == length or row in absent for row, length in enumerate(lengths))
            padded = _padded(*own, width if per_token else max(own[1]), fill)
            if per_token and absent and name in arrays:
                padded[absent] = arrays[name][absent]
            elif per_token and absent and name == "attention_mask":
                padded[absent] = _attention_mask(lengths, width)[absent]
            arrays[name] = padded
            used.add(name)
    return arrays, [name for name in batch.columns if name not in used]


def _null_rows(batch: OutputBatch, name: str) -> list[int]:
    column = batch.columns[name]
    if isinstance(column, list):
        return [row for row, value in enumerate(column) if value is None]
    if isinstance(column, Lists) or not column.null_count:
        return []
    return [row for row, null in enumerate(column.is_null().to_pylist()) if null]


def _apply_own_masks(labels: Ints, batch: OutputBatch, lengths: list[int]) -> None:
    """Data that was tokenized elsewhere marks its padding and its prompts by these columns."""
    for name in "attention_mask", *OWN_LOSS_MASKS:
        if (mask := _mask(batch, name)) is None:
            continue
        if any(count not in (0, length) for count, length in zip(mask[1], lengths, strict=True)):
            if name == "loss_mask":  # Some tools store it shifted, for a loss of their own.
                continue
            raise ShardwrightError(
                f"a row's {name} and input_ids differ in length. A map that changes one must change "
                "the other."
            )
        hidden = _padded(*mask, labels.shape[1], 1) == 0
        labels[hidden] = IGNORED
        if name == "attention_mask":  # Nor is the first token after padding predicted from it.
            labels[:, 1:][hidden[:, :-1]] = IGNORED


def _mask(batch: OutputBatch, name: str) -> _Lists | None:
    """Like `_lists`, but a mask may also hold booleans or floats."""
    if (found := _lists(batch, name)) or name not in batch.columns:
        return found
    try:
        column = batch.arrow(name)
        if name in OWN_LOSS_MASKS:  # A token with any weight but 0 is learnt.
            column = column.cast(pa.list_(pa.bool_()))
        return flat_lists(column.cast(pa.list_(pa.int8())))
    except (pa.ArrowException, ValueError):
        return None


def _lists(batch: OutputBatch, name: str) -> _Lists | None:
    if isinstance(found := batch.columns.get(name), Lists) and found.values.dtype.kind in "iu":
        return found.values, found.lengths
    if found is None or not is_integer_lists((column := batch.arrow(name)).type):
        return None
    try:
        return flat_lists(column)
    except ValueError as error:
        raise ShardwrightError(f"column {name!r} cannot become a tensor: {error}.") from None


def _padded(values: NDArray[Any], lengths: list[int], width: int, fill: int) -> Ints:
    if len(values) == len(lengths) * width:
        return values.astype(np.int64).reshape(len(lengths), width)
    padded = np.full((len(lengths), width), fill, np.int64)
    for row, (length, end) in enumerate(zip(lengths, accumulate(lengths), strict=True)):
        padded[row, :length] = values[end - length : end]
    return padded


def _attention_mask(lengths: list[int], width: int) -> Ints:
    return (np.arange(width) < np.array(lengths, np.int64)[:, None]).astype(np.int64)


@lru_cache(maxsize=4)
def counting(width: int) -> Callable[[int], memoryview]:
    """Gives the numbers below a size of at most `width`, without a copy."""
    numbers = np.arange(width, dtype=np.int64).data
    return cache(lambda size: numbers[:size])


def _positions(documents: _Lists, lengths: list[int], width: int) -> tuple[Ints, list[int]]:
    """Each token's place in its document, and where the documents start in the flattened batch."""
    sizes, counts = documents[0].tolist(), documents[1]
    ends = list(accumulate(sizes, initial=0))
    full = lengths.count(width) == len(lengths) and min(sizes, default=0) > 0
    if not full or [ends[last] for last in accumulate(counts)] != list(accumulate(lengths)):
        sizes = _with_padding(sizes, counts, lengths, width)
        ends = list(accumulate(sizes, initial=0))
    positions = np.frombuffer(bytearray().join(map(counting(width), sizes)), np.int64)
    return positions.reshape(len(lengths), width), ends[:-1]


def _with_padding(sizes: list[int], counts: list[int], lengths: list[int], width: int) -> list[int]:
    """The documents' sizes, with each row's padding as one more, so that it is kept apart too."""
    padded: list[int] = []
    for length, count, end in zip(lengths, counts, accumulate(counts), strict=True):
        # In a mixture, a row from an unpacked source has no `seq_lengths`.
        own = sizes[end - count : end] or [length]
        if sum(own) != length or min(own) < 0:
            raise ShardwrightError(
                f"a row has {length} input_ids, and its seq_lengths are {own}. A map that changes one "
                "must change the other."
            )
        padded += own
        padded.append(width - length)
    return list(filter(None, padded))


def _labels(ids: Ints, lengths: list[int], masks: _Lists | None, starts: list[int]) -> Ints:
    labels = ids.copy()
    if masks is not None:
        if any(count not in (0, length) for count, length in zip(masks[1], lengths, strict=True)):
            raise ShardwrightError(
                "a row's assistant_masks and input_ids differ in length. A map that changes one must "
                "change the other."
            )
        # In a mixture, a row of plain text has no mask, and all of it is learnt.
        np.putmask(labels, _padded(*masks, ids.shape[1], 1) == 0, IGNORED)
    if sum(lengths) < ids.size:
        for row, length in enumerate(lengths):
            labels[row, length:] = IGNORED
    # Otherwise the end of one document would be trained to predict the start of the next.
    labels.put(starts, IGNORED)
    return labels
