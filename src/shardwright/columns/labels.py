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


def class_labels(schema: pa.Schema) -> LabelNames:
    """From the metadata that Hugging Face's `datasets` writes: each `ClassLabel`, alone or in a list."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        found = {column: _names(feature) for column, feature in features.items()}
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
        return {}
    return of_integer_columns({column: names for column, names in found.items() if names}, schema)


def with_class_labels(schema: pa.Schema, names: LabelNames) -> pa.Schema:
    """With the metadata from which `datasets` and `class_labels` read `names`."""
    features = {}
    for column, own in of_integer_columns(names, schema).items():
        label = {"names": own, "_type": "ClassLabel"}
        features[column] = (
            {"feature": label, "_type": "Sequence"} if is_list(schema.field(column).type) else label
        )
    return (
        schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        if features
        else schema
    )


def _names(feature: Any) -> list[str]:
    # A list is `[item]` in older files, and has its item under `feature` in newer ones.
    item = feature[0] if isinstance(feature, list) and feature else feature.get("feature", feature)
    is_label = isinstance(item, dict) and item.get("_type") == "ClassLabel"
    return [str(name) for name in item.get("names") or ()] if is_label else []
