"""Other libraries' arrays, and Arrow's tensors, in the forms that type inference knows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.columns.buffers import to_arrow

_MISSING = ("NaTType", "NAType")
_NUMPY_FLOATS = ("torch.float16", "torch.float32", "torch.float64")


def library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def as_numpy(value: Any) -> Any:
    """Floats that numpy lacks, such as bfloat16 and float8, become float32, which holds them exactly."""
    if library_of(value) == "torch":
        value = value.detach().cpu().to_dense()
        value = (
            value.float() if value.is_floating_point() and str(value.dtype) not in _NUMPY_FLOATS else value
        )
    array = np.asanyarray(value)
    # JAX and TensorFlow give these as the types of ml_dtypes.
    is_odd_float = array.dtype.type.__module__ == "ml_dtypes" and "float" in array.dtype.name
    return array.astype(np.float32) if is_odd_float else array


def without_tensors(values: list[Any], *, nested: bool = False) -> list[Any]:
    """Tensors become arrays, and what is masked or missing becomes None.

    `nested` looks into lists and dicts too, which costs a call for each of them.
    """
    classes = set(map(type, values))
    changed = {cls for cls in classes if _is_array(cls) or cls.__name__ in _MISSING}
    changed |= {cls for cls in classes if nested and issubclass(cls, list | tuple | Mapping)}
    return [_converted(value) if type(value) in changed else value for value in values] if changed else values


def _is_array(cls: type) -> bool:
    return hasattr(cls, "__array__") and not (issubclass(cls, np.generic) and cls.__module__ == "numpy")


def _converted(value: Any) -> Any:
    if type(value).__name__ in _MISSING:
        return None
    if _is_array(type(value)):
        array = as_numpy(value)
        return array.tolist() if np.ma.isMaskedArray(array) else array if array.ndim else array[()]
    if isinstance(value, Mapping):
        return dict(zip(value, without_tensors(list(value.values()), nested=True), strict=True))
    return without_tensors(list(value), nested=True)


def as_nested_lists(tensors: pa.Array) -> pa.Array:
    """Arrow's `fixed_shape_tensor`, which is stored flat, as a fixed-size list for each axis."""
    shape, storage = tensors.type.shape, tensors.storage
    size, axes = math.prod(shape), tensors.type.permutation or list(range(len(shape)))
    if len(shape) < 2 or not size:
        return storage
    items = storage.values.slice(storage.offset * size, len(storage) * size)
    if axes != sorted(axes):
        order = np.arange(len(items)).reshape(-1, *shape).transpose(0, *(axis + 1 for axis in axes))
        items = items.take(to_arrow(order.ravel()))
    for axis in reversed(axes[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, shape[axis])
    mask = storage.is_null() if storage.null_count else None
    return pa.FixedSizeListArray.from_arrays(items, shape[axes[0]], mask=mask)
