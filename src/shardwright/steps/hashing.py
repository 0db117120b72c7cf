"""128-bit hashes of values, which depend on what a value is and not on how it is stored.

A number hashes alike in every numeric type, an object as a struct, a map or JSON, and a null field
like an absent one. Published splits rest on these hashes: they must never change.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardwright.columns.convert import Column, to_values
from shardwright.columns.shape import JSON

# Two 64-bit integers for each value; both are zero for null.
Hashes = NDArray[np.uint64]

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SPELT_VALUE = r"-?[0-9]{1,40}(\.[0-9]{1,40})?([eE][+-]?[0-9]{1,3})?|true|True|TRUE|false|False|FALSE"


def mix(words: Hashes) -> Hashes:
    """SplitMix64's finaliser: one to one, and each bit moves all others."""
    words = words ^ (words >> np.uint64(30))
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def hash_text(text: str) -> Hashes:
    return _hash_bytes([text.encode()])[0]  # type: ignore[no-any-return]


def hash_rows(table: pa.Table, *, read_text: bool = False) -> Hashes:
    """Column order does not count. With `read_text`, "7" and "true" hash as 7 and true."""
    total = np.zeros((table.num_rows, 2), np.uint64)
    for name, column in zip(table.schema.names, table.columns, strict=True):
        total += _named(hash_text(name), hash_column(column, read_text=read_text))
    return total


def hash_column(column: Column, *, read_text: bool = False) -> Hashes:
    if isinstance(column, pa.ChunkedArray):
        chunks = [hash_column(chunk, read_text=read_text) for chunk in column.chunks]
        return np.concatenate([_nulls(0), *chunks])
    if column.null_count == len(column):
        return _nulls(len(column))
    if column.type == JSON:
        return _hash_values(to_values(column), read_text)
    if isinstance(column.type, pa.BaseExtensionType):
        return hash_column(column.storage, read_text=read_text)
    if pa.types.is_dictionary(column.type):
        return hash_column(column.dictionary_decode(), read_text=read_text)
    if column.null_count:
        hashes = _nulls(len(column))
        hashes[column.is_valid().to_numpy(zero_copy_only=False)] = _hash_valid(column.drop_null(), read_text)
        return hashes
    return _hash_valid(column, read_text)


def _hash_valid(array: pa.Array, read_text: bool) -> Hashes:
    arrow = array.type
    if arrow in (pa.string(), pa.large_string()):
        return _hash_strings(array, read_text)
    if pa.types.is_boolean(arrow):
        return _tagged("bool", array.to_numpy(zero_copy_only=False))
    if pa.types.is_floating(arrow):
        return _hash_floats(array.to_numpy().astype(np.float64))
    if pa.types.is_integer(arrow) and (arrow != pa.uint64() or array.to_numpy().max() < 2**63):
        return _tagged("int", array.to_numpy().astype(np.int64))
    if pa.types.is_struct(arrow):
        total = _nulls(len(array))
        for field, child in zip(arrow, array.flatten(), strict=True):
            total += _named(hash_text(field.name), hash_column(child, read_text=read_text))
        return mix(total + hash_text("object"))
    if pa.types.is_list(arrow) or pa.types.is_large_list(arrow) or pa.types.is_fixed_size_list(arrow):
        lengths = array.value_lengths().to_numpy()
        return _hash_lists(hash_column(array.flatten(), read_text=read_text), lengths)
    if pa.types.is_map(arrow):
        return _hash_values([dict(pairs) for pairs in to_values(array)], read_text)
    if pa.types.is_temporal(arrow) and not pa.types.is_interval(arrow):
        return _hash_times(array)
    return _hash_values(array.to_pylist(), read_text)


def _hash_strings(array: pa.Array, read_text: bool) -> Hashes:
    hashes = _hash_bytes(array.cast(pa.large_binary()).to_pylist())
    if read_text:
        import pyarrow.compute as pc

        spelt = pc.match_substring_regex(array, f"^({_SPELT_VALUE})$")
        if spelt.true_count:
            values = [_read(text) for text in array.filter(spelt).to_pylist()]
            hashes[spelt.to_numpy(zero_copy_only=False)] = _hash_values(values, read_text=False)
    return hashes


def _read(text: str) -> object:
    if text.isalpha():
        return text.lower() == "true"
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    return float(text) if math.isfinite(float(text)) else text


def _hash_floats(floats: NDArray[np.float64]) -> Hashes:
    with np.errstate(invalid="ignore"):
        whole = (floats == np.floor(floats)) & (floats >= -(2.0**63)) & (floats < 2.0**63)
    hashes = _tagged("float", np.where(np.isnan(floats), np.nan, floats).view(np.uint64))
    hashes[whole] = _tagged("int", floats[whole].astype(np.int64))
    return hashes


def _hash_times(array: pa.Array) -> Hashes:
    """As seconds and nanoseconds, since a later file can make a column's unit finer."""
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).to_numpy().astype(np.int64)
    if pa.types.is_date32(array.type):
        ticks, unit = ticks * 86400, "s"
    else:
        unit = getattr(array.type, "unit", "ms")
    seconds, rest = np.divmod(ticks, _PER_SECOND[unit])
    return mix(_tagged("seconds", seconds) + _tagged("nanoseconds", rest * (10**9 // _PER_SECOND[unit])))


def _hash_values(values: Sequence[Any], read_text: bool) -> Hashes:
    """Python values of any mix of types, a type at a time."""
    values = [_simplest(value) if type(value) in (int, Decimal) else value for value in values]
    places: dict[type, list[int]] = {}
    for index, value in enumerate(values):
        if value is not None:
            places.setdefault(type(value), []).append(index)
    hashes = _nulls(len(values))
    for kind, indices in places.items():
        alike = [values[index] for index in indices]
        if kind in (str, bool, int, float):
            hashes[indices] = hash_column(pa.array(alike), read_text=read_text)
        elif kind is list:
            items = _hash_values(list(chain.from_iterable(alike)), read_text)
            hashes[indices] = _hash_lists(items, np.array([len(value) for value in alike]))
        elif kind is dict:
            names = _hash_values(list(chain.from_iterable(alike)), read_text=False)
            fields = _hash_values([item for value in alike for item in value.values()], read_text)
            total = _sums(_named(names, fields), np.array([len(value) for value in alike]))
            hashes[indices] = mix(total + hash_text("object"))
        else:
            spelt = [value if kind is bytes else str(value).encode() for value in alike]
            hashes[indices] = mix(_hash_bytes(spelt) + hash_text("other"))
    return hashes


def _simplest(number: int | Decimal) -> int | float | bytes:
    """The int64 or the float that equals it, or else its digits."""
    whole = int(number)
    if whole == number and -(2**63) <= whole < 2**63:
        return whole
    if whole == number:
        return float(whole) if whole.bit_length() < 1024 and float(whole) == whole else b"%x" % whole
    return float(number) if Decimal(repr(float(number))) == number else f"{number:f}".rstrip("0").encode()


def _hash_lists(items: Hashes, lengths: NDArray[Any]) -> Hashes:
    positions = np.arange(len(items)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    placed = mix(items + _tagged("position", np.arange(lengths.max()))[positions])
    return mix(_sums(placed, lengths) + hash_text("list"))


def _sums(hashes: Hashes, lengths: NDArray[Any]) -> Hashes:
    running = np.concatenate([_nulls(1), np.cumsum(hashes, axis=0, dtype=np.uint64)])
    ends = np.cumsum(lengths)
    sums: Hashes = running[ends] - running[ends - lengths]
    return sums


def _named(names: Hashes, values: Hashes) -> Hashes:
    fields = mix(values + mix(names))
    fields[(values[:, 0] | values[:, 1]) == 0] = 0
    return fields


def _tagged(tag: str, numbers: NDArray[Any]) -> Hashes:
    return mix(mix(numbers.astype(np.uint64))[:, None] + hash_text(tag))


def _hash_bytes(values: Sequence[bytes]) -> Hashes:
    digests = b"".join(map(xxhash.xxh3_128_digest, values))
    return np.frombuffer(digests, "<u8").reshape(-1, 2).astype(np.uint64)


def _nulls(count: int) -> Hashes:
    return np.zeros((count, 2), np.uint64)
