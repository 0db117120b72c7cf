"""The names that the integers of a label column stand for."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

# For each column, the name of 0, of 1 and so on.
LabelNames = dict[str, list[str]]


def is_list(arrow: pa.DataType) -> bool:
    return isinstance(arrow, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def of_integer_columns(names: LabelNames, schema: pa.Schema) -> LabelNames:
    """Those of `names` whose column is in `schema`, and holds integers or lists of them."""
    return {
        field.name: names[field.name]
        for field in schema
        if field.name in names
        and pa.types.is_integer(field.type.value_type if is_list(field.type) else field.type)
    }


def stored_features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """From the metadata that Hugging Face's `datasets` writes: each column's feature, or its items'."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        items = {column: _item(feature) for column, feature in features.items()}
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        return {}
    return {column: item for column, item in items.items() if isinstance(item, dict)}


def class_labels(schema: pa.Schema) -> LabelNames:
    """Of each `ClassLabel`, alone or in a list."""
    found = {
        column: [str(name) for name in names]
        for column, item in stored_features(schema).items()
        if item.get("_type") == "ClassLabel" and isinstance(names := item.get("names"), list) and names
    }
    return of_integer_columns(found, schema)


def _item(feature: Any) -> Any:
    # A list is `[item]` in older files, and has its item under `feature` in newer ones.
    return feature[0] if isinstance(feature, list) and feature else feature.get("feature", feature)
